"""Sharing work that holds the GIL, such as compiling or drawing, among this machine's cores."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from tqdm import tqdm

from beamcli.errors import BeamcliError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each process has one core to itself.
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}


def usable_cores() -> int:
    """A batch system may allow fewer cores than the machine has; only Linux tells."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def process_pool(count: int) -> Iterator[Any]:
    """Processes that are killed on leaving, so that Ctrl-C waits for none."""
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        count, timeout=30, env=_ONE_THREAD, initializer=_end_with, initargs=[os.getpid()]
    )
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _end_with(parent: int) -> None:
    """Leave Ctrl-C to the parent. If that is killed, do not wait for ever to hand in a result."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":  # Elsewhere, a launcher may stand between the two.
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def lost_processes() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise BeamcliError(
            "A worker process died, perhaps for lack of memory. Finished chunks are kept: repeat "
            "the command, with fewer --workers if it happens again."
        ) from error


def on_cores(
    function: Callable[[Item], Result], items: Sequence[Item], cores: int, doing: str
) -> list[Result]:
    """`function` of each item, under a progress bar, on at most `cores` cores.

    This process takes an item whenever it is free, so one core's work starts no other process.
    """
    cores, busy = min(cores, len(items), usable_cores()), threading.Lock()
    if not cores:
        return []

    def call(item: Item) -> Result:
        if not busy.acquire(blocking=False):
            return helpers.submit(function, item).result()
        try:
            return function(item)
        finally:
            busy.release()

    with ExitStack() as stack, lost_processes():
        helpers: Any = cores > 1 and stack.enter_context(process_pool(cores - 1))
        # This thread only waits, so that it hears Ctrl-C.
        threads = ThreadPoolExecutor(cores)
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        return list(tqdm(threads.map(call, items), doing, len(items), leave=False, disable=None))
