"""Warnings of the rows that a call without a report leaves out for a NaN or an infinity."""

from typing import NamedTuple

from . import _native
from ._warnings import warn_caller


class Role(NamedTuple):
    """What some rows are to a call, and what becomes of those that are not finite."""

    name: str
    outcome: str

    def check(self, capsule: object) -> None:
        """Warns if any of these rows is not finite."""
        self.warn(*_native.count_non_finite(capsule))

    def warn(self, count: int, rows: int) -> None:
        if count:
            warn_caller(self.message(count, rows))

    def message(self, count: int, rows: int) -> str:
        return f"{count} of {rows} {self.name} hold a NaN or an infinity; {self.outcome}"


STORED = Role("rows", "they are left out of the index")
TRAINING = Role("rows", "training ignores them")
QUERIES = Role("queries", "they find nothing")
BASE = Role("base vectors", "they are never found")
