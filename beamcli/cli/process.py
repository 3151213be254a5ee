"""A command's dealings with the terminal: its log, error messages, Ctrl-C and exit status."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import threading
from typing import NoReturn

import typer

from beamcli.errors import BeamcliError

_REFUSED, _INTERRUPTED = 2, 130
_SECONDS_TO_UNWIND = 5
# These commands leave no file open, so they can skip the 0.03 s in which Python frees every object.
_WITHOUT_USERS_CODE = ("prepare", "report")

_logger = logging.getLogger("beamcli")


def execute(app: typer.Typer, arguments: list[str] | None) -> None:
    """Run a command with the log on stderr. Bad input ends in one message and status 2."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler(sys.stderr)
    _logger.addHandler(handler)
    _logger.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="beamcli")
    except (BeamcliError, OSError) as error:
        _logger.error("Error: %s", error)
        sys.exit(_REFUSED)
    except MemoryError:
        _logger.error(
            "Error: Memory ran out. What was finished is kept. Close other programs, or ask for "
            "less: fewer --workers, a --limit on links, or fewer beams."
        )
        sys.exit(_REFUSED)
    finally:
        _logger.removeHandler(handler)


def execute_and_exit(app: typer.Typer) -> None:
    """Run the command in sys.argv, so that Ctrl-C is answered at once and ends the process.

    Compiled code cannot be stopped, so after Ctrl-C the process exits without waiting for its
    threads. Nothing is lost by that, since every file is written whole or not at all.
    """
    signal.signal(signal.SIGINT, _interrupt)
    # After Ctrl-C, Python's resource tracker frees the workers' locks, and would warn about each.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    # Without this, Pydantic would search every installed package for plug-ins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # OpenBLAS's idle threads would otherwise spin for 0.1 s, on cores that our workers need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    # Numba and Matplotlib make about 300,000 lasting objects, which a collection would only walk.
    gc.set_threshold(400_000)
    try:
        execute(app, None)
    except (SystemExit, KeyboardInterrupt) as ending:
        status = getattr(ending, "code", _INTERRUPTED)
        if status == _INTERRUPTED:
            _leave()
        if status == 0 and sys.argv[1] in _WITHOUT_USERS_CODE:
            atexit.register(os._exit, 0)
            atexit.register(sys.stdout.flush)  # The later of the two is called first.
        raise
    finally:
        gc.freeze()


def skip_matplotlibs_docstrings() -> None:
    """Stop Matplotlib from tabulating each class's properties in its docstrings as it is imported.

    That takes a third of its import, and a command never shows a docstring.
    """
    import matplotlib.artist

    matplotlib.artist.kwdoc = lambda artist: ""


def _interrupt(*_: object) -> NoReturn:
    signal.signal(signal.SIGINT, _leave)
    # `print` is unsafe here, since the signal may have interrupted another call of it.
    os.write(2, b"\nInterrupted. What was finished is kept: repeat the command to carry on.\n")
    # Numba's callbacks can swallow KeyboardInterrupt, so a timer ends the process in any case.
    threading.Timer(_SECONDS_TO_UNWIND, _leave).start()
    raise KeyboardInterrupt


def _leave(*_: object) -> NoReturn:
    os._exit(_INTERRUPTED)
