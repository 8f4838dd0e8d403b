"""Install the working tree as users do."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import REPOSITORY


def call(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted work is tested too."""
    if not (REPOSITORY / ".git").exists():
        pytest.skip("not a git checkout")
    folder = tmp_path_factory.mktemp("checkout")
    for name in call("git", "ls-files", "-co", "--exclude-standard", cwd=REPOSITORY).splitlines():
        if (REPOSITORY / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name, follow_symlinks=False)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for arguments in (("init", "-q"), ("add", "."), (*author, "commit", "-qm", "Copy")):
        call("git", *arguments, cwd=folder)
    return folder


def wheel(checkout, folder):
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, checkout)
    return next(folder.glob("*.whl"))


def install(package, environment):
    """Returns the content of each file of the installed package."""
    venv.create(environment, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    # Borrows the dependencies. A path line does not bring the editable install along.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    only_this = ("--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile")
    call(environment / "bin/python", "-m", "pip", "install", *only_this, package)
    assert {path.name for path in packages.iterdir() if not path.suffix} == {"touchup_pipeline"}
    files = (path for path in (packages / "touchup_pipeline").rglob("*") if path.is_file())
    return {file.relative_to(packages): file.read_bytes() for file in files}


@pytest.fixture(scope="session")
def installed(checkout, tmp_path_factory):
    """An install from a wheel: its `command`, and its `files`."""
    folder = tmp_path_factory.mktemp("installed")
    files = install(wheel(checkout, folder), folder / "venv")
    return SimpleNamespace(command=(folder / "venv/bin/touchup",), files=files)
