"""Stands in front of a compiler: `python compiler.py SETTINGS NAME ARGUMENT...`.

It gives the compiler the variant's flags, runs it through ccache, and notes the files from outside
the project that it read. It starts once per object file, so it imports next to nothing.
"""

from __future__ import annotations

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import TypedDict

    class Program(TypedDict):
        path: str
        identity: str
        """Changes when the compiler does."""
        fortran: bool

    class Settings(TypedDict):
        programs: dict[str, Program]
        path: str
        """PATH without these wrappers."""
        inject: list[str]
        """The flags that the environment does not carry."""
        respell: dict[str, list[str]]
        """Flags that this compiler is too old for, each with what means the same."""
        ccache: str | None
        listing: str
        """Changes when a file is added to the source."""
        private: str
        """The folder that holds the source and all that is made from it."""
        reads: str | None
        """The file that lists what was read from elsewhere."""


_NO_CONTRACTION = "-ffp-contract=off"
_FAST_MATH = ("-ffast-math", "-Ofast", "-funsafe-math-optimizations")
_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_LIBRARY_SUFFIXES = (".so", ".a", ".dylib", ".o")


def main(settings: Settings, name: str, given: list[str]) -> int:
    program = settings["programs"][name]
    words = arguments(settings, given, program["fortran"])
    folders = [f for f in _include_folders(words) if not f.startswith(settings["private"])]
    environment = {**os.environ, "PATH": settings["path"]}
    command = [program["path"], *words]
    if settings["ccache"] and not program["fortran"]:
        command.insert(0, settings["ccache"])
        environment["CCACHE_COMPILERCHECK"] = f"string:{program['identity']}"
        # ccache's direct mode misses a new header that shadows one it has seen. It hashes this
        # variable, which C and C++ ignore; its preprocessor mode does not, and so still hits.
        state = [settings["listing"], *(str(_modified(folder)) for folder in folders)]
        environment["OBJCPLUS_INCLUDE_PATH"] = "/wheelset/" + "-".join(state)[:4000]
    if not settings["reads"] or program["fortran"] or {"-E", "-M", "-MM", "-"} & {*words}:
        os.execve(command[0], command, environment)
    return _run_and_note(settings, command, environment, folders)


def arguments(settings: Settings, given: list[str], fortran: bool = False) -> list[str]:
    """The compiler's real arguments. Ours go first, so that the project can refine them."""
    ours = [flag for flag in settings["inject"] if not fortran or flag.startswith(("-m", "-ffp"))]
    words = [new for word in (*ours, *given) for new in settings["respell"].get(word, [word])]
    # A project that asks for fast maths has opted in to contraction, as its ordinary build has.
    if _NO_CONTRACTION in words and any(flag in words for flag in _FAST_MATH):
        words.remove(_NO_CONTRACTION)
    return words


def _run_and_note(
    settings: Settings, command: list[str], environment: dict[str, str], folders: list[str]
) -> int:
    own = f"{settings['reads']}.{os.getpid()}"
    depfile = next(_values(command, "-MF"), None)
    if "-c" not in command:  # several sources perhaps, and nothing that ccache would keep
        environment.update(SUNPRO_DEPENDENCIES=own, CC_PRINT_HEADERS="1", CC_PRINT_HEADERS_FILE=own)
    elif "-MD" in command or "-MMD" in command:
        depfile = depfile or os.path.splitext(next(_values(command, "-o"), ""))[0] + ".d"
    elif not any(word.startswith("-Wp,-M") for word in command):
        command += ["-MD", "-MF", own]
    status = os.waitstatus_to_exitcode(
        os.waitpid(os.posix_spawn(command[0], command, environment), 0)[1]
    )

    read = [*folders, *_headers(own), *(_headers(depfile) if depfile else ())]
    if "-c" not in command:
        read += _libraries(command)
    outside = [p for p in map(os.path.abspath, read) if not p.startswith(settings["private"])]
    with open(str(settings["reads"]), "ab", buffering=0) as log:
        log.write(os.fsencode("".join(f"{path}\0" for path in outside)))
    if os.path.exists(own):
        os.unlink(own)
    return status if status >= 0 else 128 - status


def _values(words: list[str], option: str) -> Iterator[str]:
    """The values of an option, whether joined to it or not."""
    for word, following in zip(words, [*words[1:], ""]):
        if word.startswith(option):
            yield word[len(option) :] or following


def _listed(variable: str) -> list[str]:
    return [folder for folder in os.environ.get(variable, "").split(os.pathsep) if folder]


def _include_folders(words: list[str]) -> list[str]:
    named = [*_values(words, "-I"), *_values(words, "-isystem"), "/usr/local/include"]
    named += [folder for variable in _INCLUDE_VARIABLES for folder in _listed(variable)]
    return [os.path.abspath(folder) for folder in dict.fromkeys(named)]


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
    folders = [*_values(words, "-L"), *_listed("LIBRARY_PATH"), *usual]
    for name in _values(words, "-l"):
        files = [name[1:]] if name[:1] == ":" else [f"lib{name}{s}" for s in _LIBRARY_SUFFIXES[:3]]
        yield from (f"{folder}/{file}" for folder in folders for file in files)
    for word in words[1:]:
        if word[:1] == "/" and (word.endswith(_LIBRARY_SUFFIXES) or ".so." in word):
            yield word


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as stored:
        sys.exit(main(marshal.load(stored), sys.argv[2], sys.argv[3:]))
