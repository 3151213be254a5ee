"""Measure beamcli's speed. Run it on an idle machine, under Linux or macOS.

    python scripts/benchmark.py [SCENARIO] [--against COMMIT] [--only steps live ...]

The scenario defaults to the bundled city. With --against, that commit of this clone takes turns
with the working tree. The section `peers` installs SMPyBandits and gymnax under .venv/peers.
"""

import argparse
import platform
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.checkouts import ROOT, Checkout, exported, print_in_turns
from benchmarks.sections import SECTIONS


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("scenario", nargs="?", type=Path)
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--rounds", type=int, default=3, help="Each figure is the best of these.")
    arguments = parser.parse_args()
    source = str(arguments.scenario.resolve()) if arguments.scenario else "munich_28ghz"
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        roots = {"working tree": ROOT}
        if arguments.against:
            roots[arguments.against] = exported(arguments.against, Path(scratch, "export"))
        checkouts = [
            stack.enter_context(Checkout(root, Path(scratch, str(number)), source))
            for number, root in enumerate(roots.values())
        ]
        print(f"{source}; {platform.platform()}; columns: {', '.join(roots)}")
        for name in arguments.only:
            print(f"\n{name}", flush=True)
            for cases in SECTIONS[name]():
                print_in_turns(cases, checkouts, arguments.rounds)


if __name__ == "__main__":
    main()
