import ast
import inspect
from itertools import pairwise
from typing import Literal, get_args, get_origin, get_type_hints

import pytest

from evocell.settings import keywords
from evocell.settings.schema import BenchSettings, PretrainSettings, SearchSettings, TrainSettings

SCHEMAS = {
    "search": SearchSettings,
    "train": TrainSettings,
    "bench": BenchSettings,
    "pretrain": PretrainSettings,
}


def get_literal_values(annotation):
    """Return the values of the `Literal` in `annotation`, which may be optional."""
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {value for member in get_args(annotation) for value in get_literal_values(member)}


@pytest.mark.parametrize("command", SCHEMAS)
def test_keywords_match_the_schema_fields(command):
    assert keywords.KEYS_BY_COMMAND[command] == SCHEMAS[command].model_fields.keys()


def test_resume_keywords_are_search_settings():
    assert keywords.RESUME_KEYS - SearchSettings.model_fields.keys() == set()


@pytest.mark.parametrize("command", SCHEMAS)
def test_literal_keywords_list_the_valid_values(command):
    schema = SCHEMAS[command]
    annotations = get_type_hints(getattr(keywords, f"{command.title()}Keywords"))
    # Spaces and strategies are open sets, because plugins add to them.
    closed_choices = {"preset": schema.presets, "recipe": schema.choices.get("recipe")}
    expected = {
        key: set(closed_choices.get(key) or get_literal_values(schema.model_fields[key].annotation))
        for key in annotations
    }
    assert {key: get_literal_values(value) for key, value in annotations.items()} == expected


def test_every_keyword_has_a_docstring():
    module = ast.parse(inspect.getsource(keywords))
    undocumented = [
        statement.target.id
        for definition in module.body
        if isinstance(definition, ast.ClassDef)
        for statement, successor in pairwise([*definition.body, None])
        if isinstance(statement, ast.AnnAssign) and not isinstance(successor, ast.Expr)
    ]
    assert undocumented == []
