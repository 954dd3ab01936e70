"""Running a GitHub workflow's jobs here, each in a fresh folder with only its declared artifacts.

Commands, variables, conditions and artifact paths all come from the YAML. Only the actions are
stood in for. Whatever the runner's label, a job runs on this machine and with this Python.
"""

import fnmatch
import glob
import os
import re
import shutil
import sysconfig
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from support import user

TAG = {"github.event_name": "push", "github.ref": "refs/tags/v1.0"}
PULL_REQUEST = {"github.event_name": "pull_request", "github.ref": "refs/pull/1/merge"}

_EXPRESSION = re.compile(r"\$\{\{((?:'[^']*'|[^'])*?)\}\}")
_TOKEN = re.compile(r"'(?:[^']|'')*'|[\w.-]+\(?|&&|\|\||!(?!=)")
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not "}


def evaluate(expression, context):
    """The few parts of GitHub's expression language that the workflow uses."""

    def translate(match):
        token = match[0]
        if token.startswith("'"):
            return repr(token[1:-1].replace("''", "'"))
        return token if token.endswith("(") else _OPERATORS.get(token) or repr(context[token])

    functions = {"startsWith": str.startswith, "cancelled": lambda: False}
    return eval(_TOKEN.sub(translate, expression).strip(), {"__builtins__": functions})


def expand(text, context):
    return _EXPRESSION.sub(lambda match: str(evaluate(match[1], context)), str(text))


def _is_due(holder, context, all_well):
    """A condition with no status function also asks that nothing has failed."""
    condition = holder.get("if", "''==''").removeprefix("${{").removesuffix("}}")
    return evaluate(condition, context) and (all_well or "cancelled()" in condition)


def commit(repository):
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    user.run(*git, "init", "--quiet")
    user.run(*git, "add", "--all")
    user.run(*git, "commit", "--quiet", "--allow-empty", "--no-gpg-sign", "--message=A change")


@dataclass
class Replay:
    repository: Path
    folder: Path
    event: dict
    identity: dict = field(default_factory=dict)
    """The variables that only a job with `id-token: write` gets."""
    variables: dict = field(default_factory=dict)
    results: dict = field(default_factory=dict)
    logs: dict = field(default_factory=dict)
    summaries: dict = field(default_factory=dict)

    def __post_init__(self):
        text = (self.repository / ".github/workflows/release.yml").read_text(encoding="utf-8")
        self.workflow = yaml.safe_load(text)
        self.artifacts = self.folder / "artifacts"
        self.artifacts.mkdir(parents=True, exist_ok=True)

    def through(self, last):
        """Run the jobs in the file's order, up to and including `last`."""
        names = list(self.workflow["jobs"])
        for name in names[: names.index(last) + 1]:
            self.run(name)
        return self

    def run(self, name):
        job = self.workflow["jobs"][name]
        context = {
            "github.repository": "owner/sample",
            "github.event.pull_request.head.repo.full_name": "owner/sample",
            "github.event.repository.private": False,
            "runner.os": "Linux",
            **self.event,
        }
        needs = job.get("needs", [])
        needs = [needs] if isinstance(needs, str) else needs
        self.logs[name] = self.summaries[name] = ""
        if not _is_due(job, context, all(self.results[each] == "success" for each in needs)):
            self.results[name] = "skipped"
            return
        ((key, values),) = job.get("strategy", {}).get("matrix", {"include": [{}]}).items()
        rows = values if key == "include" else [{key: value} for value in values]
        passed = [
            self._run_job(name, context | {f"matrix.{k}": expand(v, {}) for k, v in row.items()})
            for row in rows
        ]
        self.results[name] = "success" if all(passed) else "failure"

    def _run_job(self, name, context):
        job, all_well = self.workflow["jobs"][name], True
        workspace = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.folder))
        summary = workspace.with_suffix(".md")
        summary.touch()
        _, kind, reference = context["github.ref"].split("/", 2)
        variables = {
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
            "GITHUB_WORKSPACE": str(workspace),
            "GITHUB_STEP_SUMMARY": str(summary),
            "GITHUB_REF_NAME": reference,
            "GITHUB_REF_TYPE": "tag" if kind == "tags" else "branch",
            **self.variables,
            **(self.identity if job["permissions"].get("id-token") == "write" else {}),
        }
        for step in job["steps"]:
            if not _is_due(step, context, all_well):
                continue
            if "uses" in step:
                action = step["uses"].partition("@")[0].removeprefix("actions/").replace("-", "_")
                options = {k: v for k, v in step.get("with", {}).items() if "key" not in k}
                options = {key: expand(value, context) for key, value in options.items()}
                all_well &= getattr(self, f"_{action}")(workspace, options)
                continue
            own = {
                k: v for each in (self.workflow, job, step) for k, v in each.get("env", {}).items()
            }
            own = variables | {key: expand(value, context) for key, value in own.items()}
            if step["run"].startswith("python -m pip"):
                own["PIP_NO_INDEX"] = "1"  # this environment has wheelset already
            if "WHEELSET_INDEX" in own:
                assert "://127.0.0.1:" in own["WHEELSET_INDEX"], "tests publish only on loopback"
            folder = workspace / self.workflow["defaults"]["run"].get("working-directory", "")
            script = ["bash", "-eo", "pipefail", "-c", expand(step["run"], context)]
            result = user.run(*script, env=own, cwd=folder, code=None)
            self.logs[name] += f"$ {step['run']}\n{result.stdout}{result.stderr}"
            all_well &= result.returncode == 0
        self.summaries[name] += summary.read_text(encoding="utf-8")
        return all_well

    def _checkout(self, workspace, options):
        depth = [] if options.get("fetch-depth") == "0" else ["--depth=1"]
        user.run("git", "clone", "--quiet", *depth, self.repository.as_uri(), workspace)
        return True

    def _upload_artifact(self, workspace, options):
        """Paths are kept from the folder that the patterns share, as the action does."""
        patterns = [workspace / line for line in options["path"].splitlines()]
        top = Path(os.path.commonpath([p.parent if "*" in p.name else p for p in patterns]))
        found = [Path(path) for pattern in patterns for path in glob.glob(str(pattern))]
        if options.get("include-hidden-files") != "True":
            found = [p for p in found if "/." not in f"/{p.relative_to(workspace)}"]
        shutil.rmtree(self.artifacts / options["name"], ignore_errors=True)
        for path in found:
            target = self.artifacts / options["name"] / path.relative_to(top)
            shutil.copytree(path, target, copy_function=shutil.copyfile, dirs_exist_ok=True)
        return bool(found)

    def _download_artifact(self, workspace, options):
        assert "name" in options or options["merge-multiple"] == "True"
        names = fnmatch.filter(
            os.listdir(self.artifacts), options.get("name") or options["pattern"]
        )
        for name in names:
            shutil.copytree(self.artifacts / name, workspace / options["path"], dirs_exist_ok=True)
        return bool(names) or "pattern" in options

    def _attest(self, workspace, options):
        return (workspace / options["subject-checksums"]).is_file()

    def _setup_python(self, workspace, options):
        return True

    _cache = _setup_python
