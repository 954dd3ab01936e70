"""What stands in for a project when `wheelset verify` is given only wheels."""

import shutil
from pathlib import Path

from wheelset.formats import wheels
from wheelset.steps.verify.subject import Subject
from wheelset.system import files


def stored_check(subject: Subject, folder: Path) -> Path | None:
    """Unpack the check file that a release with GPU backends carries."""
    member = subject.manifest and subject.manifest.check
    if not member or member not in subject.core.members:
        return None
    with wheels.open_wheel(subject.core.path) as archive:
        files.write(folder / "project" / "check.py", archive.read(member))
    return folder / "project" / "check.py"


def copy_current_folder(target: Path) -> Path:
    """A private copy for `{project}`, without hidden folders, environments and wheels."""

    def left_out(parent: str, names: list[str]) -> list[str]:
        def is_unwanted(path: Path) -> bool:
            if not path.is_dir():
                return path.suffix == ".whl" or not path.is_file()
            is_generated = path.name.startswith(".") or (path / "pyvenv.cfg").exists()
            return is_generated or target.is_relative_to(path)

        return [name for name in names if is_unwanted(Path(parent, name))]

    return shutil.copytree(Path.cwd(), target, symlinks=True, ignore=left_out)
