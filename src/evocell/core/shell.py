"""Quoting for the commands that are printed for users to copy."""

import re
import shlex
import sys

_WINDOWS_UNQUOTED_ARGUMENT = re.compile(r"[\w.:/\\+-]+")


def quote_argument(argument: str) -> str:
    """Quote `argument` for a POSIX shell or, on Windows, for both cmd and PowerShell."""
    if sys.platform != "win32":
        return shlex.quote(argument)
    if _WINDOWS_UNQUOTED_ARGUMENT.fullmatch(argument):
        return argument
    # `subprocess.list2cmdline` would leave shell operators, such as & and parentheses, unquoted.
    # The C runtime reads backslashes as escapes only before a double quote.
    escaped = re.sub(r'(\\*)"', r'\1\1\\"', argument)
    trailing_backslash_count = len(escaped) - len(escaped.rstrip("\\"))
    return '"' + escaped + "\\" * trailing_backslash_count + '"'
