"""Approximate indexes against Faiss's: their recall, and each one's files under the other."""

import numpy as np
import pytest
import warpnear.faiss as ours
from reference import nearest, recall

L2, IP = ours.METRIC_L2, ours.METRIC_INNER_PRODUCT
DIM = 32

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*(qb of 4|exactly)")

KINDS = [
    *[
        (name, metric)
        for name in ["IVF32,Flat", "IVF32,SQ8", "IVF32,PQ16x4np", "HNSW8"]
        for metric in (L2, IP)
    ],
    *[(name, metric) for name in ["IVF32,RaBitQ", "IVF32,RaBitQ4", "RaBitQ2"] for metric in (L2, IP)],
    *[
        (name, L2)
        for name in ["IVF32,SQ4", "IVF32,SQfp16", "IVF32,PQ8np", "IVF32_HNSW8,Flat", "IDMap,HNSW16"]
    ],
    *[(name, L2) for name in ["SQ6", "PQ16x4np", "RaBitQ", "RR32,IVF32,RaBitQ3", "IDMap2,IVF32,SQ6"]],
    *[(name, L2) for name in ["OPQ4,IVF32,PQ4np", "OPQ4_16,IVF32,PQ4np", "IVF32,PQ8x4np,RFlat"]],
    ("L2norm,IVF32,Flat", IP),
]


@pytest.fixture(scope="module")
def vectors():
    """Clusters whose spread falls from one direction to the next, as that of embeddings does."""
    random = np.random.default_rng(3)
    points = random.normal(size=(50, DIM))[random.integers(50, size=4_000)] + random.normal(size=(4_000, DIM))
    points = (points * 0.93 ** np.arange(DIM) @ np.linalg.qr(random.normal(size=(DIM, DIM)))[0]).astype("f4")
    return points[:3_000], points[3_000:]


def trained(faiss, placed, name, metric, base):
    index = placed(faiss.index_factory(DIM, name, metric))
    if faiss is not ours and name.startswith("OPQ"):
        # Its 50 rounds are slow, and gain little.
        faiss.downcast_VectorTransform(index.chain.at(0)).niter = 10
    index.train(base)
    if "IVF" in name:
        faiss.extract_index_ivf(index).nprobe = 4
    if name.endswith("RFlat"):
        index.k_factor = 4
    return index


def add(index, rows):
    if hasattr(index, "id_map"):
        index.add_with_ids(rows, np.arange(index.ntotal, index.ntotal + len(rows)))
    else:
        index.add(rows)


@pytest.mark.parametrize(("name", "metric"), KINDS)
def test_recall_is_faisss_and_each_reads_the_others_file(real, placed, vectors, tmp_path, name, metric):
    (base, queries), path = vectors, str(tmp_path / "a.faiss")
    compared = base / np.linalg.norm(base, axis=1, keepdims=True) if name.startswith("L2norm") else base
    truth, recalls = nearest(compared, queries, 10, "l2" if metric == L2 else "ip")[0], {}
    for writer, reader in [(ours, real), (real, ours)]:
        index = trained(writer, placed, name, metric, base)
        add(index, base[:2_500])
        writer.write_index(index, path)
        read = placed(reader.read_index(path))
        assert type(read).__name__ == type(writer.read_index(path)).__name__ and read.ntotal == 2_500
        for faiss, held in [(writer, index), (reader, read)]:
            add(held, base[2_500:])
            recalls[writer.__name__, faiss.__name__] = recall(held.search(queries, 10)[1], truth)
        if "HNSW" not in name and "RaBitQ" not in name:
            np.testing.assert_allclose(read.search(queries, 3)[0], index.search(queries, 3)[0], 1e-3, 1e-3)
    assert min(recalls.values()) >= recalls["faiss", "faiss"] - 0.02, recalls


@pytest.mark.parametrize("metric", [L2, IP])
@pytest.mark.parametrize("name", ["IVF8,RaBitQ", "IVF8,RaBitQ5", "RaBitQ3"])
def test_faiss_estimates_alike_from_our_rabitq_file(real, placed, vectors, name, metric):
    index = trained(ours, placed, name, metric, vectors[0])
    index.add(vectors[0][:200])
    read = real.deserialize_index(ours.serialize_index(index))
    expected, found = (held.search(vectors[1][:20], 200)[0] for held in (index, read))
    np.testing.assert_allclose(found if metric == IP else found.clip(0), expected, 1e-3, 1e-3)


@pytest.mark.parametrize(
    "name", ["Flat", "IDMap,HNSW8", "IVF8,SQ8,RFlat", "RR16,IVF8,RaBitQ2", "PQ8x4np", "SQ4"]
)
def test_an_index_without_rows_or_training_passes_both_ways(real, vectors, name):
    base = vectors[0][:400]
    for writer, reader in [(ours, real), (real, ours)]:
        index = writer.index_factory(DIM, name)
        for _ in range(2):
            read = reader.deserialize_index(writer.serialize_index(index))
            assert (read.is_trained, read.ntotal) == (index.is_trained, 0)
            if not read.is_trained:
                read.train(base)
                index.train(base)
            add(read, base)
            assert (read.search(base, 5)[1] == np.arange(400)[:, None]).any(1).mean() > 0.9


@pytest.mark.parametrize("first", [0, 7])
def test_a_direct_map_is_written_for_faiss(real, placed, vectors, first):
    index = trained(ours, placed, "IVF8,Flat", L2, vectors[0])
    index.add_with_ids(vectors[0], np.arange(3_000) + first)
    index.make_direct_map()
    read = real.deserialize_index(ours.serialize_index(index))
    again = real.deserialize_index(ours.serialize_index(ours.deserialize_index(real.serialize_index(read))))
    for held in (read, again):
        np.testing.assert_array_equal(held.reconstruct(first + 77), vectors[0][77])


def test_a_graphs_settings_pass_both_ways(real, vectors):
    for writer, reader in [(ours, real), (real, ours)]:
        index = writer.IndexHNSWFlat(DIM, 6)
        index.hnsw.efConstruction, index.hnsw.efSearch = 50, 70
        index.add(vectors[1])
        read = reader.deserialize_index(writer.serialize_index(index))
        assert (read.hnsw.efConstruction, read.hnsw.efSearch) == (50, 70)


def test_a_file_behind_principal_components_is_read(real, vectors):
    index = real.index_factory(DIM, "PCA16,Flat")
    index.train(vectors[0])
    index.add(vectors[0])
    read = ours.deserialize_index(real.serialize_index(index))
    np.testing.assert_allclose(read.search(vectors[1], 3)[0], index.search(vectors[1], 3)[0], 1e-3, 1e-4)
    np.testing.assert_allclose(read.reconstruct(5), index.reconstruct(5), atol=1e-4)


@pytest.mark.parametrize("spherical", [False, True])
def test_kmeans_clusters_as_well_as_faiss(real, place, vectors, spherical):
    mine = ours.Kmeans(DIM, 40, niter=15, nredo=2, spherical=spherical, gpu=place != "cpu")
    theirs = real.Kmeans(DIM, 40, niter=15, nredo=2, spherical=spherical)
    objective, gain = mine.train(vectors[0]), 1 if spherical else -1
    assert objective == pytest.approx(mine.assign(vectors[0])[0].sum(dtype=float), rel=1e-4)
    assert gain * (objective / theirs.train(vectors[0]) - 1) > -0.01
    assert len(mine.obj) == 15 and (gain * np.diff(mine.obj) > -1e-5 * objective).all()
