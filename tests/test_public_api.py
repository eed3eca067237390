"""Checks of the `evocell` namespace: exported names, static types and parameter names in errors."""

import ast
import inspect
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import typer

import evocell
from evocell.cli.app import app

PACKAGE_DIRECTORY = Path(evocell.__file__).parent
MYPY_CACHE_DIRECTORY = Path(__file__).parents[1] / ".mypy_cache" / "public-api"

# Each statement, and the code of the error that mypy must report for it.
ERROR_CODE_BY_STATEMENT = {
    'evocell.search("a", time="5m", max_latency="2ms", size=(32, 64))': None,
    'evocell.train("a", out="b", batch_size=32).scores.accuracy': None,
    "evocell.__version__.upper()": None,
    'evocell.serch("a")': "attr-defined",
    'evocell.search("a", max_latncy="2ms")': "call-arg",
    'evocell.search("a", cost="flops")': "arg-type",
    'evocell.resume("a", population=8)': "call-arg",
}
FLAGS_WITHOUT_PARAMETER = {"--json", "--set"}


@pytest.fixture(scope="module")
def mypy_error_codes():
    """The error code that mypy reports for each statement, or None."""
    statements = ["import evocell", *ERROR_CODE_BY_STATEMENT]
    command = [
        *(sys.executable, "-m", "mypy", "--config-file=", f"--cache-dir={MYPY_CACHE_DIRECTORY}"),
        # Analyze evocell alone; torch would take minutes.
        *("--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"),
        *("-c", "\n".join(statements)),
    ]
    environment = os.environ | {"MYPYPATH": str(PACKAGE_DIRECTORY.parent)}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 1, result.stdout + result.stderr
    errors = dict(re.findall(r"^<string>:(\d+): error: .*\[([\w-]+)\]$", result.stdout, re.M))
    return {
        statement: errors.get(str(line_number))
        for line_number, statement in enumerate(statements, start=1)
    }


@pytest.mark.parametrize(("statement", "expected_code"), ERROR_CODE_BY_STATEMENT.items())
def test_mypy_checks_names_and_keywords(mypy_error_codes, statement, expected_code):
    assert mypy_error_codes[statement] == expected_code


@pytest.mark.parametrize("name", evocell.__all__)
def test_exported_name_resolves(name):
    assert hasattr(evocell, name)


def test_type_checkers_see_exactly_the_exported_names():
    module = ast.parse(inspect.getsource(evocell))
    imported_names = {
        alias.name
        for node in ast.walk(module)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("evocell.")
        for alias in node.names
    }
    assert imported_names | {"__version__"} == set(evocell.__all__)


def test_version_matches_the_package_metadata():
    assert evocell.__version__ == version("evocell")


def test_export_signature_can_be_inspected():
    assert "int8" in inspect.signature(evocell.export).parameters


def get_parameter_by_flag():
    """Map each command-line flag to the name of its Python parameter."""
    return {
        flag: flag.removeprefix("--").removeprefix("no-").replace("-", "_")
        for command in typer.main.get_command(app).commands.values()
        for parameter in command.params
        for flag in parameter.opts
        if flag.startswith("--") and flag not in FLAGS_WITHOUT_PARAMETER
    }


def iterate_string_literals(node):
    """Yield (line number, text) below `node`, except docstrings and command argument lists."""
    match node:
        case ast.Expr(value=ast.Constant()) | ast.List(elts=[ast.Constant(value="evocell"), *_]):
            return
        case ast.Constant(value=str(text)):
            yield node.lineno, text
        case ast.JoinedStr(values=parts):
            texts = (part.value if isinstance(part, ast.Constant) else "{}" for part in parts)
            yield node.lineno, "".join(texts)
            for part in parts:
                if isinstance(part, ast.FormattedValue):
                    yield from iterate_string_literals(part)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from iterate_string_literals(child)


def test_messages_name_the_python_parameter_of_each_flag():
    parameter_by_flag = get_parameter_by_flag()
    violations = []
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        if path.is_relative_to(PACKAGE_DIRECTORY / "cli"):
            continue
        for line_number, text in iterate_string_literals(ast.parse(path.read_text("utf-8"))):
            # A complete shell command, such as "evocell pretrain --space darts", is exempt.
            prose = re.sub(r"evocell \w+( \{\})*( --[\w-]+ \S+)+", "", text)
            for flag in set(re.findall(r"--[\w-]+", prose)) & parameter_by_flag.keys():
                if not re.search(rf"\b{parameter_by_flag[flag]}(=\S+)? \({flag}\)", prose):
                    violations.append(f"{path.relative_to(PACKAGE_DIRECTORY)}:{line_number} {flag}")
    assert violations == []
