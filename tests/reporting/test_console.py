import io
import sys

import pytest
from rich.console import Console

from evocell.core.progress import TrainingProgress
from evocell.core.time_budget import TimeBudget
from evocell.reporting.console import ProgressDisplay


@pytest.mark.parametrize("is_interactive", [True, False])
def test_display_shows_epoch_and_loss_until_the_next_stage(is_interactive):
    console = Console(file=io.StringIO(), width=80, force_interactive=is_interactive)
    time_budget = TimeBudget(300)
    time_budget.start_time -= 60
    display = ProgressDisplay(console, time_budget, None)
    display.report_progress(TrainingProgress(0.25, 3, 1.23456))
    if is_interactive:
        console.print(display)
    display.start_stage("Testing")
    console.print(display)
    assert console.file.getvalue().count("epoch 3, loss 1.235") == 1


@pytest.mark.parametrize(("options", "expected_start"), [([], "Starting\r"), (["--quiet"], "")])
def test_terminal_gets_output_before_the_command_runs(
    run_cli, monkeypatch, options, expected_start
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, _, stderr = run_cli("search", "--time", "5x", *options)
    assert stderr.startswith(f"{expected_start}Setting 'time'")
