"""Set up .venv in this checkout, then run the demo or the checks. Needs only Python 3.11+.

python3 scripts/start.py demo
python3 scripts/start.py test [--all] [pytest arguments]

Without --all, the tests marked `slow` are left out.
"""

import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
TOOLS = ENVIRONMENT / ("Scripts" if sys.platform == "win32" else "bin")


def module(*arguments: str) -> None:
    if status := subprocess.call([str(TOOLS / "python"), "-m", *arguments], cwd=ROOT):
        sys.exit(status)


def main() -> None:
    job, *pytest_arguments = sys.argv[1:] or [""]
    if job not in ("demo", "test") or sys.version_info[:2] < (3, 11):
        sys.exit(__doc__)
    if not list(TOOLS.glob("pip*")):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=sys.platform != "win32")
    print(f"Installing into {ENVIRONMENT}", file=sys.stderr)
    module(
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        "--editable",
        ".[test]" if job == "test" else ".",
    )
    if job == "demo":
        module("beamcli", "demo")
        return
    if "--all" in pytest_arguments:
        pytest_arguments.remove("--all")
    else:
        pytest_arguments += ["-m", "not slow"]
    module("ruff", "check")
    module("ruff", "format", "--check")
    module("mypy")
    module(
        "pytest",
        "--quiet",
        "--numprocesses=auto",
        "--maxprocesses=4",
        "--dist=worksteal",
        *pytest_arguments,
    )


if __name__ == "__main__":
    main()
