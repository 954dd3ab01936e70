"""The installable client drivers that Vulkan's and OpenCL's own loaders would find."""

import os
import sys

from .files import listing, read


def _paths(variable: str, default: str = "") -> list[str]:
    return [path for path in (os.environ.get(variable) or default).split(os.pathsep) if path]


def _icd_files(places: list[str], suffix: str) -> list[str]:
    found = []
    for place in places:
        if place.endswith(suffix) and os.path.isfile(place):
            found.append(place)
        found += [f"{place}/{name}" for name in listing(place) if name.endswith(suffix)]
    return found


def vulkan() -> list[str]:
    home = os.path.expanduser("~")
    roots = [
        *_paths("XDG_CONFIG_HOME", f"{home}/.config"),
        *_paths("XDG_CONFIG_DIRS", "/etc/xdg"),
        *("/etc", "/usr/local/etc"),
        *_paths("XDG_DATA_HOME", f"{home}/.local/share"),
        *_paths("XDG_DATA_DIRS", "/usr/local/share:/usr/share"),
    ]
    usual = [*_paths("VK_ADD_DRIVER_FILES"), *(f"{root}/vulkan/icd.d" for root in roots)]
    return _icd_files(_paths("VK_DRIVER_FILES") or _paths("VK_ICD_FILENAMES") or usual, ".json")


def opencl() -> list[str]:
    """By the rules of both loaders in use: Khronos's, and ocl-icd, which also takes bare names."""
    usual = _paths("OPENCL_VENDOR_PATH") or ["/etc/OpenCL/vendors"]
    places = _paths("OCL_ICD_VENDORS") or [*usual, f"{sys.base_prefix}/etc/OpenCL/vendors"]
    named = [os.path.join(usual[0], place) for place in places if place.endswith(".icd")]
    libraries = [place for place in places if ".so" in os.path.basename(place)]
    return [*_icd_files([*places, *named], ".icd"), *libraries, *_paths("OCL_ICD_FILENAMES")]


def library(vendor: str) -> str:
    """The library that an ICD file names. An update may change it and leave the file alone."""
    if vendor.endswith(".icd"):
        return os.fsdecode(read(vendor).partition(b"\0")[0]).strip()
    if not vendor.endswith(".json"):
        return vendor
    _, _, rest = read(vendor).partition(b'"library_path"')
    name = os.fsdecode(rest.partition(b'"')[2].partition(b'"')[0].partition(b"\0")[0])
    return os.path.abspath(os.path.join(os.path.dirname(vendor), name)) if "/" in name else name
