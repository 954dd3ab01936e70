"""Package indexes on loopback: pypiserver to publish to, and a plain file server for `dist/`.

    with index.serve(directory) as server:
        user.wheelset("publish", dist, env=server.variables)
        assert server.uploads[-1] == "sample-1.0.tar.gz"

pypiserver has neither faults nor trusted publishing, so a layer in front of it adds those.
"""

import base64
import contextlib
import functools
import http
import http.server
import io
import json
import re
import secrets
import socketserver
import ssl
import threading
from pathlib import Path
from wsgiref import simple_server

import pypiserver
import trustme

TOKEN = "pypi-a-long-lived-secret"
AUDIENCE = "loopback"


class Index:
    """`before(filename)` may return a status to answer an upload with, in place of storing it.
    `after(filename)` may do so once it is stored, and `reading(path)` for any page."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.url = ""
        self.uploads = []
        self.before = self.after = self.reading = lambda name: None
        self.private = False
        self.tokens = {TOKEN}
        self.minted = []
        self.projects = None
        """The projects that a token covers. None is all."""
        self._identities = set()
        self._authority = ""
        self._application = pypiserver.app(
            roots=[self.directory],
            authenticate=[],
            password_file=".",
            disable_fallback=True,
            hash_algo="sha256",
            backend_arg="simple-dir",
        )

    @property
    def simple(self):
        return f"{self.url}simple/"

    @property
    def files(self):
        return sorted(path.name for path in self.directory.iterdir())

    @property
    def variables(self):
        """What makes `wheelset publish` use this index, with a token."""
        return {"WHEELSET_INDEX": self.url, "UV_PUBLISH_TOKEN": TOKEN, **self._trust}

    @property
    def github_variables(self):
        """The same for a GitHub job with `id-token: write`. The index must be `secure`."""
        return {
            "WHEELSET_INDEX": self.url,
            "GITHUB_ACTIONS": "true",
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{self.url}github?api-version=2",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "the-runners-secret",
            **self._trust,
        }

    @property
    def _trust(self):
        return {"SSL_CERT_FILE": self._authority} if self._authority else {}

    def __call__(self, request, start_response):
        body = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        request["wsgi.input"] = io.BytesIO(body)
        path = request["PATH_INFO"]

        def answer(status, content="", headers=()):
            start_response(f"{status} {http.HTTPStatus(status).phrase}", list(headers))
            return [(content if isinstance(content, str) else json.dumps(content)).encode()]

        if path == "/github" or path.startswith("/_/oidc/"):
            return answer(*self._trusted_publishing(request, body))
        login = request.get("HTTP_AUTHORIZATION", " ").split(" ")[1]
        token = base64.b64decode(login).decode().partition(":")[2]
        if request["REQUEST_METHOD"] != "POST":
            if self.private and token not in self.tokens:
                return answer(401)
            fault = self.reading(path)
            if isinstance(fault, str):
                return answer(303, headers=[("Location", fault)])
            return answer(fault) if fault else self._application(request, start_response)

        name = re.search(rb'name="content"; filename="([^"]+)"', body)[1].decode()
        project = name.partition("-")[0].replace("_", "-")
        covered = self.projects is None or project in self.projects
        if not covered or (self.tokens and token not in self.tokens):
            return answer(403, f"the token {token} is not valid for {project}")
        if status := self.before(name):
            return answer(status)
        statuses = []
        content = b"".join(self._application(request, lambda line, *_: statuses.append(line)))
        status = int(statuses[0].split()[0])
        if status == 200:
            self.uploads.append(name)
            status = self.after(name) or status
        return answer(status, content.decode())

    def _trusted_publishing(self, request, body):
        """GitHub's and PyPI's halves of the exchange. An identity is good for one token."""
        action = request["PATH_INFO"].rpartition("/")[2]
        if action == "audience":
            return 200, {"audience": AUDIENCE}
        if action == "github":
            if request.get("HTTP_AUTHORIZATION", "").lower() != "bearer the-runners-secret":
                return 401, ""
            identity = f"identity-{secrets.token_hex(8)}"
            if f"audience={AUDIENCE}" in request["QUERY_STRING"]:
                self._identities.add(identity)
            return 200, {"value": identity}
        token = json.loads(body)["token"]
        if action == "burn-token":
            self.tokens.discard(token)
            return 202, {}
        if token not in self._identities:
            return 422, {"errors": [{"code": "invalid-token", "description": "unknown"}]}
        self._identities.remove(token)
        self.minted.append(f"minted-{secrets.token_hex(16)}")
        self.tokens.add(self.minted[-1])
        return 200, {"success": True, "token": self.minted[-1]}


@contextlib.contextmanager
def serve(directory, secure=False):
    """Run an index that keeps its files in `directory`; if `secure`, with TLS."""
    index = Index(directory)
    server = simple_server.make_server("127.0.0.1", 0, index, _Server, _Handler)
    if secure:
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.base_environ["HTTPS"] = "on"
        index._authority = f"{directory}.pem"
        authority.cert_pem.write_to_path(index._authority)
    index.url = f"{'https' if secure else 'http'}://127.0.0.1:{server.server_port}/"
    with _running(server):
        yield index


@contextlib.contextmanager
def serve_directory(directory):
    """Serve a directory as any web host would. Yields its URL."""
    handler = functools.partial(_FileHandler, directory=directory)
    with _running(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)) as server:
        yield f"http://127.0.0.1:{server.server_port}/"


@contextlib.contextmanager
def _running(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    daemon_threads = True


class _Handler(simple_server.WSGIRequestHandler):
    def log_message(self, *_):
        pass


class _FileHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass
