"""Recognition of split names in directory names, file names and table cells."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from evocell.core.errors import UsageError

Split = Literal["train", "valid", "test"]
# The split of an `eval` or `holdout` set depends on which other splits there are.
RoleHint = Split | Literal["eval", "holdout"]

_SPLITS_BY_NAME: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "valid",
    "valid": "valid",
    "validation": "valid",
    "test": "test",
    "testing": "test",
}
_SYNONYMS: dict[RoleHint, str] = {
    "train": (
        "trn trainval learn learning apprentissage entrainement entrenamiento treino treinamento "
        "addestramento lernen egitim latih обучение обучающая 训练 訓練 学習 학습 훈련"
    ),
    "valid": (
        "dev devel vld validate validating validacion validacao validazione validierung validatie "
        "validasi walidacja dogrulama валидация 验证 驗證 検証 검증"
    ),
    "test": "tst teste testen prueba pruebas uji тест тестовая 测试 測試 テスト 테스트",
    "eval": "eval evaluate evaluation evaluacion avaliacao 评估 評価 평가",
    "holdout": "holdout heldout",
}
_HINTS_BY_WORD: dict[str, RoleHint] = {
    **_SPLITS_BY_NAME,
    **{word: hint for hint, words in _SYNONYMS.items() for word in words.split()},
}
# Matches what may accompany a split's name without changing its meaning, as in `trainset`.
_AFFIX = "(?:s?daten|data|sets?|split|images?|imgs?|files|dir|folder|集|数据|データ|用){0,2}"
_SPLIT_NAME_PATTERN = re.compile(f"{_AFFIX}({'|'.join(_HINTS_BY_WORD)}){_AFFIX}")
# Matches the words of snake_case, camelCase and UPPER_CASE names.
_WORD_PATTERN = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")
_MAX_LISTED_NAME_COUNT = 4


def parse_split_name(name: str) -> Split | None:
    """Return the split that the whole of `name` denotes, ignoring case, or None."""
    return _SPLITS_BY_NAME.get(name.lower())


def find_split_in_text(text: str) -> Split | None:
    """Return the split that a word of `text` denotes, as in `seg_train` or `trainLabels`.

    Return None if `text` mentions no split, or more than one.
    """
    splits = {parse_split_name(word) for word in split_words(text)} - {None}
    return splits.pop() if len(splits) == 1 else None


def split_words(text: str) -> list[str]:
    """Return the words of `text` in lowercase, without accents, digits or separators."""
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
    words = _WORD_PATTERN.findall(unicodedata.normalize("NFC", unaccented))
    return [word.lower() for word in words]


def is_split_name(name: str) -> bool:
    """Return whether the whole of `name` denotes a split, as `dev` and `TestSet2` do."""
    return _parse_role_hint("".join(split_words(name))) is not None


@lru_cache(maxsize=4096)
def find_role_hint(text: str) -> RoleHint | None:
    """Return the role that `text` or its words denote, or None if they denote none or conflict."""
    words = split_words(text)
    if hint := _parse_role_hint("".join(words)):
        return hint
    hints = {hint for word in words if (hint := _parse_role_hint(word))}
    if "test" in hints and "train" not in hints:
        return "test"
    return hints.pop() if len(hints) == 1 else None


def parse_split_roles(text: str) -> dict[str, Split]:
    """Parse the value of `splits`, such as "dev=valid,eval=test"; raise UsageError if malformed."""
    roles: dict[str, Split] = {}
    for assignment in filter(str.strip, text.split(",")):
        name, _, role_name = (part.strip() for part in assignment.rpartition("="))
        role = parse_split_name(role_name)
        if not name or role is None or roles.setdefault(name, role) != role:
            raise UsageError(
                f"splits (--splits) has the invalid entry {assignment.strip()!r}; give each name "
                "one of the roles train, valid and test, as in 'dev=valid,eval=test'."
            )
    return roles


def get_assigned_role(name: str, split_roles: Mapping[str, Split]) -> Split | None:
    """Return the role in `split_roles` of `name`, or else of the first pattern that matches it.

    The pattern `*` does not match conventional names, so `*=train` leaves `test` held out.
    """
    if name in split_roles:
        return split_roles[name]
    key = _fold_name(name)
    exact_roles = [role for other, role in split_roles.items() if _fold_name(other) == key]
    pattern_roles = [
        role
        for pattern, role in split_roles.items()
        if fnmatchcase(key, _fold_name(pattern)) and not (pattern == "*" and find_role_hint(name))
    ]
    return next(iter(exact_roles + pattern_roles), None)


def resolve_split_roles(
    names: Iterable[str], split_roles: Mapping[str, Split], *, location: object
) -> dict[str, Split]:
    """Return the role of each of `names`, which are known to be splits.

    Args:
        names: The distinct names of all splits of one data set.
        split_roles: The roles that the user assigned, which override conventional ones.
        location: The file or directory with these splits, for the error message.

    Raises:
        UsageError: A role is ambiguous.
    """
    hints = {name: get_assigned_role(name, split_roles) or find_role_hint(name) for name in names}
    present = set(hints.values())
    roles_by_hint: dict[RoleHint | None, Split] = {
        "train": "train",
        "valid": "valid",
        "test": "test",
    }
    # Beside a test set, `holdout` may be the validation set or the final test set.
    if "test" not in present:
        roles_by_hint["holdout"] = "test"
    if present.isdisjoint({"test", "holdout"}):
        roles_by_hint["eval"] = "test"
    elif "valid" not in present:
        roles_by_hint["eval"] = "valid"
    if "train" not in present and list(hints.values()).count(None) == 1:
        roles_by_hint[None] = "train"
    if unresolved_names := [name for name, hint in hints.items() if hint not in roles_by_hint]:
        raise UsageError(
            f"{location} has splits whose role is ambiguous ({list_names(unresolved_names)}); set "
            "splits (--splits) to give each the role train, valid or test, as in "
            f"'{unresolved_names[-1]}=test'."
        )
    return {name: roles_by_hint[hint] for name, hint in hints.items()}


def filter_split_roles(
    names: Collection[str], split_roles: Mapping[str, Split]
) -> dict[str, Split]:
    """Return the entries of `split_roles` that match one of `names`."""
    return {
        pattern: role
        for pattern, role in split_roles.items()
        if any(get_assigned_role(name, {pattern: role}) for name in names)
    }


def check_assigned_names(
    names: Iterable[str], split_roles: Mapping[str, Split], *, location: object
) -> None:
    """Raise UsageError if an entry of `split_roles` matches none of the split `names`."""
    names = list(names)
    matching_roles = filter_split_roles(names, split_roles)
    for pattern in split_roles:
        if pattern not in matching_roles:
            known_names = f"only {list_names(names)}" if names else "nor any other"
            raise UsageError(
                f"splits (--splits) names {pattern!r}, but {location} has no such split, "
                f"{known_names}; correct or omit it."
            )


def list_names(names: Iterable[str], max_count: int = _MAX_LISTED_NAME_COUNT) -> str:
    """Join the first `max_count` distinct `names` for a message."""
    distinct_names = list(dict.fromkeys(names))
    listing = ", ".join(distinct_names[:max_count])
    omitted_count = len(distinct_names) - max_count
    return f"{listing} and {omitted_count:,} more" if omitted_count > 0 else listing


def _parse_role_hint(word: str) -> RoleHint | None:
    match = _SPLIT_NAME_PATTERN.fullmatch(word)
    return _HINTS_BY_WORD[match[1]] if match else None


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
