# Each released wheel has a real manifest.py here; wheelset.manifest describes it.
from typing import Any

MANIFEST: dict[str, Any]
