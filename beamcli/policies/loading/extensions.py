"""A user's scores and impairments, which are named and loaded as a user's policies are."""

import inspect
from dataclasses import dataclass
from typing import Any

from beamcli.declarations import Setting
from beamcli.policies.loading.spec import Spec, keywords_of
from beamcli.policies.loading.user_files import Kind


@dataclass(frozen=True)
class ScoreSpec(Spec):
    """A custom score, which maps `episodes` to one number each. `name` names its column."""

    kind = Kind(
        "score",
        "a function of `episodes`",
        lambda value: callable(value) and not inspect.isclass(value),
    )

    @property
    def function(self) -> Any:
        return self.code.value


@dataclass(frozen=True)
class ImpairmentSpec(Spec):
    """An impairment's class and the settings of its `build`."""

    kind = Kind(
        "impairment",
        "a class with an `apply` method",
        lambda value: inspect.isclass(value) and hasattr(value, "apply"),
    )

    @property
    def settings(self) -> dict[str, Setting]:
        return keywords_of(self.code.value)
