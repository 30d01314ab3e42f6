from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import _native
from ._arrays import NewRows, Queries, count, unsigned
from ._attributes import EFFORTS, KnownAttributes
from ._devices import nearest_device
from ._non_finite import QUERIES
from ._results import AddReport
from ._types import Array, Device, Metric, Path

Key: TypeAlias = str | int
Condition: TypeAlias = Mapping[str, Any]
Where: TypeAlias = Condition | Sequence[Condition | None] | None


class Matches(NamedTuple):
    """A list of `k` keys and a row of float32 distances for each query, nearest first. None pads a list."""

    keys: list[Any]
    distances: Array


@dataclass(frozen=True, eq=False)
class StoredRow:
    """All that a collection has of a row. The vector is NumPy float32, or bytes under `hamming`."""

    key: Key
    vector: Array
    attributes: dict[str, Any]
    payload: bytes | None


class Collection(KnownAttributes):
    """Rows with keys, attributes and payloads, in an index that is chosen and kept up for you.

    A condition is written `{"tenant": "a", "year": {"$gte": 2020}}`. Its operators are `$eq`, `$ne`, `$gt`,
    `$gte`, `$lt`, `$lte`, `$in` and `$nin`; `$and` and `$or` take lists of conditions, up to 32 deep.

    Any thread may call it. Searches go on while a change builds a new index, and a call that fails changes
    nothing.
    """

    _advice = dict.fromkeys(EFFORTS, "it searches at the recall that it was made with")

    def __init__(
        self,
        dim: int,
        *,
        metric: Metric = "l2",
        recall: float = 0.95,
        memory_limit: int | None = None,
        seed: int = 0,
        device: Device = None,
    ) -> None:
        """An empty one, whose searches find the share `recall` of the true neighbours on average.

        `memory_limit` is the most bytes that its index may take on its device between changes.
        """
        options = {"metric": metric, "recall": recall, **unsigned(memory_limit=memory_limit, seed=seed)}
        self._native = _native.Collection(_name(device), count(dim, "the dimension"), options)

    def __len__(self) -> int:
        return self._native.rows()

    def __contains__(self, key: object) -> bool:
        return self._native.contains(key)

    def __iter__(self) -> Iterator[Key]:
        return iter(self.keys())

    @property
    def dim(self) -> int:
        return self._native.settings()[0]

    @property
    def metric(self) -> Metric:
        return self._native.settings()[1]

    @property
    def recall(self) -> float:
        return self._native.settings()[2]

    @property
    def device(self) -> str:
        return self._native.settings()[3]

    @property
    def memory_bytes(self) -> int:
        """What its index takes on its device. Keys, attributes and payloads are in host memory besides."""
        return self._native.memory_bytes()

    def upsert(
        self,
        keys: Iterable[Key],
        rows: Array,
        attributes: Mapping[str, Iterable[Any]] | None = None,
        payloads: Iterable[bytes | None] | None = None,
    ) -> AddReport:
        """Adds rows, in place of all that the rows with these keys had. Keys are all strings or all integers.

        Each attribute has a value for each row: text, a number, a boolean, a list of those, or None. Payloads
        are only kept. A row with a NaN or an infinity is skipped, and replaces nothing.
        """
        names = _listed(keys, "keys") if isinstance(keys, Iterator) else keys
        given = NewRows(rows, lambda: self._native.earlier_rows(_listed(names, "keys")))
        length = given.shape[0]
        if attributes is not None and not hasattr(attributes, "items"):
            raise TypeError('the attributes must map each name to its values, as in {"year": [2020, 2021]}')
        columns = [
            (_attribute_name(name), _column(values, f"values of the attribute {name!r}", length))
            for name, values in ({} if attributes is None else attributes).items()
        ]
        kept = None if payloads is None else list(map(_payload, _column(payloads, "payloads", length)))
        names = _column(names, "keys", length)
        return AddReport(*self._native.upsert(names, given.capsule, columns, kept, given.admitted))

    def remove(self, keys: Iterable[Key]) -> int:
        """Removes the rows with these keys, and returns how many there were."""
        return self._native.remove(_listed(keys, "keys"))

    def get(self, keys: Iterable[Key]) -> list[StoredRow | None]:
        """The row with each of these keys, or None."""
        return [None if row is None else self._stored(row) for row in self._native.get(_listed(keys, "keys"))]

    def keys(self, where: Condition | None = None) -> list[Any]:
        """The keys of the rows that pass a condition, or of all, in no promised order."""
        return self._native.keys(where)

    def search(self, queries: Array, k: int, *, where: Where = None) -> Matches:
        """Finds the `k` nearest rows of each query, and that many whenever that many pass.

        `where` is one condition, or a list with one for each query. A single vector gets its results alone.
        """
        asked = Queries(queries)
        keys, distances = self._native.search(asked.capsule, count(k, "k"), _conditions(where))
        if k and any(own[0] is None for own in keys):
            QUERIES.check(asked.capsule)
        rows = asked.deliver_rows(np.frombuffer(distances, np.float32).reshape(len(keys), k))
        return Matches(keys[0] if asked.is_single else keys, rows)

    def retrieve(self, queries: Array, k: int, *, where: Where = None) -> list[Any]:
        """Like `search`, with a list of `(StoredRow, distance)` for each query, and no padding.

        Between a `search` and a `get`, another thread could replace a row with one that does not pass.
        """
        asked = Queries(queries)
        found = self._native.retrieve(asked.capsule, count(k, "k"), _conditions(where))
        if not all(found):
            QUERIES.check(asked.capsule)
        pairs = [[(self._stored(row), distance) for row, distance in own] for own in found]
        return pairs[0] if asked.is_single else pairs

    def compact(self) -> None:
        """Builds the index again now, without the room of removed rows. Changes do so when it is due."""
        self._native.compact()

    def save(self, path: Path) -> None:
        """Writes all of it to a file that `warpnear.load` reads. It replaces the old one in one step."""
        self._native.save(path)

    @classmethod
    def load(cls, path: Path, *, device: Device = None) -> "Collection":
        """Like `warpnear.load`, for a file that must hold a collection."""
        loaded = cls.__new__(cls)
        loaded._native = _native.Collection.load(_name(device), path)
        return loaded

    def _stored(self, row: "_native.Row") -> StoredRow:
        key, values, attributes, payload = row
        vector = np.frombuffer(values, np.float32)
        return StoredRow(
            key, vector.astype(np.uint8) if self.metric == "hamming" else vector, attributes, payload
        )

    def __repr__(self) -> str:
        facts = {**self._native.facts(), "device": self.device}
        shown = ", ".join(f"{name}={value!r}" for name, value in facts.items() if name != "kind")
        return f"<{type(self).__name__} {shown}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_native": (self.device, self._native.to_bytes())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        device, file = state["_native"]
        vars(self).update(state, _native=_native.Collection.from_bytes(nearest_device(device), file))


def _name(device: Device) -> str:
    return "auto" if device is None else str(device)


def _listed(values: Any, what: str) -> list[Any]:
    plain = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(plain, str | bytes) or not isinstance(plain, Iterable):
        raise TypeError(f"the {what} are a single {type(plain).__name__}; give a list")
    return list(plain)


def _column(values: Any, what: str, rows: int) -> list[Any]:
    if isinstance(values, Set | Mapping) and not hasattr(values, "mapping"):
        raise TypeError(f"the {what} are a {type(values).__name__}; give a list in the order of the rows")
    if len(listed := _listed(values, what)) != rows:
        raise ValueError(f"there are {len(listed)} {what} for {rows} rows; supply one for each")
    return listed


def _attribute_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"an attribute is named by the {type(name).__name__} {name!r}; use a string")
    return name


def _payload(payload: object) -> bytes | None:
    if payload is not None and not isinstance(payload, bytes | bytearray | memoryview):
        raise TypeError(f"a payload is a {type(payload).__name__}; encode it as bytes")
    return None if payload is None else bytes(payload)


def _conditions(where: Where) -> object:
    is_several = isinstance(where, Iterable) and not isinstance(where, Mapping | str | bytes)
    return _listed(where, "conditions") if is_several else where
