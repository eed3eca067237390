"""The entry point of the `evocell` command: process setup, warnings, errors and exit statuses."""

import atexit
import gc
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import typer

from evocell.cli.app import app
from evocell.cli.formatting import sanitize_for_terminal
from evocell.cli.os_errors import format_os_error, is_usage_error
from evocell.core.errors import ChanceLevelWarning, SettingWarning, TrainingFailedError, UsageError

_EXIT_FAILURE = 1
_EXIT_USAGE = 2


def main(arguments: list[str] | None = None) -> NoReturn:
    """Run one command and exit.

    Args:
        arguments: The command line without the program name. None reads `sys.argv`, and also
            configures the signal handling and garbage collection of the process.
    """
    if arguments is None:
        _run_as_process()
    try:
        with _print_warnings():
            status = app(arguments or ["--help"], prog_name="evocell", standalone_mode=False)
        sys.exit(status or 0)
    # A warning is raised only under a filter such as PYTHONWARNINGS=error.
    except (UsageError, SettingWarning) as error:
        _exit_with_error(str(error), _EXIT_USAGE)
    except typer.TyperException as error:
        message = error.format_message().rstrip(".")
        has_suggestion = message.endswith("?")
        _exit_with_error(message if has_suggestion else f"{message}; see --help.", _EXIT_USAGE)
    except OSError as error:
        status = _EXIT_USAGE if is_usage_error(error) else _EXIT_FAILURE
        _exit_with_error(format_os_error(error), status)
    except (TrainingFailedError, ChanceLevelWarning) as error:
        _exit_with_error(str(error), _EXIT_FAILURE)


def _run_as_process() -> NoReturn:
    """Run the command in `sys.argv`, in a process that does nothing else."""
    # Handle SIGTERM, which job schedulers send, like Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports allocate many objects but leave little garbage, so collect less often.
    gc.set_threshold(100_000)
    status = _EXIT_FAILURE
    # Registered before the command starts, so that it runs after every library's exit handler.
    atexit.register(lambda: _skip_interpreter_teardown(status))
    try:
        main(sys.argv[1:])
    except SystemExit as exit_request:
        status = int(exit_request.code or 0)
        raise


def _skip_interpreter_teardown(status: int) -> None:
    """Avoid the final garbage collection, which takes a second once the ONNX exporter is loaded."""
    if "triton" not in sys.modules:
        gc.freeze()
        return
    # Triton, which the exporter imports, would report frozen objects as leaks.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


@contextmanager
def _print_warnings() -> Iterator[None]:
    """Print each of evocell's warnings as one line without a source location.

    `--quiet` does not hide them: it hides progress, and these can indicate a mistake.
    """
    show_other_warning = warnings.showwarning

    def show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        # Matched by module, because importing every warning class would slow the start.
        if type(message).__module__.startswith("evocell."):
            _print_to_stderr(f"Warning: {message}")
        else:
            show_other_warning(message, *args, **kwargs)

    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        yield


def _exit_with_error(message: str, status: int) -> NoReturn:
    _print_to_stderr(message)
    sys.exit(status)


def _print_to_stderr(message: str) -> None:
    single_line = " ".join(message.splitlines())
    print(sanitize_for_terminal(single_line), file=sys.stderr)
