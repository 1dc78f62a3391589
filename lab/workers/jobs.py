"""What every kind of pool takes and gives back."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from ..errors import InputError, SheetlabError

_MOST_LISTED = 20


@dataclass(frozen=True)
class Job:
    """Calls to make in order, in a process that serves this case alone."""

    case: Any
    calls: Sequence[Callable[[], Any]]
    patience: float | None = None
    """The seconds after which one call counts as hung, however busy it is."""


@dataclass(frozen=True)
class Failure:
    """Stands in for the result of a call, and ends its job."""

    kind: Literal["input", "error", "died", "hung"]
    message: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, SheetlabError):
            return cls("input" if isinstance(error, InputError) else "error", str(error))
        if isinstance(error, MemoryError):
            return cls("died", "its worker ran out of memory; try fewer workers")
        if isinstance(error, OSError) and error.filename and error.strerror:
            return cls("error", f"{error.filename}: {error.strerror}")
        return cls("error", "".join(traceback.format_exception(error)).rstrip())


Reply = tuple[int, int, Any]
"""A job's position, a call's position in that job, and the call's result or `Failure`."""


class Pool(Protocol):
    """Replies come as they are ready. A call whose worker died or hung is made once more before it fails."""

    @property
    def size(self) -> int:
        """How many jobs run at once."""

    def run(self, jobs: Sequence[Job]) -> Iterator[Reply]: ...

    def close(self) -> None: ...


class CasesFailed(SheetlabError):
    """Some cases failed. `failures` says why, by id, and `results` holds those of the other cases."""

    results: dict[Any, Any]
    failures: dict[Any, str]

    @staticmethod
    def of(failures: Mapping[Any, Failure], results: Mapping[Any, Any]) -> "CasesFailed":
        lines = [
            failure.message
            if failure.kind == "input" and str(case) in failure.message
            else f"case {case}: {failure.message}"
            for case, failure in failures.items()
        ]
        if len(lines) > _MOST_LISTED:
            lines[_MOST_LISTED:] = [f"These failed too: {', '.join(map(str, list(failures)[_MOST_LISTED:]))}"]
        bad_input = all(failure.kind == "input" for failure in failures.values())
        error = (_CasesRefused if bad_input else CasesFailed)("\n".join(lines))
        error.results = dict(results)
        error.failures = {case: failure.message for case, failure in failures.items()}
        return error


class _CasesRefused(CasesFailed, InputError):
    """Bad input is an `InputError` whichever process found it."""
