import pytest

from evocell.core.errors import UsageError
from evocell.execution.executor import (
    InlineExecutor,
    Job,
    JobFailedError,
    make_picklable_error,
    run_job,
)
from evocell.execution.messages import report_checkpoint, report_progress


def report_progress_and_checkpoint():
    report_progress(0.5)
    report_checkpoint({"step": 1})
    return "done"


def test_messages_reach_their_own_callbacks():
    fractions = []
    states = []
    job = Job(
        report_progress_and_checkpoint, on_progress=fractions.append, on_checkpoint=states.append
    )
    run_job(InlineExecutor(), job)
    assert fractions == [0.5]
    assert states == [{"step": 1}]


def test_messages_are_ignored_without_callbacks():
    assert run_job(InlineExecutor(), Job(report_progress_and_checkpoint)) == "done"


def test_messages_are_ignored_outside_job():
    assert report_progress_and_checkpoint() == "done"


def test_run_job_raises_job_error():
    with pytest.raises(JobFailedError, match="ZeroDivisionError"):
        run_job(InlineExecutor(), Job(lambda: 1 / 0))


def test_os_error_from_callback_propagates_instead_of_failing_job():
    def write_checkpoint(state):
        raise OSError("No space left on device")

    executor = InlineExecutor()
    executor.submit(Job(report_progress_and_checkpoint, on_checkpoint=write_checkpoint))
    with pytest.raises(OSError, match="No space left"):
        executor.wait()


@pytest.mark.parametrize(
    ("error", "expected_message"),
    [
        (RuntimeError("first\n  second"), "RuntimeError: first second"),
        (MemoryError(), "MemoryError"),
        (UsageError("Invalid setting."), "Invalid setting."),
    ],
)
def test_picklable_error_has_one_line_message(error, expected_message):
    assert str(make_picklable_error(error)) == expected_message


def test_os_error_of_job_fails_only_that_job(tmp_path):
    executor = InlineExecutor()
    executor.submit(Job((tmp_path / "missing").read_bytes))
    assert str(executor.wait().error).startswith("FileNotFoundError")
