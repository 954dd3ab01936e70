"""Where a package index is, and what it holds (PEP 503)."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from html.parser import HTMLParser
from typing import TypeVar
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import requests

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

        def read(response: requests.Response) -> dict[str, str]:
            page = _Links()
            page.feed(response.text)
            urls = (urljoin(response.url, link) for link in page.links)
            return {unquote(urlsplit(url).path.rpartition("/")[2]): url for url in urls}

        return self._get(f"{self.simple_url}{project}/", read, leave_host=False)

    def sha256(self, link: str) -> str | None:
        """The hash of a listed file. It is downloaded only if its link does not say."""
        url, fragment = urldefrag(link)
        if fragment.startswith("sha256="):
            return fragment.removeprefix("sha256=").lower()

        def read(response: requests.Response) -> str:
            digest = hashlib.sha256()
            for chunk in response.iter_content(1 << 20):
                digest.update(chunk)
            return digest.hexdigest()

        return self._get(url, read, leave_host=True)

    def _get(self, url: str, read: Callable[[requests.Response], T], leave_host: bool) -> T | None:
        """A private index sends unknown names on to PyPI, whose files are not this index's."""

        def attempt() -> T | None:
            target = url
            for _ in range(_MAX_REDIRECTS):
                try:
                    with self._request(target) as response:
                        if not response.is_redirect:
                            return read(response) if _exists(response) else None
                except requests.exceptions.SSLError as error:
                    raise BuildError(f"cannot read {url}: {error}") from None
                except requests.RequestException as error:
                    raise TransientError(f"cannot read {url}: {type(error).__name__}") from None
                target = urljoin(target, response.headers["Location"])
                if not leave_host and urlsplit(target).netloc != urlsplit(url).netloc:
                    return None
            raise BuildError(f"{url} redirects without end")

        return with_retries(attempt, self.retries)

    def _request(self, url: str) -> requests.Response:
        own = urlsplit(url)[:2] == urlsplit(self.upload_url)[:2] and not self.is_pypi
        return requests.get(
            url,
            auth=login() if own else None,
            headers={"Accept": "text/html", "Cache-Control": "max-age=0"},
            verify=os.environ.get("SSL_CERT_FILE") or True,  # as uv does
            allow_redirects=False,
            stream=True,
            timeout=_TIMEOUT,
        )


def login() -> tuple[str, str] | None:
    """The user name and password that uv will find in the environment."""
    if token := os.environ.get("UV_PUBLISH_TOKEN"):
        return "__token__", token
    password = os.environ.get("UV_PUBLISH_PASSWORD")
    return (os.environ.get("UV_PUBLISH_USERNAME", ""), password) if password else None


def _exists(response: requests.Response) -> bool:
    if response.ok or response.status_code == 404:
        return response.ok
    kind = TransientError if is_transient(response.status_code) else BuildError
    raise kind(f"cannot read {response.url}: {response.status_code} {response.reason}")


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
