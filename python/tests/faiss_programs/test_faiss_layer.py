"""What needs no Faiss to compare with: refusals, rows that are not finite, and copies between devices."""

import copy
import pickle
import struct
from contextlib import nullcontext

import numpy as np
import pytest
import warpnear
import warpnear.faiss as faiss
from reference import assert_same, nearest

NAMES = ["Flat", "HNSW8", "SQ8", "IVF8,Flat", "RR16,IVF8,RaBitQ4", "IVF8,PQ8x4,RFlat", "OPQ8,PQ8,RFlat"]


def made(name, rows, placed=lambda index: index):
    index = placed(faiss.index_factory(16, name))
    index.train(rows[:400])
    if ivf := faiss.try_extract_index_ivf(index):
        ivf.nprobe = 8
    return index


def flat():
    return faiss.IndexFlatL2(16)


def ivf():
    return faiss.IndexIVFPQ(flat(), 16, 4, 4, 4)


@pytest.mark.parametrize(
    ("call", "error", "name"),
    [
        (lambda rows: faiss.IndexLSH, AttributeError, "IndexLSH"),
        (lambda rows: faiss.GpuIndexFlatL2, AttributeError, "GpuIndexFlatL2.*index_cpu_to_gpu"),
        (lambda rows: faiss.index_factory(16, "IVF8,PQ4x4fs"), RuntimeError, "PQ4x4fs"),
        (lambda rows: faiss.index_factory(16, "ITQ,Flat"), RuntimeError, "ITQ"),
        (lambda rows: faiss.index_factory(16, "PQ4x12"), RuntimeError, "12 bits"),
        (lambda rows: faiss.IndexFlat(16, 3), RuntimeError, "metric 3"),
        (lambda rows: flat().sa_encode, AttributeError, "sa_encode"),
        (lambda rows: setattr(flat(), "nprobe", 8), AttributeError, "nprobe"),
        (lambda rows: setattr(flat(), "ntotal", 8), AttributeError, "ntotal|set"),
        (lambda rows: setattr(faiss.IndexIDMap(ivf()), "nprobe", 8), AttributeError, "extract_index_ivf"),
        (lambda rows: setattr(faiss.IndexHNSWFlat(16, 8), "efSearch", 8), AttributeError, "index.hnsw"),
        (lambda rows: setattr(ivf(), "max_codes", 8), RuntimeError, "max_codes"),
        (lambda rows: setattr(ivf(), "is_trained", True), RuntimeError, "is_trained"),
        (lambda rows: setattr(ivf().cp, "init_method", 1), AttributeError, "init_method"),
        (lambda rows: setattr(ivf().pq, "M", 8), AttributeError, "M|set"),
        (lambda rows: setattr(faiss.GpuClonerOptions(), "useFloat16", True), RuntimeError, "useFloat16"),
        (lambda rows: faiss.SearchParametersIVF(nprobes=3), AttributeError, "nprobes"),
        (
            lambda rows: flat().search(rows, 1, params=faiss.SearchParametersIVF()),
            RuntimeError,
            "ParametersIVF",
        ),
        (lambda rows: faiss.Kmeans(16, 2, int_centroids=True), RuntimeError, "int_centroids"),
        (lambda rows: faiss.Kmeans(16, 2).train(rows, np.ones(40)), RuntimeError, "weights"),
        (lambda rows: faiss.Kmeans(16, 50).train(rows), RuntimeError, "50 clusters from 40"),
        (
            lambda rows: faiss.ParameterSpace().set_index_parameter(flat(), "nprobe", 2),
            RuntimeError,
            "nprobe",
        ),
        (lambda rows: faiss.read_index("a.faiss", 2), RuntimeError, "io_flags"),
        (lambda rows: faiss.read_index("missing.faiss"), RuntimeError, "missing.faiss"),
        (lambda rows: faiss.deserialize_index(b"IxHe"), RuntimeError, "IxHe"),
        (lambda rows: faiss.extract_index_ivf(flat()), RuntimeError, "no IVF"),
        (lambda rows: faiss.normalize_L2(rows.astype(float)), TypeError, "float32"),
        (lambda rows: faiss.IndexIDMap(faiss.IndexBinaryFlat(8)), TypeError, "IndexBinaryFlat"),
        (lambda rows: faiss.IndexIDMap(flat()).add(rows), RuntimeError, "add_with_ids"),
        (lambda rows: flat().add_with_ids(rows, np.arange(40)), RuntimeError, "IndexIDMap"),
        (lambda rows: flat().add(rows[:, :3]), AssertionError, r"\(40, 3\)"),
        (lambda rows: flat().reconstruct(0), RuntimeError, "no row 0"),
        (lambda rows: flat().merge_from(faiss.IndexFlatIP(16)), RuntimeError, "differ"),
        (lambda rows: ivf().add(rows), RuntimeError, "not trained"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(data, call, error, name):
    with pytest.raises(error, match=name):
        call(data[1])


def test_no_object_takes_an_unknown_attribute():
    graph, turned = faiss.IndexHNSWFlat(16, 8), faiss.index_factory(16, "IDMap,OPQ4,IVF4,PQ4,RFlat")
    objects = [flat(), ivf(), ivf().pq, ivf().cp, graph, graph.hnsw, turned, turned.index, turned.id_map]
    objects += [turned.index.base_index, turned.index.base_index.chain.at(0), faiss.Kmeans(16, 2)]
    objects += [faiss.StandardGpuResources(), faiss.IDSelectorAll(), faiss.SearchParametersHNSW()]
    for value in objects:
        with pytest.raises(AttributeError, match="colour"):
            value.colour = 1


def test_a_setting_that_comes_too_late_says_so(data):
    index = faiss.IndexHNSWFlat(16, 8)
    index.add(data[1])
    with pytest.warns(RuntimeWarning, match="efConstruction") as warned:
        index.hnsw.efConstruction = 200
    assert warned[0].filename == __file__
    with pytest.raises(RuntimeError, match="by_residual"):
        made("IVF8,SQ8", data[0]).by_residual = False


def test_a_failed_training_leaves_the_quantizer_empty(data):
    index = faiss.IndexIVFPQ(flat(), 16, 4, 4, 8)
    with pytest.raises(RuntimeError, match="256"):
        index.train(data[1])
    assert index.quantizer.ntotal == 0 and not index.is_trained


@pytest.mark.parametrize("name", NAMES)
def test_rows_that_are_not_finite_shift_no_other(data, placed, name):
    rows = data[0][:300].copy()
    rows[[3, 299], 0] = np.nan, np.inf
    index, others = made(name, data[0], placed), np.delete(np.arange(300), [3, 299])
    with pytest.warns(RuntimeWarning, match="2 of 300"):
        index.add(rows)
    index.add(data[1])
    assert index.ntotal == 340
    assert index.search(data[1], 1)[1].ravel().tolist() == list(range(300, 340))
    assert index.search(rows[others], 1)[1].ravel().tolist() == others.tolist()
    if "IVF" not in name and name != "Flat":
        with pytest.raises(RuntimeError, match="2 rows.*remove_ids"):
            faiss.serialize_index(index)
        return
    with (
        pytest.warns(RuntimeWarning, match="2 rows")
        if name.endswith("RFlat") or name == "Flat"
        else nullcontext()
    ):
        read = faiss.deserialize_index(faiss.serialize_index(index))
    assert read.ntotal == 340 and read.search(rows[others], 1)[1].ravel().tolist() == others.tolist()


@pytest.mark.parametrize("name", NAMES)
def test_an_id_map_removes_from_and_merges_any_index(data, placed, name):
    rows, ids = data[0][:600], 3 * np.arange(600)
    index = made("IDMap," + name, data[0], placed)
    other = faiss.clone_index(index)
    index.add_with_ids(rows[:300], ids[:300])
    other.add_with_ids(rows[300:], ids[300:])
    index.merge_from(other)
    assert (index.remove_ids(ids[::2]), index.ntotal, other.ntotal) == (300, 300, 0)
    for held in [index, pickle.loads(pickle.dumps(index)), copy.deepcopy(index)]:
        assert held.search(rows[1::2], 1)[1].ravel().tolist() == ids[1::2].tolist()
        assert np.abs(held.reconstruct_batch(ids[1::2]) - rows[1::2]).mean() < 0.2
        params = faiss.SearchParameters(sel=faiss.PyCallbackIDSelector(lambda id: id < 12))
        assert sorted(held.search(rows[:1], 3, params=params)[1][0]) == [-1, 3, 9]


@pytest.mark.parametrize("name", ["Flat", "HNSW8", "SQfp16", "SQfp16,RFlat"])
def test_ids_stay_row_numbers_through_any_changes(data, placed, name):
    random, index = np.random.default_rng(0), made(name, data[0], placed)
    other, rows = faiss.clone_index(index), data[0][:0]
    for turn, more in enumerate(np.split(data[0][:600], 10)):
        if turn % 3 == 2:
            other.add(more)
            other.remove_ids([0, 7])
            index.merge_from(other)
            more = np.delete(more, [0, 7], 0)
        else:
            index.add(more)
        rows = np.vstack([rows, more])
        removed = np.unique([0, len(rows) - 1, *random.integers(len(rows), size=turn * 3)])
        assert index.remove_ids(removed) == len(removed)
        rows = np.delete(rows, removed, 0)
        numbers = list(range(len(rows)))
        for held in (index, faiss.deserialize_index(faiss.serialize_index(index))):
            np.testing.assert_allclose(held.reconstruct_n(), rows, atol=0.01)
            assert held.search(rows, 1)[1].ravel().tolist() == numbers
            assert held.range_search(rows, 0.1)[2].tolist() == numbers
        span = faiss.IDSelectorRange(20, 23)
        for sel in (span, faiss.IDSelectorAnd(span, span)):
            assert sorted(index.search(rows[:1], 4, params=faiss.SearchParameters(sel=sel))[1][0]) == [
                -1,
                20,
                21,
                22,
            ]


@pytest.mark.parametrize("metric", [faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT])
@pytest.mark.parametrize("name", ["Flat", "HNSW8", "RaBitQ2", "IVF8,RaBitQ2", "IDMap,IVF8,SQ8,RFlat"])
def test_no_rows_or_queries_are_fine(data, placed, name, metric):
    index, (rows, queries) = placed(faiss.index_factory(16, name, metric)), data
    index.train(rows)

    def add(some):
        index.add_with_ids(some, np.arange(len(some))) if "IDMap" in name else index.add(some)

    for _ in range(2):
        add(rows[:0])
        index = faiss.deserialize_index(faiss.serialize_index(index))
        assert (index.search(queries, 2)[1] == -1).all() and not index.range_search(queries, 1)[0].any()
        assert index.reconstruct_n().shape == (0, 16)
        add(rows[:3])
        assert index.search(queries[:0], 2)[1].shape == (0, 2) and index.range_search(queries[:0], 1)[0] == [
            0
        ]
        assert index.remove_ids(faiss.IDSelectorAll()) == 3


def test_a_refined_range_search_gives_exact_distances(data, placed):
    index = made("IVF8,SQ4,RFlat", data[0], placed)
    index.add(data[0])
    lims, distances, ids = index.range_search(data[1], 20)
    expected = ((data[0][ids] - np.repeat(data[1], np.diff(lims).astype(int), 0)) ** 2).sum(1)
    np.testing.assert_allclose(distances, expected, rtol=1e-4)
    assert distances.max() < 20 and len(ids) > 0.8 * len(warpnear.range_search(*data, 20).ids)


def test_a_binary_index_is_pickled_and_padding_selects_nothing():
    index, rows = faiss.IndexBinaryFlat(8), np.arange(4, dtype="u1")[:, None]
    index.add(rows)
    params = faiss.SearchParameters(sel=faiss.IDSelectorBatch([-1, 3]))
    distances, ids = pickle.loads(pickle.dumps(index)).search(rows[:1], 2, params=params)
    assert (distances.tolist(), ids.tolist()) == ([[2, 2**31 - 1]], [[3, -1]])


def test_a_clone_shares_nothing(data):
    index = made("IDMap,IVF8,SQ8", data[0])
    clone = faiss.clone_index(index)
    clone.add_with_ids(data[1], np.arange(40))
    clone.index.nprobe, clone.index.cp.niter = 2, 3
    clone.index.quantizer.reset()
    assert (index.ntotal, index.index.nprobe, index.index.cp.niter, index.is_trained) == (0, 8, 10, True)


def test_a_damaged_file_is_an_error_and_a_failed_write_keeps_the_old_one(data, tmp_path):
    index, path = made("IDMap,RR16,IVF8,SQ8,RFlat", data[0]), tmp_path / "a.faiss"
    index.add_with_ids(data[1], np.arange(40))
    faiss.write_index(index, path)
    file = path.read_bytes()
    for end in [*range(0, len(file), 97), len(file) + 1]:
        with pytest.raises(RuntimeError, match="damaged"):
            faiss.deserialize_index((file + b"!")[:end])
    index.index.refine_index.add(data[1])
    with pytest.raises(RuntimeError, match="80"):
        faiss.write_index(index, path)
    assert path.read_bytes() == file and list(tmp_path.iterdir()) == [path]


def test_there_is_no_copy_for_a_card_that_is_not_there():
    with pytest.raises(RuntimeError):
        faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), 99, flat())
    assert (faiss.get_num_gpus() > 0) == (warpnear.default_device() != "cpu")


@pytest.mark.parametrize("name", NAMES)
def test_a_copy_on_a_card_answers_alike(card, data, name):
    index = made(name, data[0])
    index.add(data[0][:1_500])
    if name == "HNSW8":
        index.hnsw.efSearch = 512
    on_card = faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), 0, index)
    back = faiss.index_gpu_to_cpu(on_card)
    assert (index.getDevice(), on_card.getDevice(), back.getDevice()) == (-1, 0, -1)
    for copied in (on_card, back, faiss.deserialize_index(faiss.serialize_index(on_card))):
        np.testing.assert_allclose(copied.search(data[1], 5)[0], index.search(data[1], 5)[0], rtol=1e-3)
    on_card.add(data[0][1_500:])
    assert (on_card.ntotal, index.ntotal) == (2_000, 1_500)
    if name in ("Flat", "IVF8,Flat"):
        assert on_card._engine().device == "cuda:0"
        assert_same(on_card.search(data[1], 5)[::-1], nearest(*data, 5))


@pytest.mark.parametrize("name", [*NAMES, "IDMap,Flat", "L2norm,Flat"])
def test_rows_whose_differences_float32_loses_are_refused(name):
    rows = np.random.default_rng(1).normal(size=(400, 16))
    index = made(name, rows)

    def add(some):
        index.add_with_ids(some, np.arange(len(some))) if "IDMap" in name else index.add(some)

    with pytest.raises(RuntimeError, match="float32 loses"):
        add(rows + 1.7e9)
    with pytest.raises(RuntimeError, match="float32 loses"):
        add((rows + 1.7e9).astype(object))
    assert index.ntotal == 0
    add(rows)
    add(rows[:5].tolist())
    assert index.ntotal == 405


@pytest.mark.parametrize(
    "reopened", [lambda it: it, faiss.clone_index, lambda it: pickle.loads(pickle.dumps(it))]
)
@pytest.mark.parametrize("name", ["Flat", "HNSW8", "IVF1,Flat", "Flat,RFlat", "lists by products"])
def test_they_are_refused_one_at_a_time_and_in_a_merge(name, reopened):
    def holding(value):
        by_products = faiss.IndexIVFFlat(faiss.IndexFlatIP(1), 1, 1)
        index = by_products if name == "lists by products" else faiss.index_factory(1, name)
        index.train(np.ones((50, 1)))
        index.add([[value]])
        return index

    first, second = reopened(holding(1700000001.5)), holding(1700000002.5)
    for change in (
        lambda: first.add([[1700000002.5]]),
        lambda: first.merge_from(second),
        lambda: second.merge_from(first),
    ):
        with pytest.raises(RuntimeError, match="float32 loses"):
            change()
    first.merge_from(holding(1.8e9 + 0.5))
    assert (first.ntotal, second.ntotal) == (2, 1)


@pytest.mark.parametrize("name", ["Flat", "HNSW8", "IVF1,Flat", "IDMap,Flat"])
def test_a_merged_row_guards_against_those_of_later_merges(name):
    def holding(values):
        index, rows = faiss.index_factory(1, name), np.reshape(values, (-1, 1))
        index.train(np.ones((50, 1)))
        index.add_with_ids(rows, np.arange(len(rows))) if "IDMap" in name else index.add(rows)
        return index

    index = holding(1.7e9 + 2**20 * np.arange(1, 101))
    index.merge_from(holding(1700000001.5))
    with pytest.raises(RuntimeError, match="float32 loses"):
        index.merge_from(holding(1700000002.5))
    assert index.ntotal == 101


def test_a_transform_treats_wide_queries_as_it_did_the_rows():
    header = faiss.serialize_index(faiss.IndexFlatL2(1)).tobytes()
    shift = b"LTra" + struct.pack("<?QfQfii?", True, 1, 1.0, 1, -1.7e9, 1, 1, True)
    file = b"IxPT" + header[4:-8] + struct.pack("<i", 1) + shift + header
    index, rows = faiss.deserialize_index(np.frombuffer(file, np.uint8)), 1.7e9 + np.arange(9.0)[:, None]
    index.add(rows)
    assert index.search(rows, 1)[1].ravel().tolist() == list(range(9))
    assert index.range_search(rows, 0.5)[2].tolist() == list(range(9))


def test_wide_rows_of_any_length_are_normalized():
    index = faiss.index_factory(3, "L2norm,Flat")
    index.add(np.outer([1, 3, 7, 11], [1, 2, 3]))
    index.add([[3e300, 0, 4e300], [0, 3e-300, 4e-300]])
    wanted = [np.divide([1, 2, 3], 14**0.5)] * 4 + [[0.6, 0, 0.8], [0, 0.6, 0.8]]
    np.testing.assert_allclose(index.reconstruct_n(), wanted, rtol=1e-6)


def test_ids_may_be_whole_floats():
    index = faiss.IndexIDMap(faiss.IndexFlatL2(1))
    index.add_with_ids([[0], [1], [2]], np.array([7.0, 8.0, 9.0]))
    assert index.remove_ids(np.float32([7])) == 1
    assert index.search([[0]], 2)[1].tolist() == [[8, 9]]
    for ids in ([0.5], [np.nan], np.float32([2**24 + 1])):
        with pytest.raises(TypeError, match="whole number"):
            index.add_with_ids([[0]], ids)


def test_calls_without_an_index_keep_those_differences_or_refuse():
    rows = np.random.default_rng(1).normal(size=(400, 16)) + 1.7e9
    assert_same(faiss.knn(rows[:9], rows, 5)[::-1], nearest(rows, rows[:9], 5))
    by_products = faiss.index_factory(16, "IVF2,Flat", faiss.METRIC_INNER_PRODUCT)
    by_products.train(rows - 1.7e9)
    for call in (faiss.Kmeans(16, 2).train, by_products.add):
        with pytest.raises(RuntimeError, match="float32 loses"):
            call(rows)
