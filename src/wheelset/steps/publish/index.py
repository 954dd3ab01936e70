"""Where a package index is, and what it holds (PEP 503)."""

import base64
import hashlib
import os
import ssl
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from html.parser import HTMLParser
from http.client import HTTPException, HTTPResponse
from typing import TypeVar
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import certifi

from wheelset import __version__
from wheelset.formats import pypi
from wheelset.steps.publish.retry import TransientError, is_transient, with_retries
from wheelset.system.errors import BuildError, UsageError

T = TypeVar("T")

_TIMEOUT = 60
_MAX_REDIRECTS = 5


@dataclass(frozen=True)
class Index:
    upload_url: str
    simple_url: str
    retries: int

    @classmethod
    def at(cls, location: str, simple_url: str | None, retries: int) -> "Index":
        """`location` is `pypi`, `testpypi` or an upload URL."""
        upload_url = _checked(pypi.upload_url(location))
        if host := pypi.HOSTS.get(urlsplit(upload_url).hostname or ""):
            usual = f"https://{host}/simple"
        else:
            usual = f"{upload_url.rstrip('/').removesuffix('/legacy')}/simple"
        return cls(upload_url, f"{_checked(simple_url or usual).rstrip('/')}/", retries)

    @property
    def is_pypi(self) -> bool:
        return pypi.is_pypi(self.upload_url)

    def listing(self, project: str) -> dict[str, str] | None:
        """The URL of each of a project's files, or None if there is no such project."""

        def read(response: HTTPResponse) -> dict[str, str]:
            page = _Links()
            page.feed(response.read().decode(errors="replace"))
            urls = (urljoin(response.url, link) for link in page.links)
            return {unquote(urlsplit(url).path.rpartition("/")[2]): url for url in urls}

        return self._get(f"{self.simple_url}{project}/", read, leave_host=False)

    def sha256(self, link: str) -> str | None:
        """The hash of a listed file. It is downloaded only if its link does not say."""
        url, fragment = urldefrag(link)
        if fragment.startswith("sha256="):
            return fragment.removeprefix("sha256=").lower()

        def read(response: HTTPResponse) -> str:
            return hashlib.file_digest(response, "sha256").hexdigest()

        return self._get(url, read, leave_host=True)

    def _get(self, url: str, read: Callable[[HTTPResponse], T], leave_host: bool) -> T | None:
        """A private index sends unknown names on to PyPI, whose files are not this index's."""

        def attempt() -> T | None:
            target = url
            for _ in range(_MAX_REDIRECTS):
                try:
                    with self._request(target) as response:
                        if response.status // 100 != 3 or "Location" not in response.headers:
                            return read(response) if _exists(response) else None
                except (OSError, HTTPException) as error:
                    cause = getattr(error, "reason", error)
                    if isinstance(cause, ssl.SSLCertVerificationError):
                        raise BuildError(f"cannot read {url}: {cause}") from None
                    name = type(cause if isinstance(cause, Exception) else error).__name__
                    raise TransientError(f"cannot read {url}: {name}") from None
                target = urljoin(target, response.headers["Location"])
                if not leave_host and urlsplit(target).netloc != urlsplit(url).netloc:
                    return None
            raise BuildError(f"{url} redirects without end")

        return with_retries(attempt, self.retries)

    def _request(self, url: str) -> HTTPResponse:
        own = urlsplit(url)[:2] == urlsplit(self.upload_url)[:2] and not self.is_pypi
        headers = {"Accept": "text/html", "Cache-Control": "max-age=0"}
        headers["User-Agent"] = f"wheelset/{__version__}"
        if own and (credentials := login()):
            headers["Authorization"] = f"Basic {basic(*credentials)}"
        opener = _opener(os.environ.get("SSL_CERT_FILE") or certifi.where())  # as uv does
        request = urllib.request.Request(url, headers=headers)
        response: HTTPResponse | None = opener.open(request, timeout=_TIMEOUT)
        if response is None:
            raise BuildError(f"the index links to {url}, which is not an http(s) URL")
        return response


@cache
def _opener(authorities: str) -> urllib.request.OpenerDirector:
    """Unlike the default one, it follows no redirect, raises on no status and opens no file."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    context = ssl.create_default_context(cafile=authorities)
    opener.add_handler(urllib.request.HTTPSHandler(context=context))
    return opener


def basic(user: str, secret: str) -> str:
    """A login as HTTP's Basic scheme sends it."""
    return base64.b64encode(f"{user}:{secret}".encode()).decode()


def login() -> tuple[str, str] | None:
    """The user name and password that uv will find in the environment."""
    if token := os.environ.get("UV_PUBLISH_TOKEN"):
        return "__token__", token
    password = os.environ.get("UV_PUBLISH_PASSWORD")
    return (os.environ.get("UV_PUBLISH_USERNAME", ""), password) if password else None


def _exists(response: HTTPResponse) -> bool:
    if response.status in (200, 404):
        return response.status == 200
    kind = TransientError if is_transient(response.status) else BuildError
    raise kind(f"cannot read {response.url}: {response.status} {response.reason}")


def _checked(url: str) -> str:
    # The text is not repeated in these messages: it may be a secret in the wrong place.
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError("an index must be `pypi`, `testpypi` or an http(s) URL")
    if "@" in parts.netloc or parts.query:
        raise UsageError(
            "an index's URL may hold no login or query, which logs would show. Set "
            "UV_PUBLISH_TOKEN, or UV_PUBLISH_USERNAME and UV_PUBLISH_PASSWORD."
        )
    return url


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.links.append(link)
