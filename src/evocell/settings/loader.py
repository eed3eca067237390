"""Merges and validates settings: options override the file, which overrides a preset."""

import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError

from evocell.core.errors import PACKAGE_PREFIX, SettingWarning, UsageError, make_unknown_name_error
from evocell.core.types import PathLike
from evocell.settings.config_file import read_config_file
from evocell.settings.keywords import KEYS_BY_COMMAND

_RENAMED_KEYS = {"patience": "worker_timeout"}


class BaseSettings(BaseModel):
    """Validated, immutable settings of one command.

    Attributes:
        presets: The settings that each value of `preset` stands for.
        choices: The valid values of each setting that names a registry entry. Settings with a
            `Literal` type need no entry.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    choices: ClassVar[Mapping[str, Collection[str]]] = {}

    @classmethod
    def load(
        cls, config: PathLike | None, options: Mapping[str, Any], *, keep_unused: bool = False
    ) -> Self:
        """Build the settings, and issue a `SettingWarning` for each provided one that is ignored.

        Args:
            config: Path of a TOML file, or None.
            options: Settings that override the file. A value of None counts as not provided.
            keep_unused: Skip `find_unused_settings`, because code that it does not know, such as
                a strategy object, can read any setting of this command.

        Raises:
            UsageError: No command has one of the keys, or a value is invalid.
        """
        from_file = {} if config is None else read_config_file(Path(config).expanduser())
        provided = drop_none_values(from_file) | drop_none_values(options)
        return cls._resolve(provided, stored={}, keep_unused=keep_unused)

    def find_unused_settings(self) -> dict[str, str]:
        """Return the keys that have no effect given the other settings, each with the reason."""
        return {}

    @classmethod
    def _resolve(
        cls, provided: Mapping[str, Any], *, stored: Mapping[str, Any], keep_unused: bool = False
    ) -> Self:
        """Apply `provided` on top of `stored`. Only keys of `provided` can cause a warning."""
        ignored = {
            key: f"it applies only to {' and '.join(commands)}"
            for key in provided
            if key not in cls.model_fields and (commands := find_commands_with_setting(key))
        }
        applicable = {key: value for key, value in provided.items() if key not in ignored}
        settings = cls._validate_values({**stored, **applicable})
        unused = {} if keep_unused else settings.find_unused_settings()
        if unused_keys := [key for key in applicable if key in unused]:
            for key in unused_keys:
                ignored[key] = unused[key]
                del applicable[key]
            settings = cls._validate_values({**stored, **applicable})
        for key, reason in ignored.items():
            message = f"Setting {key!r} is ignored: {reason}."
            warnings.warn(message, SettingWarning, skip_file_prefixes=(PACKAGE_PREFIX,))
        return settings

    @classmethod
    def _validate_values(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values` on top of the preset that they name."""
        normalized = {key: cls._normalize_value(key, value) for key, value in values.items()}
        preset = cls.presets.get(normalized.get("preset", ""), {})
        try:
            return cls.model_validate({**preset, **normalized})
        except ValidationError as error:
            raise _make_usage_error(error) from None

    @classmethod
    def _normalize_value(cls, key: str, value: Any) -> Any:
        """Check that `key` exists, and convert a `value` that is a name to its canonical form."""
        if key not in cls.model_fields:
            raise make_unknown_setting_error(key, cls.model_fields)
        field_type = cls.model_fields[key].annotation
        if get_origin(field_type) is Union:
            field_type = get_args(field_type)[0]
        # pydantic would convert a boolean to 0 or 1.
        if isinstance(value, bool) and field_type is not bool:
            raise UsageError(f"Setting {key!r} takes a value, not a boolean; got {value}.")
        choices: Collection[str] | None
        if get_origin(field_type) is Literal:
            choices = get_args(field_type)
        else:
            choices = cls.presets if key == "preset" else cls.choices.get(key)
        if choices is None:
            return value
        name = str(value).strip().lower()
        if name not in choices:
            raise make_unknown_name_error(key, str(value), choices)
        return name


def drop_none_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def find_commands_with_setting(key: str) -> list[str]:
    return [command for command, keys in KEYS_BY_COMMAND.items() if key in keys]


def make_unknown_setting_error(key: str, known_keys: Collection[str]) -> UsageError:
    """Return an error that gives the new name of `key`, or else the closest of `known_keys`."""
    if new_key := _RENAMED_KEYS.get(key):
        return UsageError(f"Setting {key!r} was renamed; use {new_key!r} instead.")
    return make_unknown_name_error("setting", key, known_keys)


def _make_usage_error(error: ValidationError) -> UsageError:
    """Convert the first failure in `error` to a one-line message that names the setting."""
    failure = error.errors()[0]
    cause = failure.get("ctx", {}).get("error")
    if not failure["loc"]:
        # A model validator failed; its message names the conflicting settings.
        return UsageError(str(cause))
    key = failure["loc"][0]
    if isinstance(cause, UsageError):
        return UsageError(f"Setting {key!r}: {cause}")
    requirement = failure["msg"].replace("Input should", "must").partition(", ")[0]
    return UsageError(f"Setting {key!r} {requirement}, got {failure['input']!r}.")
