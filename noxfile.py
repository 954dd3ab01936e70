# /// script
# dependencies = [
#   "abi3info>=2025.11",
#   "auditwheel>=6.8",
#   "bracex>=2.5",
#   "build>=1.3",
#   "capstone>=5.0.6,<6; sys_platform != 'win32' or platform_machine != 'ARM64'",
#   "certifi",
#   "cibuildwheel>=4.4,<5",
#   "delocate>=0.13; sys_platform == 'darwin'",
#   "delvewheel>=1.13; sys_platform != 'darwin'",
#   "docutils>=0.22",
#   "filelock>=3.16",
#   "iced-x86>=1.21; platform_machine == 'x86_64' or platform_machine == 'AMD64'",
#   "jinja2>=3.1",
#   "lief>=1.0",
#   "msgspec>=0.19",
#   "nox>=2026.12.24",
#   "numpy>=1.24",
#   "packaging>=26",
#   "patchelf>=0.17.2; sys_platform != 'win32'",
#   "pip>=25",
#   "platformdirs>=4",
#   "pyelftools>=0.32",
#   "pyproject-hooks",
#   "pyyaml>=6",
#   "shtab>=1.7",
#   "tomlkit>=0.13",
#   "trove-classifiers>=2026.9",
#   "variantlib>=0.2.2,<0.3",
# ]
# ///
"""Release the reference package and the tool, and check both. `nox -l` lists the sessions.

Nox installs the list above for this file, so a clone needs nothing but nox. A test keeps the list
equal to the dependencies in pyproject.toml.
"""

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "src"))

import wheelset.nox  # noqa: E402
from wheelset.planning import project  # noqa: E402
from wheelset.workspace.source import Source  # noqa: E402

PYPROJECT = nox.project.load_toml(ROOT / "pyproject.toml")

wheelset.nox.register("examples/kernels", before=["package"])


def install(session: nox.Session, *groups: str) -> None:
    session.install("-e", ".", *nox.project.dependency_groups(PYPROJECT, *groups))


@nox.session(venv_backend="none", default=False, requires=["gate"])
def package(session: nox.Session) -> None:
    """Build the tool's own wheel and sdist into dist/, unless no file has changed."""
    source = Source(project.load(ROOT), outputs=[ROOT / ".nox"]).digest
    out = ROOT / ".nox" / "package" / f"{source[:16]}-{os.environ.get('SOURCE_DATE_EPOCH')}"
    if not out.exists():
        shutil.rmtree(out.parent, ignore_errors=True)
        partial = out.with_name("partial")
        session.run(sys.executable, "-m", "build", "--outdir", str(partial), silent=True)
        partial.rename(out)
    for path in out.iterdir():
        session.log("dist/%s", path.name)
        shutil.copy(path, ROOT / "dist")


@nox.session(reuse_venv=True)
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments after `--` go to pytest."""
    install(session, "test")
    session.run("pytest", "--numprocesses=auto", "--dist=loadfile", *session.posargs)


@nox.session(reuse_venv=True, default=False)
def unit(session: nox.Session) -> None:
    """Run only the unit tests, which start no process. Arguments after `--` go to pytest."""
    install(session, "test")
    session.run("pytest", "tests/unit", *session.posargs)


@nox.session(reuse_venv=True, default=False)
def docs(session: nox.Session) -> None:
    """Build the manual as a site in .nox/site. A broken link fails it."""
    session.install(*nox.project.dependency_groups(PYPROJECT, "docs"))
    # The pages keep their places in the repository, so that their links work in both.
    pages = Path(session.create_tmp()).resolve() / "pages"
    shutil.rmtree(pages, ignore_errors=True)
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/*.md")):
        links = re.findall(r"\]\(([^)#\s]+)", page.read_text("utf-8"))
        for path in filter(Path.is_file, (page, *(page.parent / link for link in links))):
            target = pages / path.resolve().relative_to(ROOT)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target)
    # The README's table of pages gives their order.
    listed = re.findall(r"(?m)^\|.*?\]\(([\w/-]+\.md)\)", (ROOT / "README.md").read_text("utf-8"))
    every = sorted(path.relative_to(pages).as_posix() for path in pages.rglob("*.md"))
    config = {
        "site_name": "wheelset",
        "docs_dir": str(pages),
        "site_dir": str(ROOT / ".nox" / "site"),
        "use_directory_urls": False,
        "theme": {"name": "readthedocs", "highlightjs": False},
        "validation": {"anchors": "warn"},
        "nav": list(dict.fromkeys(["README.md", *listed, *every])),
    }
    pages.with_name("mkdocs.yml").write_text(json.dumps(config), encoding="utf-8")
    session.run("mkdocs", "build", "--strict", "--config-file", str(pages.with_name("mkdocs.yml")))


@nox.session(reuse_venv=True, default=False)
def slow(session: nox.Session) -> None:
    """Run the tests that download and build third-party projects."""
    install(session, "test")
    session.run("pytest", "-m", "slow and not container and not adoption", *session.posargs)


@nox.session(reuse_venv=True, default=False)
def adoption(session: nox.Session) -> None:
    """Release projects from PyPI with only config added; `-- -k NAME` picks some."""
    install(session, "test")
    session.run("pytest", "-m", "adoption", "--verbose", *session.posargs)


@nox.session(reuse_venv=True, default=False)
def bench(session: nox.Session) -> None:
    """Measure beside the peers, and write docs/performance.md; `-- SUITE` picks some."""
    install(session, "test")
    session.run("python", "benchmarks/run.py", *session.posargs)


@nox.session(venv_backend="none", default=False)
def reference(session: nox.Session) -> None:
    """Write the config's reference page and JSON Schema from its model."""
    from wheelset.planning import schema

    (ROOT / "docs" / "configuration.md").write_text(schema.reference(), encoding="utf-8")
    (ROOT / "docs" / "wheelset.schema.json").write_bytes(schema.as_json())


@nox.session(venv_backend="none", default=False)
def lock(session: nox.Session) -> None:
    """Pin the newest version, and its hashes, of each package that the publishing job installs."""
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(17, 40)]
    for path in sorted(ROOT.glob("build/publish/*.txt")):
        comment, *lines = path.read_text().splitlines()
        names = [line.partition("==")[0] for line in lines]
        with tempfile.TemporaryDirectory() as directory:
            pip = [sys.executable, "-m", "pip", "download", "--no-deps", f"--dest={directory}"]
            for minor in range(11, 15):
                session.run(*pip, *platforms, f"--python-version=3.{minor}", *names, silent=True)
            pinned = []
            for name in names:
                found = sorted(Path(directory).glob(f"{name.replace('-', '_')}-*.whl"))
                (version,) = {wheel.name.split("-")[1] for wheel in found}
                hashes = (hashlib.sha256(wheel.read_bytes()).hexdigest() for wheel in found)
                pinned.append(f"{name}=={version} {' '.join(f'--hash=sha256:{h}' for h in hashes)}")
        path.write_text("\n".join([comment, *pinned, ""]))


@nox.session(default=False)
def installs(session: nox.Session) -> None:
    """Install the tool with no compiler at work, and run it."""
    session.install("--only-binary=:all:", ".")
    session.run("wheelset", "plan", "examples/kernels")


@nox.session(default=False)
def smoke(session: nox.Session) -> None:
    """Release the reference package with this machine's compiler, install it, and import it."""
    session.run(sys.executable, "-m", "nox", "-s", "setup", "gate", external=True)
    session.install("--find-links=dist", *map(str, ROOT.glob("dist/wheelset_kernels-*.whl")))
    session.chdir(session.create_tmp())
    session.run("python", "-c", "import wheelset_kernels")
    session.run("python", "-m", "wheelset_kernels._wheelset")


@nox.session(reuse_venv=True, default=False)
def container(session: nox.Session) -> None:
    """Release through cibuildwheel, in podman, on an image that debootstrap makes here."""
    install(session, "test")
    session.run("pytest", "-m", "container", *session.posargs)


@nox.session(reuse_venv=True)
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and mypy and import-linter on the source."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")
