"""`dist/simple/`: a static package index (PEP 503) for the files in `dist/`."""

from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path
from urllib.parse import quote

from packaging.utils import canonicalize_name

from wheelset.record import Artifact, Release

FOLDER = "simple"


def pages(release: Release, sources: Mapping[str, Path]) -> dict[str, bytes]:
    """Each page, by its path in `dist/`."""
    projects: dict[str, list[Artifact]] = {}
    for artifact in release.artifacts:
        projects.setdefault(_project(Path(artifact.path).name), []).append(artifact)
    result = {f"{FOLDER}/index.html": _page((f"{name}/", name) for name in sorted(projects))}
    for name, artifacts in projects.items():
        result[f"{FOLDER}/{name}/index.html"] = _page(
            (f"../../{quote(each.path)}#sha256={each.sha256}", Path(each.path).name)
            for each in artifacts
        )
    return result


def _project(filename: str) -> str:
    is_wheel = filename.endswith(".whl")
    return canonicalize_name(
        filename.partition("-")[0] if is_wheel else filename.rpartition("-")[0]
    )


def _page(links: Iterable[tuple[str, str]]) -> bytes:
    body = "".join(f'<a href="{escape(url)}">{escape(text)}</a><br>\n' for url, text in links)
    return f"<!DOCTYPE html>\n<title>Index</title>\n{body}".encode()
