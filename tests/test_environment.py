import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.servers import find_program
from tests.support import REPOSITORY


def test_pip_cannot_resolve_a_later_dagster_than_the_tested_one():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    (dagster,) = (r for r in map(Requirement, project["dependencies"]) if r.name == "dagster")
    tested = Version(version("dagster"))
    assert tested in dagster.specifier
    assert f"{tested.major}.{tested.minor}.{tested.micro + 1}" not in dagster.specifier


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail), ("", pytest.skip)])
def test_missing_server_fails_in_ci_and_skips_elsewhere(ci, outcome, monkeypatch):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as caught:
        find_program("no-such-server")
    assert caught.type is outcome.Exception
