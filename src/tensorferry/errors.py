"""Every failure that a user can cause or act on."""

from __future__ import annotations

from collections.abc import Iterable

_MOST_PROBLEMS_SHOWN = 40


class TensorferryError(Exception):
    """The job cannot be done. `problems` lists every cause, and `hint` says what to try next."""

    exit_status = 1

    def __init__(self, message: str, *, problems: Iterable[str] = (), hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.problems = list(problems)
        self.hint = hint

    def __str__(self) -> str:
        lines = [self.message, *(f"  {problem}" for problem in self.problems[:_MOST_PROBLEMS_SHOWN])]
        if len(self.problems) > _MOST_PROBLEMS_SHOWN:
            lines.append(f"  and {len(self.problems) - _MOST_PROBLEMS_SHOWN} more")
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)


class InvalidModelError(TensorferryError):
    """The file is missing, damaged, or not a model."""


class UnsupportedError(TensorferryError):
    """The model is valid, but uses something that a reader, a writer or a runtime does not have."""


class Declined(UnsupportedError):
    """A rule or a table's entry does not apply to this node, and another may. The message is the reason."""


class UnknownOperatorError(UnsupportedError):
    """Code names an operator that does not exist. That is a typo, and never a reason to try another rule."""


class UsageError(TensorferryError):
    """The arguments are malformed or contradict each other."""

    exit_status = 2


class VerificationError(TensorferryError):
    """The converted model does not compute what its source does."""

    exit_status = 3


def require(condition: object, reason: str) -> None:
    """Refuse an operator unless `condition` holds. The user reads `reason` after the operator's name."""
    if not condition:
        raise Declined(reason)


def first_line(error: BaseException) -> str:
    """The gist of another library's exception."""
    lines = str(error).strip().splitlines()
    return lines[0][:400] if lines else type(error).__name__
