from .. import search
from .._types import Array
from ._index import checked_rows, padded
from ._settings import METRIC_L2, metric_name, positive, runtime_errors, unsupported


def knn(
    xq: Array, xb: Array, k: int, metric: int = METRIC_L2, metric_arg: float = 0.0
) -> tuple[Array, Array]:
    """The distances and row numbers of each query's `k` nearest rows of `xb`, exactly and on the CPU."""
    if metric_arg:
        raise unsupported(f"metric_arg = {metric_arg}", "no metric here has an argument")
    base = checked_rows(xb, keeps_wide=True)
    queries = checked_rows(xq, base.shape[1], keeps_wide=True)
    with runtime_errors():
        ids, distances = search(base, queries, positive(k, "k"), metric=metric_name(metric), device="cpu")
    return padded(distances, metric), ids
