"""Uploading one file with uv, which also does trusted publishing and, on PyPI, attestations."""

import os
import re
from pathlib import Path

from wheelset.steps.publish.index import Index, basic, login
from wheelset.steps.publish.retry import TransientError, is_transient
from wheelset.system import on_demand, process
from wheelset.system.errors import BuildError

# Outside these services, uv is not to go looking for an identity.
_CI_VARIABLES = ("GITHUB_ACTIONS", "GITLAB_CI", "BUILDKITE", "CIRCLECI")
_OVERRIDDEN = ("UV_PUBLISH_INDEX", "UV_PUBLISH_CHECK_URL", "UV_WORKING_DIR", "RUST_LOG")
_STATUS = re.compile(r"(?:status code |error \(|Server says: )(\d{3})\b")
_NETWORK_FAULT = re.compile(r"error sending request|timed out|error decoding response")
_MINTED = re.compile(r"^::add-mask::(\S+)", re.MULTILINE)


def upload(path: Path, index: Index) -> None:
    """Each call mints its own short-lived token, so a long release cannot outlast one."""
    trusted = "automatic" if any(map(os.environ.get, _CI_VARIABLES)) else "never"
    command = [str(on_demand.uv()), "publish", "--no-config", "--no-progress", "--color=never"]
    command += [f"--trusted-publishing={trusted}", f"--publish-url={index.upload_url}"]
    # Secrets reach uv only by inheritance. It reads a path as a glob, so it gets a bare name.
    env = {k: v for k, v in os.environ.items() if k not in _OVERRIDDEN and v}
    env["UV_HTTP_RETRIES"] = "0"
    env["UV_NO_WRAP"] = "1"  # a secret that was folded across lines would not be found
    result = process.run([*command, path.name], cwd=path.parent, env=env, check=False)
    if result.returncode == 0:
        return

    output = _without_secrets(result.output)
    message = output[max(output.find("error: "), 0) :].strip().removeprefix("error: ")
    if status := _STATUS.search(message):
        transient = is_transient(int(status[1]))
    else:
        transient = bool(_NETWORK_FAULT.search(message))
    if "Missing credentials" in message:
        message += "\nSet UV_PUBLISH_TOKEN or, for trusted publishing, grant `id-token: write`."
    raise (TransientError if transient else BuildError)(
        message or f"uv ended with {result.returncode}"
    )


def _without_secrets(output: str) -> str:
    """uv prints a minted token for GitHub to mask, and an index may quote what it was sent."""
    logins = [("__token__", token) for token in _MINTED.findall(output)]
    for user, secret in filter(None, [*logins, login()]):
        for form in (secret, basic(user, secret)):
            output = re.sub(rf"(?<![A-Za-z0-9]){re.escape(form)}(?![A-Za-z0-9])", "***", output)
    return output
