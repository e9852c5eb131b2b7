"""The repository's packages, as their pyproject.toml files describe them."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
SUITE = "msd-suite"


@dataclass(frozen=True)
class Package:
    name: str
    folder: Path
    version: str
    dependencies: tuple[str, ...]

    @property
    def siblings(self) -> list["Package"]:
        return [
            package
            for name, package in packages().items()
            if name in {each.partition("[")[0] for each in self.dependencies}
        ]

    def tag(self, version: str) -> str:
        return f"{self.name}-v{version}"


def packages() -> dict[str, Package]:
    found = {}
    for file in (
        *sorted(ROOT.glob("packages/*/pyproject.toml")),
        ROOT / "apps/pyproject.toml",
        ROOT / "pyproject.toml",
    ):
        project = tomllib.loads(file.read_text("utf-8"))["project"]
        found[project["name"]] = Package(
            project["name"], file.parent, project["version"], tuple(project["dependencies"])
        )
    return found


def named(name: str) -> Package:
    if name not in packages():
        raise SystemExit(f"{name} is not one of {', '.join(packages())}")
    return packages()[name]
