"""Writing a subcommand's result to standard output."""

import json
from typing import Any

from evocell.cli import formatting


def print_result(result: str | dict[str, Any]) -> None:
    """Print a string as text, or a dict as JSON."""
    # Flushing here reports a closed pipe to typer, and not as a traceback at exit.
    if isinstance(result, str):
        print(formatting.sanitize_for_terminal(result), flush=True)
    else:
        print(json.dumps(result), flush=True)
