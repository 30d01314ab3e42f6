"""Copying indexes between devices. A copy on a card is of the same class, and can do all that it could."""

from .. import _native, devices, release_memory, set_scratch_budget
from .._attributes import KnownAttributes
from .._warnings import warn_caller
from ._index import Index, duplicate
from ._settings import Fixed, Options


class StandardGpuResources(KnownAttributes):
    """warpnear keeps each card's streams and memory itself, so these calls hold for the whole process."""

    def setTempMemory(self, size: int) -> None:
        """Sets the scratch budget of later calls and copies."""
        if size:
            set_scratch_budget(size)
        else:
            self.noTempMemory()

    def noTempMemory(self) -> None:
        """Scratch memory is never reserved ahead. This gives back what earlier calls have freed."""
        release_memory()


class GpuClonerOptions(Options):
    useFloat16 = Fixed(False)
    useFloat16CoarseQuantizer = Fixed(False)
    usePrecomputed = Fixed(False)
    storeTransposed = Fixed(False)
    reserveVecs = Fixed(0)
    use_cuvs = Fixed(False)


def get_num_gpus() -> int:
    return len(_cards())


def index_cpu_to_gpu(
    provider: StandardGpuResources, device: int, index: Index, options: GpuClonerOptions | None = None
) -> Index:
    if not isinstance(provider, StandardGpuResources) or not isinstance(options, GpuClonerOptions | None):
        raise TypeError("index_cpu_to_gpu takes StandardGpuResources, a card, an index and GpuClonerOptions")
    return duplicate(_checked(index), _native.resolve_device(f"cuda:{device}"))


def index_cpu_to_all_gpus(index: Index, co: GpuClonerOptions | None = None, ngpu: int = -1) -> Index:
    """A copy on the first card that can be used."""
    cards = _cards() if ngpu == -1 else _cards()[:ngpu]
    if len(cards) > 1:
        warn_caller(f"index_cpu_to_all_gpus uses one card of {len(cards)}; warpnear.dask uses several")
    return index_cpu_to_gpu(StandardGpuResources(), cards[0] if cards else 0, index, co)


def index_gpu_to_cpu(index: Index) -> Index:
    return duplicate(_checked(index), "cpu")


def clone_index(index: Index) -> Index:
    """A copy on the same device."""
    return duplicate(_checked(index))


def _cards() -> list[int]:
    usable = (card.name for card in devices() if card.obstacle is None)
    return [int(name.removeprefix("cuda:")) for name in usable if name.startswith("cuda:")]


def _checked(index: Index) -> Index:
    if not isinstance(index, Index):
        raise TypeError(f"{index!r} is no index of warpnear.faiss; bring it over with serialize_index")
    return index
