"""Reads a TOML configuration file, with a specific hint for each common syntax error."""

import re
import tomllib
from pathlib import Path
from typing import Any

from evocell.core.errors import UsageError
from evocell.core.units import normalize_setting_name
from evocell.data.text import REPLACEMENT_CHARACTER, read_text

# In double quotes, TOML reads the \t of C:\teacher.onnx as a tab.
_BACKSLASH_HINT = r"put text that contains backslashes in single quotes, as in 'C:\photos'"
_HINTS_BY_LINE_PATTERN = {
    r'".*\\': _BACKSLASH_HINT,
    "[\u2018\u2019\u201c-\u201e]": "replace the curly quotes with straight quotes",
    r"(?i)=\s*(true|false|yes|no)\s*$": "write true or false in lowercase",
    r"=\s*\d+,\d+\s*$": "write numbers with a decimal point and no comma",
    "^```": "remove the Markdown code fences",
}


def read_config_file(path: Path) -> dict[str, Any]:
    """Return the settings in the TOML file at `path`, under their normalized names.

    Raises:
        UsageError: The file is missing, is not TOML, has a table, or repeats a setting.
    """
    if not path.is_file():
        raise UsageError(f"{path} is not a file; set config (--config) to the path of a TOML file.")
    settings: dict[str, Any] = {}
    for key, value in _parse_toml(path).items():
        _check_entry(path, key, value)
        name = normalize_setting_name(key)
        if name == "no_flip" and isinstance(value, bool):
            name = "flip"
            value = False if value else None
        if name in settings:
            raise UsageError(f"{path} sets {name} twice; remove one of the lines.")
        settings[name] = value
    return settings


def _parse_toml(path: Path) -> dict[str, Any]:
    # Text copied from a web page has no-break spaces. Replace those before any string or comment.
    text = re.sub(r"(?m)^[^\"'#\n]+", lambda match: match[0].replace("\xa0", " "), read_text(path))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = _get_syntax_hint(text, error)
        raise UsageError(f"{path} is not valid TOML: {error}; {hint}.") from None


def _check_entry(path: Path, key: str, value: object) -> None:
    """Reject tables, undecodable text, and control characters from unintended escape sequences."""
    if isinstance(value, dict):
        raise UsageError(f"{path} has a table [{key}]; write every setting at the top level.")
    if REPLACEMENT_CHARACTER in f"{key}{value}":
        raise UsageError(f"{path} has undecodable text in {key}; retype it, and save as UTF-8.")
    if isinstance(value, str) and re.search(r"[\x00-\x1f]", value):
        raise UsageError(f"{path} sets {key} to {value!r}; {_BACKSLASH_HINT}.")


def _get_syntax_hint(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Return the most likely fix for the line of `text` that caused `error`."""
    if match := re.search(r"at line (\d+)", str(error)):
        line = text.split("\n")[int(match[1]) - 1]
    else:
        line = text.rstrip().rpartition("\n")[2]
    line_without_comment = line.partition("#")[0]
    for pattern, hint in _HINTS_BY_LINE_PATTERN.items():
        if re.search(pattern, line_without_comment):
            return hint
    if "overwrite" in str(error):
        return "assign each setting once"
    return 'write lines such as population = 20 and time = "5m"'
