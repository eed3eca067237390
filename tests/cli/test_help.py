import pytest

from evocell.cli.formatting import format_run
from evocell.cli.main import main


def read_help(capsys, *command):
    with pytest.raises(SystemExit):
        main([*command, "--help"])
    return capsys.readouterr().out


@pytest.mark.parametrize("command", [(), ("search",), ("export",), ("bench",)])
def test_boolean_flags_show_no_value_type(capsys, command):
    assert "<bool>" not in read_help(capsys, *command)


def test_export_help_states_when_data_is_required(capsys):
    assert "Required" in read_help(capsys, "export")


def test_run_title_has_the_status(finished_run):
    assert ", finished in " in format_run(finished_run).splitlines()[0]
