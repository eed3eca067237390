"""Conversion of label values to class names, merging of their spellings, and class order."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from evocell.data.source import Example, Source
from evocell.data.split_names import Split
from evocell.data.text import normalize_number, normalize_text

# A spelling is stray if it has at most this fraction of the images of the most frequent one. The
# limit is lower for codes, such as `Aa` or `00`, whose case and zeros often distinguish classes.
_MAX_STRAY_WORD_FRACTION = 0.5
_MAX_STRAY_CODE_FRACTION = 0.15
_MIN_WORD_LETTER_COUNT = 3
_WORD_SEPARATOR_PATTERN = re.compile(r"(?<=[^\W\d_])[_-](?=[^\W\d_])")
_FLOAT_PATTERN = re.compile(r"-?(0|[1-9][0-9]*)(\.0+|,00?|(\.[0-9]+)?e\+[0-9]{2})")
_MAX_LISTED_CLASS_COUNT = 5


def format_label(label: Any, class_names: tuple[str, ...] = ()) -> str:
    """Return the class name of `label`.

    Args:
        label: A string, bytes, a number, or an array or tensor with one element.
        class_names: Names of the integer labels 0, 1, 2 and so on, if the data declares them.
    """
    value = label.item() if hasattr(label, "item") else label
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and 0 <= value < len(class_names):
        return class_names[value]
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def sort_classes(labels: Iterable[str], declared_classes: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Return the distinct `labels` in class index order.

    Those in `declared_classes` come first, in that order, then integers by value, then other
    names by code point.
    """
    present = set(labels)
    declared = dict.fromkeys(name for name in declared_classes if name in present)
    undeclared = sorted(present.difference(declared), key=_get_sort_key)
    return (*declared, *undeclared)


def merge_label_spellings(source: Source) -> Source:
    """Return `source` with one class name for the spellings of a class, and a warning per merge.

    Labels are spellings of each other if they differ only in case, spacing, Unicode form, word
    separators, a trailing period or number format. Such spellings are one class if:

    - they look identical; or
    - one is rare, as a `Cat` among many `cat`; or
    - no split has both, as `train/Cat` and `test/cat`; or
    - they are words, and another class has such spellings too, as after two annotators.

    Otherwise they are separate classes, as `Aa` and `aa`, and so are the data set's other codes.
    """
    families = [family for family in _group_spellings(source.classes) if len(family) > 1]
    if not families:
        return source
    counts: Counter[str] = Counter()
    splits: dict[str, set[Split | None]] = defaultdict(set)
    for example in source.iterate_examples(1):
        counts[example.label] += 1
        splits[example.label].add(example.split)
    families = [family for family in _group_spellings(counts) if len(family) > 1]
    for family in families:
        family.sort(key=lambda label: ("train" not in splits[label], -counts[label], label))
    class_names = _select_class_names(families, counts, splits)

    def iterate_examples(step: int) -> Iterator[Example]:
        for example in source.iterate_examples(step):
            yield example._replace(label=class_names.get(example.label, example.label))

    return replace(
        source,
        iterate_examples=iterate_examples,
        classes=tuple(label for label in source.classes if label not in class_names),
        warnings=[*source.warnings, *_describe_spellings(families, class_names, counts)],
    )


def match_labels(names: Iterable[str], classes: Collection[str]) -> dict[str, str]:
    """Map a data set's class `names` to a model's `classes`, omitting those without a match.

    A name matches itself or, where neither side distinguishes spellings, another spelling.
    """
    names = list(names)
    class_families = _group_spellings(classes)
    has_distinct_spellings = any(len(family) > 1 for family in class_families)
    classes_by_key = {
        get_spelling_key(family[0]): family[0] for family in class_families if len(family) == 1
    }
    known_classes = set(classes)
    matches = {name: name for name in names if name in known_classes}
    for name, *other_spellings in _group_spellings(names):
        class_name = classes_by_key.get(get_spelling_key(name))
        if class_name is None or other_spellings:
            continue
        if not has_distinct_spellings or _are_words([name, class_name]):
            matches[name] = class_name
    return matches


def get_spelling_key(label: str) -> str:
    """Return a key that is equal for labels that may be spellings of one class."""
    text = normalize_number(normalize_text(label))
    return _WORD_SEPARATOR_PATTERN.sub(" ", text).rstrip(".") or text


def is_float_notation(label: str) -> bool:
    """Return whether `label` is an integer in float notation, such as `7.0` or `7E+00`."""
    text = label.lower()
    return bool(_FLOAT_PATTERN.fullmatch(text)) and normalize_number(text) != text


def _group_spellings(labels: Iterable[str]) -> list[list[str]]:
    """Partition the distinct `labels` into families that have one spelling key."""
    families = defaultdict(list)
    for label in dict.fromkeys(labels):
        families[get_spelling_key(label)].append(label)
    return list(families.values())


def _select_class_names(
    families: list[list[str]], counts: Mapping[str, int], splits: Mapping[str, set[Split | None]]
) -> dict[str, str]:
    """Return the class name of every spelling to merge. `families` list the preferred one first."""

    def is_stray(label: str, family: list[str]) -> bool:
        is_word = _are_words(family) or is_float_notation(label)
        fraction = _MAX_STRAY_WORD_FRACTION if is_word else _MAX_STRAY_CODE_FRACTION
        top_count = counts[family[0]]
        is_rare = counts[label] <= fraction * top_count or (counts[label] == 1 and top_count > 2)
        shares_split = any(splits[label] & splits[other] for other in family if other != label)
        return is_rare or not shares_split

    def are_all_stray(family: list[str]) -> bool:
        return all(is_stray(label, family) for label in family[1:])

    word_family_count = sum(map(_are_words, families))
    short_word_family_count = sum(map(_is_short_word, families))
    is_systematic = word_family_count > 0 and word_family_count + short_word_family_count > 1
    codes_are_distinct = not all(
        are_all_stray(family) for family in families if not _are_words(family)
    )
    class_names = {}
    for family in families:
        first_by_appearance: dict[str, str] = {}
        is_code_family = not _are_words(family)
        for label in family:
            appearance = " ".join(unicodedata.normalize("NFC", label).split())
            name = first_by_appearance.setdefault(appearance, label)
            if is_code_family:
                is_merged = not codes_are_distinct or (is_systematic and _is_short_word(family))
            else:
                is_merged = is_systematic or is_stray(label, family)
            if is_merged:
                name = family[0]
            if name != label:
                class_names[label] = name
    return class_names


def _are_words(spellings: list[str]) -> bool:
    """Return whether `spellings` are words in conventional case, or integers such as 7 and 7.0."""
    key = get_spelling_key(spellings[0])
    if key.lstrip("-").isdecimal():
        return all(label == key or is_float_notation(label) for label in spellings)
    letters = [character for character in key if character.isalpha()]
    if len(letters) < _MIN_WORD_LETTER_COUNT or len(set(letters)) == 1:
        return False
    words = [word for label in spellings for word in re.findall(r"[^\W\d_]+", label)]
    return all(word in (word.lower(), word.upper(), word.capitalize()) for word in words)


def _is_short_word(spellings: list[str]) -> bool:
    """Return whether `spellings` have two different letters, as `no` and `No` do."""
    key = get_spelling_key(spellings[0])
    return key.isalpha() and len(key) == len(set(key)) == 2


def _describe_spellings(
    families: list[list[str]], class_names: Mapping[str, str], counts: Mapping[str, int]
) -> list[str]:
    """Return one warning that lists every merge, and one for the spellings that stay separate."""
    warnings = []
    merges = [f"{label!r} ({counts[label]:,}) into {name!r}" for label, name in class_names.items()]
    if merges:
        warnings.append(f"Merged spellings of a label: {', '.join(merges)}.")
    separate_families = []
    for family in families:
        names = [repr(label) for label in family if label not in class_names]
        if len(names) > 1:
            separate_families.append(" and ".join(names))
    if separate_families:
        listing = "; ".join(separate_families[:_MAX_LISTED_CLASS_COUNT])
        if len(separate_families) > _MAX_LISTED_CLASS_COUNT:
            listing += "; ..."
        warnings.append(
            f"Treated {listing} as separate classes; to merge them, use one spelling in the data."
        )
    return warnings


def _get_sort_key(name: str) -> tuple[int, int, str]:
    return (0, int(name), name) if name.isdecimal() else (1, 0, name)
