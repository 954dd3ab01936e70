"""One real compiler: running it through ccache, and asking it what flags do."""

from __future__ import annotations

import os

from . import arguments, state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .prepare import Program, Settings

_FEATURE_MACROS = (
    r"(?m)^#define (__[A-Z0-9_]+__|__ARM_FEATURE_\w+|__GCC_HAVE_SYNC_COMPARE_AND_SWAP_16"
    r"|__x86_64__|__aarch64__|__clang__) (\w+)$"
)


class Driver:
    def __init__(self, settings: Settings, program: Program) -> None:
        self._settings, self.program = settings, program
        self.env = {**os.environ, "PATH": settings["path"]}
        self._known = state.read(settings["directory"], state.MACROS)

    def run(self, args: Sequence[str]) -> int:
        """Run a command of the build. Returns its exit code."""
        command, env = self._cached(args)
        status = os.waitstatus_to_exitcode(
            os.waitpid(os.posix_spawn(command[0], command, env), 0)[1]
        )
        return status if status >= 0 else 128 - status

    def macros(self, flags: Sequence[str]) -> dict[str, str]:
        """The macros that describe the target under these flags. Empty if it refuses them."""
        key = " ".join([self.program["path"], *flags])
        if key not in self._known:
            import re

            from .prepare import ask

            # gfortran defines these macros only when it is asked about C.
            question = [self.program["path"], *flags, "-x", "c", "-dM", "-E", os.devnull]
            failed, lines = ask(question, self.env)
            found = [] if failed else re.findall(_FEATURE_MACROS, "\n".join(lines))
            answer = [key, " ".join(map("=".join, found))]
            state.append(self._settings["directory"], state.MACROS, answer)
            self._known += answer
        definitions = self._known[self._known.index(key) + 1].split()
        return dict(each.split("=") for each in definitions)

    def assembly(self, args: Sequence[str]) -> str:
        """The code that a command would make of its sources."""
        import tempfile

        options, texts = [*arguments.options(args), "-fno-lto", "-g0", "-w", "-S"], []
        for source in arguments.sources(args):
            with tempfile.TemporaryDirectory() as directory:
                output = os.path.join(directory, "code.s")
                self.output(*self._cached([*options, source, "-o", output]))
                if os.path.exists(output):
                    with open(output, errors="replace") as file:
                        texts.append(file.read())
        return "\n".join(texts)

    def headers(self, options: Sequence[str], source: str) -> list[str]:
        """A source and each file that it includes, even if some are missing."""
        return arguments.prerequisites(self.ask([*options, "-w", "-M", "-MG", source]))

    def ask(self, args: Sequence[str]) -> str:
        return self.output([self.program["path"], *args], self.env)

    @staticmethod
    def output(command: Sequence[str], env: dict[str, str]) -> str:
        """What a program prints, whether or not it succeeds."""
        import subprocess

        result = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True)
        return os.fsdecode(result.stdout)

    def _cached(self, args: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        settings, program = self._settings, self.program
        if not settings["ccache"] or program["fortran"]:
            return [program["path"], *args], self.env
        # ccache takes `native` for the same flag on every machine.
        native = [arg for arg in args if arg.startswith("-m") and "=native" in arg]
        identity = " ".join([program["identity"], *(self.macros(native) if native else ())])
        # ccache's direct mode misses a new header that shadows one that it has seen. It hashes
        # OBJCPLUS_INCLUDE_PATH, which C and C++ ignore. Its preprocessor mode can still hit.
        outside = (d for d in _include_directories(args) if not d.startswith(settings["homes"]))
        listing = "-".join([settings["listing"], *map(_modified, outside)])
        env = {
            "CCACHE_COMPILERCHECK": f"string:{identity}",
            "OBJCPLUS_INCLUDE_PATH": f"/wheelset/{listing[:4000]}",
        }
        return [settings["ccache"], program["path"], *args], self.env | env


def _include_directories(args: Sequence[str]) -> list[str]:
    named = ["/usr/local/include"]
    for arg, after in zip(args, [*args[1:], ""]):
        named += [arg[len(o) :] or after for o in ("-I", "-isystem") if arg.startswith(o)]
    for variable in ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"):
        named += filter(None, os.environ.get(variable, "").split(os.pathsep))
    return [os.path.join(os.path.abspath(directory), "") for directory in dict.fromkeys(named)]


def _modified(path: str) -> str:
    try:
        return str(os.stat(path).st_mtime_ns)
    except OSError:
        return ""
