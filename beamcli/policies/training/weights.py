"""Files of weights, which also record the array, codebook and links that trained the network."""

import pickle
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from torch import nn

from beamcli.errors import BeamcliError
from beamcli.files import check_output, holds_weights, replacing
from beamcli.provenance.training_record import RECORDS_MEMBER, TrainingRecord, records_in

_in_training: ContextVar[set[TrainingRecord]] = ContextVar("records in training")


@contextmanager
def recording(network: nn.Module) -> Iterator[None]:
    """Record on `network` which training sets the simulators draw from inside this block."""
    records: set[TrainingRecord] = set()
    token = _in_training.set(records)
    try:
        yield
    finally:
        _in_training.reset(token)
        _attach(network, records)


def note_use(record: TrainingRecord | None) -> None:
    """Tell the enclosing `recording` block, if there is one, that these links are being used."""
    if record:
        _in_training.get(set()).add(record)


def save_weights(network: nn.Module, path: str | Path, simulator: Any = None) -> None:
    """Write the network's `state_dict` as `torch.save` does, with a record of its training links.

    `run` refuses the file with another antenna array or codebook, or on the links that trained it.
    `minimise` records those links by itself. After a training loop of your own, give the
    `simulator` that you trained on.

    Example: `save_weights(network, "net.pt")`.
    """
    path = Path(path).expanduser()
    check_output(path, "a file of weights", holds_weights)
    if simulator is not None:
        _attach(network, [simulator.problem.prior_record])
    lines = {line for module in network.modules() for line in _records_of(module)}
    with replacing(path) as temporary:
        with temporary.open("wb") as stream:
            torch.save({name: value.cpu() for name, value in network.state_dict().items()}, stream)
        with zipfile.ZipFile(temporary, "a") as archive:
            folder = archive.namelist()[0].partition("/")[0]
            # A ZipInfo has a fixed date, so equal weights give equal files.
            member = zipfile.ZipInfo(f"{folder}/{RECORDS_MEMBER}")
            archive.writestr(member, "\n".join(sorted(lines)), zipfile.ZIP_DEFLATED)


def load_weights(network: nn.Module, path: str | Path) -> None:
    """Set the network's weights from a file of tensors. No code in the file is run.

    The file's record of training links is kept, so that it survives fine-tuning.

    Example: `load_weights(network, "net.pt")`.
    """
    file = Path(path).expanduser()
    try:
        network.load_state_dict(torch.load(file, "cpu", weights_only=True))
    except OSError as error:
        raise BeamcliError(f"Cannot read the weights {path}: {error.strerror}.") from None
    except (RuntimeError, TypeError, LookupError, EOFError, ValueError, pickle.PickleError):
        raise BeamcliError(
            f"{path} does not hold this network's weights: use the policy, the array, the rounds "
            "and the settings that saved it."
        ) from None
    _attach(network, records_in(file))


def _records_of(module: nn.Module) -> set[str]:
    """Return the module's training records, as JSON lines. They survive a deep copy of it."""
    return vars(module).setdefault("_training_records", set())


def _attach(network: nn.Module, records: Iterable[TrainingRecord | None]) -> None:
    """Give the records to every part of the network, as a part may be saved on its own."""
    lines = {record.to_json() for record in records if record}
    for module in network.modules():
        _records_of(module).update(lines)
