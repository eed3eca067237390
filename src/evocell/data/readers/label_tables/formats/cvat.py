"""Parser of the "CVAT for images" XML format, whose tags are image labels."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.parsers import expat

from evocell.core.errors import UsageError
from evocell.data.readers.label_tables.rows import ParsedTable, make_limit_error, tabulate_records
from evocell.data.text import decode_text_file

MAX_XML_TAG_COUNT = 10_000_000
_DEFAULT_SUBSET = "default"


class _RecordCollector:
    """Collects one record per `<image>` from the events of an XML parser."""

    def __init__(self, directory: Path) -> None:
        self.records: list[dict[str, Any]] = []
        self._directory = directory
        self._open_elements: list[str] = []
        self._attribute_name = ""

    def start_element(self, name: str, attributes: dict[str, str]) -> None:
        self._open_elements.append(name)
        if self._open_elements == ["annotations", "image"]:
            self.records.append(self._make_record(attributes))
        elif self._open_elements == ["annotations", "image", "tag"]:
            labels = self.records[-1]["label"]
            if attributes.get("label") not in labels[:1]:
                labels.append(attributes.get("label"))
        self._attribute_name = attributes.get("name", "")

    def end_element(self, name: str) -> None:
        self._open_elements.pop()

    def add_text(self, text: str) -> None:
        if self._open_elements == ["annotations", "image", "tag", "attribute"]:
            self.records[-1].setdefault(self._attribute_name, text)

    def _make_record(self, attributes: dict[str, str]) -> dict[str, Any]:
        name = attributes.get("name", "")
        subset = attributes.get("subset", "")
        # A project has one directory per subset, and a name may occur in several.
        subset_path = f"images/{subset}/{name}"
        is_in_subset = subset and os.path.isfile(self._directory / subset_path)  # noqa: PTH113
        return {
            "file": subset_path if is_in_subset else name,
            "label": [],
            "subset": "" if subset == _DEFAULT_SUBSET else subset,
            "task_id": attributes.get("task_id"),
        }


def parse_cvat_xml(file: Path) -> ParsedTable:
    """Return one row per image, with its name, tag and subset, and tag attributes as columns."""
    text, code_page = decode_text_file(file)
    if text.count("<") > MAX_XML_TAG_COUNT:
        raise make_limit_error(file, f"{MAX_XML_TAG_COUNT:,} XML tags")

    def reject_declaration(*_: object) -> None:
        raise UsageError(f"{file} declares XML entities, which CVAT does not; remove its DOCTYPE.")

    collector = _RecordCollector(file.parent)
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = collector.start_element
    parser.EndElementHandler = collector.end_element
    parser.CharacterDataHandler = collector.add_text
    # Entities and default attributes can expand a small file to any size.
    parser.EntityDeclHandler = reject_declaration
    parser.AttlistDeclHandler = reject_declaration
    try:
        parser.Parse(text.strip(), True)
    except expat.ExpatError as error:
        raise UsageError(f"{file} is not valid XML ({error}); fix or export it again.") from None
    records = enumerate(collector.records, start=1)
    table = tabulate_records(file, records, row_unit="image", label_columns=["label"])
    return replace(table, code_page=code_page)
