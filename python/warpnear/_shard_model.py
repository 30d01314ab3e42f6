"""The empty index that each shard starts as."""

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import dask
import numpy as np
from distributed import Client

from . import _shards
from ._cagra import CagraIndex
from ._files import AnyKind
from ._flat import FlatIndex
from ._ivf import ivf_options
from ._types import IdStorage, Metric, Originals

Kind: TypeAlias = Literal["flat", "ivf", "cagra"]

# What training uses at most: for each list, and for a codec.
_SAMPLE_ROWS_PER_LIST = 256
_LEAST_SAMPLE_ROWS = 100_000

# The options that only some kinds have, with their defaults.
_OPTIONS: dict[str, dict[str, Any]] = {
    "flat": {},
    "ivf": {"lists": None, "codec": "flat", "residual": None, "id_storage": "device64", "originals": None},
    "cagra": {"degree": None, "intermediate_degree": None, "originals": None},
}


class Options(NamedTuple):
    metric: Metric
    lists: int | None
    codec: str
    residual: bool | None
    id_storage: IdStorage
    originals: Originals | None
    degree: int | None
    intermediate_degree: int | None
    seed: int


def make(client: Client, rows: Any, device: str, kind: Kind, chosen: Options) -> tuple[AnyKind, int, int]:
    """An empty index, how many rows of its sample were not finite, and how many that had."""
    if kind not in _OPTIONS:
        raise ValueError(f"there is no kind {kind!r}; use one of {', '.join(_OPTIONS)}")
    options = chosen._asdict()
    for owner, defaults in _OPTIONS.items():
        for name in defaults.keys() - _OPTIONS[kind].keys():
            if options.pop(name, defaults[name]) != defaults[name]:
                raise ValueError(f"a {kind} index has no `{name}`; leave it out, or say kind={owner!r}")
    if kind == "ivf":
        return _train(client, rows, device, ivf_options(**options))
    no_rows = np.empty((0, rows.shape[1]), rows.dtype)
    if kind == "flat":
        return FlatIndex.build(no_rows, metric=options["metric"], device="cpu"), 0, 0
    given = {name: value for name, value in options.items() if value is not None}
    return CagraIndex.build(no_rows, device="cpu", **given), 0, 0


def _train(client: Client, rows: Any, device: str, options: dict[str, Any]) -> tuple[AnyKind, int, int]:
    lists = math.isqrt(len(rows)) if options["lists"] is None else options["lists"]
    if (size := max(_SAMPLE_ROWS_PER_LIST * lists, _LEAST_SAMPLE_ROWS)) < len(rows):
        sample = np.sort(np.random.default_rng(options["seed"]).choice(len(rows), size, replace=False))
        rows, options = rows[sample], {**options, "lists": lists}
    model, ignored = client.compute(dask.delayed(_shards.train)(rows, device, options)).result()
    return _shards.restore(model, "cpu"), ignored, len(rows)
