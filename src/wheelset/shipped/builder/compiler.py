"""Stands in front of a compiler, with the arguments `SETTINGS NAME ARGUMENT...`.

It gives the compiler the variant's flags, runs it through ccache, and notes the files from outside
the project that it read. It starts once per object file, so it imports next to nothing.
"""

from __future__ import annotations

import marshal
import os
import sys

from . import flags, rustc, state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import TypedDict

    class Program(TypedDict):
        path: str
        identity: str
        """Changes when the compiler does."""
        fortran: bool

    from .prepare import BaselineSources, Rust

    class Settings(TypedDict):
        programs: dict[str, Program]
        path: str
        """PATH without these wrappers."""
        inject: list[str]
        """The flags that the environment does not carry."""
        variant: list[str]
        """All of the variant's flags."""
        enforce: bool
        """Whether to add them where the build has left them out."""
        level: list[str]
        baseline: list[str]
        baseline_sources: BaselineSources
        tests_cpu: bool
        rust: Rust
        homes: tuple[str, ...]
        """The directories of the source and of the object files, each with a final slash."""
        state: str
        start_files: str | None
        """A directory with an empty `crtfastmath.o`, where the compiler would link a real one."""
        respell: dict[str, list[str]]
        """Flags that this compiler is too old for, each with what means the same."""
        ccache: str | None
        listing: str
        """Changes when a file is added to the source."""
        private: str
        """The directory that holds the source and all that is made from it."""
        reads: str | None
        """The file that lists what was read from elsewhere."""


_FAST_MATH = ("-ffast-math", "-Ofast", "-funsafe-math-optimizations")
_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_LIBRARY_SUFFIXES = (".so", ".a", ".dylib", ".o")


def main() -> int:
    stored, name, *given = sys.argv[1:]
    with open(stored, "rb") as file:
        settings: Settings = marshal.load(file)
    if name == rustc.WRAPPER:
        return rustc.main(settings, given[0], given[1:])
    settings, given = flags.for_sources(settings, given)
    program = settings["programs"][name]
    environment = {**os.environ, "PATH": settings["path"]}

    def macros(asked: Sequence[str]) -> frozenset[str] | None:
        return _macros(program, _respelt(settings, asked), f"{stored}.macros", environment)

    words = arguments(settings, given, program["fortran"])
    if fast := _flushing(settings, words):
        words.append(f"-B{settings['start_files']}")
        reason = f"flush-to-zero for the whole process by linking with {fast}"
        state.note(settings["state"], "", {"dropped": [reason]})
    everywhere = state.read(settings["state"], state.EVERYWHERE)
    command, *fallback = flags.attempts(settings, words, macros, everywhere)
    if not fallback:
        status = _compile(settings, program, command.words, environment)
    else:
        import tempfile

        with tempfile.TemporaryFile() as errors:
            status = _compile(settings, program, command.words, environment, errors.fileno())
            errors.seek(0)
            sys.stderr.buffer.write(b"" if status else errors.read())
        if status:
            command = fallback[0]
            status = _compile(settings, program, command.words, environment)

    levels = [word for word in words if word.startswith("-O")]
    how = "unoptimised" if levels[-1:] in ([], ["-O0"]) else "optimised"
    for source in flags.sources(words):
        notes = {} if flags.is_probe(settings, source) else {"compiled": [how]}
        state.note(settings["state"], source, {**command.notes, **notes})
    return status


def arguments(settings: Settings, given: list[str], fortran: bool = False) -> list[str]:
    """The project's arguments with the variant's. Ours go first, so that it can refine them."""
    ours = [flag for flag in settings["inject"] if not fortran or flag.startswith(("-m", "-ffp"))]
    is_foreign = any(word.startswith(("--target", "-target", "-m32")) for word in given)
    if settings["enforce"] and not (ours or is_foreign or flags.variant_positions(settings, given)):
        ours = [f for f in settings["variant"] if f.startswith(("-m", "-ffp"))]
    words = [*ours, *given]
    # A project that asks for fast maths has opted in to contraction, as its ordinary build has.
    if flags.NO_CONTRACTION in words and any(flag in words for flag in _FAST_MATH):
        words.remove(flags.NO_CONTRACTION)
    return words


def _flushing(settings: Settings, words: list[str]) -> str | None:
    """The flag that would link code to flush subnormal numbers into a library."""
    is_library = settings["start_files"] and "-shared" in words and "-c" not in words
    return next((flag for flag in _FAST_MATH if is_library and flag in words), None)


def _respelt(settings: Settings, words: Sequence[str]) -> list[str]:
    return [new for word in words for new in settings["respell"].get(word, [word])]


def _macros(
    program: Program, asked: list[str], cache: str, environment: dict[str, str]
) -> frozenset[str] | None:
    """The compiler's feature macros under these flags; None if it refuses them."""
    key = " ".join([program["path"], *asked])
    known = state.read(*os.path.split(cache))
    if key not in known:
        from .prepare import ask

        language = ["-cpp", "-x", "f95"] if program["fortran"] else ["-x", "c"]
        question = [program["path"], *asked, *language, "-dM", "-E", os.devnull]
        failed, lines = ask(question, environment)
        known = [key, "" if failed else " ".join(flags.feature_macros("\n".join(lines)))]
        state.append(*os.path.split(cache), known)
    return frozenset(known[known.index(key) + 1].split()) or None


def _compile(
    settings: Settings,
    program: Program,
    words: list[str],
    inherited: dict[str, str],
    errors: int = 2,
) -> int:
    environment = dict(inherited)
    directories = [f for f in _include_directories(words) if not f.startswith(settings["private"])]
    command = [program["path"], *_respelt(settings, words)]
    if settings["ccache"] and not program["fortran"]:
        command.insert(0, settings["ccache"])
        environment["CCACHE_COMPILERCHECK"] = f"string:{program['identity']}"
        # ccache's direct mode misses a new header that shadows one it has seen. It hashes this
        # variable, which C and C++ ignore; its preprocessor mode does not, and so still hits.
        seen = [settings["listing"], *(str(_modified(directory)) for directory in directories)]
        environment["OBJCPLUS_INCLUDE_PATH"] = "/wheelset/" + "-".join(seen)[:4000]

    is_query = bool({"-E", "-M", "-MM", "-"} & {*words})
    output = "" if is_query or {"-c", "-S", "-r"} & {*words} else next(_values(words, "-o"), "")
    mode = "".join(state.read(settings["state"], state.STAND_INS)) if output else ""
    if mode:
        from . import stand_ins
    if mode == "record":
        command.append(f"-Wl,--build-id=0x{stand_ins.build_id(output)}")
    if not settings["reads"] or program["fortran"] or is_query:
        status = _run(command, environment, errors)
    else:
        status = _run_and_note(settings, command, environment, directories, errors)
    if mode and not status and not flags.is_probe(settings, os.path.abspath(output)):
        stand_ins.after_link(settings["state"], mode, output)
    return status


def _run(command: list[str], environment: dict[str, str], errors: int) -> int:
    actions = [] if errors == 2 else [(os.POSIX_SPAWN_DUP2, errors, 2)]
    child = os.posix_spawn(command[0], command, environment, file_actions=actions)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return status if status >= 0 else 128 - status


def _run_and_note(
    settings: Settings,
    command: list[str],
    environment: dict[str, str],
    directories: list[str],
    errors: int,
) -> int:
    own = f"{settings['reads']}.{os.getpid()}"
    depfile = next(_values(command, "-MF"), None)
    if "-c" not in command:  # several sources perhaps, and nothing that ccache would keep
        environment.update(SUNPRO_DEPENDENCIES=own, CC_PRINT_HEADERS="1", CC_PRINT_HEADERS_FILE=own)
    elif "-MD" in command or "-MMD" in command:
        depfile = depfile or os.path.splitext(next(_values(command, "-o"), ""))[0] + ".d"
    elif not any(word.startswith("-Wp,-M") for word in command):
        command += ["-MD", "-MF", own]
    status = _run(command, environment, errors)

    read = [*directories, *_headers(own), *(_headers(depfile) if depfile else ())]
    if "-c" not in command:
        read += _libraries(command)
    outside = [p for p in map(os.path.abspath, read) if not p.startswith(settings["private"])]
    state.append(*os.path.split(str(settings["reads"])), outside)
    if os.path.exists(own):
        os.unlink(own)
    return status


def _values(words: list[str], option: str) -> Iterator[str]:
    """The values of an option, whether joined to it or not."""
    for word, following in zip(words, [*words[1:], ""]):
        if word.startswith(option):
            yield word[len(option) :] or following


def _listed(variable: str) -> list[str]:
    return [directory for directory in os.environ.get(variable, "").split(os.pathsep) if directory]


def _include_directories(words: list[str]) -> list[str]:
    named = [*_values(words, "-I"), *_values(words, "-isystem"), "/usr/local/include"]
    named += [directory for variable in _INCLUDE_VARIABLES for directory in _listed(variable)]
    return [os.path.abspath(directory) for directory in dict.fromkeys(named)]


def _modified(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def _headers(depfile: str) -> list[str]:
    """The absolute paths in a make rule."""
    try:
        with open(depfile, "rb") as file:
            text = os.fsdecode(file.read())
    except OSError:
        return []
    words = text.replace("\\ ", "\0").replace("$$", "$").replace("\\#", "#").split()
    return [word.replace("\0", " ") for word in words if word[0] == "/" and word[-1] != ":"]


def _libraries(words: list[str]) -> Iterator[str]:
    """Each file that the link may have used, and those that would have gone before it."""
    usual = ["/usr/local/lib", "/usr/lib", "/usr/lib64", f"/usr/lib/{os.uname().machine}-linux-gnu"]
    directories = [*_values(words, "-L"), *_listed("LIBRARY_PATH"), *usual]
    for name in _values(words, "-l"):
        files = [name[1:]] if name[:1] == ":" else [f"lib{name}{s}" for s in _LIBRARY_SUFFIXES[:3]]
        yield from (f"{directory}/{file}" for directory in directories for file in files)
    for word in words[1:]:
        if word[:1] == "/" and (word.endswith(_LIBRARY_SUFFIXES) or ".so." in word):
            yield word
