"""Virtual environment setup for `run` and `test`. It must run on old Python versions, to report the required one."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
BIN_DIRECTORY = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = BIN_DIRECTORY / ("python.exe" if os.name == "nt" else "python")

PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()  # the newest for which every dependency has a wheel

_VERSION_CHECK = f"import sys; sys.exit(sys.version_info < {tuple(map(int, PYTHON_VERSION.split('.')))})"


def install_project(extras, *pip_options):
    """Install the project with `extras`, unless they were installed since pyproject.toml last changed."""
    project, stamp_path = (ROOT / "pyproject.toml").read_bytes(), VENV / f"installed-{extras}.toml"
    if not (stamp_path.exists() and stamp_path.read_bytes() == project and PYTHON.exists()):
        if not _is_command_successful(PYTHON, "-c", f"import pip; {_VERSION_CHECK}"):  # missing or broken
            run_or_exit([_find_python(), "-m", "venv", "--clear", VENV])
        print(f"Installing into {VENV} ...", file=sys.stderr)
        install = PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *pip_options
        run_or_exit([*install, "--editable", f"{ROOT}[{extras}]"], stdout=sys.stderr)
        stamp_path.write_bytes(project)
    os.environ["PATH"] = f"{BIN_DIRECTORY}{os.pathsep}{os.environ.get('PATH', '')}"


def has_conflicting_cupy():
    """Return whether `VENV` has CuPy for CUDA 12, which conflicts with the CuPy of the extra `stand-ins`."""
    return any(VENV.glob("[Ll]ib/**/site-packages/cupy_cuda12x-*"))


def run_or_exit(command, **options):
    """Run `command`, and exit with its status if it fails. `options` are passed to `subprocess.call`."""
    if status := subprocess.call(list(map(str, command)), **options):
        sys.exit(status)


def exec_program(program, *arguments):
    """Replace this process with `program` from `BIN_DIRECTORY`, so that it receives signals directly."""
    command = [shutil.which(program, path=str(BIN_DIRECTORY)), *arguments]
    if os.name != "nt":
        os.execv(command[0], command)
    child = subprocess.Popen(command)
    while True:
        with suppress(KeyboardInterrupt):  # the child also received it, and may be saving a checkpoint
            sys.exit(child.wait())


def _find_python():
    """Return an interpreter of at least `PYTHON_VERSION`, or exit with an error message."""
    for python in [os.environ["PYTHON"]] if "PYTHON" in os.environ else [f"python{PYTHON_VERSION}", sys.executable]:
        if _is_command_successful(python, "-c", _VERSION_CHECK):
            return python
    sys.exit(
        f"cbow-gpu needs Python {PYTHON_VERSION} or later, and found none. Install one from python.org, "
        "or set the environment variable PYTHON to its path."
    )


def _is_command_successful(*command):
    try:
        return subprocess.run(list(map(str, command)), capture_output=True).returncode == 0
    except OSError:
        return False
