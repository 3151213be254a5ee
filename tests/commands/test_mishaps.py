"""Kills, full disks, damaged files and rival writers lose nothing."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import h5py
import pytest

from beamcli import run
from beamcli.provenance.fingerprint import fingerprint
from tests.playing import BEAMCLI, in_new_process, read_csv

LONG_RUN = {"algo": "pr-greedy", "repeats": 40}


def start(munich):
    flags = [f"--{name}={value}" for name, value in LONG_RUN.items()]
    return subprocess.Popen(
        [*BEAMCLI, "run", f"--data={munich}", *flags],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )


def chunks_stored():
    return len(list(Path("results").glob("*/chunks/0*.npz")))


def wait_for_another_chunk(process):
    before, deadline = chunks_stored(), time.monotonic() + 120
    while chunks_stored() == before:
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture(scope="module")
def unbroken(munich, tmp_path_factory):
    return run(data=munich, out=tmp_path_factory.mktemp("unbroken"), **LONG_RUN)[
        0
    ].table_path.read_bytes()


@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_identical(munich, unbroken, cli):
    moments = random.Random(0)
    for kill in range(6):
        with start(munich) as process:
            wait_for_another_chunk(process)
            time.sleep(moments.uniform(0, 0.05))
            process.send_signal(signal.SIGINT if kill == 3 else signal.SIGKILL)
            assert b"Traceback" not in process.communicate()[1]
    assert "is unfinished" in cli.refusal("report")
    kept = {path: path.stat().st_mtime_ns for path in Path("results").glob("*/chunks/0*.npz")}
    assert run(data=munich, **LONG_RUN)[0].table_path.read_bytes() == unbroken
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


@pytest.mark.slow
def test_two_commands_on_one_run_do_no_harm(munich, unbroken):
    with start(munich) as first, start(munich) as second:
        assert (first.wait(), second.wait()) == (0, 0)
    (table,) = Path("results").glob("*/regret.csv")
    assert table.read_bytes() == unbroken


@pytest.mark.slow
def test_a_full_disk_gives_one_message_and_loses_nothing(munich, village, cli):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    run(data=village, algo="random")
    for command in (["prepare"], ["run", "--data", munich, "--algo", "random"]):
        done = in_new_process(*command, preexec_fn=fill_disk)
        assert done.returncode == 2
        assert [line[:19] for line in done.stderr.splitlines() if not line.startswith("Using")] == [
            "Error: Cannot write"
        ]
    assert not list(Path().rglob("*.tmp*"))
    assert "village" in cli("report", "--step", 200).out
    assert "reusing 28 of 28 chunks" in cli("run", "--data", munich, "--algo", "random").err


def test_a_damaged_foreign_or_newer_cache_is_named(village, cli):
    Path("cut.h5").write_bytes(village.read_bytes()[:5000])
    Path("text.h5").write_text("not a cache")
    with h5py.File("foreign.h5", "w") as file:
        file["rewards_dbm"] = [[1.0]]
    with h5py.File(shutil.copy(village, "newer.h5"), "r+") as file:
        file.attrs["format_version"] = 99
    causes = {
        "cut": "damaged",
        "text": "damaged",
        "foreign": "not a beamcli cache",
        "newer": "upgrade",
        "absent": "no cache",
    }
    for name, cause in causes.items():
        message = cli.refusal("run", "--data", f"{name}.h5", "--algo", "random")
        assert f"{name}.h5" in message
        assert cause in message


@pytest.mark.parametrize("damage", ["truncated", "foreign"])
@pytest.mark.slow
def test_a_damaged_chunk_is_named_by_report_and_mended_by_run(village, cli, damage):
    broken, sound = run(data=village, algo=["random", "ucb"])
    table, path = broken.table_path.read_bytes(), broken.chunk_path(0)
    path.write_bytes(
        path.read_bytes()[:900] if damage == "truncated" else sound.chunk_path(0).read_bytes()
    )
    assert f"{path} is damaged" in cli.refusal("report")
    assert "ucb" in cli("report", sound.folder, "--step", 200).out
    assert run(data=village, algo="random")[0].table_path.read_bytes() == table


def test_any_flipped_bit_in_a_chunk_is_harmless_or_noticed(village):
    (stored,) = run(data=village, algo="random", limit=3)
    path, places = stored.chunk_path(0), random.Random(0)
    whole, sound = path.read_bytes(), fingerprint(stored.read_chunk(0))
    for _ in range(600):
        # Half of the flips fall in the zip's directory, at its end.
        damaged = bytearray(whole)
        damaged[-places.randrange(places.choice([800, len(whole)]))] ^= 1 << places.randrange(8)
        path.write_bytes(damaged)
        assert stored.chunks_to_simulate() or fingerprint(stored.read_chunk(0)) == sound


@pytest.mark.slow
def test_a_jit_cache_that_cannot_be_saved_does_no_harm(village, tmp_path):
    def quota():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    flags = "--algo", "random", "--limit", 5
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    done = in_new_process("run", "--data", village, *flags, env=variables, preexec_fn=quota)
    assert done.returncode == 0, done.stderr
    assert not list(tmp_path.rglob("play_episodes*.jit"))


def test_a_truncated_table_is_written_again(village):
    path = run(data=village, algo="random")[0].table_path
    whole = path.read_bytes()
    path.write_bytes(whole[:-5])
    run(data=village, algo="random")
    assert path.read_bytes() == whole


def test_a_damaged_or_newer_manifest_is_named_and_left_alone(village, cli):
    (stored,) = run(data=village, algo="random")
    path = stored.folder / "run.json"
    whole = path.read_text()
    newer = json.dumps(json.loads(whole) | {"format_version": 99})
    for content, cause in [
        (whole[:100], "damaged"),
        ('{"mine": 1}', "not a beamcli run"),
        (newer, "upgrade"),
    ]:
        path.write_text(content)
        assert cause in cli.refusal("report")
        assert cause in cli.refusal("run", "--data", village, "--algo", "random")
        assert path.read_text() == content


@pytest.mark.slow
def test_an_unfinished_run_is_never_shown_as_whole(village, cli):
    partial, _ = run(data=village, algo=["random", "ucb"])
    partial.chunk_path(1).unlink()
    assert "unfinished (1 of 2 chunks)" in cli("report", "--step", 200).err
    assert {row["algo"] for row in read_csv(Path("report/summary.csv"))} == {"ucb"}
