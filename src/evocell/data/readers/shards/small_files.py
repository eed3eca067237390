"""Size-limited reading of the small files that describe shards and samples."""

import json
from pathlib import Path
from typing import Any

from evocell.core.errors import UsageError


def read_limited_bytes(file: Path, max_bytes: int) -> bytes:
    """Return the content of `file`; raise UsageError if it exceeds `max_bytes`."""
    if file.stat().st_size > max_bytes:
        raise UsageError(
            f"{file} exceeds its limit of {max_bytes // 2**20} MiB; remove unneeded content."
        )
    return file.read_bytes()


def read_json(file: Path, max_bytes: int) -> Any:
    """Parse `file`; raise UsageError if it is malformed or exceeds `max_bytes`."""
    content = read_limited_bytes(file, max_bytes)
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not valid JSON; write it again.") from error
