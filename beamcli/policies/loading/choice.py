"""A policy with its settings, from `NAME[:key=value,...]` to a built policy."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge
from numba.core.errors import NumbaError

from beamcli.declarations import Setting, declared, resolve, shown
from beamcli.errors import BeamcliError
from beamcli.policies.contract import Needs, Policy, Problem, Traits
from beamcli.policies.loading.user_files import PolicyFile, blame, load_policy_file
from beamcli.policies.registry import built_in
from beamcli.policies.wrappers import Restarting
from beamcli.provenance import source_digest

PERIOD = Setting("period", Annotated[int, Ge(0), "Restart every so many steps; 0 is never."], 0)
PRIOR = Setting("prior", Annotated[str, "A cache whose links are the hypotheses."], "")

_METHODS = ("reset", "choose", "update", "recommend")


@dataclass(frozen=True)
class PolicyChoice:
    """`name` is a built-in policy's, or that of a class in `file`. This travels to workers."""

    name: str
    values: Mapping[str, Any]
    file: PolicyFile | None = None

    @property
    def policy_class(self) -> Any:
        return self.file.policy_class(self.name) if self.file else built_in(self.name)

    @property
    def traits(self) -> Traits:
        return getattr(self.policy_class, "traits", Traits())

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.policy_class) or "").partition("\n")[0]

    @property
    def settings(self) -> dict[str, Setting]:
        """The keywords of `build`, and the settings that beamcli serves for it."""
        served = [PRIOR, PERIOD] if Needs.CODEBOOK_OR_PRIOR in self.traits.needs else [PERIOD]
        own = declared(self.policy_class.build)
        return own | {setting.name: setting for setting in served if setting.name not in own}

    @property
    def title(self) -> str:
        return f"{self.file.path.name}:{self.name}" if self.file else self.name

    @property
    def prior_path(self) -> Path | None:
        takes_prior = Needs.CODEBOOK_OR_PRIOR in self.traits.needs
        return Path(self.values["prior"]) if takes_prior and self.values["prior"] else None

    @property
    def label(self) -> str:
        """The title and each setting that is not at its default."""
        values = {**self.values, **({"prior": self.prior_path.name} if self.prior_path else {})}
        changed = [
            f"{name}={shown(values[name])}"
            for name, setting in self.settings.items()
            if values[name] != setting.default
        ]
        return f"{self.title}:{','.join(changed)}" if changed else self.title

    @property
    def code_digest(self) -> str:
        modules = [Restarting.__module__, self.policy_class.__module__]
        return source_digest(modules) + (self.file.digest if self.file else "")

    def check(self, problem: Problem, task: str) -> None:
        """Refuse a task or a problem that the policy cannot serve."""
        needs, codebook = self.traits.needs, problem.codebook
        supply = "prepare the cache with --patterns, --weights or --codebook"
        if task not in self.traits.tasks:
            cause = f"cannot serve --task {task}; it serves {' and '.join(self.traits.tasks)}"
        elif Needs.CONTEXT in needs and not problem.context_size:
            cause = "needs the user's position as context, which only --task handover gives"
        elif Needs.LINE in needs and codebook and not codebook.in_line:
            cause = "needs beams that lie in one line, in order, and this codebook's do not"
        elif Needs.CODEBOOK in needs and not codebook:
            cause = f"needs to know the beams: {supply}"
        elif Needs.CODEBOOK_OR_PRIOR in needs and not codebook and problem.prior_dbm is None:
            cause = f"needs to know the beams: {supply}, or give {self.title}:prior=OTHER.h5"
        else:
            return
        raise BeamcliError(f"{self.title} {cause}.")

    def build(self, problem: Problem) -> Policy:
        own = {name: self.values[name] for name in declared(self.policy_class.build)}
        period = 0 if "period" in own else self.values["period"]
        told = replace(problem, horizon=min(period or problem.horizon, problem.horizon))
        try:
            policy = self.policy_class.build(told, **own)
        except Exception as error:
            raise self.explained(error) from error
        if not hasattr(policy, "_fields") or not all(hasattr(policy, name) for name in _METHODS):
            methods = ", ".join(_METHODS)
            raise BeamcliError(f"{self.place('build')} must return a NamedTuple with {methods}.")
        return Restarting.around(policy, period) if period else policy

    def explained(self, error: Exception) -> Exception:
        """A failure in a user's policy as a message about their file; any other unchanged."""
        if self.file is None or isinstance(error, BeamcliError):
            return error
        path = self.file.path
        if blamed := blame(error, path, self.file.sources[path.name]):
            return blamed
        if not isinstance(error, NumbaError):
            return BeamcliError(f"{path}: {self.name} raised {type(error).__name__}: {error}")
        # Its methods compiled, so what fails is the loop's use of them.
        return BeamcliError(
            f"{self.place('choose')} and recommend must return a whole number, and each method "
            "must take the arguments of beamcli.policies.contract.Policy."
        )

    def place(self, method: str) -> str:
        """Where a method is written, for a message."""
        code = getattr(getattr(self.policy_class, method, None), "__code__", None)
        if self.file and code:
            return f"{self.file.path}, line {code.co_firstlineno}: {self.name}.{method}"
        return f"{self.title}: {method}"


def choose_policy(text: str, given: Mapping[str, Any] | None = None) -> PolicyChoice:
    """Read `NAME[:key=value,...]` or `FILE.py:Name[:key=value,...]`, plus `given` settings."""
    if in_file := re.fullmatch(r"([^=]+\.py)(?::([^:]*))?(?::(.*))?", text.strip()):
        name, pairs, file = (
            in_file[2] or "",
            in_file[3],
            load_policy_file(Path(in_file[1]).expanduser()),
        )
    else:
        (name, _, pairs), file = text.partition(":"), None
    choice = PolicyChoice(name.strip() if file else name.strip().lower(), {}, file)
    values = dict(given or {})
    for pair in filter(str.strip, (pairs or "").split(",")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        key = key.replace("-", "_")
        if not equals:
            raise BeamcliError(f"'{text}': write each setting as key=value, not '{pair}'.")
        if key in values:
            raise BeamcliError(f"'{text}' sets {key} twice.")
        values[key] = value
    return replace(choice, values=resolve(choice.settings, values, choice.title))
