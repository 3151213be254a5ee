"""A command's dealings with the terminal: its log, error messages, Ctrl-C and exit status."""

import gc
import io
import logging
import os
import signal
import sys
import threading
from typing import NoReturn

import click

from beamcli.errors import BeamcliError

_REFUSED, _INTERRUPTED = 2, 130
_SECONDS_TO_UNWIND = 5

_logger = logging.getLogger("beamcli")


def execute(app: click.Command, arguments: list[str] | None) -> int:
    """Run a command with the log on stderr, and return its exit status.

    Bad input ends in one message and status 2.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler(sys.stderr)
    _logger.addHandler(handler)
    _logger.setLevel(logging.INFO)
    try:
        return app.main(arguments, "beamcli", standalone_mode=False) or 0
    except click.Abort as abort:
        if isinstance(abort.__cause__, KeyboardInterrupt):
            return _INTERRUPTED
        raise
    except click.ClickException as error:
        error.show()
    except (BeamcliError, OSError) as error:
        _logger.error("Error: %s", error)
    except MemoryError:
        _logger.error(
            "Error: Memory ran out. What was finished is kept. Close other programs, or ask for "
            "less: fewer --workers, a --limit on links, or fewer beams."
        )
    finally:
        _logger.removeHandler(handler)
    return _REFUSED


def execute_and_exit(app: click.Command) -> NoReturn:
    """Run the command in sys.argv, so that Ctrl-C is answered at once and ends the process.

    Compiled code cannot be stopped, so after Ctrl-C the process exits without waiting for its
    threads. Nothing is lost by that, since every file is written whole or not at all.
    """
    signal.signal(signal.SIGINT, _interrupt)
    # After Ctrl-C, Python's resource tracker frees the workers' locks, and would warn about each.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    # Without this, Pydantic would search every installed package for plug-ins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Numba and Matplotlib keep millions of objects, which each collection would walk again.
    gc.set_threshold(50_000)
    status = execute(app, None)
    if status == _INTERRUPTED:
        _leave()
    gc.freeze()
    sys.exit(status)


def _interrupt(*_: object) -> NoReturn:
    signal.signal(signal.SIGINT, _leave)
    # `print` is unsafe here, since the signal may have interrupted another call of it.
    os.write(2, b"\nInterrupted. What was finished is kept: repeat the command to carry on.\n")
    # Numba's callbacks can swallow KeyboardInterrupt, so a timer ends the process in any case.
    threading.Timer(_SECONDS_TO_UNWIND, _leave).start()
    raise KeyboardInterrupt


def _leave(*_: object) -> NoReturn:
    os._exit(_INTERRUPTED)
