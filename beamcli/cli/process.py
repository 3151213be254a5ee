"""A command's dealings with the terminal: its log, error messages, Ctrl-C and exit status."""

import gc
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

from beamcli.errors import BeamcliError

_REFUSED, _INTERRUPTED = 2, 130
_SECONDS_TO_UNWIND = 5

_logger = logging.getLogger("beamcli")


def with_messages(command: Callable[[], None]) -> None:
    """Call `command` with the log on stderr. Bad input ends in one message and status 2."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler(sys.stderr)
    _logger.addHandler(handler)
    _logger.setLevel(logging.INFO)
    try:
        command()
    except (BeamcliError, OSError) as error:
        _refuse(str(error))
    except MemoryError:
        _refuse(
            "Memory ran out. What was finished is kept. Close other programs, or ask for less: "
            "fewer --workers, a --limit on links, or fewer beams."
        )
    finally:
        _logger.removeHandler(handler)


def as_own_process(command: Callable[[], None]) -> None:
    """Call `command` so that Ctrl-C is answered at once and ends the process.

    Compiled code cannot be stopped, so the process leaves without waiting for its threads.
    Nothing is lost by that, since every file is written whole or not at all.
    """
    signal.signal(signal.SIGINT, _interrupt)
    # After Ctrl-C, Python's resource tracker frees the workers' locks, and would warn about each.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    # Without this, Pydantic would search every installed package for plug-ins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Numba and Matplotlib keep millions of objects, which each collection would walk again.
    gc.set_threshold(50_000)
    try:
        command()
    except SystemExit as ending:
        if ending.code == _INTERRUPTED:
            _leave()
        raise
    except KeyboardInterrupt:
        _leave()
    finally:
        gc.freeze()


def _refuse(message: str) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(_REFUSED)


def _interrupt(*_: object) -> NoReturn:
    signal.signal(signal.SIGINT, lambda *_: _leave())
    # `print` is unsafe here, since the signal may have interrupted another call of it.
    os.write(2, b"\nInterrupted. What was finished is kept: repeat the command to carry on.\n")
    # Numba's callbacks can swallow KeyboardInterrupt, so a timer ends the process in any case.
    threading.Timer(_SECONDS_TO_UNWIND, _leave).start()
    raise KeyboardInterrupt


def _leave() -> NoReturn:
    os._exit(_INTERRUPTED)
