"""What the compiler wrappers noted during a build: for its result, or as a reason to stop."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from wheelset.formats.results.build import Built
from wheelset.planning.catalogue import builtin
from wheelset.shipped.builder import state
from wheelset.steps.building import repair
from wheelset.system import files
from wheelset.workspace.recipe import Recipe
from wheelset.workspace.work import Work

# What setuptools and setuptools-rust print about each extension.
_STARTED = re.compile(r"(?m)^\W*building '([\w.]+)' extension")
_GAVE_UP = re.compile(r'building extension "([\w.]+)" failed|optional Rust extension (\S+) failed')
_EIGEN_FLAGS = ["-DEIGEN_MAX_ALIGN_BYTES=16", "-DEIGEN_MALLOC_ALREADY_ALIGNED=1"]


def directory(work: Path) -> Path:
    return work / "ccache" / state.NAME


def overridden_hint(level: str, flags: Iterable[str]) -> str:
    return (
        f"The flags of {level} took the place of the project's {', '.join(flags)}. If its code "
        "needs more than that level, set `baseline` to the lowest level that it works at."
    )


@dataclass(frozen=True)
class Notes:
    recipe: Recipe
    kinds: dict[str, dict[str, list[str]]]
    """For each kind of note, the files of each value. The project's files are named as in git."""

    @classmethod
    def read(cls, recipe: Recipe, work: Work) -> "Notes":
        homes = (f"{recipe.source.root_in(copy)}/" for copy in (work.source_copy, Path("/project")))
        prefix = re.compile("^(" + "|".join(map(re.escape, homes)) + ")")
        return cls(
            recipe,
            {
                kind: {prefix.sub("", v): [prefix.sub("", p) for p in ps] for v, ps in each.items()}
                for kind, each in state.notes(str(directory(work.shared))).items()
            },
        )

    def of(self, kind: str) -> dict[str, list[str]]:
        return self.kinds.get(kind, {})

    def added_to(self, built: Built) -> Built:
        # A build system's probes have random paths, which must not reach release.json.
        own = set(self.recipe.source.paths)
        return replace(
            built,
            overridden=[*built.overridden, *self.of("overridden")],
            kept_flags={
                flag: [path for path in paths if path in own or path.startswith("the crate ")]
                for flag, paths in self.of("kept").items()
            },
            unaffected=self._unaffected(own),
        )

    def lost_extensions(self, output: str, modules: Collection[str]) -> list[str]:
        """The extensions, or their sources, that failed to compile while the build went on."""
        lost = [name for pair in _GAVE_UP.findall(output) for name in pair if name]
        if self.of("failed"):
            lost += _STARTED.findall(output)
        # With `ext_package`, setuptools prints a name without its package.
        present = "".join(f".{module}\n" for module in modules)
        lost = [name for name in dict.fromkeys(lost) if f".{name}\n" not in present]
        if not _STARTED.search(output):
            compiled = {path for paths in self.of("compiled").values() for path in paths}
            failed = set(self.of("failed").get("module", ())) - compiled
            lost += sorted(failed.intersection(self.recipe.source.paths))
        return [name for name in lost if not files.matches(name, self.recipe.allow_missing)]

    def undeclared_dependency(self, error: str = "") -> str:
        """The remedy for a dependency's libraries that were bundled, or that `error` names."""
        recipe, linked = self.recipe, self.of("bundled from").copy()
        linked |= {k: v for k, v in self.of("provided by").items() if any(n in error for n in v)}
        for distribution, found in linked.items():
            name, version = distribution.split()
            libraries = [each for each in found if not files.matches(each, repair.excluded(recipe))]
            if not libraries or (recipe.dependency and recipe.dependency.name == name):
                continue
            lines: dict[str, object] = {
                "build-against.versions": [".".join(version.split(".")[:2])]
            }
            presets = builtin().presets.items()
            if preset := next((n for n, p in presets if p.build_against.name == name), None):
                lines = {"preset": preset, **lines}
            else:
                globs = [f"{each.partition('.')[0]}.*" for each in libraries]
                lines |= {"build-against.name": name, "build-against.libraries": globs}
            settings = "".join(f"\n{key} = {json.dumps(value)}" for key, value in lines.items())
            return (
                f"the wheel links to {', '.join(libraries)}, which its dependency {name} provides, "
                f"and must not hold a second copy. Add to [tool.wheelset]:{settings}"
            )
        return ""

    def layout_conflicts(self) -> Iterator[str]:
        """Each way in which this level's code could disagree with other code about a type."""
        level, allowed = self.recipe.variant.level, self.recipe.same_layout
        external = {
            header: symbol
            for symbol, headers in self.of("external").items()
            for header in headers
            if symbol not in self.of("defined") and not files.matches(header, allowed)
        }
        if external:
            header, symbol = min(external.items())
            yield (
                f"{header} declares {symbol}, which comes from a library that was not built for "
                f"{level}. That header, or one that it includes, reads differently at {level}, so "
                "the two can disagree on the size, alignment or allocation of a type. Build the "
                "library as part of the project, or ship only the baseline, with "
                f'`cpu = ["{self.recipe.baseline.level}"]`. {self._declaration(external)}'
            )
        shared = {
            header: sources[0]
            for header, sources in self.of("shared").items()
            if header in self.of("levelled") and not files.matches(header, allowed)
        }
        if shared:
            header, source = min(shared.items())
            reasons = [why for why, paths in self.of("unlevelled").items() if source in paths]
            why = reasons[0] if reasons else "it is in `baseline-sources`"
            remedy = (
                "Set `fp-contract = true` to give every file the level, and accept other rounding."
                if reasons
                else "Take the file out of `baseline-sources`."
            )
            yield (
                f"{source} does not get the flags of {level}, because {why}. It shares {header} "
                f"with files that do, and that header reads differently at {level}, so they can "
                f"disagree on the size or alignment of a type. {remedy} {self._declaration(shared)}"
            )
        if generated := [h for h in self.of("generated") if not files.matches(h, allowed)]:
            yield (
                f"the baseline's code ran in place of that of {level}, and reads differently. "
                f"{generated[0]} was written after that and then compiled, so it may be laid out "
                f"for the baseline. Take {level} out of `stand-ins`, and build on a CPU that runs "
                f"it or take it out of `cpu`. {self._declaration(generated)}"
            )

    def _declaration(self, headers: Collection[str]) -> str:
        names = sorted({*self.recipe.same_layout, *(PurePosixPath(each).name for each in headers)})
        line = f"same-layout = {json.dumps(names, ensure_ascii=False)}"
        # Eigen aligns and allocates by the level, unless two macros fix that.
        if any("/Eigen/src/" in header for header in self.of("levelled")):
            return (
                "If only Eigen's types are shared, add these lines to [tool.wheelset]:\n"
                f"flags = {json.dumps(_EIGEN_FLAGS)}\n{line}"
            )
        return f"If the shared types are the same at every level, add to [tool.wheelset]:\n{line}"

    def _unaffected(self, own: set[str]) -> str | None:
        compiled = self.of("compiled")
        ways = {how for how, paths in compiled.items() if own.intersection(paths)} or set(compiled)
        if reason := min(self.of("unlevelled"), default=None):
            return (
                f"{self.of('unlevelled')[reason][0]} keeps its ordinary flags, because {reason}; "
                "`fp-contract = true` accepts other rounding"
            )
        if self.recipe.platform.compiler == "msvc" or "optimised" in ways:
            return None
        if ways:
            return "the build compiles without optimisation"
        return "the build ran no C, C++, Fortran or Rust compiler from PATH, CC, CXX or FC"
