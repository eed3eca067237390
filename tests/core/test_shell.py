import shlex
import subprocess
import sys

import pytest

from evocell.core.shell import quote_argument


@pytest.mark.parametrize("argument", ["runs/a", "my runs/it's", "$HOME", ""])
def test_posix_quoting_round_trips(monkeypatch, argument):
    monkeypatch.setattr(sys, "platform", "linux")
    assert shlex.split(quote_argument(argument)) == [argument]


@pytest.mark.parametrize("argument", [r"C:\runs\a-2", r"my runs\it's", "my runs\\", r'a \"b"', ""])
def test_windows_quoting_matches_the_c_runtime_rules(monkeypatch, argument):
    monkeypatch.setattr(sys, "platform", "win32")
    assert quote_argument(argument) == subprocess.list2cmdline([argument])


@pytest.mark.parametrize("argument", ["R&D", "photos(2)", "a;b", "a^b"])
def test_windows_shell_operators_are_quoted(monkeypatch, argument):
    monkeypatch.setattr(sys, "platform", "win32")
    assert quote_argument(argument) == f'"{argument}"'
