import os
import subprocess
import sys
import time
from pathlib import Path

from beamcli.cores import on_cores


def test_results_keep_their_order_and_this_process_takes_a_share(monkeypatch):
    monkeypatch.setattr("beamcli.cores.usable_cores", lambda: 2)

    def work(item):
        time.sleep(0.1)
        return item, os.getpid()

    items, processes = zip(*on_cores(work, range(5), 8, "Testing"), strict=True)
    assert items == (0, 1, 2, 3, 4)
    assert os.getpid() in processes
    assert len(set(processes)) == 2


def test_a_users_file_named_like_a_standard_module_stops_no_process():
    for name in ("copy", "random", "signal"):
        Path(f"{name}.py").write_text("raise SystemExit('not the standard module')")
    Path("program").mkdir()
    Path("program/study.py").write_text(
        "from beamcli.cores import process_pool\n"
        "with process_pool(1) as pool: print(pool.submit(int).result())"
    )
    done = subprocess.run([sys.executable, "program/study.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("0\n", "")


KILLED = """
import os, time
from beamcli.cores import process_pool
with process_pool(1) as pool:
    pool.submit(int).result()
    pool.submit(time.sleep, 100)
    time.sleep(0.2)
    os.kill(os.getpid(), 9)
"""


def test_workers_end_when_their_parent_is_killed():
    # The pipes close only once every process that inherited them has ended.
    done = subprocess.run([sys.executable, "-c", KILLED], capture_output=True, timeout=25)
    assert done.returncode == -9
