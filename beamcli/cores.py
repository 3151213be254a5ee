"""Sharing work that holds the GIL, such as compiling or drawing, among this machine's cores."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

from beamcli.errors import LostWorkerError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each process has one core to itself.
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
# Without this, a new process would import a copy.py or random.py from the working folder.
_SAFE_PATH = "PYTHONSAFEPATH"
KEPT = "Finished chunks are kept: repeat the command, with fewer --workers if it happens again."


@cache
def usable_cores() -> int:
    """Count the cores that we may use, which a batch system or a container may limit."""
    from loky import cpu_count

    return cpu_count()


class _Pool:
    """An executor whose processes start with Ctrl-C blocked, so that only we handle it."""

    def __init__(self, executor: Any) -> None:
        self._executor = executor

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with ExitStack() as stack:
            if os.name == "posix":  # A new process inherits this thread's mask.
                before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
            return self._executor.submit(function, *arguments)


@contextmanager
def process_pool(count: int) -> Iterator[Any]:
    """Start worker processes, and kill them when the block ends, so that Ctrl-C does not wait."""
    from loky import ProcessPoolExecutor

    with ExitStack() as stack:
        if _SAFE_PATH not in os.environ:  # The processes that track semaphores inherit it.
            os.environ[_SAFE_PATH] = "1"
            stack.callback(os.environ.pop, _SAFE_PATH, None)
        if os.name == "posix":
            from multiprocessing.resource_tracker import ensure_running

            ensure_running()  # If a worker's start did this, it would lift the mask on Ctrl-C.
        executor = ProcessPoolExecutor(
            count,
            timeout=30,
            env=_ONE_THREAD | {_SAFE_PATH: "1"},
            initializer=_end_with,
            initargs=[os.getpid()],
        )
    try:
        yield _Pool(executor)
    finally:
        executor.shutdown(kill_workers=True)


def _end_with(parent: int) -> None:
    """Make this worker ignore Ctrl-C, and exit if its parent process is killed."""
    from tqdm import tqdm

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tqdm.set_lock(threading.RLock())  # tqdm's own lock is a semaphore, which a kill would leak.

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":  # Elsewhere, the worker's direct parent may be a launcher.
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def lost_processes(what: str, advice: str) -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise LostWorkerError(f"{what}, perhaps for lack of memory. {advice}") from error


def first_done(futures: Iterable[Future[Result]]) -> set[Future[Result]]:
    """Return the futures that are done, once any is. Short waits let Ctrl-C work on Windows."""
    while not (done := wait(futures, 0.5, FIRST_COMPLETED).done):
        pass
    return done


def result_of(future: Future[Result]) -> Result:
    return first_done([future]).pop().result()


def on_cores(
    function: Callable[[Item], Result], items: Sequence[Item], cores: int, doing: str
) -> list[Result]:
    """Apply `function` to each item on at most `cores` cores, with a progress bar.

    This process takes an item whenever it is free, so work on one core starts no other process.
    """
    from tqdm import tqdm  # Late, since --help loads this module.

    cores, busy = min(cores, len(items)), threading.Lock()
    cores = min(cores, usable_cores()) if cores > 1 else cores
    if not cores:
        return []

    def call(item: Item) -> Result:
        if not busy.acquire(blocking=False):
            return helpers.submit(function, item).result()
        try:
            return function(item)
        finally:
            busy.release()

    with ExitStack() as stack, lost_processes(f"{doing}: a process died", "Repeat the command."):
        helpers: Any = cores > 1 and stack.enter_context(process_pool(cores - 1))
        # The calling thread only waits, so that it can respond to Ctrl-C.
        threads = ThreadPoolExecutor(cores)
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        futures = [threads.submit(call, item) for item in items]
        return [result_of(future) for future in tqdm(futures, doing, leave=False, disable=None)]


def on_forks(
    function: Callable[[Item], Result], items: Sequence[Item], cores: int, doing: str
) -> list[Result]:
    """Apply `function` to each item in forked processes, or by `on_cores` if forking is unsafe.

    A fork starts with our imports done, whereas a new process takes 0.7 s to load Matplotlib.
    Forking is unsafe while another thread runs, and on systems other than Linux.
    """
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    from tqdm import tqdm

    count = min(cores, len(items), usable_cores())
    if count < 2 or sys.platform != "linux" or threading.active_count() > 1:
        return on_cores(function, items, cores, doing)
    with ExitStack() as stack, lost_processes(f"{doing}: a process died", "Repeat the command."):
        pool = ProcessPoolExecutor(count, get_context("fork"), _end_with, (os.getpid(),))
        stack.callback(pool.shutdown, cancel_futures=True)
        futures = [_Pool(pool).submit(function, item) for item in items]
        return [result_of(future) for future in tqdm(futures, doing, leave=False, disable=None)]
