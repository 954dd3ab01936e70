"""Unpack conda-forge's Python for any platform: fetch_python.py PLATFORM VERSION FOLDER.

`wheelset setup` runs this in an environment that has py-rattler. The packages are unpacked and not
installed, because installing for macOS takes Apple's tools, and Python finds its files anywhere.
"""

import asyncio
import shutil
import sys
import tempfile

import rattler
from rattler.package_streaming import download_and_extract

# The oldest systems that the packages must run on.
SYSTEMS = {
    "linux": {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"},
    "osx": {"__unix": "0", "__osx": "11.0"},
    "win": {"__win": "10"},
}


async def fetch(platform: str, version: str, folder: str) -> None:
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(number), rattler.BuildString("0")
        )
        for name, number in SYSTEMS[platform.partition("-")[0]].items()
    ]
    major, minor = version.split(".")
    # From 3.13 there is also a free-threaded build, which this is not.
    build = "*_cpython" if int(minor) < 13 else f"*_cp{major}{minor}"
    records = await rattler.solve(
        ["conda-forge"],
        [f"python {version}.* {build}"],
        platforms=[platform, "noarch"],
        virtual_packages=system,
    )
    client = rattler.Client()
    for record in records:
        with tempfile.TemporaryDirectory() as unpacked:
            digest, _ = await download_and_extract(client, record.url, unpacked, record.sha256)
            if digest != record.sha256:
                sys.exit(f"{record.url} does not have the checksum that its channel lists")
            shutil.rmtree(f"{unpacked}/info")
            shutil.copytree(unpacked, folder, symlinks=True, dirs_exist_ok=True)


if __name__ == "__main__":
    asyncio.run(fetch(*sys.argv[1:]))
