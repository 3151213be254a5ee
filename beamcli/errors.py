"""The one exception that reaches users as a message, and the wording that messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class BeamcliError(Exception):
    """A cause that the user can fix. The command line prints it and exits with status 2."""


class LostWorkerError(BeamcliError):
    """A process or a cluster was lost, which says nothing about what it was given."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> BeamcliError:
    """The refusal of a misspelt name: it gives the nearest valid one, then all of them."""
    names = list(valid)
    nearest = get_close_matches(name, names, n=1, cutoff=0.4)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return BeamcliError(f"Unknown {kind} '{name}'.{hint} Valid: {', '.join(names) or 'none'}.")
