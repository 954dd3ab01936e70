"""`wheelset publish`."""

import argparse
import os
from pathlib import Path

EXAMPLES = """\
examples:
  wheelset publish --dry-run
  wheelset publish --index testpypi
  wheelset publish downloads/dist --index https://packages.example.org/

The login comes from trusted publishing, from UV_PUBLISH_TOKEN, or from UV_PUBLISH_USERNAME and
UV_PUBLISH_PASSWORD. After any failure, run the same command again: it resumes."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dist",
        nargs="?",
        type=Path,
        default=Path("dist"),
        metavar="DIST",
        help="the directory with release.json (default: dist)",
    )
    parser.add_argument(
        "--index",
        default=os.environ.get("WHEELSET_INDEX") or "pypi",
        metavar="URL",
        help="pypi, testpypi or an upload URL (default: WHEELSET_INDEX, else pypi)",
    )
    parser.add_argument(
        "--simple-url",
        default=os.environ.get("WHEELSET_SIMPLE_URL"),
        metavar="URL",
        help="where that index lists its files (default: WHEELSET_SIMPLE_URL, else its simple/)",
    )
    parser.add_argument(
        "--size-limit",
        type=whole_number,
        default=os.environ.get("WHEELSET_SIZE_LIMIT") or None,
        metavar="MIB",
        help="the index's largest file (default: WHEELSET_SIZE_LIMIT, else the config's)",
    )
    parser.add_argument(
        "--retries",
        type=whole_number,
        default=9,
        metavar="N",
        help="how often to try again while the index is busy or down (default: 9, over 3 minutes)",
    )
    parser.add_argument("--commit", metavar="HASH", help="refuse a release of another commit")
    parser.add_argument("--tag", metavar="NAME", help="refuse a version that is not this tag's")
    parser.add_argument(
        "--dry-run", action="store_true", help="check everything and list what would be uploaded"
    )


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def run(arguments: argparse.Namespace) -> None:
    from wheelset.formats import release_json
    from wheelset.steps.publish import Publication
    from wheelset.steps.publish.index import Index
    from wheelset.system import console

    console.start()
    index = Index.at(arguments.index, arguments.simple_url, arguments.retries)
    release = release_json.read(arguments.dist)
    release.require_origin(arguments.commit, arguments.tag)
    publication = Publication(
        arguments.dist, release, index, arguments.size_limit or release.size_limit
    )
    if not arguments.dry_run:
        publication.complete()
    action = "would upload" if arguments.dry_run else "uploaded"
    for artifact in publication.files:
        state = action if artifact in publication.missing else "already there"
        print(f"{state:<14} {artifact.filename}")
    if not arguments.dry_run:
        print(f"{release.name} {release.version} is complete at {index.simple_url}")
