"""Simulating a run's chunks on this machine's cores, in threads or in processes."""

import logging
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property, lru_cache, partial
from typing import Any, Self

import numpy as np

from beamcli import cores
from beamcli.errors import BeamcliError
from beamcli.kernels.copying import packed
from beamcli.policies.loading.user_files import packed_by_value
from beamcli.provenance.own_code import source_digest
from beamcli.simulator.job import Chunk, Job
from beamcli.simulator.totals import Outcome

_DIED = "A worker process died"
_ADVICE = "Finished chunks are kept: repeat the command, with fewer --workers if it happens again."

_logger = logging.getLogger(__name__)


class Workers:
    """A pool of workers for one command.

    Compiled policies release the GIL, so they run in threads. Plain Python policies and Numba's
    compiler hold it, so they run in processes.
    """

    def __init__(self, count: int | None = None) -> None:
        self._count = count or cores.usable_cores()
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
    def _submit_to_process(self) -> cores.Submit:
        return self._pools.enter_context(cores.process_pool(self._count))

    def compile(self, samples: list[tuple[Job, Chunk]]) -> None:
        """Compile each job's simulation loop into the JIT cache, several at a time."""
        count = min(len(samples), self._count, cores.usable_cores())
        if count < 2:
            for sample in cores.progress(samples, "Compiling, once"):
                self.aside(_compile, sample)
            return
        with cores.process_pool(count) as submit, cores.lost_processes(_DIED, _ADVICE):
            futures = [submit(_compile_pickled, packed_by_value(sample)) for sample in samples]
            for future in cores.progress(futures, "Compiling, once"):
                cores.result_of(future)

    def aside(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(*arguments, stop)`, called on a thread so that Ctrl-C still works."""
        return cores.result_of(self._threads.submit(function, *arguments, self._stop))

    def simulate(
        self, job: Job, chunks: Iterable[tuple[int, Chunk]], total: int
    ) -> Iterator[tuple[int, Outcome]]:
        """Yield each chunk's number and outcome as it finishes. Only a few are in memory."""
        submit, running = self.submitter(job, total), dict[Future[Outcome], int]()
        with cores.lost_processes(_DIED, _ADVICE):
            for number, chunk in chunks:
                running[submit(chunk)] = number
                if len(running) > self.count + 2:
                    yield from _collect(running)
            while running:
                yield from _collect(running)

    def submitter(self, job: Job, chunks: int) -> Callable[[Chunk], Future[Outcome]]:
        """Return the function that hands one of this job's chunks to a worker."""
        if job.policy.plain and min(chunks, self._count) > 1:
            if job.policy.can_travel:
                return partial(submit_packed, self._submit_to_process, packed_job(job))
            _logger.warning("%s cannot be pickled, so it runs on one core.", job.policy.spec.title)
        return lambda chunk: self._threads.submit(job.play, chunk, self._stop)


def _collect(running: dict[Future[Outcome], int]) -> Iterator[tuple[int, Outcome]]:
    for future in cores.first_done(running):
        yield running.pop(future), future.result()


def packed_job(job: Job) -> tuple[str, bytes, str]:
    """Pack a job for a worker, as (digest of beamcli's code, pickled job, unique serial number).

    A worker caches the job that it unpacked last. The serial number makes each command's job new.
    """
    return source_digest("."), packed_by_value(job), uuid.uuid4().hex


def submit_packed(submit: cores.Submit, parcel: Any, chunk: Chunk) -> Future[Outcome]:
    return submit(_simulate_packed, parcel, packed(chunk))


def _simulate_packed(parcel: tuple[str, bytes, str], chunk: bytes) -> Outcome:
    return _unpacked_job(*parcel).play(pickle.loads(chunk))


@lru_cache(maxsize=1)
def _unpacked_job(code_digest: str, job: bytes, _serial: str) -> Job:
    if code_digest != source_digest("."):
        raise BeamcliError("A worker has other beamcli code: install the same version on all.")
    return pickle.loads(job)


def _compile(sample: tuple[Job, Chunk], stop: np.ndarray | None = None) -> None:
    job, chunk = sample
    with job.runner(chunk, stop):
        pass


def _compile_pickled(sample: bytes) -> None:
    _compile(pickle.loads(sample))
