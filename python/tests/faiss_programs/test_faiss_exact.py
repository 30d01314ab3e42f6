"""Programs whose every result must be Faiss's. Each runs under both modules."""

import pickle

import numpy as np
import pytest
import warpnear.faiss

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def by_id(found):
    """A range search's results, which Faiss leaves in any order."""
    lims, distances, ids = found
    order = np.lexsort([ids, np.repeat(np.arange(len(lims) - 1), np.diff(lims).astype(int))])
    assert len(ids) > len(lims)
    return lims, distances[order], ids[order]


@program
def flat_searches_pad_and_renumber(faiss, placed, base, queries):
    for index in map(
        placed, [faiss.IndexFlatL2(16), faiss.IndexFlatIP(16), faiss.IndexFlat(16, faiss.METRIC_L1)]
    ):
        yield index.is_trained, index.d, index.metric_type, index.code_size
        index.add(base[:3].astype(float))
        if index.metric_type != faiss.METRIC_L1:
            yield index.search(queries, 5)
        index.add(base[3:])
        yield index.ntotal, index.search(queries, 10), index.assign(queries, 2)
        yield (
            index.remove_ids(np.array([0, 5, 5, -1, 99_999])),
            index.remove_ids(faiss.IDSelectorRange(10, 900)),
        )
        index.add(queries[:5])
        yield index.ntotal, index.search(queries, 10), index.reconstruct(4), index.reconstruct_n(7, 9)
        yield index.reconstruct_n(), index.reconstruct_batch([9, 1]), index.search_and_reconstruct(queries, 2)
        index.reset()
        index.add(queries)
        yield index.ntotal, index.search(base[:9], 1)


@program
def results_go_into_the_callers_arrays(faiss, placed, base, queries):
    index, distances, ids = placed(faiss.IndexFlatL2(16)), np.empty((40, 3), "f4"), np.empty((40, 3), "i8")
    index.add(base)
    index.search(queries, 3, D=distances, I=ids)
    yield distances, ids


@program
def a_radius_is_exclusive(faiss, placed, base, queries):
    base, queries = base.round(), queries[:9].round()
    for index, radius in [(faiss.IndexFlatL2(16), 24), (faiss.IndexFlatIP(16), 25)]:
        index = placed(index)
        index.add(base)
        yield by_id(index.range_search(queries, radius))
        params = faiss.SearchParameters(sel=faiss.IDSelectorRange(0, 1_500))
        yield by_id(index.range_search(queries, radius, params=params))
        yield index.range_search(queries, 0 if radius == 24 else 1e9)


@program
def an_id_map_has_the_callers_ids(faiss, placed, base, queries):
    for kind in [faiss.IndexIDMap, faiss.IndexIDMap2]:
        index, ids = placed(kind(faiss.IndexFlatL2(16))), 2**40 - 7 * np.arange(2_000)
        index.add_with_ids(base[:2], ids[:2])
        yield index.search(queries, 3)
        index.add_with_ids(base[2:], ids[2:])
        index.add_with_ids(queries[:2], ids[[5, 5]])
        yield index.search(queries, 5), index.remove_ids(ids[::5]), index.ntotal, index.index.ntotal
        yield index.search(queries, 5), by_id(index.range_search(queries, 20))
        yield faiss.vector_to_array(index.id_map), index.id_map.at(3), index.id_map.size()
        yield index.search(queries, 5, params=faiss.SearchParameters(sel=faiss.IDSelectorBatch(ids[:50])))
    yield index.reconstruct(int(ids[7]))


@program
def selectors_choose_rows(faiss, placed, base, queries):
    ids, bits = np.arange(0, 2_000, 7), np.packbits(np.arange(1_000) % 3 == 0, bitorder="little")
    batch, span, array = (
        faiss.IDSelectorBatch(ids),
        faiss.IDSelectorRange(100, 900),
        faiss.IDSelectorArray(ids),
    )
    selectors = [batch, span, array, faiss.IDSelectorAll(), faiss.IDSelectorRange(-5, 2**40)]
    selectors += [faiss.IDSelectorBitmap(bits), faiss.IDSelectorBatch(4, faiss.swig_ptr(ids))]
    selectors += [
        kind(batch, span) for kind in (faiss.IDSelectorAnd, faiss.IDSelectorOr, faiss.IDSelectorXOr)
    ]
    selectors += [faiss.IDSelectorNot(sel) for sel in selectors[:2] + selectors[-1:]]
    flat, ivf = (placed(faiss.index_factory(16, name)) for name in ("Flat", "IVF8,Flat"))
    ivf.train(base)
    for rows in [base[:1_000], base[1_000:]]:
        flat.add(rows)
        ivf.add(rows)
        for sel in selectors:
            yield sel.is_member(105), flat.search(queries, 6, params=faiss.SearchParameters(sel=sel))
            yield ivf.search(queries, 6, params=faiss.SearchParametersIVF(sel=sel, nprobe=8))
    bits[:60] = 0
    yield flat.search(queries, 6, params=faiss.SearchParameters(sel=selectors[5]))
    yield ivf.remove_ids(selectors[-1]), flat.remove_ids(selectors[5]), flat.search(queries, 3)


@program
def lists_around_given_centroids_are_the_same(faiss, placed, base, queries):
    metrics = faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT
    for quantizer_metric, metric in [(first, second) for first in metrics for second in metrics]:
        quantizer = faiss.IndexFlat(16, quantizer_metric)
        quantizer.add(base[:12])
        index = placed(faiss.IndexIVFFlat(quantizer, 16, 12, metric))
        yield index.is_trained, index.nlist, index.nprobe
        index.train(base)
        index.add(base[:1_000])
        index.add_with_ids(base[1_000:], np.arange(1_000) + 2**33)
        yield index.ntotal, index.search(queries, 10), index.search(queries[:2], 2_000)[1] == -1
        index.nprobe = 3
        yield index.remove_ids(np.arange(-1, 500)), index.ntotal, by_id(index.range_search(queries, 22))
        index.add(queries[:3])
        index.set_direct_map_type(faiss.DirectMap.Hashtable)
        yield index.search(queries, 10), index.reconstruct(2**33 + 4), index.reconstruct_n(600, 5)
        index.reset()
        yield index.ntotal, index.is_trained, index.search(queries, 1)


@program
def a_quantizer_may_be_filled_later_or_shared(faiss, placed, base, queries):
    index = placed(faiss.IndexIVFFlat(faiss.IndexFlatL2(16), 16, 12))
    yield index.is_trained
    index.quantizer.add(base[:12])
    index.is_trained = True
    index.add(base)
    yield index.search(queries, 5)
    index.quantizer.reset()
    index.quantizer.add(base[:12][::-1])
    yield index.search(queries, 5)
    second = faiss.IndexIVFScalarQuantizer(index.quantizer, 16, 12, faiss.ScalarQuantizer.QT_8bit)
    second.train(base)
    second.add(base)
    yield second.search(queries, 5), faiss.vector_to_array(second.sq.trained), second.code_size


@program
def merging_moves_rows(faiss, placed, base, queries):
    for name, add_id in [
        ("Flat", 0),
        ("IDMap2,Flat", 5),
        ("IVF8,Flat", 1_000),
        ("RR16,Flat", 0),
        ("SQ8", 0),
    ]:
        first = placed(faiss.index_factory(16, name))
        first.train(base)
        if ivf := faiss.try_extract_index_ivf(first):
            ivf.nprobe = 8
        second = faiss.clone_index(first)
        for index, part in [(first, slice(1_000)), (second, slice(1_000, None))]:
            if name.startswith("IDMap"):
                index.add_with_ids(base[part], 10 * np.arange(2_000)[part])
            else:
                index.add(base[part])
        first.merge_from(second, add_id)
        yield first.ntotal, second.search(queries, 1), first.search(queries, 5)
        yield pickle.loads(pickle.dumps(first)).search(queries, 5)


@program
def refining_ranks_exactly(faiss, placed, base, queries):
    index = placed(faiss.IndexRefineFlat(faiss.index_factory(16, "IVF8,SQ4")))
    index.train(base)
    index.add(base)
    params = faiss.IndexRefineSearchParameters(
        k_factor=20, base_index_params=faiss.SearchParametersIVF(nprobe=8)
    )
    yield index.k_factor, index.search(queries, 5, params=params), index.reconstruct(3)
    faiss.ParameterSpace().set_index_parameters(index, "nprobe=8,k_factor_rf=20")
    yield index.k_factor, faiss.extract_index_ivf(index).nprobe, index.search(queries, 5)


@program
def bits_are_counted(faiss, placed, base, queries):
    index, (rows, asked) = placed(faiss.IndexBinaryFlat(16)), (np.packbits(x > 0, 1) for x in (base, queries))
    index.add(rows[:2])
    yield index.d, index.code_size, index.search(asked, 3)[0]
    index.add(rows[2:])
    yield index.remove_ids(np.arange(0, 2_000, 3)), index.ntotal, index.search(asked, 9)[0]
    yield by_id(index.range_search(asked, 3)), index.reconstruct(5), index.reconstruct_n(2, 4)
    yield faiss.serialize_index_binary(index)
    yield faiss.deserialize_index_binary(faiss.serialize_index_binary(index)).search(asked, 9)[0]


@program
def functions_need_no_index(faiss, placed, base, queries):
    yield faiss.knn(queries, base, 5), faiss.knn(queries, base[:3], 5, faiss.METRIC_INNER_PRODUCT)
    faiss.normalize_L2(rows := np.vstack([base, np.zeros((1, 16), "f4")]))
    yield rows


@program
def kmeans_moves_given_centroids(faiss, placed, base, queries):
    faiss.normalize_L2(unit := base.copy())
    for rows, is_spherical in [(base, False), (unit, True)]:
        kmeans = faiss.Kmeans(16, 10, niter=4, spherical=is_spherical)
        kmeans.index = placed(kmeans.index)
        kmeans.train(rows, init_centroids=rows[:10])
        yield kmeans.centroids, kmeans.assign(queries), kmeans.index.search(queries, 2), kmeans.obj.shape


def assert_alike(ours, theirs):
    if isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    elif np.asarray(theirs).dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("run", PROGRAMS)
def test_a_program_gives_what_it_does_under_faiss(real, placed, data, run):
    for ours, theirs in zip(run(warpnear.faiss, placed, *data), run(real, placed, *data), strict=True):
        assert_alike(ours, theirs)
