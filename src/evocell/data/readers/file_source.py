"""Construction of a `Source` from examples that have one image file apiece."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from evocell.core.errors import UsageError
from evocell.data.files import compute_file_signature
from evocell.data.labels import sort_classes
from evocell.data.source import Example, Exclusion, Source


def make_file_source(
    path: Path, examples: list[Example], warnings: list[str], exclusions: Iterable[Exclusion] = ()
) -> Source:
    """Return a cacheable source for the data at `path`.

    Args:
        path: The directory or label table that was read.
        examples: Examples whose `image` is a `Path`. Signatures are computed on iteration.
        warnings: The reader's messages for the user.
        exclusions: The images, rows and files that the reader left out.
    """
    ungrouped_names = [example.name for example in examples if not example.group]
    if 0 < len(ungrouped_names) < len(examples):
        warning = f"{len(ungrouped_names):,} images have no group, such as {ungrouped_names[0]}."
        warnings = [*warnings, warning]

    def iterate_examples(step: int) -> Iterator[Example]:
        for example in examples[::step]:
            yield example._replace(signature=compute_file_signature(example.image, example.name))

    return Source(
        name=str(path),
        split_sizes=dict(Counter(example.split for example in examples)),
        iterate_examples=iterate_examples,
        classes=sort_classes(example.label for example in examples),
        warnings=warnings,
        origin=str(path.resolve()),
        exclusions=list(exclusions),
    )


def assign_groups_by_pattern(examples: list[Example], pattern: str) -> list[Example] | None:
    """Set every example's group to the match of the regular expression `pattern` in its name.

    If `pattern` has capture groups, the first is used. Return None if no name matches.
    """
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise UsageError(
            f"group (--group) is {pattern!r}, which is not a valid regular expression: {error}."
        ) from None
    capture_index = 1 if regex.groups else 0
    matches = (regex.search(example.name) for example in examples)
    groups = [match[capture_index] if match else None for match in matches]
    if not any(groups):
        return None
    return [example._replace(group=group) for example, group in zip(examples, groups, strict=True)]
