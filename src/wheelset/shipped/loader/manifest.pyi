from .types import Manifest

MANIFEST: Manifest
