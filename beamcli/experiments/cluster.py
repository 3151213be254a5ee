"""Simulating chunks on an existing Dask cluster. Workers need beamcli, but no shared disk."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from functools import partial

from beamcli.errors import BeamcliError, LostWorkerError
from beamcli.experiments.workers import Workers, packed_job, submit_packed
from beamcli.simulator.job import Chunk, Job
from beamcli.simulator.totals import Outcome

_logger = logging.getLogger(__name__)


class Cluster(Workers):
    """Workers behind a Dask scheduler. If a worker is lost, Dask repeats its chunks elsewhere."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
            from distributed.comm import get_address_host_port
        except ImportError:
            raise BeamcliError(
                "--scheduler needs Dask: in beamcli's folder, run pip install '.[cluster]'."
            ) from None
        # Dask logs a traceback for a lost connection, which `simulate` reports in a sentence.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        super().__init__()
        self._address = address
        try:
            get_address_host_port(address)  # A Client made from a bad address never closes.
            self._client = Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise BeamcliError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
        self._executor = self._client.get_executor(pure=False)
        if not self._client.nthreads():
            _logger.warning("The scheduler at %s has no workers yet. Waiting for one.", address)

    def __exit__(self, *ending: object) -> None:
        self._client.close()
        super().__exit__(*ending)

    @property
    def count(self) -> int:
        """The cluster's threads at this moment, since workers come and go."""
        return max(1, sum(self._client.nthreads().values()))

    def compile(self, samples: list[tuple[Job, Chunk]]) -> None:
        """Do nothing, since each worker compiles for its own processor."""

    def submitter(self, job: Job, chunks: int) -> Callable[[Chunk], Future[Outcome]]:
        if not job.policy.can_travel:
            raise BeamcliError(
                f"{job.policy.spec.title} cannot be pickled, so it cannot be sent to a cluster. "
                "Keep no open file, lock or connection in it, or run it without --scheduler."
            )
        # The job is made the result of a Dask task. It is then sent only once, and Dask restores it
        # if the worker that holds it is lost.
        with warnings.catch_warnings(action="ignore"):  # Dask finds any table large.
            parcel = self._client.submit(tuple, packed_job(job), pure=False)
        return partial(submit_packed, self._executor.submit, parcel)

    def simulate(
        self, job: Job, chunks: Iterable[tuple[int, Chunk]], total: int
    ) -> Iterator[tuple[int, Outcome]]:
        from distributed import KilledWorker

        try:
            yield from super().simulate(job, chunks, total)
        except BeamcliError:
            raise
        except Exception as error:
            lost = isinstance(error, OSError | CancelledError) or self._client.status != "running"
            if not lost and not isinstance(error, KilledWorker | ImportError):
                raise
            cause = "The connection was lost" if lost else f"Its workers failed ({error})"
            raise LostWorkerError(
                f"The Dask cluster at {self._address} stopped the run. {cause}. "
                "Finished chunks are kept: repeat the command to carry on."
            ) from error
