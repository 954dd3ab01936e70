"""A release record for people: in the terminal, as Markdown, and as one self-contained page."""

import re
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from wheelset.formats.release_json import Release
from wheelset.steps.gate.report import view


def text(release: Release) -> str:
    """The verdict stands last as well as first, since a terminal shows the end."""
    families = view.families(release)
    lines = [view.verdict(release)]
    for platform, answers in view.summary(release, families).items():
        lines += ["", platform, *(f"  {question}: {each}" for question, each in answers.items())]
    for family in families:
        variants = [["variant", "adds", f"speed against {family.reference}", "evidence"]]
        variants += [[r.name, r.size or "-", r.speed or "-", r.evidence] for r in family.rows]
        cells = [["target", "", "variant", "result"]]
        cells += [[c.target, c.title, c.variant, c.status] for c in family.cells]
        lines += ["", family.title, *table(variants), "", *table(cells), *family.remarks]
    return "\n".join([*lines, "", *release.notes, view.verdict(release)])


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Aligned columns. The widest are wrapped, between words, until the table fits the terminal."""
    columns = list(zip(*rows, strict=True))
    widths = [max(1, *map(len, column)) for column in columns]
    narrowest = [max(map(len, " ".join(column).split()), default=1) for column in columns]
    room = shutil.get_terminal_size((120, 0)).columns - 2 * (len(widths) - 1)
    for _ in range(sum(widths) - room):
        if wide := [i for i, width in enumerate(widths) if width > narrowest[i]]:
            widths[max(wide, key=widths.__getitem__)] -= 1
    for row in rows:
        cells = (
            textwrap.wrap(cell, width, break_on_hyphens=False)
            for cell, width in zip(row, widths, strict=True)
        )
        for parts in zip_longest(*cells, fillvalue=""):
            yield "  ".join(map(str.ljust, parts, widths)).rstrip()


def markdown(release: Release) -> str:
    return _render("summary.md.jinja", release, is_html=False)


def html(release: Release) -> str:
    return _render("report.html.jinja", release, is_html=True)


def _render(template: str, release: Release, is_html: bool) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        bytecode_cache=jinja2.FileSystemBytecodeCache(),
        autoescape=is_html,
        finalize=None if is_html else _markdown_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["size"] = view.size
    families = view.families(release)
    return environment.get_template(template).render(
        release=release,
        verdict=view.verdict(release),
        failures=view.failures(release),
        summary=view.summary(release, families),
        families=families,
        statuses=view.STATUSES,
    )


def _markdown_text(value: object) -> str:
    """Text that stays text, on one line."""
    return re.sub(r"([\\`*_\[\]<>|&~$@#!])", r"\\\1", " ".join(str(value).split()))
