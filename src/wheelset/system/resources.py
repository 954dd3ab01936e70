"""Where the tool's own files are."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]

# A wheel carries `variants/` and `build/` inside the package; a checkout has them at its top.
_DATA = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parents[1]
VARIANTS = _DATA / "variants"
BUILD_INPUTS = _DATA / "build"
SHIPPED = PACKAGE / "shipped"
LOADER = SHIPPED / "loader"
