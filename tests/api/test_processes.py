"""Whole commands with real workers, signals, torchrun and Ray."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
import safetensors.numpy

import evocell

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
SMALL_SEARCH = {
    "trial_epochs": 4,
    "final_epochs": 60,
    "batch_size": 32,
    "flip": True,
    "finalists": 2,
}
SETTINGS = [f"--set={key}={value}" for key, value in SMALL_SEARCH.items()] + ["--max-macs=300k"]


@contextmanager
def start_python(*arguments, **variables):
    """Run Python with extra environment `variables`, and kill its process tree on exit."""
    process = psutil.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background jobs inherit an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in (*process.children(recursive=True), process):
                    member.kill()


def wait_until(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def count_events(run, event):
    file = run / "trials.jsonl"
    return file.read_text().count(f'"event":"{event}"') if file.exists() else 0


def assert_terminated(processes):
    _, survivors = psutil.wait_procs(processes, timeout=2)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in survivors)


def get_results(run):
    return {
        "trials": [(trial.id, trial.arch, trial.score) for trial in run.trials],
        "models": [model.path.name for model in run.front],
        "test_accuracies": [model.test_accuracy for model in run.front],
        "learning_curves": [model.metadata.curve for model in run.front],
    }


def test_search_resumed_after_each_kind_of_signal_equals_an_uninterrupted_one(
    image_directory, tmp_path
):
    run = tmp_path / "run"
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    variables = {"TMPDIR": str(scratch), "OMP_NUM_THREADS": "1"}
    command = ["search", image_directory, "--trials=8", "--out", run, *SETTINGS]
    previous_journal = ""
    for signal_number, condition in (
        (signal.SIGKILL, lambda: (run / "run.json").exists()),
        (signal.SIGINT, lambda: count_events(run, "trial") >= 2),
        (signal.SIGKILL, lambda: count_events(run, "trial") >= 5),
        (signal.SIGTERM, lambda: any(run.glob("unfinished/t*"))),
        (signal.SIGKILL, lambda: any(run.glob("models/*/*"))),
    ):
        with start_python("-m", "evocell", *command, "--workers=1", **variables) as process:
            wait_until(condition, process)
            workers = process.children()
            os.killpg(process.pid, signal_number)
            stdout, stderr = process.communicate()
            assert_terminated(workers)
        assert "Traceback" not in stderr
        if signal_number != signal.SIGKILL:
            assert process.returncode == 130
            assert "Trial" in stdout
        journal = (run / "trials.jsonl").read_text() if count_events(run, "plan") else ""
        assert journal.startswith(previous_journal)
        previous_journal = journal
        command = ["resume", run]
    assert not list(scratch.glob("evocell-*/*"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("evocell.execution.resources.get_usable_core_count", lambda: 1)
        resumed = evocell.resume(run, workers=0, quiet=True)
        options = {"max_macs": "300k", "workers": 0, "quiet": True}
        uninterrupted = evocell.search(
            image_directory, trials=8, out=tmp_path / "uninterrupted", **SMALL_SEARCH, **options
        )
    assert get_results(resumed) == get_results(uninterrupted)


def test_script_without_a_main_guard_survives_a_killed_worker(image_directory, tmp_path):
    run = tmp_path / "run"
    script = tmp_path / "script.py"
    script.write_text(
        "import evocell\nprint('once')\n"
        f"evocell.search({str(image_directory)!r}, trials=12, out={str(run)!r}, workers=2,"
        f" **{SMALL_SEARCH}, max_macs='300k', quiet=True)"
    )
    with start_python(script) as process:
        wait_until(lambda: count_events(run, "trial") >= 1, process)
        first, second = process.children()
        first.kill()
        assert process.communicate() == ("once\n", "")
        assert_terminated([first, second])
    finished_run = evocell.show(run)
    assert len({trial.arch for trial in finished_run.trials}) == 12
    assert sum(trial.status == "failed" for trial in finished_run.trials) <= 1
    assert finished_run.best.test_accuracy > 0.9


def test_torchrun_with_two_processes_matches_a_single_process(image_directory, tmp_path):
    """Without BatchNorm or augmentation, the mean gradient of two halves is that of the whole."""
    options = {"epochs": 0.7, "recipe": "thesis", "batch_size": 16, "learning_rate": 0.003}
    program = (
        "import dataclasses, sys, evocell, torch\n"
        "torch.nn.BatchNorm1d.train = lambda norm, _: torch.nn.Module.train(norm, False)\n"
        "from evocell.training.recipes import RECIPES, Augmentation\n"
        "RECIPES['thesis'] = dataclasses.replace(RECIPES['thesis'], augmentation=Augmentation())\n"
        f"evocell.train('vit:1@16', {str(image_directory)!r}, out=sys.argv[1], flip=False,"
        f" **{options})\n"
        "print('trained')"
    )
    script = tmp_path / "script.py"
    script.write_text(program)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    with (
        start_python(*torchrun, "--nproc-per-node=2", script, tmp_path / "two") as launcher,
        start_python(script, tmp_path / "one", OMP_NUM_THREADS="1") as single_process,
    ):
        stdout, stderr = launcher.communicate()
        assert launcher.returncode == 0, stderr
        assert stdout == "trained\n"
        assert single_process.communicate()[0] == "trained\n"
    assert "in 2 processes" in stderr
    expected = evocell.load(tmp_path / "one")
    distributed = evocell.load(tmp_path / "two")
    assert distributed.metadata.images_seen == expected.metadata.images_seen
    expected_head = safetensors.numpy.load_file(expected.path / "model.safetensors")["head.weight"]
    head = safetensors.numpy.load_file(distributed.path / "model.safetensors")["head.weight"]
    assert head == pytest.approx(expected_head, abs=1e-4)


def test_trials_of_a_killed_ray_node_are_retried_on_another(image_directory, tmp_path, ray_nodes):
    address, variables, node = ray_nodes
    run = tmp_path / "run"
    command = [
        "search",
        image_directory,
        "--trials=24",
        "--out",
        run,
        "--ray",
        address,
        "--json",
        *SETTINGS,
    ]

    def get_stalled_trial_ids():
        ids = {trial.id for trial in evocell.show(run).trials}
        return set(range(max(ids) - 3)) - ids

    with start_python("-m", "evocell", *command, **variables) as process:
        wait_until(lambda: count_events(run, "trial") >= 6, process)
        # Suspend the actor first, so that it certainly holds a trial when it is killed.
        for member in node.children(recursive=True):
            if "Actor" in member.name():
                member.suspend()
        wait_until(get_stalled_trial_ids, process)
        for member in (*node.children(recursive=True), node):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert "with 2 workers" in stderr
    trials = json.loads(stdout)["trials"]
    assert len({trial["arch"] for trial in trials if trial["status"] == "ok"}) == 24
    assert evocell.load(run).test_accuracy > 0.9


@pytest.fixture
def ray_nodes():
    """A head and another node, of one CPU each, on loopback.

    Ray would replace 127.0.0.1 with the machine's public address.
    """
    if sys.platform != "linux":
        pytest.skip("Ray supports clusters only on Linux")
    # The path must be short, because Ray creates Unix sockets in it.
    with TemporaryDirectory() as home, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        # Without this file, the head node queries cloud metadata services.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        ray = ["-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1"]
        ray += ["--object-store-memory=100000000", "--node-ip-address=127.0.0.2"]
        head = ["--head", f"--port={port}", "--include-dashboard=false"]
        variables["PYTHONUNBUFFERED"] = "1"
        with start_python(*ray, *head, **variables) as first:
            assert any("--block" in line for line in first.stdout), first.stderr.read()
            with start_python(*ray, f"--address=127.0.0.2:{port}", **variables) as second:
                assert any("--block" in line for line in second.stdout), second.stderr.read()
                yield f"127.0.0.2:{port}", variables, second


def test_local_ray_listens_on_loopback_and_exits_with_the_search(image_directory, tmp_path):
    home = {"HOME": str(image_directory.parent)}
    data = f"~/{image_directory.name}"
    command = ["search", data, "--trials=3", "--out", tmp_path, "--ray=local", "--workers=1"]
    with start_python("-m", "evocell", *command, "--json", *SETTINGS, **home) as process:
        wait_until(lambda: count_events(tmp_path, "trial"), process)
        descendants = process.children(recursive=True)
        addresses = {
            connection.laddr.ip for child in descendants for connection in child.net_connections()
        }
        stdout, stderr = process.communicate()
        assert_terminated(descendants)
    assert process.returncode == 0, stderr
    assert json.loads(stdout)["front"][-1]["test_accuracy"] > 0.9
    assert {ip.removeprefix("::ffff:") for ip in addresses} == {"127.0.0.1"}


def test_unreachable_ray_address_is_rejected(image_directory, run_cli):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{unused_socket.getsockname()[1]}", "lcoal"):
            status, _, stderr = run_cli("search", image_directory, "--ray", address, "--out", "run")
            assert status == 2
            assert address in stderr
    assert not Path("run").exists()
