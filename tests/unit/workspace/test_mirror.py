import os
import sys
import time

import pytest

from wheelset.system import files
from wheelset.workspace import mirror


def contents(directory):
    return {name: path.read_bytes() for name, path in files.listing(directory).items()}


def update(root, copy):
    mirror.update(root, {n: mirror.identify(p) for n, p in files.listing(root).items()}, copy)
    assert contents(copy) == contents(root)


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links and ctime")
def test_whatever_a_build_or_the_user_did_the_copy_is_exact_again(tmp_path):
    root, copy = tmp_path / "root", tmp_path / "copy"
    for name in ("same", "edited", "gone", "a/touched", "a/b/deleted", "c/d", "becomes-directory"):
        files.write(root / name, b"one")
    update(root, copy)
    untouched = (copy / "same").stat().st_ctime_ns
    time.sleep(0.02)  # file times are coarse

    files.write(root / "edited", b"two")
    (root / "gone").unlink()
    (root / "becomes-directory").unlink()
    files.write(root / "becomes-directory/x", b"")
    before = (copy / "a/touched").stat()
    (copy / "a/touched").write_bytes(b"two")
    os.utime(copy / "a/touched", ns=(before.st_atime_ns, before.st_mtime_ns))
    (copy / "a/b/deleted").unlink()
    files.write(copy / "a/lib/built.so", b"")
    files.remove(copy / "c")
    (copy / "c").symlink_to(root / "a")  # nothing may be written or removed through it
    expected = contents(root)

    update(root, copy)
    assert contents(root) == expected
    assert not (copy / "a/lib").exists()
    assert (copy / "same").stat().st_ctime_ns == untouched
