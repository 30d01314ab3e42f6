"""Checks k-means, exact search and IVF-Flat with 256 lists on the whole of Fashion-MNIST."""

import faiss
import numpy as np
from sides import K, fashion_mnist, option_parser, recall, run_ours

LISTS = 256
EXHAUSTIVE_QUERIES = 2_000


def check_kmeans(program, base):
    """Each library has its default number of iterations."""
    [centroids] = run_ours(program, "kmeans", [LISTS], {"base": base}, ["centroids"])
    kmeans = faiss.Kmeans(base.shape[1], LISTS)
    kmeans.train(base)
    distances, clusters = faiss.knn(base, centroids, 1)
    ratio = distances.sum(dtype="f8") / faiss.knn(base, kmeans.centroids, 1)[0].sum(dtype="f8")
    print(f"k-means: the objective is {ratio:.4f} of Faiss's")
    assert ratio <= 1.01 and len(np.unique(clusters)) == LISTS


def measured(ids, base, queries):
    """Pixels are whole numbers, so these distances are exact."""
    return np.square(base[ids] - queries[:, None]).sum(2, dtype="f8")


def check_exact(ids, distances, base, queries):
    theirs = faiss.knn(queries, base, K)[1]
    np.testing.assert_array_equal(distances, measured(ids, base, queries))
    assert (distances <= np.sort(measured(theirs, base, queries))).all() and (np.diff(np.sort(ids)) > 0).all()
    print(f"exact search: no neighbour is farther than Faiss's, and {recall(ids, theirs):.5f} are the same")


def check_every_list(program, base, queries, truth, distances):
    inputs = {"base": base, "queries": queries}
    ids, ours = run_ours(program, "search", ["flat", LISTS, LISTS, K], inputs, ["ids", "distances"])
    np.testing.assert_array_equal(ours, distances)
    # Rows at one distance may come in another order, and the last may tie with one that is not returned.
    np.testing.assert_array_equal(measured(ids, base, queries), distances)
    assert (np.diff(np.sort(ids)) > 0).all()
    print(f"{LISTS} probes: the distances of exact search, and its ids but for {(ids != truth).sum()} ties")


def main():
    options = option_parser(__doc__).parse_args()
    base, queries = fashion_mnist(options.data)
    inputs, some = {"base": base, "queries": queries}, slice(EXHAUSTIVE_QUERIES)
    check_kmeans(options.program, base)
    truth, distances = run_ours(options.program, "exact", [K], inputs, ["ids", "distances"])
    check_exact(truth[some], distances[some], base, queries[some])
    check_every_list(options.program, base, queries[some], truth[some], distances[some])
    [ids] = run_ours(options.program, "search", ["flat", LISTS, 8, K], inputs, ["ids"])
    print(f"8 probes: recall@{K} is {recall(ids, truth):.4f}")
    assert recall(ids, truth) >= 0.98


if __name__ == "__main__":
    main()
