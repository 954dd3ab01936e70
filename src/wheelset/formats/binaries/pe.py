"""Windows libraries and programs."""

import struct
from pathlib import Path

import lief

from wheelset.formats.binaries.model import Binary, Code, Section, Symbol, module_names
from wheelset.system.architectures import ARCHITECTURES
from wheelset.system.errors import BadWheelError

lief.logging.disable()

_ARCHES = {each.windows: name for name, each in ARCHITECTURES.items()}


def parse(path: Path, relocations: bool = False) -> lief.PE.Binary:
    config = lief.PE.ParserConfig()
    config.parse_rsrc = config.parse_signature = False
    config.parse_reloc = relocations
    image = lief.PE.parse(path, config)
    size = path.stat().st_size
    if image is None or any(s.offset + s.sizeof_raw_data > size for s in image.sections):
        raise BadWheelError(f"{path.name} is a corrupt or truncated PE file")
    return image


def arch_of(image: lief.PE.Binary) -> str:
    machine = str(getattr(image.header.machine, "name", "unknown"))
    return _ARCHES.get(machine, machine.lower())


def read(path: Path) -> Binary:
    image = parse(path)
    exports = image.get_export()
    libraries = [library.name for library in (*image.imports, *image.delay_imports)]
    return Binary(
        format="pe",
        arch=arch_of(image),
        executable=not image.header.has_characteristic(lief.PE.Header.CHARACTERISTICS.DLL),
        needed=tuple(dict.fromkeys(map(str, libraries))),
        module_inits=module_names(str(e.name) for e in (exports.entries if exports else ())),
    )


def code(path: Path) -> list[Code]:
    """Addresses are relative to the image's base."""
    image = parse(path)
    functions = unwind_table(image)
    starts = [section.virtual_address for section in image.sections]
    exports = image.get_export()
    named = {Symbol(e.address, 0, str(e.name)) for e in (exports.entries if exports else ())}
    named.update(
        Symbol(starts[symbol.section_idx - 1] + symbol.value, 0, str(symbol.name))
        for symbol in image.symbols
        if symbol.is_function and 0 < symbol.section_idx <= len(starts)
    )
    return [
        Code(
            format="pe",
            arch=arch_of(image),
            sections=[
                Section(s.virtual_address, s.offset, min(s.virtual_size, s.sizeof_raw_data))
                for s in image.sections
                if s.has_characteristic(lief.PE.Section.CHARACTERISTICS.MEM_EXECUTE)
            ],
            entries={*functions, *(symbol.address for symbol in named)},
            ends=set(functions.values()),
            symbols=sorted(symbol for symbol in named if symbol.name),
            data=[],
        )
    ]


def unwind_table(image: lief.PE.Binary) -> dict[int, int]:
    """The start and end of each function that has a frame."""
    directory = image.data_directory(lief.PE.DataDirectory.TYPES.EXCEPTION_TABLE)
    table = bytes(directory.content) if directory else b""
    record = struct.Struct("<II4x" if arch_of(image) == "x86_64" else "<II")
    records = record.iter_unpack(table[: len(table) - len(table) % record.size])
    if arch_of(image) == "x86_64":
        return dict(records)

    def instructions(unwind: int) -> int:
        """Arm64 packs a function's length into the record, or into a header that it points to."""
        if unwind & 3:
            return unwind >> 2 & 0x7FF
        header = image.get_content_from_virtual_address(unwind, 4, lief.Binary.VA_TYPES.RVA)
        return int.from_bytes(header, "little") & 0x3FFFF

    return {start: start + 4 * instructions(unwind) for start, unwind in records}
