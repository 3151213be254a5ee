"""Carrying chunks to threads or to other processes, and their outcomes back."""

import logging
import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import cached_property, lru_cache, partial
from typing import Any, Self

import numpy as np

from beamcli.cores import lost_processes, on_cores, process_pool, usable_cores
from beamcli.errors import BeamcliError
from beamcli.kernels.copying import packed
from beamcli.policies.loading.user_files import packed_by_value
from beamcli.provenance.own_code import package_digest
from beamcli.simulator.job import Chunk, Job
from beamcli.simulator.totals import Outcome

_logger = logging.getLogger(__name__)


class Workers:
    """This machine's cores. Compiled policies release the GIL, so they share it as threads.

    Plain policies and Numba's compiler need the GIL, and so get a process each.
    """

    def __init__(self, count: int | None = None) -> None:
        self._count = count or usable_cores()
        self._threads = ThreadPoolExecutor(self._count)
        self._pools, self._stop = ExitStack(), np.zeros(1, bool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop[0] = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._pools.close()

    @property
    def count(self) -> int:
        return self._count

    @cached_property
    def _processes(self) -> Any:
        return self._pools.enter_context(process_pool(self._count))

    def compile(self, samples: list[tuple[Job, Chunk]]) -> None:
        """Put these jobs' loops into the JIT cache, several at a time."""
        if min(len(samples), self._count, usable_cores()) > 1:
            parcels = [packed_by_value(each) for each in samples]
            on_cores(_compile_packed, parcels, self._count, "Compiling, once")
        else:
            on_cores(_compile, samples, 1, "Compiling, once")

    def aside(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function` on another thread, so that Ctrl-C is heard even in machine code."""
        return self._threads.submit(function, *arguments, self._stop).result()

    def play(
        self, job: Job, chunks: Iterable[tuple[int, Chunk]], total: int
    ) -> Iterator[tuple[int, Outcome]]:
        """Outcomes by chunk number, as they finish. Few chunks are in memory at any time."""
        submit, running = self.submitter(job, total), dict[Future[Outcome], int]()
        with lost_processes():
            for number, chunk in chunks:
                running[submit(chunk)] = number
                if len(running) > self.count + 2:
                    yield from _collect(running)
            while running:
                yield from _collect(running)

    def submitter(self, job: Job, chunks: int) -> Callable[[Chunk], Future[Outcome]]:
        if job.policy.plain and min(chunks, self._count) > 1:
            if job.policy.can_travel:
                return partial(submit_packed, self._processes, packed_job(job))
            _logger.warning(
                "%s cannot be pickled, so it plays on one core.", job.policy.choice.title
            )
        return lambda chunk: self._threads.submit(job.play, chunk, self._stop)


def _collect(running: dict[Future[Outcome], int]) -> Iterator[tuple[int, Outcome]]:
    for future in wait(running, return_when=FIRST_COMPLETED).done:
        yield running.pop(future), future.result()


def packed_job(job: Job) -> tuple[str, bytes]:
    """A job for another process, with the digest of the code that it needs there."""
    return package_digest(), packed_by_value(job)


def submit_packed(executor: Executor, parcel: Any, chunk: Chunk) -> Future[Outcome]:
    return executor.submit(_play_packed, parcel, packed(chunk))


def _play_packed(parcel: tuple[str, bytes], chunk: bytes) -> Outcome:
    return _unpacked_job(*parcel).play(pickle.loads(chunk))


@lru_cache(maxsize=1)
def _unpacked_job(code_digest: str, job: bytes) -> Job:
    if code_digest != package_digest():
        raise BeamcliError("A worker has other beamcli code: install the same version on all.")
    return pickle.loads(job)


def _compile(sample: tuple[Job, Chunk]) -> None:
    job, chunk = sample
    with job.runner(chunk):
        pass


def _compile_packed(sample: bytes) -> None:
    _compile(pickle.loads(sample))
