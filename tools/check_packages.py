"""Build packages, and use each as a stranger would: alone in a clean environment, from outside the checkout."""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from workspace import ROOT, SUITE, Package, named, packages

QUICK_DEMO = ["demo", "--size", "96x160", "--frames", "25", "--steps", "2"]


def run(*command: object, inside: Path) -> None:
    words = [str(word) for word in command]
    if subprocess.run(words, cwd=inside, check=False).returncode:
        raise SystemExit(f"failed: {shlex.join(words)}")


def uv(*arguments: object, inside: Path) -> None:
    run(sys.executable, "-m", "uv", "--quiet", *arguments, inside=inside)


def build(package: Package, scratch: Path) -> Path:
    """The wheel, which is built from the sdist and so shows that the sdist is whole."""
    out = scratch / "dist" / package.name
    if not out.exists():
        uv("build", package.folder, "--out-dir", out, inside=scratch)
    (wheel,) = out.glob("*.whl")
    return wheel


def install(requirements: list[object], scratch: Path) -> Path:
    """Siblings come as files, so that no index is asked for their names."""
    uv("venv", "--clear", "--python", sys.executable, scratch / "env", inside=scratch)
    torch = f"torch=={version('torch').partition('+')[0]}"
    uv("pip", "install", "--python", scratch / "env", torch, *requirements, inside=scratch)
    return scratch / "env/bin"


def check(package: Package, scratch: Path) -> None:
    print(f"Checking {package.name}.", flush=True)
    wheel, *siblings = (build(each, scratch) for each in (package, *package.siblings))
    # Its README reads a capture.
    programs = install([f"{wheel}[footage]" if package.name == "msd-geometry" else wheel, *siblings], scratch)
    modules = sorted(file.parent.name for file in package.folder.glob("src/*/py.typed")) or ["msd"]
    script = [f"from {module} import *" for module in modules]
    examples = re.findall(r"```python\n(.*?)```", (package.folder / "README.md").read_text("utf-8"), re.DOTALL)
    for index, code in enumerate(["\n".join(script), *examples]):
        (scratch / f"use_{index}.py").write_text(code, "utf-8")
    run(programs / "python", "use_0.py", inside=scratch)
    scripts = [f"use_{index}.py" for index in range(1 + len(examples))]
    run(sys.executable, "-m", "mypy", "--strict", "--python-executable", programs / "python", *scripts, inside=scratch)
    if package.name == SUITE:
        for source in (None, ROOT, f"git+{ROOT.as_uri()}"):
            programs = programs if source is None else install([source], scratch)
            run(programs / "msd", *QUICK_DEMO, inside=scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="by default, all")
    with tempfile.TemporaryDirectory() as scratch:
        for name in parser.parse_args().names or packages():
            check(named(name), Path(scratch))


if __name__ == "__main__":
    main()
