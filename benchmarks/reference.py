"""This repository's own release, beside that of wheelset 0.1.0. Each has its own tests."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import REPOSITORY, Usage, compare, first_release, median, usage

NOX = (sys.executable, "-m", "nox", "--script-mode=none", "-s")


def timed(root: Path, env: dict[str, str]) -> tuple[Usage, Usage]:
    """The verify step with a warm environment, and a release in which nothing has changed."""
    usage(*NOX, "release", cwd=root, env=env)
    again = median([usage(*NOX, "release", cwd=root, env=env) for _ in range(5)])
    shutil.rmtree(root / ".nox/wheelset/steps/verify-linux-x86_64")
    return usage(*NOX, "verify-linux-x86_64", cwd=root, env=env), again


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        subprocess.run(["git", "clone", "--quiet", REPOSITORY, scratch / "today"], check=True)
        old = first_release(scratch)
        ours, theirs = timed(scratch / "today", {}), timed(scratch / "0.1.0", old)
    compare("Verify the reference package", "wheelset 0.1.0", ours[0], theirs[0], 2)
    compare("`nox -s release`, nothing changed", "wheelset 0.1.0", ours[1], theirs[1], 4)


if __name__ == "__main__":
    main()
