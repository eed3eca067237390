"""Decoding and normalization of text files and file names."""

import os
import re
import unicodedata
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from evocell.core.errors import UsageError

MAX_TEXT_BYTES = 256 * 2**20
# Marks bytes that could not be decoded, by this program or an earlier one. Callers reject it only
# in the values that they use, so that it is harmless in a comment or an unused column.
REPLACEMENT_CHARACTER = "\N{REPLACEMENT CHARACTER}"
# Unicode and the common Windows code pages. Every further candidate causes more wrong guesses.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "gb18030", "cp949", "big5hkscs"),
)
_NUMBER_PATTERN = re.compile(
    r"[-+]?[0-9]{1,99}(?:\.[0-9]{0,99})?(?:e[-+]?[0-9]{1,2})?|-?[0-9]{1,99},00?"
)


class DecodedText(NamedTuple):
    """The text of a file, and its code page, which is None for ASCII and Unicode."""

    text: str
    code_page: str | None


def read_text(file: Path) -> str:
    """Return the text of `file`, as decoded by `decode_text_file`."""
    return decode_text_file(file).text


def decode_text_file(file: Path) -> DecodedText:
    """Read `file` in the encoding that chardet detects, and convert line endings to LF.

    Raises:
        UsageError: `file` is larger than `MAX_TEXT_BYTES`.
    """
    import chardet  # Slow to import.

    byte_count = file.stat().st_size
    if byte_count > MAX_TEXT_BYTES:
        raise UsageError(
            f"{file} is {byte_count / 2**20:,.0f} MiB and the limit for a text file is "
            f"{MAX_TEXT_BYTES // 2**20} MiB; remove unneeded content."
        )
    content = file.read_bytes()
    detection = chardet.detect(content, max_bytes=MAX_TEXT_BYTES, include_encodings=_ENCODINGS)
    encoding = detection["encoding"] or "utf-8"
    text = re.sub(r"\r+\n?", "\n", content.decode(encoding, "replace"))
    return DecodedText(text, None if encoding.lower().startswith(("ascii", "utf")) else encoding)


def decode_file_name(name: str) -> str:
    """Return `name` with bytes that are invalid UTF-8 escaped, so that JSON can store it."""
    return os.fsencode(name).decode(errors="backslashreplace")


def normalize_text(text: str) -> str:
    """Return a comparison key for `text` that ignores case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def normalize_number(text: str) -> str:
    """Return `7` for `007`, `7.0` or `7e0`, and any `text` that is not an integer unchanged."""
    if _NUMBER_PATTERN.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        if number == int(number):
            return str(int(number))
    return text
