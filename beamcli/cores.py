"""Sharing work among this machine's cores, in threads or in processes."""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any, TypeVar

from beamcli.errors import LostWorkerError

Item = TypeVar("Item")
Result = TypeVar("Result")
# `submit(function, *arguments)` starts a call in a worker, and returns its future.
Submit = Callable[..., Future[Any]]

# Each process has one core to itself.
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
# Without this, a new process would import a copy.py or random.py from the working folder.
_SAFE_PATH = "PYTHONSAFEPATH"
_ITEMS_AHEAD = 3


@cache
def usable_cores() -> int:
    """Count the cores that we may use, which a batch system or a container may limit."""
    from loky import cpu_count

    return cpu_count()


def progress(items: Iterable[Item], doing: str, total: int | None = None) -> Iterable[Item]:
    """Return the items, with a progress bar titled `doing` if there is a terminal to show it."""
    if not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    return tqdm(items, doing, total, leave=False)


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, while threads work on the next few items.

    This saves time if `function` releases the GIL, as reading files and compiled code do.
    """
    with ThreadPoolExecutor(_ITEMS_AHEAD) as threads:
        futures = deque[Future[Result]]()
        for item in items:
            futures.append(threads.submit(function, item))
            if len(futures) > _ITEMS_AHEAD:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()


@contextmanager
def process_pool(count: int, may_fork: bool = False) -> Iterator[Submit]:
    """Start worker processes, and kill them when the block ends, so that Ctrl-C does not wait.

    With `may_fork`, this process is forked if that is safe: on Linux, while no other thread runs.
    A fork saves the 0.3 s that a new process takes to start and to import our modules.
    """
    from multiprocessing import get_context

    from loky import ProcessPoolExecutor

    forks = may_fork and sys.platform == "linux" and threading.active_count() == 1
    with ExitStack() as stack:
        if _SAFE_PATH not in os.environ:  # The processes that track semaphores inherit it.
            os.environ[_SAFE_PATH] = "1"
            stack.callback(os.environ.pop, _SAFE_PATH, None)
        if os.name == "posix" and not forks:
            from multiprocessing.resource_tracker import ensure_running

            ensure_running()  # If a worker's start did this, it would unblock Ctrl-C.
        executor = ProcessPoolExecutor(
            count,
            context=get_context("fork") if forks else None,
            timeout=None if forks else 30,
            env=_ONE_THREAD | {_SAFE_PATH: "1"},
            initializer=_end_with,
            initargs=[os.getpid()],
        )
    try:
        yield partial(_submit, executor)
    finally:
        executor.shutdown(kill_workers=True)


def _submit(executor: Any, *call: Any) -> Future[Any]:
    """Submit a call with Ctrl-C blocked. A process that starts now inherits that block."""
    with ExitStack() as stack:
        if os.name == "posix":
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        return executor.submit(*call)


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
    """Turn the death of a worker process within the block into a message for the user."""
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
