import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def clone(tmp_path):
    """The files that a release reads, with every package at an unreleased 0.1.0."""
    for pattern in ("tools/*.py", "apps/src/msd/__init__.py"):
        for file in ROOT.glob(pattern):
            (tmp_path / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, tmp_path / file.relative_to(ROOT))
    for folder in ("", "apps", "packages/msd-schedule", "packages/msd-evidence"):
        name = {"": "msd-suite", "apps": "msd-apps"}.get(folder, Path(folder).name)
        needs = ["msd-schedule"] * (name == "msd-evidence")
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "pyproject.toml").write_text(
            f'[project]\nname = "{name}"\nversion = "0.1.0"\ndependencies = {needs}\n'
        )
        (tmp_path / folder / "CHANGELOG.md").write_text("# Changelog\n\n## Unreleased\n\n- Something.\n")
    (tmp_path / ".gitignore").write_text("__pycache__/\n")
    for command in (
        "init -q",
        "config user.name test",
        "config user.email test@example.com",
        "add .",
        "commit -qm start",
    ):
        git(tmp_path, command)
    return tmp_path


def git(folder, command):
    return subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True, text=True).stdout


def release(folder, *arguments):
    command = [sys.executable, "tools/release.py", *arguments, "--no-checks"]
    result = subprocess.run(command, cwd=folder, check=False, capture_output=True, text=True)
    return result.stderr or result.stdout


def test_a_release_changes_and_tags_one_package_alone(clone):
    release(clone, "msd-schedule", "minor")
    assert git(clone, "tag --points-at HEAD") == "msd-schedule-v0.2.0\n" and not git(clone, "status --porcelain")
    changed = git(clone, "show --name-only --format= HEAD").split()
    assert changed == ["packages/msd-schedule/CHANGELOG.md", "packages/msd-schedule/pyproject.toml"]
    assert "## Unreleased\n\n## 0.2.0 (" in (clone / changed[0]).read_text()
    assert release(clone, "msd-schedule-v0.2.0").strip() == str(clone / "packages/msd-schedule")
    assert "does not match" in release(clone, "msd-schedule-v0.3.0")


def test_a_release_that_is_not_ready_is_refused(clone):
    assert "released first" in release(clone, "msd-evidence", "0.1.0")
    assert "Tagged" in release(clone, "msd-schedule", "0.1.0")
    for version, reason in (("0.1.0", "exists"), ("patch", "says nothing"), ("0.0.9", "older"), ("1.x", "not major")):
        assert reason in release(clone, "msd-schedule", version)
    (clone / "notes.txt").touch()
    assert "not committed" in release(clone, "msd-evidence", "0.1.0") and len(git(clone, "tag").split()) == 1
