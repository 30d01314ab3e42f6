"""Where work runs, and how much of a device it may take."""

from dataclasses import dataclass

from . import _native
from ._arrays import count as _count


@dataclass(frozen=True)
class DeviceInfo:
    """A device by the `name` that calls take. Its `obstacle` says why it cannot be used, or is None."""

    name: str
    model: str | None
    capability: tuple[int, int] | None
    memory_bytes: int | None
    obstacle: str | None


def devices() -> list[DeviceInfo]:
    """Every CUDA card and then the CPU. `auto` takes the first without an obstacle."""
    return [DeviceInfo(*facts) for facts in _native.devices()]


def default_device() -> str:
    """What `auto` stands for: the first card that can be used, such as `cuda:0`, else `cpu`."""
    return _native.resolve_device("auto")


def nearest_device(name: str) -> str:
    """Where to unpickle what lived on this device, perhaps on another machine."""
    try:
        return _native.resolve_device(name)
    except RuntimeError:
        return default_device()


def release_memory() -> None:
    """Gives all freed memory back now. Otherwise a card keeps up to the scratch budget for later calls."""
    _native.release_memory()


def set_scratch_budget(bytes: int | None) -> None:
    """Limits the temporary memory of each later call. None is the default, 1 GiB.

    An index or quantizer keeps the budget that it was made, loaded or copied under.
    """
    _native.set_scratch_budget(_positive(bytes, "the scratch budget"))


def set_threads(count: int | None) -> None:
    """Limits the CPU threads of each later call. None is one for each core, or `RAYON_NUM_THREADS`."""
    _native.set_threads(_positive(count, "the number of threads"))


def _positive(number: int | None, name: str) -> int:
    if number is not None and _count(number, name, 2**63) == 0:
        raise ValueError(f"{name} is 0; make it at least 1, or None for the default")
    return number or 0
