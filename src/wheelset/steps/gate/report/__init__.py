"""A release record for people: in the terminal, as Markdown, and as one self-contained page."""

import io
import re
import shutil
from pathlib import Path

from wheelset.formats.release_json import Release
from wheelset.steps.gate.report import view


def text(release: Release) -> str:
    from rich.console import Console
    from rich.table import Table

    output, width = io.StringIO(), shutil.get_terminal_size((120, 0)).columns
    console = Console(file=output, width=width, markup=False, highlight=False, emoji=False)
    for family in map(view.FamilyView, release.families):
        table = Table(
            "variant", "size", "speed", "passed", "failed", "untested", box=None, pad_edge=False
        )
        for row in family.rows:
            targets = (" ".join(row.targets(status)) or "-" for status in view.STATUSES)
            table.add_row(row.name, row.size, row.speed or "-", *targets)
        for column in table.columns:
            column.overflow = "fold"
        console.print(f"\n{family.title}", table, "", sep="\n")
        console.print(*family.remarks, sep="\n", soft_wrap=True)
    console.print(*release.notes, view.verdict(release), sep="\n", soft_wrap=True)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def markdown(release: Release) -> str:
    return _render("summary.md.jinja", release, is_html=False)


def html(release: Release) -> str:
    return _render("report.html.jinja", release, is_html=True)


def _render(template: str, release: Release, is_html: bool) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=is_html,
        finalize=None if is_html else _markdown_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["size"] = view.size
    return environment.get_template(template).render(
        release=release,
        verdict=view.verdict(release),
        families=[view.FamilyView(family) for family in release.families],
        statuses=view.STATUSES,
    )


def _markdown_text(value: object) -> str:
    """Text that stays text, on one line."""
    return re.sub(r"([\\`*_\[\]<>|&~$@#!])", r"\\\1", " ".join(str(value).split()))
