"""macOS libraries and programs, thin or fat."""

import warnings
from pathlib import Path

import lief

from wheelset.formats.binaries.model import Binary, Code, Section, Symbol, module_names
from wheelset.system.architectures import ARCHITECTURES
from wheelset.system.errors import BadWheelError

lief.logging.disable()

_ARCHES = {each.macos.upper(): name for name, each in ARCHITECTURES.items()}
_TYPE = lief.MachO.Header.FILE_TYPE
_FLAGS = lief.MachO.Section.FLAGS
DEBUG_SYMBOL = 0xE0
_COMMAND = lief.MachO.LoadCommand.TYPE


def parse(path: Path, fixups: bool = False) -> list[lief.MachO.Binary]:
    """The linked image of each architecture."""
    config = lief.MachO.ParserConfig
    fat = lief.MachO.parse(path, config.deep if fixups else config.quick)
    with warnings.catch_warnings(action="ignore"):  # LIEF's way to report an unknown type
        types = [(image.header.cpu_type, image.header.file_type) for image in fat or ()]
    if any(not hasattr(value, "name") for pair in types for value in pair):
        raise BadWheelError(f"{path.name} is a corrupt Mach-O file: its type is unknown")
    # Images that are not taken are freed with `fat`.
    images = [image for cpu, _ in types if fat and (image := fat.take(cpu))]
    linked = [i for i in images if i.header.file_type in (_TYPE.DYLIB, _TYPE.BUNDLE, _TYPE.EXECUTE)]
    ends = [i.fat_offset + s.file_offset + s.file_size for i in linked for s in i.segments]
    if not images or (linked and not 0 < max(ends, default=0) <= path.stat().st_size):
        raise BadWheelError(f"{path.name} is a corrupt or truncated Mach-O file")
    return linked


def arch_of(image: lief.MachO.Binary) -> str:
    machine = str(getattr(image.header.cpu_type, "name", "unknown"))
    return _ARCHES.get(machine, machine.lower())


def read(path: Path) -> Binary | None:
    images = parse(path)
    if not images:
        return None
    libraries = [library for image in images for library in image.libraries]
    own = [library.name for library in libraries if library.command == _COMMAND.ID_DYLIB]
    return Binary(
        format="macho",
        arch="+".join(sorted(set(map(arch_of, images)))),
        executable=images[0].header.file_type == _TYPE.EXECUTE,
        soname=next(iter(own), None),
        needed=tuple(dict.fromkeys(lib.name for lib in libraries if lib.name not in own)),
        search_paths=tuple(dict.fromkeys(r.path for image in images for r in image.rpaths)),
        module_inits=module_names(
            str(s.name).removeprefix("_") for i in images for s in i.symbols if s.numberof_sections
        ),
    )


def code(path: Path) -> list[Code]:
    return [_code(image) for image in parse(path)]


def _code(image: lief.MachO.Binary) -> Code:
    base, starts, data = image.imagebase, image.function_starts, image.data_in_code
    named = {
        Symbol(symbol.value, 0, str(symbol.name).removeprefix("_"))
        for symbol in image.symbols
        if symbol.numberof_sections and not symbol.raw_type & DEBUG_SYMBOL
    }
    return Code(
        format="macho",
        arch=arch_of(image),
        sections=[
            Section(section.virtual_address, image.fat_offset + section.offset, section.size)
            for section in image.sections
            if section.has(_FLAGS.PURE_INSTRUCTIONS) or section.has(_FLAGS.SOME_INSTRUCTIONS)
        ],
        entries={base + start for start in (starts.functions if starts else ())},
        symbols=sorted(named),
        data=[
            (base + e.offset, base + e.offset + e.length) for e in (data.entries if data else ())
        ],
    )
