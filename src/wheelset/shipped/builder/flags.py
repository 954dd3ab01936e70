"""Making a level's flags win over the instruction set flags that a project hard-codes.

A flag that asks for no more than the level stays. One that asks for more is dropped, unless the
project dispatches to that file at run time, or the file does not compile without it.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from .compiler import Settings

    Macros = Callable[[Sequence[str]], "frozenset[str] | None"]

NO_CONTRACTION = "-ffp-contract=off"
SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".m", ".mm", ".s", ".f", ".f90", ".f95", ".f03")
CPU_TESTS = (
    *(b"__builtin_cpu_supports", b"cpuid(", b"cpuid_count(", b"cpuidex(", b'"cpuid'),
    *(b"getauxval(", b"IsProcessorFeaturePresent", b"hw.optional.", b"_feature_detected!"),
    *(b"__cpu_features__", b"cpufeature", b"cpuinfo"),
)
"""Text that shows a source file asking the CPU for its features."""

_WHOLE_CPU = ("-march=", "-mcpu=")
_FEATURES = (
    "sse3 sse4 ssse3 avx fma f16c bmi lzcnt popcnt movbe cx16 sahf abm tbm xop aes vaes pclmul "
    "vpclmulqdq sha adx amx gfni crc32 apx"
)
_ISA_FLAGS = (*_WHOLE_CPU, "-mtune=native", *(f"-m{name}" for name in _FEATURES.split()))
_PROBES = ("/CMakeTmp/", "/CMakeScratch/", "/CompilerId", "/meson-private/", "/conftest.")
_NANOBIND = "/nanobind/src/"
"""Its runtime, which each project compiles, only converts arguments and looks up types."""
_MAIN = rb"\bint\s+main\s*\("
_MODULE_INIT = rb"\bPy(Init|ModExport)_|\b(PYBIND11|NB|BOOST_PYTHON)_MODULE\b|\bPyMODINIT_FUNC\b"
_NAMES_ISA = (
    r"(?i)avx|(?<![a-z])(s?sse\d|fma|bmi|f16c|vnni|amx|sve|skx|dotprod|i8mm|aes.?ni|sha.?ni)"
    r"|clmul|haswell|skylake|icelake|sapphire|nehalem|westmere|sandybridge|znver|x86.64.v[234]"
)


class Command:
    """A compiler's arguments, and what to note about them once it has run."""

    def __init__(self, words: list[str], **notes: Sequence[str]) -> None:
        self.words, self.notes = words, notes


def sources(words: Sequence[str]) -> list[str]:
    pairs = zip(["", *words], words)
    named = (w for before, w in pairs if w[:1] != "-" and before not in ("-o", "-include"))
    return [os.path.abspath(word) for word in named if word.lower().endswith(SOURCES)]


def is_probe(settings: Settings, path: str) -> bool:
    """Whether a build system made this source file only to learn what the compiler can do."""
    if any(mark in path for mark in _PROBES) or path.endswith("/flag_check.c"):
        return True
    temporary = os.path.join(os.environ.get("TMPDIR") or "/tmp", "")
    is_loose = path.startswith(temporary) and not path.startswith(settings["homes"])
    return is_loose and _holds(_text(path), _MAIN)


def variant_positions(settings: Settings, words: Sequence[str]) -> set[int]:
    """Where the variant's own `-m` flags are. They stay together, and may come more than once."""
    ours = [flag for flag in settings["variant"] if flag.startswith("-m")]
    places = [index for index, word in enumerate(words) if word.startswith("-m")]
    runs = (places[start : start + len(ours)] for start in range(len(places)))
    return {index for run in runs if [words[i] for i in run] == ours for index in run}


def for_sources(settings: Settings, words: list[str]) -> tuple[Settings, list[str]]:
    """The baseline's settings and arguments, if the files that these name gain from no level."""
    ours, theirs = settings["variant"], settings["baseline_sources"]["variant"]
    files = sources(words) if "-c" in words and ours not in ([], theirs) else []
    if not files or not all(_is_baseline_source(settings, file) for file in files):
        return settings, words

    def replaced(given: list[str]) -> list[str]:
        text, old, new = ("".join(f"\0{word}\0" for word in each) for each in (given, ours, theirs))
        return text.replace(old, new).split("\0")[1::2]

    result, inject = replaced(words), replaced(settings["inject"])
    if variant_positions(settings, result) or (result, inject) == (words, settings["inject"]):
        return settings, words  # the build has rearranged our flags
    level = settings["baseline_sources"]["level"]
    return {**settings, "variant": theirs, "level": level, "inject": inject}, result


def _is_baseline_source(settings: Settings, path: str) -> bool:
    wanted = settings["baseline_sources"]
    if _NANOBIND in path or path.endswith(tuple(wanted["paths"])):
        return True
    if not wanted["names"]:
        return False
    from fnmatch import fnmatchcase

    return any(fnmatchcase(os.path.basename(path), glob) for glob in wanted["names"])


def attempts(
    settings: Settings, words: list[str], macros: Macros, everywhere: Sequence[str] = ()
) -> list[Command]:
    """The command to run and, if there is one, the command to run should that fail.

    `macros` gives the compiler's feature macros under some flags. `everywhere` has the flags that
    an earlier build found on code that always runs, which therefore mark no file as dispatched to.
    """
    ours = variant_positions(settings, words)
    own = [w for i, w in enumerate(words) if w.startswith(_ISA_FLAGS) and i not in ours]
    if not own:
        return [Command(words)]
    beyond, useless = _compare(settings, own, macros)

    def without(dropped: Sequence[str]) -> list[str]:
        return [w for i, w in enumerate(words) if i in ours or w not in dropped]

    files = sources(words)
    is_query = "-" in words or os.devnull in words
    if (is_query and not files) or any(is_probe(settings, file) for file in files):
        # A project that dispatches asks what the compiler can do; any other, what it may use.
        dropped = useless if settings["tests_cpu"] else [*useless, *beyond]
        return [Command(without(dropped), probed=dropped)]
    if not files:  # a link, where each function keeps the flags that it was compiled with
        return [Command(without([*useless, *beyond]))]

    def keeping(kept: Sequence[str]) -> list[str]:
        """The baseline variant fuses `a * b + c` where these flags allow, so every level must."""
        result = without([flag for flag in (*useless, *beyond) if flag not in kept])
        if NO_CONTRACTION in result and NO_CONTRACTION in settings["variant"]:
            fusing = macros([*settings["baseline"], *(f for f in kept if f not in useless)])
            if {"__FMA__", "__AVX512F__"} & (fusing or set()):
                result.remove(NO_CONTRACTION)
        return result

    marks = [flag for flag in own if flag not in useless]
    is_entry = False
    if settings["tests_cpu"] and _is_named_for_isa(settings, files, words):
        return [Command(keeping(marks), dropped=useless, kept=beyond)]
    if settings["tests_cpu"]:
        is_entry = any(map(_always_runs, files))
        if not is_entry and not {*marks} <= {*everywhere}:
            guessed = [flag for flag in marks if flag not in everywhere]
            result = keeping(guessed)
            kept = [flag for flag in beyond if flag in guessed]
            matters = kept or len(result) < len(without([*useless, *beyond]))
            dropped = [*useless, *(flag for flag in beyond if flag not in kept)]
            first = Command(result, dropped=dropped, kept=kept, guessed=guessed if matters else [])
            needed = Command(keeping(marks), dropped=useless, kept=beyond)
            return [first, needed] if kept != beyond else [first]
    first = Command(
        without([*useless, *beyond]), dropped=[*useless, *beyond], entry=marks if is_entry else []
    )
    return [first, Command(keeping(marks), dropped=useless, kept=beyond)] if beyond else [first]


def _compare(settings: Settings, own: list[str], macros: Macros) -> tuple[list[str], list[str]]:
    """The flags that ask for more than the level, and those that no file may keep."""
    beyond, useless = [], []
    # A preset may steer the build through the project's own flags, and give it only the baseline's.
    has_level = all(flag in settings["variant"] for flag in settings["level"])
    for flag in dict.fromkeys(own):
        if flag.partition("=")[2].partition("+")[0] == "native":
            useless.append(flag)
            continue
        level = macros(settings["level"])
        asked = macros([flag] if flag.startswith(_WHOLE_CPU) else [*settings["level"], flag])
        if level is None or asked is None:  # the compiler refuses it, as the project must see
            continue
        if asked - level:
            beyond.append(flag)
        elif asked != level and has_level:
            useless.append(flag)
    return beyond, useless


def feature_macros(definitions: str) -> frozenset[str]:
    """The macros that stand for instruction sets, in the output of `cc -dM -E`."""
    import re

    names = r"__[A-Z0-9_]+__|__ARM_FEATURE_\w+|__GCC_HAVE_SYNC_COMPARE_AND_SWAP_16"
    return frozenset(re.findall(rf"(?m)^#define ({names}) ", definitions))


def _is_named_for_isa(settings: Settings, files: list[str], words: list[str]) -> bool:
    """Whether the source or its object file has a name such as `dot_avx2`."""
    import re

    outputs = [os.path.abspath(w) for before, w in zip(["", *words], words) if before == "-o"]
    paths = [*files, *outputs] if len(files) == 1 else outputs
    for home in settings["homes"]:
        paths = [path.removeprefix(home) for path in paths]
    return any(re.search(_NAMES_ISA, path) for path in paths)


def _always_runs(path: str) -> bool:
    """Whether a file starts a module or a program, or tests the CPU, and so runs on every CPU."""
    text = _text(path)
    return _holds(text, _MODULE_INIT + b"|" + _MAIN) or any(test in text for test in CPU_TESTS)


def _holds(text: bytes, pattern: bytes) -> bool:
    import re

    return bool(re.search(pattern, text))


def _text(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
