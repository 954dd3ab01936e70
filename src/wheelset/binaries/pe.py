"""Windows libraries and programs."""

from pathlib import Path

import lief

from wheelset.binaries.model import Binary, module_names
from wheelset.errors import BadWheelError

lief.logging.disable()

_ARCHES = {"AMD64": "x86_64", "ARM64": "aarch64"}


def parse(path: Path, exceptions: bool = False) -> lief.PE.Binary:
    config = lief.PE.ParserConfig()
    config.parse_rsrc = config.parse_signature = config.parse_reloc = False
    config.parse_exceptions = exceptions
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
    return Binary(
        format="pe",
        arch=arch_of(image),
        executable=not image.header.has_characteristic(lief.PE.Header.CHARACTERISTICS.DLL),
        needed=tuple(dict.fromkeys(str(library.name) for library in image.imports)),
        module_inits=module_names(str(e.name) for e in (exports.entries if exports else ())),
    )
