"""Adding a level's flags to a compiler's command, without changing what the code computes.

The project's own flags stay, except for `-march=native` and those in `override-flags`.
"""

from __future__ import annotations

import os

from . import arguments

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .driver import Driver
    from .prepare import Level, Settings

NO_CONTRACTION = "-ffp-contract=off"
DEFAULT_CPU = "the compiler's default CPU"

_WHOLE_CPU = ("-march=", "-mcpu=")
_REORDERING = (
    *("-ffast-math", "-Ofast", "-funsafe-math-optimizations", "-fassociative-math"),
    *("-ffp-model=fast", "-ffp-model=aggressive"),
)
_FMA_MACROS = {"__FMA__", "__FMA4__", "__AVX512F__"}
_FMA = r"\bvfn?m(add|sub)"
# Floating-point arithmetic on x86 vectors or SVE registers, and calls of libmvec.
_VECTOR_MATH = r"\bv?(h?add|sub|mul|div|rcp\d*|rsqrt\d*)p[sdh]\b|\bf\w+\s+z\d|\b_ZGV"


class Change:
    """What the wrapper does to one command."""

    def __init__(self, before: Sequence[str] = (), after: Sequence[str] = ()) -> None:
        self.before, self.after = list(before), list(after)

    def applied_to(self, args: Sequence[str]) -> list[str]:
        return [*self.before, *args, *self.after]


class Command:
    """One command of the build, and the flags that it gets."""

    def __init__(self, settings: Settings, driver: Driver, given: Sequence[str]) -> None:
        self._settings, self._driver = settings, driver
        ordinary = arguments.expanded(given)
        self.overridden = _giving_way(settings, ordinary)
        self.args = [arg for arg in ordinary if arg not in self.overridden]
        """The project's remaining arguments, with response files expanded."""
        self.sources = arguments.sources(self.args)
        self._own = _target_flags(self.args)
        self._macros = driver.macros(self._own)

        level = settings["level"] if self._is_for_wheel() else None
        self.at_level = self._adding(level)
        """The change that gives the command the variant's level."""
        self.change = self.at_level
        self.exception = ""
        """Why `change` is not `at_level`."""
        if level and self.sources and self.gains(self.at_level):
            if all(map(self._is_baseline_source, self.sources)):
                self.change, self.exception = self._adding(settings["baseline"]), "baseline-sources"
            elif reason := self._why_results_would_change():
                self.keep_ordinary(reason)

    def keep_ordinary(self, reason: str) -> None:
        """Compile as the ordinary build does. In place of overridden flags go the baseline's."""
        self.change = self._adding(self._settings["baseline"] if self._lost_features() else None)
        self.exception = reason

    def gains(self, change: Change) -> bool:
        """Whether a change lets the compiler use instructions that the project's flags do not."""
        return bool(self.macros(change).keys() - self._macros.keys())

    def macros(self, change: Change) -> dict[str, str]:
        return self._driver.macros(_target_flags(change.applied_to(self._own)))

    def hard_coded(self) -> list[str]:
        """The project's flags that turn instruction sets on."""
        asked = (flag for flag in dict.fromkeys(self._own) if flag.startswith("-m"))
        default, baseline = self._driver.macros([]).keys(), self._settings["baseline"]["march"]
        found = [flag for flag in asked if self._driver.macros([flag]).keys() - default]
        # Some distributions' compilers assume more than the baseline.
        if self._settings["level"] is None and default - self._driver.macros(baseline).keys():
            found.append(DEFAULT_CPU)
        return found

    def was_fused_by_vectoriser(self) -> bool:
        """GCC before 12.3 vectorises complex products into FMA in spite of `-ffp-contract=off`."""
        is_unfused = NO_CONTRACTION in self.change.after and "__clang__" not in self._macros
        outputs = filter(os.path.isfile, arguments.outputs(self.args))
        if not (is_unfused and self.sources and any(map(_may_hold_fmaddsub, outputs))):
            return False
        import re

        args = self.change.applied_to(self.args)
        counts = (
            len(re.findall("vfmaddsub|vfmsubadd", self._driver.assembly([*args, *more])))
            for more in ([], ["-fno-tree-vectorize"])
        )
        return (vectorised := next(counts)) > 0 and vectorised > next(counts)

    def _is_for_wheel(self) -> bool:
        """A build may also compile tools for its own machine, or code for another architecture."""
        for_other_arch = self._macros and f"__{self._settings['arch']}__" not in self._macros
        return self._driver.program["for_wheel"] and not for_other_arch

    def _adding(self, level: Level | None) -> Change:
        if level is None:
            return Change()
        others = level["others"]
        if self._driver.program["fortran"]:
            others = [flag for flag in others if flag.startswith("-m")]
        # A later -march replaces an earlier one, so the project's own is extended by features.
        own_cpu = [flag for flag in self._own if flag.startswith(_WHOLE_CPU)][-1:]
        if not own_cpu:
            change = Change(level["march"])
        elif self._settings["arch"] == "x86_64":
            change = Change(level["features"])
        else:
            change = Change(after=[own_cpu[0] + "".join(level["features"])])
        if self._macros and self.macros(change) == self._macros:
            change = Change()  # the same command as the ordinary build's, which ccache has
        change.before += others
        if level["has_fma"] and self._settings["exact"] and not self._ordinary_has_fma():
            change.after.append(NO_CONTRACTION)
        return change

    def _ordinary_has_fma(self) -> bool:
        """`native` counts as having FMA, so that no variant depends on the build machine."""
        ordinary = [*self._own, *self.overridden]
        return self._was_native() or not _FMA_MACROS.isdisjoint(self._driver.macros(ordinary))

    def _was_native(self) -> bool:
        return any(map(_is_native, self.overridden))

    def _lost_features(self) -> bool:
        """Whether the overridden flags turned instruction sets on, as `-mtune` does not."""
        ordinary = [*self._own, *self.overridden]
        return self._was_native() or self._driver.macros(ordinary) != self._macros

    def _why_results_would_change(self) -> str:
        if not self._settings["exact"]:
            return ""
        may_fuse = self._settings["ordinary_fuses"] and NO_CONTRACTION in self.at_level.after
        if may_fuse and _holds(self._driver.assembly([*self.args, *self.overridden]), _FMA):
            return "it has FMA code of its own"
        # With overridden flags, the ordinary build's vectors are those of another level anyway.
        reordering = [flag for flag in self.args if flag in _REORDERING]
        if reordering and not self._lost_features():
            code = self._driver.assembly(self.at_level.applied_to(self.args))
            if _holds(code, f"{_FMA}|{_VECTOR_MATH}"):
                return f"{reordering[0]} would round it differently"
        return ""

    def _is_baseline_source(self, source: str) -> bool:
        from fnmatch import fnmatchcase

        path, wanted = os.path.realpath(source), self._settings["baseline_sources"]
        return (
            path in wanted["paths"]
            or any(fnmatchcase(path, glob) for glob in wanted["globs"])
            or any(fnmatchcase(os.path.basename(path), glob) for glob in wanted["names"])
        )


def _giving_way(settings: Settings, args: Sequence[str]) -> list[str]:
    """The project's flags to drop.

    Without `-march=native`, `-mtune=native` stays: it runs on any CPU, and can change rounding.
    """
    native = list(filter(_is_native, args)) if settings["overrides_native"] else []
    if native or settings["cross"]:
        native.append("-mtune=native")
    return [arg for arg in args if arg in native or arg in settings["overrides"]]


def _is_native(flag: str) -> bool:
    return flag.partition("+")[0] in ("-march=native", "-mcpu=native")


def _target_flags(args: Sequence[str]) -> list[str]:
    """The arguments that choose an architecture or its instruction sets."""
    found = []
    for before, arg in zip(["", *args], args):
        if before in ("-target", "-arch"):
            found += [before, arg]
        elif arg.startswith(("-m", "--target=")) and arg != "-mllvm" and before[:2] != "-X":
            found.append(arg)
    return found


def _holds(text: str, pattern: str) -> bool:
    import re

    return bool(re.search(pattern, text))


def _may_hold_fmaddsub(path: str) -> bool:
    """Whether some bytes look like vfmaddsub or vfmsubadd, behind a VEX or EVEX prefix."""
    import re

    def byte(mask: int, bits: int) -> bytes:
        return b"[%b]" % re.escape(bytes(n for n in range(256) if n & mask == bits))

    with open(path, "rb") as file:
        code = file.read()
    vex = b"\xc4" + byte(0x1F, 2) + byte(3, 1)
    evex = b"\x62" + byte(0x0F, 2) + byte(7, 5) + byte(0, 0)
    return any(re.search(prefix + b"[\x96\x97\xa6\xa7\xb6\xb7]", code) for prefix in (vex, evex))
