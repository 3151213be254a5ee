import subprocess
import sys
import time
from pathlib import Path

from beamcli.cores import in_threads


def test_threads_keep_the_order_of_results():
    def slow_at_first(item):
        time.sleep(0.05 if item == 0 else 0)
        return item

    assert list(in_threads(slow_at_first, range(9))) == list(range(9))


def test_a_users_file_named_like_a_standard_module_stops_no_process():
    for name in ("copy", "random", "signal"):
        Path(f"{name}.py").write_text("raise SystemExit('not the standard module')")
    Path("program").mkdir()
    Path("program/study.py").write_text(
        "from beamcli.cores import process_pool\n"
        "with process_pool(1) as submit: print(submit(int).result())"
    )
    done = subprocess.run([sys.executable, "program/study.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("0\n", "")


KILLED = """
import os, time
from beamcli.cores import process_pool
with process_pool(1) as submit:
    submit(int).result()
    submit(time.sleep, 100)
    time.sleep(0.2)
    os.kill(os.getpid(), 9)
"""


def test_workers_end_when_their_parent_is_killed():
    # The pipes close only once every process that inherited them has ended.
    done = subprocess.run([sys.executable, "-c", KILLED], capture_output=True, timeout=25)
    assert done.returncode == -9
