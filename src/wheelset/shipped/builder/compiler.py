"""Stands in front of a compiler, with the arguments `SETTINGS NAME ARGUMENT...`.

It is the one route by which a variant's flags reach GCC and Clang. It starts once per object file,
so it imports next to nothing.
"""

from __future__ import annotations

import marshal
import os
import sys

from . import arguments, flags, layouts, rustc, state
from .driver import Driver

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .prepare import Settings


def main() -> int:
    stored, name, *given = sys.argv[1:]
    with open(stored, "rb") as file:
        settings: Settings = marshal.load(file)
    if name == rustc.WRAPPER:
        return rustc.main(settings, given[0], given[1:])
    driver = _driver(settings, name)
    if name not in settings["programs"] and not driver.macros([]):  # nvcc, or another launcher
        os.execv(name, [name, *given])
    common = settings["flags"]
    if driver.program["fortran"]:
        common = [flag for flag in common if flag.startswith(("-m", "-ffp"))]
    given = [*driver.program["arguments"], *common * driver.program["for_wheel"], *given]

    command = flags.Command(settings, driver, given)
    # A response file stays one, unless a flag in it gives way.
    given = command.args if command.overridden else given
    status = _run(settings, driver, command, given)
    if not status and command.was_fused_by_vectoriser():
        command.keep_ordinary("GCC's vectoriser would fuse it")
        status = _run(settings, driver, command, given)
    _note(settings, driver, command, status)
    return status


def _driver(settings: Settings, name: str) -> Driver:
    """CMake also hands its launcher compilers that have no wrapper, by their paths."""
    if name in settings["programs"]:
        return Driver(settings, settings["programs"][name])
    from .prepare import program

    return Driver(settings, program(name, {**os.environ, "PATH": settings["path"]}))


def _run(settings: Settings, driver: Driver, command: flags.Command, given: list[str]) -> int:
    args, links = command.change.applied_to(given), arguments.links(command.args)
    gains = command.gains(command.change)
    if settings["strips"]:
        args += ["-g0"] * gains + ["-Wl,-S"] * links
    output = "".join(arguments.outputs(command.args)[:1])
    stand_ins_mode = "".join(state.read(settings["state"], state.STAND_INS))
    if stand_ins_mode:
        from . import stand_ins
    if stand_ins_mode == "substitute":
        for source in command.sources:
            read = driver.headers(arguments.options(args), source)
            stand_ins.note_generated(settings["state"], read)
    if stand_ins_mode == "record" and links:
        args.append(f"-Wl,--build-id=0x{stand_ins.build_id(output)}")

    # Listing the headers now costs less than asking for them later.
    depfile = own_depfile = ""
    has_depfile = any(arg.startswith(("-M", "-Wp,-M")) for arg in command.args)
    if "-MD" in command.args:
        depfile = arguments.value(command.args, "-MF") or os.path.splitext(output)[0] + ".d"
    elif gains and "-c" in command.args and not (has_depfile or driver.program["fortran"]):
        depfile = own_depfile = os.path.join(settings["directory"], f"{os.getpid()}.d")
        args += ["-MD", "-MF", depfile]

    status = driver.run(args)
    if not status and (links or "-c" in command.args):
        layouts.record(settings, driver, command, depfile)
    if not status and links:
        layouts.examine(settings)
        if stand_ins_mode:
            stand_ins.after_link(settings["state"], stand_ins_mode, output)
    if os.path.exists(own_depfile):
        os.unlink(own_depfile)
    return status


def _note(settings: Settings, driver: Driver, command: flags.Command, status: int) -> None:
    optimisation = [arg for arg in command.args if arg.startswith("-O")][-1:]
    notes = {
        "overridden": command.overridden,
        "kept": command.hard_coded() if command.sources else [],
    }
    if command.exception and command.exception != "baseline-sources":
        notes["unlevelled"] = [command.exception]
    for source in command.sources:
        if status:
            headers = driver.headers(arguments.options(command.args), source)
            is_module = any(os.path.basename(path) == "Python.h" for path in headers)
            outcome = {"failed": ["module" if is_module else "other"]}
        else:
            outcome = {
                "compiled": ["unoptimised" if optimisation in ([], ["-O0"]) else "optimised"]
            }
        state.note(settings["state"], os.path.abspath(source), notes | outcome)
    if status and not command.sources:
        state.note(settings["state"], "", {"failed": ["other"]})
