"""One-line messages for the operating system errors that reach the command."""

import errno
import os
from pathlib import Path

from evocell.storage.files import is_partial_file

# The errors that an invalid path or a permission causes, each with its fix.
_USAGE_HINTS: dict[int | None, str] = {
    errno.EACCES: "change its permissions",
    errno.EPERM: "change its permissions",
    errno.ENOENT: "check the path",
    errno.ENOTDIR: "check the path",
    errno.EISDIR: "pass a file",
    errno.ENAMETOOLONG: "use a shorter name",
    errno.ELOOP: "fix the symbolic link",
    errno.EROFS: "use a writable directory",
}
_HINTS: dict[int | None, str] = {
    errno.ENOSPC: "free some space",
    errno.EDQUOT: "free some space",
    errno.EMFILE: "raise the limit on open files",
    errno.ENOMEM: "free some memory",
    errno.EIO: "check the disk or the network share",
    **_USAGE_HINTS,
}


def is_usage_error(error: OSError) -> bool:
    """Return whether an invalid path or a denied permission caused `error`."""
    return isinstance(error, PermissionError) or error.errno in _USAGE_HINTS


def format_os_error(error: OSError) -> str:
    """Return the cause, path and fix of `error`, without Python's "[Errno N]" prefix."""
    cause = error.strerror or str(error) or type(error).__name__
    # evocell re-raises some errors with a complete sentence that includes the fix.
    if cause.endswith(".") and error.filename is None:
        return cause
    message = cause.rstrip(".")
    if isinstance(error.filename, str | bytes | os.PathLike):
        path = Path(os.fsdecode(error.filename))
        # The name of a temporary file does not help the user.
        message += f" for {path.absolute().parent if is_partial_file(path) else path}"
    if hint := _HINTS.get(error.errno):
        message += f"; {hint}"
    return f"{message}."
