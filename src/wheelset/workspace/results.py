"""What each finished step left behind.

A step's directory holds its output files and a record of them. Later steps read nothing else, so
copying it to another machine is all that CI has to do.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from wheelset.planning.plan import Step
from wheelset.system import files
from wheelset.system.errors import GateError

T = TypeVar("T")

STEP_RECORD = "step.json"


class StepRecord(msgspec.Struct, frozen=True):
    project: str
    step: str
    commit: str | None
    key: str
    """A hash of all the step's inputs; empty if the step must run again regardless."""
    needs: dict[str, str]
    """The `identity` of each record that the step read."""
    files: dict[str, str]
    """The SHA-256 of each output file."""
    result: object
    source: str = ""
    """The source's `build_digest`."""
    host: str = ""
    """The platform that the step ran on. Checkouts on two systems can differ in line endings."""
    seconds: float = 0

    @property
    def identity(self) -> str:
        return files.digest([self.files, self.result])


@dataclass(frozen=True)
class Finished:
    """A step that another needs."""

    step: Step
    path: Path
    """Where its files are."""
    record: StepRecord

    def result(self, kind: type[T]) -> T:
        return msgspec.convert(self.record.result, kind)


@dataclass(frozen=True)
class Results:
    root: Path
    project: str

    def path(self, step: str) -> Path:
        """Where a finished step's files are."""
        return self.root / step

    def record(self, step: str) -> StepRecord:
        try:
            return msgspec.json.decode(
                (self.path(step) / STEP_RECORD).read_bytes(), type=StepRecord
            )
        except FileNotFoundError:
            raise GateError(f"the result of {step} is missing; run that step first") from None
        except msgspec.DecodeError as error:
            raise GateError(f"the result of {step} is damaged: {error}") from None

    def result(self, step: str, kind: type[T]) -> T:
        return msgspec.convert(self.record(step).result, kind)

    def intact(self, step: str) -> StepRecord:
        """A step's record, once it is sure that this is that step's, with its files unchanged."""
        record = self.record(step)
        if (record.project, record.step) != (self.project, step):
            raise GateError(
                f"the directory of {step} holds the result of {record.step} for {record.project}; "
                f"run {step} again"
            )
        for name, expected in record.files.items():
            path = self.path(step) / name
            if not path.is_file() or files.sha256(path) != expected:
                raise GateError(f"{name} of {step} is missing or has changed since that step")
        return record
