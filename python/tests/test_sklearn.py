"""The estimators against scikit-learn's own, and before the estimators that take a graph."""

import re
from pathlib import Path

import numpy as np
import pytest
from reference import assert_same
from sklearn import neighbors
from sklearn.cluster import DBSCAN, HDBSCAN
from sklearn.datasets import make_blobs
from sklearn.manifold import TSNE, trustworthiness
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from warpnear.sklearn import KNeighborsTransformer, NearestNeighbors

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")


@parametrize_with_checks([KNeighborsTransformer(n_neighbors=3), NearestNeighbors()])
def test_it_is_a_proper_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "manhattan"])
def test_the_graph_is_scikit_learns(data, mode, metric):
    base, queries = data[0][:300].astype(float), data[1].astype(float)
    ours = KNeighborsTransformer(n_neighbors=6, mode=mode, metric=metric)
    theirs = neighbors.KNeighborsTransformer(n_neighbors=6, mode=mode, metric=metric)
    for call, rows in [("fit_transform", base), ("transform", queries)]:
        assert_same_graph(getattr(ours, call)(rows), getattr(theirs, call)(rows))


def assert_same_graph(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_array_equal(found.indptr, expected.indptr)
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_allclose(found.data, expected.data, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "offset"),
    [
        ({"radius": 5.0}, 0),
        ({"radius": 5.0, "algorithm": "kd_tree", "leaf_size": 5}, 1.7e9),
        ({"radius": 16.0, "p": 1, "n_jobs": -1}, 0),
        ({"radius": 0.4, "metric": "cosine", "algorithm": "brute"}, 0),
    ],
)
def test_nearest_neighbors_are_scikit_learns(data, options, offset):
    base, queries = data[0][:300].astype(float) + offset, data[1].astype(float) + offset
    ours, theirs = (kind(**options).fit(base) for kind in (NearestNeighbors, neighbors.NearestNeighbors))
    assert ours.effective_metric_ == theirs.effective_metric_
    for rows in [queries, None]:
        assert_same(ours.kneighbors(rows)[::-1], theirs.kneighbors(rows)[::-1])
        np.testing.assert_array_equal(ours.kneighbors(rows, 2, False), theirs.kneighbors(rows, 2, False))
        found, expected = ours.radius_neighbors(rows), theirs.radius_neighbors(rows, sort_results=True)
        assert found[0].shape == expected[0].shape and sum(map(len, found[1])) > len(found[1])
        for row in range(len(found[0])):
            assert_same((found[1][row], found[0][row]), (expected[1][row], expected[0][row]))
        for mode in ["distance", "connectivity"]:
            assert_same_graph(ours.kneighbors_graph(rows, 7, mode), theirs.kneighbors_graph(rows, 7, mode))
            graphs = (model.radius_neighbors_graph(rows, mode=mode) for model in (ours, theirs))
            assert_same_graph(*(graph.sorted_indices() for graph in graphs))


def test_no_row_is_its_own_neighbour_among_its_copies():
    model = NearestNeighbors(n_neighbors=3, radius=0).fit(np.ones((9, 2)))
    assert (model.kneighbors(return_distance=False) != np.arange(9)[:, None]).all()
    np.testing.assert_array_equal(model.radius_neighbors_graph().toarray(), 1 - np.eye(9))
    with pytest.raises(ValueError, match="n_samples = 9"):
        model.kneighbors(n_neighbors=9)


def test_the_transformer_takes_scikit_learns_options(data):
    options = {"p": 1, "algorithm": "ball_tree", "n_jobs": 2}
    kinds = KNeighborsTransformer, neighbors.KNeighborsTransformer
    assert_same_graph(*(kind(**options).fit_transform(data[0][:300].astype(float)) for kind in kinds))


@pytest.mark.parametrize("kind", [KNeighborsTransformer, NearestNeighbors])
@pytest.mark.parametrize(
    "option", [{"p": 3}, {"algorithm": "lsh"}, {"n_jobs": 0}, {"metric_params": {"w": 1}}]
)
def test_an_option_that_cannot_be_had_is_refused_by_name(data, kind, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} "):
        kind(**option).fit(data[1])


def test_hdbscan_finds_the_same_clusters_by_the_docs_recipe():
    rows = make_blobs(900, 8, centers=6, random_state=0)[0]
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    names = {"np": np, "rows": rows, "KNeighborsTransformer": KNeighborsTransformer}
    exec(
        next(code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "HDBSCAN" in code), names
    )
    expected = HDBSCAN(min_cluster_size=15, copy=True).fit_predict(rows)
    assert expected.max() == 5 and adjusted_rand_score(names["labels"], expected) > 0.99


def test_dbscan_finds_the_same_clusters(data):
    rows = np.vstack([data[0][:, :3], data[0][:20, :3]])
    pipeline = make_pipeline(KNeighborsTransformer(n_neighbors=60), DBSCAN(eps=0.3, metric="precomputed"))
    expected = DBSCAN(eps=0.3).fit_predict(rows)
    assert expected.max() > 5
    np.testing.assert_array_equal(pipeline.fit_predict(rows), expected)


def test_tsne_takes_the_graph(data):
    tsne = TSNE(metric="precomputed", init="random", perplexity=10, max_iter=300, random_state=0)
    rows = data[0][:200]
    assert (
        trustworthiness(rows, make_pipeline(KNeighborsTransformer(n_neighbors=31), tsne).fit_transform(rows))
        > 0.9
    )


def test_umap_takes_the_graph(data):
    umap = pytest.importorskip("umap")
    graph = KNeighborsTransformer(n_neighbors=15).fit(data[0]).precomputed_knn()
    model = umap.UMAP(n_neighbors=15, precomputed_knn=graph, n_epochs=50, random_state=0).fit(data[0])
    np.testing.assert_array_equal(model._knn_indices, graph.ids)
    assert trustworthiness(data[0], model.embedding_) > 0.9
