"""What replaces the project when `wheelset verify` is given only wheels."""

import shutil
from pathlib import Path

from wheelset.formats import release_json, wheels
from wheelset.steps.verify.wheel_set import WheelSet
from wheelset.system import files
from wheelset.system.errors import UsageError


def stored_check(wheel_set: WheelSet, directory: Path) -> Path | None:
    """Unpack the check that the wheel carries, with the files that it imports."""
    member = wheel_set.manifest and wheel_set.manifest.check
    if not member or member not in wheel_set.core.members:
        return None
    with wheels.open_wheel(wheel_set.core.path) as archive:
        prefix = member.removesuffix("check.py")
        for name in (name for name in archive.namelist() if name.startswith(prefix)):
            files.write(directory / "project" / name.removeprefix(prefix), archive.read(name))
    return directory / "project" / "check.py"


def copy_current_directory(target: Path) -> Path:
    """A private copy for `{project}`, without hidden directories, environments and wheels."""

    def left_out(parent: str, names: list[str]) -> list[str]:
        def is_unwanted(path: Path) -> bool:
            if not path.is_dir():
                return path.suffix == ".whl" or not path.is_file()
            is_generated = path.name.startswith(".") or (path / "pyvenv.cfg").exists()
            return is_generated or target.is_relative_to(path)

        return [name for name in names if is_unwanted(Path(parent, name))]

    return shutil.copytree(Path.cwd(), target, symlinks=True, ignore=left_out)


def skipped_imports(wheel_set: WheelSet) -> list[str]:
    """The release's own `skip-imports`, if its record is beside the wheel."""
    try:
        families = release_json.read(wheel_set.core.path.parent).families
    except UsageError:
        return []
    own = (f.settings for f in families if f.wheels.core == wheel_set.core.path.name)
    return next((settings.skip_imports for settings in own if settings), [])
