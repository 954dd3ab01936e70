"""Making `NAME-auto`, the distribution behind the `auto` extra.

Building an sdist is the only moment at which installers run a package's code, so the choice is
made by `shipped/selector.py` as the sdist's build backend. Installers that build nothing get a
wheel that asks for nothing.
"""

import io
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.metadata import RawMetadata

from wheelset.formats import metadata, requirements, wheels
from wheelset.formats.manifest import Backend
from wheelset.formats.names import Distribution
from wheelset.planning.plan import Offer
from wheelset.system import files, resources

_PACKAGE = "_wheelset_selector"
_PYPROJECT = f"""\
[build-system]
requires = []
build-backend = "{_PACKAGE}.selector"
backend-path = ["."]
"""


def write(
    out: Path,
    core: Distribution,
    fields: RawMetadata,
    offers: Mapping[str, Offer],
    shipped: Mapping[str, Sequence[Backend]],
    scratch: Path,
) -> list[str]:
    """Write the sdist and the wheel. `shipped` has the backends of each `OS-ARCH`, best first."""
    plain, picking = requirements.selector(core)

    def describe(own: Distribution, *lines: str) -> bytes:
        summary = f"Picks the GPU backend of {core.name} that this machine can run."
        return metadata.companion_metadata(own, fields, summary, f"{core.name}[auto]", lines)

    machines = {
        machine: [
            {
                "name": each.name,
                "distribution": each.distribution,
                "group": each.group,
                "install": each.install,
                "requires": each.requires,
            }
            for each in backends
            if each.install != "always"
        ]
        for machine, backends in shipped.items()
    }
    members = {
        "PKG-INFO": describe(picking, "Dynamic: Requires-Dist"),
        "pyproject.toml": _PYPROJECT.encode(),
        f"{_PACKAGE}/__init__.py": b"",
        f"{_PACKAGE}/backends.json": files.to_json(machines),
        f"{_PACKAGE}/selector.py": (resources.SHIPPED / "selector.py").read_bytes(),
    }
    for name, path in files.listing(resources.LOADER).items():
        if name.endswith((".py", "LICENSE")):
            members[f"{_PACKAGE}/loader/{name}"] = path.read_bytes()

    # Each possible answer is made here, so the user's machine has only to copy one.
    answers: dict[str, list[str]] = {}
    for name, offer in offers.items():
        if offer.install != "always":
            for answer in {name, offer.extra}:
                line = f"Requires-Dist: {requirements.of_backend(core, name, offer)}"
                answers.setdefault(answer, []).append(line)
    for answer, lines in sorted({**answers, "none": []}.items()):
        wheel = metadata.write_empty_wheel(scratch, picking, describe(picking, *lines))
        members[f"{_PACKAGE}/answers/{answer}/{wheel}"] = (scratch / wheel).read_bytes()
    return [
        _write_sdist(out, picking, members),
        metadata.write_empty_wheel(out, plain, describe(plain)),
    ]


def _write_sdist(out: Path, own: Distribution, members: Mapping[str, bytes]) -> str:
    stem, date = f"{own.identifier}-{own.version}", wheels.source_date()
    with wheels.write_sdist(out / f"{stem}.tar.gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(f"{stem}/{name}")
            member.size, member.mtime = len(content), date
            archive.addfile(member, io.BytesIO(content))
    return f"{stem}.tar.gz"
