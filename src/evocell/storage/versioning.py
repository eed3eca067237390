"""The base class of stored JSON documents, which are migrated and validated when read."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel

from evocell.core.errors import UsageError
from evocell.storage.files import write_atomically
from evocell.storage.migrations import FORMAT_VERSION, DocumentKind, migrate_document


def check_format_version(version: int, file: Path) -> None:
    """Raise `UsageError` if `file` has a `version` that this release cannot read."""
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{file} has format version {version} and this evocell reads up to "
            f"{FORMAT_VERSION}; upgrade evocell."
        )


class VersionedModel(BaseModel):
    """A JSON document in the current format. `kind` selects its migrations."""

    kind: ClassVar[DocumentKind]

    format_version: int = FORMAT_VERSION

    def write(self, file: Path) -> None:
        write_atomically(file, self.model_dump_json(indent=2).encode() + b"\n")

    @classmethod
    def read(cls, file: Path) -> Self:
        return cls.parse(file.read_bytes(), file)

    @classmethod
    def parse(cls, content: bytes | str, file: Path) -> Self:
        """Migrate and validate JSON `content`. Error messages name `file`."""
        try:
            document: dict[str, Any] = json.loads(content)
            check_format_version(document["format_version"], file)
            return cls.model_validate(migrate_document(cls.kind, document))
        except UsageError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{file} is corrupt; restore it from a backup.") from error
