"""Check one package, bump its version, date its changelog, commit and tag. It pushes nothing."""

import argparse
import datetime
import re
import subprocess
import sys
from pathlib import Path

from workspace import ROOT, Package, named

UNRELEASED = "## Unreleased\n"
PARTS = ("major", "minor", "patch")
CHECKS = (["hatch", "run", "lint"], ["hatch", "run", "test"])


def git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def numbers(version: str) -> list[int]:
    if not re.fullmatch(r"(0|[1-9]\d*)(\.(0|[1-9]\d*)){2}", version):
        raise SystemExit(f"{version} is not major, minor, patch, or a version such as 0.2.0")
    return list(map(int, version.split(".")))


def next_version(package: Package, bump: str) -> str:
    current = numbers(package.version)
    if bump in PARTS:
        part = PARTS.index(bump)
        return ".".join(map(str, [*current[:part], current[part] + 1, 0, 0][:3]))
    if numbers(bump) < current:
        raise SystemExit(f"{bump} is older than {package.name}'s {package.version}")
    return bump


def refuse_if_unready(package: Package, version: str) -> None:
    if git("status", "--porcelain"):
        raise SystemExit("the checkout has changes that are not committed")
    if git("tag", "--list", package.tag(version)):
        raise SystemExit(f"{package.tag(version)} exists already")
    for sibling in package.siblings:
        # Or installing it would ask the index for a name that a stranger could take.
        if not git("tag", "--list", sibling.tag("*")):
            raise SystemExit(f"{package.name} needs {sibling.name}, which must be released first")
    notes = (package.folder / "CHANGELOG.md").read_text("utf-8").partition(UNRELEASED)[2]
    if not re.split(r"^## ", notes, flags=re.MULTILINE)[0].strip():
        raise SystemExit(f"{package.folder / 'CHANGELOG.md'} says nothing under {UNRELEASED.strip()}")


def edits(package: Package, version: str) -> dict[Path, str]:
    heading = f"{UNRELEASED}\n## {version} ({datetime.date.today()})\n"
    changes = {
        package.folder / "CHANGELOG.md": (UNRELEASED, heading),
        package.folder / "pyproject.toml": (f'\nversion = "{package.version}"', f'\nversion = "{version}"'),
    }
    for module in package.folder.glob("src/*/__init__.py"):
        changes[module] = (f'__version__ = "{package.version}"', f'__version__ = "{version}"')
    return {file: file.read_text("utf-8").replace(*change, 1) for file, change in changes.items()}


def release(package: Package, bump: str, checked: bool) -> None:
    version = next_version(package, bump)
    refuse_if_unready(package, version)
    for command in (*CHECKS, [sys.executable, "tools/check_packages.py", package.name]) if checked else ():
        if subprocess.run(command, cwd=ROOT, check=False).returncode:
            raise SystemExit(f"`{' '.join(command)}` failed, and nothing was changed")
    files = edits(package, version)
    for file, text in files.items():
        file.write_text(text, "utf-8")
    try:
        git("commit", "--quiet", "--message", f"Release {package.name} {version}", *map(str, files))
    except subprocess.CalledProcessError:
        git("restore", *map(str, files))
        raise SystemExit("git could not commit, and nothing was changed") from None
    git("tag", "--annotate", package.tag(version), "--message", f"{package.name} {version}")
    print(f"Tagged. To publish it: git push --atomic origin HEAD {package.tag(version)}")


def folder_of(tag: str) -> Path:
    name, _, version = tag.rpartition("-v")
    if (package := named(name)).version != version:
        raise SystemExit(f"{tag} does not match {package.name}'s version, {package.version}")
    return package.folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", help="such as msd-schedule; or, with no version, a tag whose folder to print")
    parser.add_argument("version", nargs="?", help="major, minor, patch, or a version such as 0.1.0")
    parser.add_argument("--no-checks", action="store_true", help="skip the lint, the tests and the install check")
    given = parser.parse_args()
    if given.version is not None:
        release(named(given.package), given.version, not given.no_checks)
    elif "-v" in given.package:
        print(folder_of(given.package))
    else:
        parser.error("a version is needed")


if __name__ == "__main__":
    main()
