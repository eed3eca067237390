"""A virtual environment for each script that declares its dependencies inline (PEP 723).

An environment installs the declared packages at the versions in constraints.txt. It reuses those
that the current interpreter already has, so both sides of a comparison run the same torch build.
"""

import subprocess
import sys
import sysconfig
import venv
from functools import cache
from pathlib import Path

import platformdirs

ROOT_DIRECTORY = Path(__file__).parents[1]
ENVIRONMENTS_DIRECTORY = platformdirs.user_cache_path("evocell-benchmarks", appauthor=False)


@cache
def prepare_interpreter(module_name: str) -> Path:
    """Return the interpreter for `module_name`, after creating or updating its environment."""
    script = ROOT_DIRECTORY.joinpath(*module_name.split(".")).with_suffix(".py")
    if "# /// script" not in script.read_text("utf-8").splitlines():
        return Path(sys.executable)
    directory = ENVIRONMENTS_DIRECTORY / sys.implementation.cache_tag / module_name
    venv.create(directory, symlinks=sys.platform != "win32")
    paths = sysconfig.get_paths("venv", vars={"base": directory, "platbase": directory})
    Path(paths["purelib"], "base_packages.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n", "utf-8"
    )
    python = Path(paths["scripts"], "python")
    requirements = ["--requirements-from-script", script]
    constraints = ["--constraint", ROOT_DIRECTORY / "constraints.txt"]
    subprocess.run(
        [python, "-m", "pip", "install", "--quiet", *requirements, *constraints],
        stdout=sys.stderr,
        check=True,
    )
    return python
