"""Asking pip's index about the dependency in `build-against`, before anything is built."""

import json
import logging
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelset.planning import identifiers
from wheelset.planning.project import Project
from wheelset.system import environments, files, process
from wheelset.system.errors import UsageError
from wheelset.workspace.recipe import Pins, Recipe
from wheelset.workspace.work import Work

log = logging.getLogger(__name__)

_Words = tuple[str, ...]
_Variables = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Offered:
    """What the index has of one variant's version."""

    releases: dict[str, list[str]]
    """For each of cibuildwheel's builds that has any. The host builder's one build is named ""."""
    marks: dict[str, bool]
    """Those that a user's copy must share."""


def offered(recipe: Recipe, work: Work) -> Offered | None:
    """Raises if that version is not built for the variant's toolkit."""
    if recipe.dependency is None:
        return None
    name, variables = recipe.dependency.name, recipe.pins.variables
    (pin,) = recipe.pins.requirements
    options = {each: _options(each) for each in recipe.platform.identifiers or [""]}
    listed = {each: versions(name, own, variables) for each, own in options.items()}
    # pip says the same of an index that does not answer as of one that has no wheel.
    usual = _options(f"cp3{sys.version_info.minor}-manylinux_x86_64")
    if not (any(listed.values()) or versions(name, usual, variables)):
        raise UsageError(f"tool.wheelset.build-against: pip finds no wheel of {name} at all")
    matching = {each: list(Requirement(pin).specifier.filter(own)) for each, own in listed.items()}
    releases = {each: own for each, own in matching.items() if own}
    if not (releases and recipe.dependency.marks):
        return Offered(releases, {})

    first, marks = next(iter(releases)), recipe.dependency.marks
    key = files.digest([pin, releases[first], options[first], variables, marks])
    if not (stored := work.shared / "marks" / key).exists():
        files.write(stored, files.to_json(_marks(pin, options[first], variables, marks)))
    found: dict[str, bool] = json.loads(stored.read_bytes())
    toolkits = {each: has for each, has in found.items() if each in recipe.catalogue.toolkits}
    toolkit = recipe.backend and recipe.backend.toolkit
    if recipe.backend and toolkit and not toolkits.get(toolkit, True):
        own = " and ".join(each for each, has in toolkits.items() if has) or "no GPU toolkit"
        raise UsageError(
            f"the {recipe.backend.group} backend is built with {toolkit}, but pip's {name} "
            f"{releases[first][0]} with {own}. Change `gpu` or `build-against.versions`, or name "
            f"another index in `backends.{recipe.backend.group}.environment.PIP_INDEX_URL`."
        )
    return Offered(releases, {k: v for k, v in found.items() if k == toolkit or k not in toolkits})


def pins_here(project: Project) -> Pins:
    """For running the build backend on this machine: the newest version that has a wheel here."""
    own = project.config.build_against
    for version in own.built_versions:
        pins = Pins.of(own, version, project.config.environment)
        listed = versions(own.name, _options(""), pins.variables)
        if any(Requirement(own.pinned(version)).specifier.filter(listed)):
            return pins
    return Pins()


def check(project: Project, recipes: Sequence[Recipe], work: Work) -> None:
    """Say which versions are left out, and raise if the rest cannot be built."""
    lines, is_any_built = {}, False
    for recipe in recipes:
        if found := offered(recipe, work):
            is_any_built |= bool(found.releases)
            for releases in list(found.releases.values())[:1]:
                _require_admitted(project, recipe, releases)
            if lacking := [
                e for e in recipe.platform.identifiers or [""] if e not in found.releases
            ]:
                lines[f"{recipe.platform.name}: {no_wheel(recipe, lacking)}, so it is left out"] = 0
    for line in lines:
        log.info("%s", line)
    if lines and not is_any_built and recipes[0].platform.builder == "host":
        raise UsageError("tool.wheelset.build-against: none of `versions` can be built here")


def no_wheel(recipe: Recipe, builds: Sequence[str]) -> str:
    name = recipe.dependency.name if recipe.dependency else ""
    return f"{name} {recipe.variant.version} has no wheel for {', '.join(builds) or 'this Python'}"


def _require_admitted(project: Project, recipe: Recipe, releases: Sequence[str]) -> None:
    name = project.config.build_against.name
    own = project.pyproject.get("project", {}).get("dependencies", [])
    if not any(named(name, project.build_requires)):
        raise UsageError(f"build-system.requires must list {name}, which the builds link to")
    for requirement in named(name, [*project.build_requires, *own]):
        if not (requirement.marker or any(requirement.specifier.filter(releases))):
            raise UsageError(
                f"the project requires {requirement}, which excludes {recipe.variant.version} of "
                f"`build-against.versions`; require plain {name}, as the release adds the versions"
            )


def named(name: str, lines: Sequence[str]) -> Iterator[Requirement]:
    for line in lines:
        with suppress(InvalidRequirement):  # the build reports that
            if canonicalize_name((found := Requirement(line)).name) == canonicalize_name(name):
                yield found


@cache
def versions(name: str, options: _Words = (), variables: _Variables = ()) -> list[str]:
    """Those that have a wheel, newest first."""
    answer = _pip(["index", "versions", name], options, variables, check=False).output
    return "".join(re.findall("Available versions: (.+)", answer)).replace(",", " ").split()


def _marks(
    pin: str, options: _Words, variables: _Variables, marks: Mapping[str, Mapping[str, str]]
) -> dict[str, bool]:
    log.info("reading the wheel of %s", pin)
    with tempfile.TemporaryDirectory() as directory:
        _pip(["download", "--no-deps", f"--dest={directory}", pin], options, variables, check=True)
        with zipfile.ZipFile(next(Path(directory).iterdir())) as wheel:
            members = set(wheel.namelist())
            return {
                name: any(
                    f in members and text.encode() in wheel.read(f) for f, text in own.items()
                )
                for name, own in marks.items()
            }


def _pip(words: list[str], options: _Words, variables: _Variables, check: bool) -> process.Result:
    command = [sys.executable, "-m", "pip", *words, "--only-binary=:all:", *options]
    environment = environments.clean_variables() | dict(variables)
    return process.run(command, env=environment, check=check, stderr=check)


def _options(identifier: str) -> _Words:
    """What makes pip choose as it would in a build."""
    if not identifier:
        other = (python := environments.other_python()) and environments.find_python(python)
        return _python(f"cp{other[1].replace('.', '')}") if other else ()
    python, _, tag = identifier.partition("-")
    family, arch = tag.partition("_")[0], identifiers.architecture(tag)
    # pip adds the older versions of macOS by itself, but not those of the C libraries.
    systems = {"manylinux": [f"2_{n}" for n in range(17, 50)], "musllinux": ["1_1", "1_2"]}
    tags = [f"{family}_{each}_{arch}" for each in (systems | {"macosx": ["26_0"]}).get(family, ())]
    tags += [f"manylinux2014_{arch}", f"linux_{arch}"] * (family == "manylinux")
    return (*_python(python), *(f"--platform={each}" for each in tags or [tag]))


def _python(abi: str) -> _Words:
    return f"--python-version=3.{abi[3:].rstrip('t')}", f"--abi={abi}"
