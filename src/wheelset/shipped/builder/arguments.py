"""Reading the command line of GCC or Clang."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".m", ".mm", ".s", ".sx")
_FORTRAN_SOURCES = (".f", ".for", ".f77", ".f90", ".f95", ".f03", ".f08")
_STAGES = ("-c", "-S", "-E", "-M", "-MM", "-r", "-fsyntax-only")
_OUTPUTS = ("-o", "-MF", "-MT", "-MQ")
_MAX_NESTING = 16


def expanded(args: Sequence[str], depth: int = 0) -> list[str]:
    """The arguments, with the content of each response file in place of `@FILE`."""
    result = []
    for arg in args:
        if arg[:1] == "@" and depth < _MAX_NESTING and os.path.isfile(arg[1:]):
            import shlex

            with open(arg[1:], "rb") as file:
                text = os.fsdecode(file.read())
            try:
                result += expanded(shlex.split(text), depth + 1)
                continue
            except ValueError:  # an unclosed quote is for the compiler to judge
                pass
        result.append(arg)
    return result


def sources(args: Sequence[str]) -> list[str]:
    pairs = zip(["", *args], args)
    named = (arg for before, arg in pairs if arg[:1] != "-" and before not in ("-o", "-include"))
    return [arg for arg in named if arg.lower().endswith(_SOURCES + _FORTRAN_SOURCES)]


def value(args: Sequence[str], option: str) -> str:
    """The last value of an option such as `-o`, whether joined to the option or not."""
    pairs = zip(args, [*args[1:], ""])
    values = [arg[len(option) :] or after for arg, after in pairs if arg.startswith(option)]
    return values[-1] if values else ""


def outputs(args: Sequence[str]) -> list[str]:
    """Without `-o`, `-c` names each object file after its source."""
    if named := value(args, "-o"):
        return [named]
    stems = (os.path.splitext(os.path.basename(source))[0] for source in sources(args))
    return [f"{stem}.o" for stem in stems if "-c" in args]


def links(args: Sequence[str]) -> bool:
    output = value(args, "-o")
    return bool(output) and not output.endswith((".gch", ".pch")) and {*args}.isdisjoint(_STAGES)


def options(args: Sequence[str]) -> list[str]:
    """The arguments without sources, outputs and stage, for asking about one source."""
    inputs, result = sources(args), []
    for before, arg in zip(["", *args], args):
        names_output = before in _OUTPUTS or arg.startswith((*_OUTPUTS, "-Wp,-M"))
        is_stage = arg in (*_STAGES, "-MD", "-MMD", "-MP")
        if not (names_output or is_stage or arg in inputs):
            result.append(arg)
    return result


def prerequisites(rule: str) -> list[str]:
    """The absolute paths of the files in a make rule, as `-M` writes one."""
    words = rule.replace("\\ ", "\0").replace("$$", "$").replace("\\#", "#").split()
    named = (word for word in words if word != "\\" and word[-1] != ":")
    return [os.path.abspath(word.replace("\0", " ")) for word in named]
