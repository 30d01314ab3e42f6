"""The transformer against scikit-learn's own, and before the estimators that take a graph."""

import numpy as np
import pytest
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, trustworthiness
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from warpnear.sklearn import KNeighborsTransformer

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")


@parametrize_with_checks([KNeighborsTransformer(n_neighbors=3)])
def test_it_is_a_proper_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "manhattan"])
def test_the_graph_is_scikit_learns(data, mode, metric):
    base, queries = data[0][:300].astype(float), data[1].astype(float)
    ours = KNeighborsTransformer(n_neighbors=6, mode=mode, metric=metric)
    theirs = neighbors.KNeighborsTransformer(n_neighbors=6, mode=mode, metric=metric)
    for call, rows in [("fit_transform", base), ("transform", queries)]:
        found, expected = getattr(ours, call)(rows), getattr(theirs, call)(rows)
        assert found.shape == expected.shape
        np.testing.assert_array_equal(found.indptr, expected.indptr)
        np.testing.assert_array_equal(found.indices, expected.indices)
        np.testing.assert_allclose(found.data, expected.data, rtol=1e-4, atol=1e-6)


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
