"""Virtual environments, filled by pip with the user's own index settings."""

import os
import sys
import venv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelset.system import files, process

_FOREIGN = ("PYTHONHOME", "PYTHONPATH", "PYTHONSTARTUP", "VIRTUAL_ENV", "__PYVENV_LAUNCHER__")


@dataclass(frozen=True)
class Environment:
    root: Path

    @property
    def scripts(self) -> Path:
        return self.root / ("Scripts" if sys.platform == "win32" else "bin")

    @property
    def python(self) -> Path:
        return self.scripts / ("python.exe" if sys.platform == "win32" else "python")

    def create(self, interpreter: str | None = None) -> None:
        """Make it afresh and empty, by default for the Python that runs wheelset."""
        files.remove(self.root)
        if interpreter:
            process.run([interpreter, "-m", "venv", "--without-pip", self.root])
        else:
            venv.create(self.root, symlinks=sys.platform != "win32")

    def pip(self, *arguments: str | Path) -> process.Result:
        """Run wheelset's own pip on this environment, which so needs no copy of it."""
        command: Sequence[str | Path] = [sys.executable, "-m", "pip", "--python", self.python]
        quiet = ["--disable-pip-version-check", "--no-input"]
        # pip would take what follows a `;` in a wheel's path for a marker.
        words = [
            a.absolute().as_uri() if isinstance(a, Path) and a.suffix == ".whl" else a
            for a in arguments
        ]
        return process.run([*command, *quiet, *words], env=clean_variables())


def clean_variables() -> dict[str, str]:
    """This process's variables, less those that would leak into another Python."""
    return {key: value for key, value in os.environ.items() if key not in _FOREIGN}
