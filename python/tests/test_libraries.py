"""PyTorch, CuPy and JAX, where they are installed. The tests that take `card` need a GPU."""

import subprocess
import sys

import numpy as np
import pytest
import warpnear
from reference import assert_same, nearest
from test_arrays import EXPECTED, WHOLE


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "uint8", "int8"])
def test_tensors_come_back_on_their_device(torch, place, dtype):
    rows = torch.tensor(WHOLE, dtype=getattr(torch, dtype), device=place, requires_grad="float" in dtype)
    for base in [rows, rows.T.contiguous().T, torch.hstack([rows, rows])[:, 8:], WHOLE]:
        for device in [None, "cpu"]:
            found = warpnear.search(base, rows[:9], 4, device=device)
            assert found.ids.device == found.distances.device == rows.device
            assert_same([array.cpu().numpy() for array in found], EXPECTED)


def test_doubles_far_from_zero_are_centred(torch, place):
    rows = torch.tensor(WHOLE + 1.7e9, device=place)
    found = warpnear.search(rows, rows[:9], 4)
    assert found.ids.device == rows.device
    assert_same([array.cpu().numpy() for array in found], EXPECTED)
    centroids = warpnear.kmeans(rows, 1).centroids
    assert centroids.device == rows.device
    np.testing.assert_allclose(centroids.cpu().numpy()[0] - 1.7e9, WHOLE.mean(0), atol=1e-3)
    with pytest.raises(ValueError, match="float32"):
        warpnear.IvfIndex.build(rows)


def test_every_call_takes_tensors(torch, place, data):
    base, queries = (torch.tensor(array, device=place) for array in data)
    ids = torch.arange(2_000, dtype=torch.int32, device=place)
    index, quantizer = warpnear.IvfIndex.build(base, ids), warpnear.Quantizer.train(base, "f16")
    assert place == "cpu" or index.device == place
    exact = nearest(*data, 3)[0]
    results = [
        (index.search(queries, 3, probes=99, filter=warpnear.Filter.allow(ids)).ids, exact),
        (warpnear.CagraIndex.build(base, ids).search(queries, 3, width=500).ids, exact),
        (warpnear.refine(base, queries, ids.expand(40, -1), 3).ids, exact),
        (index.reconstruct(ids[5:9]), data[0][5:9]),
        (index.range_search(base[:3], 0).ids, [0, 1, 2]),
        (warpnear.knn_graph(queries, 3, include_self=True).ids, nearest(data[1], data[1], 3)[0]),
        (warpnear.kmeans(queries, 1).labels, np.zeros(40)),
        (quantizer.decode(quantizer.encode(queries)), data[1].astype("f2")),
        (index.search(queries[:0], 3).ids, np.empty((0, 3))),
    ]
    for result, expected in results:
        assert result.device == base.device
        np.testing.assert_array_equal(result.cpu().numpy(), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("device", [None, "cpu"])
def test_queries_that_are_not_finite_are_counted_wherever_they_are(torch, place, data, device):
    index = warpnear.FlatIndex.build(torch.tensor(data[0], device=place), device=device)
    queries = torch.tensor(data[1], device=place)
    spoiled = queries.clone()
    spoiled[[3, 39], [0, 15]] = torch.tensor([np.nan, np.inf], device=place)
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="^2 of 40 queries"):
            assert index.search(spoiled, 3).ids[39].tolist() == [-1] * 3
        with pytest.raises(ValueError, match="dimension"):
            index.search(spoiled[:, :5], 3)
        assert index.search(queries, 3).ids.min() >= 0


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_a_search_waits_for_the_work_that_makes_its_queries(torch, card, on_side_stream):
    base = torch.tensor(WHOLE, dtype=torch.float32, device="cuda")
    queries = torch.zeros_like(base[:9])
    warpnear.search(base, queries, 4)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else torch.cuda.default_stream()):
        torch.cuda._sleep(200_000_000)
        queries.copy_(base[:9])
        assert_same([array.cpu().numpy() for array in warpnear.search(base, queries, 4)], EXPECTED)


def test_results_do_not_overwrite_memory_that_a_stream_still_reads(torch, card):
    base = torch.tensor(WHOLE, dtype=torch.float32, device="cuda")
    index = warpnear.IvfIndex.build(base, lists=1)
    with torch.cuda.stream(torch.cuda.Stream()):
        first = index.search(base[:9], 4)
        kept, address = torch.empty_like(first.ids), first.ids.data_ptr()
        torch.cuda._sleep(200_000_000)
        kept.copy_(first.ids)
        del first
        assert index.search(base[9:18], 4).ids.data_ptr() == address
        np.testing.assert_array_equal(kept.cpu().numpy(), EXPECTED[0])


def test_queries_of_any_layout_and_k_of_any_kind(torch, place):
    rows = torch.tensor(WHOLE, dtype=torch.float32, device=place)
    for queries in [
        rows[:9].T.contiguous().T,
        torch.hstack([rows, rows])[:9, 8:],
        torch.nn.Parameter(rows[:9]),
    ]:
        assert_same([array.cpu().numpy() for array in warpnear.search(rows, queries, 4)], EXPECTED)
    for k in [0, np.int8(3)]:
        assert warpnear.search(rows, rows[:9], k).ids.shape == (9, k)
    assert warpnear.search(rows, rows[0], 4).ids.tolist() == EXPECTED[0][0].tolist()
    with pytest.raises(ValueError, match="two axes"):
        warpnear.search(rows, rows[None], 4)


def test_tensors_count_by_their_values_and_not_their_memory(torch, place):
    rows = torch.tensor(WHOLE, dtype=torch.float32, device=place)
    negated, numbers = torch._neg_view(-rows), torch._neg_view(-torch.arange(300, device=place))
    index = warpnear.FlatIndex.build(negated, numbers)
    for found in [
        warpnear.search(negated, rows[:9], 4),
        warpnear.search(rows, negated[:9], 4),
        index.search(negated[:9], 4),
    ]:
        assert_same([array.cpu().numpy() for array in found], EXPECTED)
    zeros = torch._efficientzerotensor((2, 8), device=place)
    assert_same(
        [array.cpu().numpy() for array in index.search(zeros, 4)], nearest(WHOLE, np.zeros((2, 8)), 4)
    )
    with pytest.raises(TypeError, match="sparse"):
        warpnear.search(rows.to_sparse(), rows, 1)
    with pytest.raises(TypeError, match="sparse"):
        warpnear.search(rows, rows.to_sparse(), 1)


def test_tensors_on_a_card_are_not_copied(torch, card):
    base = torch.randn(100_000, 64, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    warpnear.search(base, base[:10], 4)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < base.nbytes / 100


def test_cupy_arrays_come_back(card):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        rows = cupy.asarray(WHOLE)
        for base in [rows, cupy.asfortranarray(rows.astype("f4")), rows.astype("u1")]:
            assert_same([array.get() for array in warpnear.search(base, rows[:9], 4)], EXPECTED)
        assert warpnear.range_search(rows, rows[:2], 0).ids.get().tolist() == [0, 1]


def test_jax_arrays_come_back_unless_ids_would_be_cut():
    jax = pytest.importorskip("jax")
    for dtype in ["float32", "bfloat16", "int32"]:
        rows = jax.numpy.asarray(WHOLE, dtype)
        found = warpnear.IvfIndex.build(rows, jax.numpy.arange(300), lists=1).search(rows[:9], 4)
        assert isinstance(found.ids, jax.Array) and found.ids.device == rows.device
        assert_same(found, EXPECTED)
    with pytest.raises(OverflowError, match="32-bit"):
        warpnear.IvfIndex.build(WHOLE, np.arange(300) + 2**40).search(rows, 1)


def test_jax_arrays_may_lie_on_several_devices():
    pytest.importorskip("jax")
    # JAX counts its devices once for a process.
    program = """
import jax, numpy as np, warpnear
jax.config.update("jax_num_cpu_devices", 2)
rows = np.random.default_rng(0).integers(100, size=(64, 8))
mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ["x"])
for dtype, axes in [("float32", ["x"]), ("bfloat16", [None, "x"]), ("int32", [])]:
    spread = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
    sharded = jax.device_put(jax.numpy.asarray(rows, dtype), spread)
    found = warpnear.search(sharded, sharded, 3)
    assert isinstance(found.ids, jax.Array)
    np.testing.assert_array_equal(found.ids, warpnear.search(rows, rows, 3).ids)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("kind", [warpnear.IvfIndex, warpnear.CagraIndex])
@pytest.mark.parametrize(("first", "second"), [("cuda:0", "cpu"), ("cpu", "cuda:0")])
def test_a_file_from_one_device_loads_on_the_other(card, data, tmp_path, kind, first, second):
    index = kind.build(data[0], device=first)
    index.save(tmp_path / "a.index")
    loaded = warpnear.load(tmp_path / "a.index", device=second)
    effort = {"probes": 4} if kind is warpnear.IvfIndex else {"width": 256}
    assert loaded.device == second
    assert_same(loaded.search(data[1], 5, **effort), index.search(data[1], 5, **effort))
