"""The docs agree with the product. tests/integration/test_tutorial.py runs their commands."""

import json
import re
import shlex
import tomllib

import jsonschema
import pytest

from support.user import REPOSITORY
from wheelset.cli import main as cli
from wheelset.planning import schema, validation
from wheelset.planning.config import Config

PAGES = [
    *REPOSITORY.glob("*.md"),
    *REPOSITORY.glob("docs/*.md"),
    *REPOSITORY.glob("examples/*/*.md"),
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda p: str(p.relative_to(REPOSITORY)))


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def parse_commands(text):
    parser = cli.make_parser()
    for line in text.replace("\\\n", " ").splitlines():
        for command in re.split(r" && | \| ", line.strip().removeprefix("$ ")):
            words = (
                shlex.split(command.partition(" > ")[0], comments=True)
                if "wheelset " in command
                else []
            )
            while words and re.match(r"\w+=", words[0]):
                del words[0]
            if words[:1] == ["wheelset"] and words[1] in cli.COMMANDS and "--help" not in words:
                yield parser.parse_args(words[1:])


@each_page
def test_commands_and_configs_are_valid(page):
    for text in blocks(page, "sh", "console"):
        assert all(arguments.run for arguments in parse_commands(text))
    for text in blocks(page, "toml"):
        table = tomllib.loads(text).get("tool", {}).get("wheelset", {})
        assert isinstance(validation.convert(table, Config, "tool.wheelset"), Config)
        jsonschema.validate(table, schema.make())


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
            ], link


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_each_command_has_working_examples_and_is_in_the_reference(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    assert list(parse_commands(capsys.readouterr().out.partition("examples:")[2]))
    assert f"`wheelset {command}" in (REPOSITORY / "docs/reference.md").read_text("utf-8")


def test_the_generated_pages_are_current():
    remedy = "run `nox -s reference`"
    assert (REPOSITORY / "docs/configuration.md").read_text("utf-8") == schema.reference(), remedy
    stored = json.loads((REPOSITORY / "docs/wheelset.schema.json").read_text("utf-8"))
    assert stored == json.loads(schema.as_json()), remedy
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"presett": "ggml"}, stored)


def test_the_noxfile_installs_what_the_tool_depends_on():
    header = re.search(
        r"# /// script\n(.*?)# ///", (REPOSITORY / "noxfile.py").read_text(), re.DOTALL
    )
    listed = tomllib.loads(re.sub(r"(?m)^# ?", "", header[1]))["dependencies"]
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert listed == project["dependencies"]
