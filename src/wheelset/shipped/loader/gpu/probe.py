"""This machine's GPUs, for the tool and the selector, which have no manifest. No wheel holds it."""

from collections.abc import Iterable

from .. import cpu
from . import Table, children, drivers, system
from .api_table import APIS, for_system


def installed(apis: Iterable[str]) -> dict[str, Table]:
    table = for_system(cpu.system())
    return {
        api: drivers.find(api, table)
        if table[api]["libraries"]
        else {"error": f"no probe exists for {api} on this system"}
        for api in apis
    }


def state(apis: Iterable[str]) -> object:
    """A value that changes when the reports may have."""
    return installed(apis), system.hardware(), drivers.variables(for_system(cpu.system()))


def machine(apis: Iterable[str] = APIS) -> dict[str, Table]:
    """Each API's report: the `gpu` table of a machine profile. Nothing is cached."""
    return children.probe(installed(apis))
