"""`dist/simple/`: a static package index (PEP 503) for the files in `dist/`."""

from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path
from urllib.parse import quote

from wheelset.formats import metadata
from wheelset.formats.release_json import Artifact, Release

DIRECTORY = "simple"


def pages(release: Release, sources: Mapping[str, Path]) -> dict[str, bytes]:
    """Each page, by its path in `dist/`."""
    projects: dict[str, list[str]] = {}
    for artifact in release.artifacts:
        projects.setdefault(artifact.project, []).append(_link(artifact, sources[artifact.path]))
    root = _page(f'<a href="{name}/">{name}</a>' for name in map(escape, sorted(projects)))
    return {
        f"{DIRECTORY}/index.html": root,
        **{page_of(name): _page(links) for name, links in projects.items()},
    }


def page_of(project: str) -> str:
    return f"{DIRECTORY}/{project}/index.html"


def _link(artifact: Artifact, source: Path) -> str:
    attributes = f'href="../../{quote(artifact.path)}#sha256={artifact.sha256}"'
    if source.suffix == ".whl" and (python := metadata.read(source).get("requires_python")):
        attributes += f' data-requires-python="{escape(python)}"'
    return f"<a {attributes}>{escape(artifact.filename)}</a>"


def _page(links: Iterable[str]) -> bytes:
    body = "".join(f"{link}<br>\n" for link in links)
    return f"<!DOCTYPE html>\n<title>Index</title>\n{body}".encode()
