"""Build a wheel of the last commit from its git URL, install it, and run it outside the checkout.

    python scripts/check_wheel.py [--fresh]

By default, the new virtual environment reuses the dependencies of the current one. With --fresh it
installs its own, which takes minutes and verifies that pyproject.toml declares all of them.
"""

import argparse
import json
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from contextlib import chdir
from pathlib import Path

ROOT = Path(__file__).parents[1].resolve()
PIP_COMMAND = [sys.executable, "-m", "pip", "--quiet"]
# A short search that needs the packaged sample and a shipped encoder.
SEARCH_ARGUMENTS = [
    "search",
    "--trials=5",
    "--strategy=gp",
    "--encoding=cate",
    "--max-macs=100k",
    "--set=trial_epochs=0.2",
    "--set=final_epochs=1",
    "--set=finalists=1",
    "--no-flip",
    "--json",
    "--quiet",
]
MIN_TEST_ACCURACY = 0.4


def run_command(*command: object) -> str:
    """Run `command` and return its stdout."""
    return subprocess.check_output(list(map(str, command)), text=True)


def build_wheel() -> Path:
    """Build the wheel in the working directory; exit if it lacks a tracked file of `src/`."""
    run_command(*PIP_COMMAND, "wheel", "--no-deps", f"git+{ROOT.as_uri()}")
    (wheel,) = Path().glob("*.whl")
    tracked_files = run_command("git", "-C", ROOT, "ls-tree", "-r", "--name-only", "HEAD:src")
    with zipfile.ZipFile(wheel) as archive:
        missing_files = set(tracked_files.splitlines()) - set(archive.namelist())
    if missing_files:
        sys.exit(f"{wheel.name} lacks {', '.join(sorted(missing_files))}.")
    return wheel


def install_wheel(wheel: Path, *, install_dependencies: bool) -> Path:
    """Install `wheel` into a new virtual environment, and return its `evocell` executable."""
    environment_directory = Path("venv").resolve()
    venv.create(environment_directory)
    paths = sysconfig.get_paths("venv", {"base": environment_directory})
    site_packages = Path(paths["purelib"])
    install_command = [*PIP_COMMAND, "--python", environment_directory, "install", wheel]
    if install_dependencies:
        run_command(*install_command, "--constraint", ROOT / "constraints.txt")
    else:
        run_command(*install_command, "--no-deps")
        (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    python = Path(paths["scripts"], "python")
    package_file = run_command(python, "-c", "import evocell; print(evocell.__file__)").strip()
    if not Path(package_file).is_relative_to(site_packages):
        sys.exit(f"The new environment imports {package_file} instead of the wheel.")
    return Path(paths["scripts"], "evocell")


def check_search(executable: Path) -> None:
    """Search the packaged sample; exit unless that gives an accurate model and a report."""
    (model,) = json.loads(run_command(executable, *SEARCH_ARGUMENTS))["front"]
    if model["test_accuracy"] < MIN_TEST_ACCURACY:
        sys.exit(f"Expected a test accuracy of at least {MIN_TEST_ACCURACY}, got {model}.")
    if not (report_file := Path("runs/sample/report.html")).exists():
        sys.exit(f"The search did not write {report_file}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fresh", action="store_true", help="also install the dependencies")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        wheel = build_wheel()
        check_search(install_wheel(wheel, install_dependencies=arguments.fresh))
    print(f"{wheel.name} searches the sample with a shipped encoder.")


if __name__ == "__main__":
    main()
