"""The base class of the dataclasses that declare a command's settings."""

from dataclasses import dataclass
from typing import Any

from beamcli.declarations import declared, flag_of
from beamcli.errors import BeamcliError


@dataclass(frozen=True)
class Settings:
    def changed(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        defaults = declared(type(self))  # type: ignore[arg-type]
        return {
            name: value for name, value in vars(self).items() if value != defaults[name].default
        }

    def refuse(self, names: tuple[str, ...], reason: str) -> None:
        """Raise the error "--NAME reason" if any setting in `names` is not at its default."""
        for name in names:
            if name in self.changed():
                raise BeamcliError(f"{flag_of(name)} {reason}.")
