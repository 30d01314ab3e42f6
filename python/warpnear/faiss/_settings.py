"""Refusing what Faiss has and warpnear lacks, by name."""

import contextlib
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._attributes import KnownAttributes
from .._types import Metric

METRIC_INNER_PRODUCT, METRIC_L2, METRIC_L1 = range(3)
_METRICS: dict[int, Metric] = {METRIC_INNER_PRODUCT: "ip", METRIC_L2: "l2", METRIC_L1: "l1"}


class ShapeError(ValueError, AssertionError):
    """Faiss checks shapes by assertions, which programs may catch."""


def unsupported(what: str, remedy: str) -> NotImplementedError:
    return NotImplementedError(f"warpnear.faiss does not support {what}; {remedy}")


@contextlib.contextmanager
def runtime_errors() -> Iterator[None]:
    """Faiss raises `RuntimeError` for all that its C++ refuses, a missing file included."""
    try:
        yield
    except ShapeError:
        raise
    except (ValueError, OSError) as error:
        raise RuntimeError(str(error)) from error


def metric_name(metric: int) -> Metric:
    if metric not in _METRICS:
        raise unsupported(f"the metric {metric!r}", "use METRIC_L2, METRIC_INNER_PRODUCT or METRIC_L1")
    return _METRICS[metric]


def positive(number: int, what: str) -> int:
    if operator.index(number) < 1:
        raise ShapeError(f"{what} is {number}; make it at least 1")
    return operator.index(number)


class Fixed:
    """A setting of Faiss's that has only one value here."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        return self._value

    def __set__(self, instance: object, value: object) -> None:
        if value != self._value:
            raise unsupported(
                f"{type(instance).__name__}.{self._name} = {value!r}", f"leave it {self._value!r}"
            )


class Options(KnownAttributes):
    """Settings that may also be given as keywords."""

    def __init__(self, **settings: object) -> None:
        for name, value in settings.items():
            setattr(self, name, value)


class Vector(KnownAttributes):
    """What Faiss shows as a C++ vector. It cannot be changed."""

    def __init__(self, values: Sequence[Any] | Any) -> None:
        self._values = values

    def size(self) -> int:
        return len(self._values)

    def at(self, place: int) -> Any:
        value = self._values[place]
        return value.item() if isinstance(value, np.generic) else value


def vector_to_array(vector: Vector) -> Any:
    return np.array(vector._values)
