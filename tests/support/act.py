"""Running a GitHub workflow with act. Whatever a runner's label, its job runs on this machine."""

import json
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from support import user
from wheelset.shipped.loader import cpu
from wheelset.system import conda, host

TAG = ("push", {"ref": "refs/tags/v1.0"})
_ACTIONS = ("attest", "cache", "checkout", "download-artifact", "setup-python", "upload-artifact")
_INPUTS = (
    *("name", "path", "pattern", "merge-multiple", "include-hidden-files", "subject-checksums"),
    *("fetch-depth", "sparse-checkout", "update-environment"),
)
_STAND_IN = """\
inputs: {inputs}
outputs:
  python-path: {{ value: "${{{{ steps.run.outputs.python-path }}}}" }}
runs:
  using: composite
  steps:
    - id: run
      shell: bash
      working-directory: ${{{{ github.workspace }}}}
      env: {{ INPUTS: "${{{{ toJSON(inputs) }}}}" }}
      run: '"{python}" "{script}" {name}'
"""


def pull_request(repository="owner/sample"):
    head = {"ref": "topic", "repo": {"full_name": repository}}
    return "pull_request", {"number": 1, "pull_request": {"head": head, "base": {"ref": "main"}}}


def expand(text):
    """Text as GitHub reads it, if its expressions are string literals."""
    literal = r"\$\{\{ '((?:[^']|'')*)' \}\}"
    return re.sub(literal, lambda match: match[1].replace("''", "'"), text)


def program(name, *packages):
    """A program that PyPI lacks, from conda-forge."""
    prefix = host.tools_directory() / "tests" / name
    if not (prefix / "bin" / name).exists():
        conda.fetch(conda.subdir(cpu.system(), cpu.architecture()), packages or [name], prefix)
    return prefix / "bin" / name


@dataclass(repr=False)
class Run:
    directory: Path
    results: dict
    """`success` or `failure`, for each job that ran."""
    logs: dict

    @property
    def artifacts(self):
        return self.directory / "artifacts"

    def __repr__(self):
        failed = [name for name, result in self.results.items() if result != "success"]
        return "\n".join(f"== {name}\n{self.logs[name][-6000:]}" for name in failed or self.logs)


def run(
    repository, directory, event, tools, *options, identity=None, env=None, workflow="release.yml"
):
    """`identity` has the variables that only the publishing job gets. `tools` is for its Python."""
    path = repository / ".github/workflows" / workflow
    text = path.read_text()
    (directory / "artifacts").mkdir(parents=True)
    (directory / "identity.json").write_text(json.dumps(identity or {}))
    kind, payload = event
    payload = payload | {"repository": {"full_name": "owner/sample", "private": False}}
    (directory / "event.json").write_text(json.dumps(payload))
    gh = directory / "bin" / "gh"
    gh.parent.mkdir()
    gh.write_text('#!/bin/sh\necho "$*" >>"$RUN/gh.log"\ntest "$2" != view\n')
    gh.chmod(0o755)

    command = [program("act"), kind, "--json", f"--workflows={path}", "--concurrent-jobs=1"]
    command += ["--action-offline-mode", "--no-cache-server", "--container-daemon-socket=-"]
    command += ["--no-skip-checkout", f"--eventpath={directory / 'event.json'}"]
    command += [f"--action-cache-path={directory / 'act'}", "--env=GITHUB_REPOSITORY=owner/sample"]
    for label in set(re.findall(r"(?m)(?:runner|runs-on|os): ([\w.-]+)$", text)):
        command.append(f"--platform={label}=-self-hosted")
    script = Path(__file__).with_name("actions.py")
    inputs = json.dumps({name: {"default": ""} for name in _INPUTS})
    for name in _ACTIONS:
        stand_in = directory / "actions" / name / "action.yml"
        stand_in.parent.mkdir(parents=True)
        stand_in.write_text(
            _STAND_IN.format(python=sys.executable, script=script, name=name, inputs=inputs)
        )
        for pin in set(re.findall(rf"actions/{name}@\w+", text + _own_action())):
            command.append(f"--local-repository={pin}={stand_in.parent}")
    variables = {
        "ACT_DISABLE_VERSION_CHECK": "1",
        "GITHUB_TOKEN": "none",  # or act would ask `gh` for the developer's
        "PATH": os.pathsep.join([str(gh.parent), *os.get_exec_path()]),
        "RUN": str(directory),
        "ORIGIN": repository.as_uri(),
        "TOOLS": str(tools),
    }
    result = user.run(
        *command, *options, env=variables | (env or {}), cwd=repository, code=None, timeout=3600
    )
    (directory / "act.log").write_text(result.stdout + result.stderr)
    done = Run(directory, {}, {})
    for line in result.stdout.splitlines():
        entry = json.loads(line) if line.startswith("{") else {}
        if name := (entry.get("matrix") or {}).get("job") or entry.get("jobID"):
            done.logs[name] = done.logs.get(name, "") + entry["msg"].rstrip("\n") + "\n"
            if entry.get("jobResult") in ("success", "failure"):
                done.results[name] = entry["jobResult"]
    assert done.results, result.stdout + result.stderr
    return done


def _own_action():
    return (user.REPOSITORY / "action.yml").read_text()
