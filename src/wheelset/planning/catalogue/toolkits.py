"""Catalogue entries for GPU toolkits, and for the vendors' runtime libraries."""

from fnmatch import fnmatchcase
from typing import Annotated

from wheelset.planning.validation import Model, doc


class Component(Model, frozen=True, kw_only=True):
    """A part of a toolkit that users need no runtime library for."""

    header: Annotated[str, doc("The header that a build against it needs.")]
    conda: Annotated[
        str, doc("The conda-forge package with that header. It is resolved apart from the toolkit.")
    ]


class Toolkit(Model, frozen=True, kw_only=True):
    """An SDK that a GPU backend is built with."""

    api: Annotated[str, doc("The GPU API.")]
    program: Annotated[
        str | None, doc("Its compiler. A backend that lists this in `tools` needs the toolkit.")
    ] = None
    named_by: Annotated[
        str | None, doc("A regular expression. A project whose build files match needs it too.")
    ] = None
    header: Annotated[str, doc("A header that every installation has.")]
    macro: Annotated[str | None, doc("The macro in that header that holds the version.")] = None
    versions: Annotated[tuple[int, int], doc("The lowest and highest value of it.")] = (0, 0)
    roots: Annotated[tuple[str, ...], doc("Where it may be installed; `$NAME` is expanded.")] = ()
    conda: Annotated[tuple[str, ...], doc("What `setup` fetches from conda-forge.")] = ()
    conda_linux: Annotated[tuple[str, ...], doc("What it also fetches for Linux.")] = ()
    conda_only: Annotated[
        tuple[str, ...],
        doc("Globs of the dependencies to fetch too. Others could end up in the wheel."),
    ] = ()
    components: Annotated[
        dict[str, Component], doc("Parts that only the projects which use them need.")
    ] = {}
    environment: Annotated[
        dict[str, str], doc("Build environment; `{root}` and `{program}` are filled in.")
    ] = {}


class RuntimeWheel(Model, frozen=True, kw_only=True):
    """The vendor's own wheel of a runtime library."""

    requirement: Annotated[str, doc("What a backend that links to the library depends on.")]
    directory: Annotated[str, doc("Its directory in site-packages, above `lib` and `bin`.")]


class Runtime(Model, frozen=True, kw_only=True):
    """A vendor's library. It is never bundled; the loader finds it on the user's machine."""

    api: Annotated[str, doc("The GPU API.")]
    names: Annotated[
        tuple[str, ...], doc("Globs of its files' names, without `lib`, version and suffix.")
    ]
    header: Annotated[str, doc("The header that a build against it needs.")]
    conda: Annotated[str | None, doc("The conda-forge package with that header.")] = None
    wheels: Annotated[dict[str, RuntimeWheel], doc("Its wheel for each toolkit.")] = {}

    @property
    def files(self) -> list[str]:
        """Globs of its SONAMEs and DLL names."""
        forms = ("lib{}.so.*", "{}64_*.dll", "{}_[0-9]*.dll", "{}.dll", "lib{}.dll")
        return [form.format(name) for name in self.names for form in forms]

    def provides(self, needed: str) -> bool:
        return any(fnmatchcase(needed.lower(), glob.lower()) for glob in self.files)
