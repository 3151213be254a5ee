"""The one exception that reaches users as a message, and the wording that messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class BeamcliError(Exception):
    """An error that the user can fix. The command line prints it and exits with status 2."""


class LostWorkerError(BeamcliError):
    """A worker process or a cluster died. The policy and the data need not be at fault."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> BeamcliError:
    """The error for a misspelt name. Its message suggests the nearest valid name, and lists all.

    Example: `raise unknown("task", "prob", ["static", "probe"])`.
    """
    names = list(valid)
    listed = ", ".join(names) or "none"
    return BeamcliError(f"Unknown {kind} '{name}'.{suggestion(name, names)} Valid: {listed}.")


def suggestion(name: str, valid: list[str]) -> str:
    nearest = get_close_matches(name, valid, n=1, cutoff=0.4)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""
