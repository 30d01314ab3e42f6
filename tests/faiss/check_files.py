"""Checks index files against faiss-cpu, through the command line: python check_files.py PATH_OF_WARPNEAR

Files that Faiss wrote must give its results here, and files exported here must give ours in Faiss. A file
that is changed here must keep its type.
"""

import itertools
import json
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import faiss
import numpy as np
from sides import DIRECT_STARTS, SCALARS, recall

PROGRAM = Path(sys.argv[1]).resolve()
ROWS, DIM, LISTS, PROBES, K = 1_500, 24, 12, 3, 10
METRICS = {"l2": faiss.METRIC_L2, "ip": faiss.METRIC_INNER_PRODUCT, "l1": faiss.METRIC_L1}
PRODUCTS = ["pq6", "pq12x4", "pq8x5", "pq4x6", "pq3x7"]
IDS = np.random.default_rng(1).permutation(ROWS) * 7 + 5_000_000_000


def data(codec="flat"):
    """Rows and queries that the codec can hold, which are saved too."""
    random = np.random.default_rng(0)
    vectors = random.normal(size=(30, DIM))[random.integers(30, size=ROWS + 50)] + random.normal(
        size=(ROWS + 50, DIM)
    )
    if codec in DIRECT_STARTS:
        vectors = np.clip(np.round(vectors * 20 + 128), 0, 255) + DIRECT_STARTS[codec]
    base, queries = np.split(vectors.astype("f4"), [ROWS])
    np.save("base.npy", base), np.save("queries.npy", queries), np.save("ids.npy", IDS)
    return base, queries


def run(line, status=0):
    done = subprocess.run([PROGRAM, *line.split()], capture_output=True, text=True)
    assert done.returncode == status, f"{line}: {done.stderr}"
    return done.stderr


def facts(index):
    return json.loads(subprocess.check_output([PROGRAM, "info", "--json", index], stderr=subprocess.DEVNULL))


def ours(index, options=""):
    run(f"search {index} queries.npy -k {K} -o out {options}")
    return np.load("out/distances.npy"), np.load("out/ids.npy")


def assert_same(name, found, expected):
    """The same distances, and the same ids but among near ties."""
    (distances, ids), (their_distances, their_ids) = found, expected
    real = their_ids != -1
    np.testing.assert_array_equal(ids != -1, real, name)
    slack = 1e-4 * np.abs(their_distances[real]).max(initial=0)
    np.testing.assert_allclose(distances[real], their_distances[real], rtol=0, atol=slack, err_msg=name)
    for query, rank in np.argwhere(ids != their_ids):
        tied = np.abs(their_distances[query] - their_distances[query, rank]) <= slack
        assert tied[-1] or ids[query, rank] in their_ids[query, tied], f"{name}: query {query}, rank {rank}"


def in_our_units(metric, found):
    distances, ids = found
    return {"cosine": 1 - distances, "euclidean": np.sqrt(np.abs(distances))}.get(metric, distances), ids


def faiss_ivf(codec, metric, residual):
    coarse = faiss.IndexFlat(DIM, metric)
    if codec == "flat":
        return faiss.IndexIVFFlat(coarse, DIM, LISTS, metric)
    if codec in SCALARS:
        return faiss.IndexIVFScalarQuantizer(coarse, DIM, LISTS, SCALARS[codec], metric, residual)
    index = faiss.index_factory(DIM, f"IVF{LISTS},PQ{codec[2:]}np", metric)
    index.by_residual, index.pq.cp.niter = residual, 3
    return index


def check_import(name, index, codec="flat", ids=None, metric=None, prepare=None):
    """As the file is, as our own file, and once more as Faiss's."""
    base, queries = data(codec)
    index.train(base)
    index.add(base) if ids is None else index.add_with_ids(base, ids)
    if (inverted := faiss.try_extract_index_ivf(index)) is not None:
        inverted.nprobe = PROBES
    if prepare:
        prepare(index)
    faiss.write_index(index, "theirs.faiss")
    expected = index.search(queries, K)
    assert_same(name, ours("theirs.faiss"), in_our_units(metric, expected))
    run("import theirs.faiss -o ours.index")
    if "RFlat" in name:
        assert_same(f"{name}, as our own file", ours("ours.index"), in_our_units(metric, expected))
    else:
        run(f"export ours.index -o again.faiss --probes {PROBES}")
        assert_same(f"{name}, exported again", faiss.read_index("again.faiss").search(queries, K), expected)


def check_imports():
    for codec, metric, residual in itertools.product([*SCALARS, *PRODUCTS], ["l2", "ip"], [True, False]):
        check_import(f"{codec} {metric} {residual}", faiss_ivf(codec, METRICS[metric], residual), codec, IDS)
    for metric, number in METRICS.items():
        check_import(f"Flat {metric}", faiss.IndexFlat(DIM, number))
        check_import(f"IVF-Flat {metric}", faiss_ivf("flat", number, False), ids=IDS)
    wrapped = ["IDMap,Flat", "IDMap2,IVF12,SQ8", "IDMap,RR24,IVF12,Flat", "IVF12,SQ4,RFlat"]
    wrapped += ["PCA9,IVF12,SQ6,RFlat", "SQ4,RFlat"]
    transformed = ["PCA9,IVF12,SQ4", "PCAW9,Flat", "RR24,IVF12,PQ6x4np", "L2norm,IVF12,SQ8"]
    factories = [*wrapped, *transformed, "SQ6", "PQ6x4np", "IVF12,PQ6x4", "IVF12_HNSW8,Flat"]
    for factory, metric in itertools.product(factories, ["l2", "ip"]):
        index = faiss.index_factory(DIM, factory, METRICS[metric])
        check_import(f"{factory} {metric}", index, ids=IDS if factory.startswith("IDMap") else None)
    for factory in ["OPQ6,IVF12,PQ6x4np", "OPQ4_16,IVF12,PQ4x4np"]:
        index = faiss.index_factory(DIM, factory)
        rotation = faiss.downcast_VectorTransform(index.chain.at(0))
        rotation.niter, rotation.niter_pq_0 = 2, 2
        check_import(factory, index)
    refined = faiss.index_factory(DIM, "IVF12,PQ6x4np,RFlat")
    refined.k_factor = 3
    check_import("RFlat in an IDMap", faiss.IndexIDMap(refined), ids=IDS)
    for factory in ["L2norm,Flat", "L2norm,IVF12,Flat"]:
        check_import(factory, faiss.index_factory(DIM, factory, METRICS["ip"]), metric="cosine")
    changes = {
        "an array as direct map": lambda index: index.make_direct_map(),
        "a hash as direct map": lambda index: index.set_direct_map_type(faiss.DirectMap.Hashtable),
        "sparse lists": lambda index: index.remove_ids(np.arange(4, ROWS)),
        "no rows": lambda index: index.reset(),
    }
    for name, prepare in changes.items():
        check_import(name, faiss.index_factory(DIM, "IVF12,Flat"), prepare=prepare)


def check_rabitq():
    """Faiss's estimates for unrounded queries, and its recall for rows that are added here."""
    base, queries = data()
    factories = [f"IVF12,RaBitQ{bits}" for bits in ["", *range(2, 9)]] + ["RaBitQ", "RaBitQ5"]
    for factory, metric in itertools.product([*factories, "PCAR21,IVF12,RaBitQ3"], ["l2", "ip"]):
        name, index = f"{factory} {metric}", faiss.index_factory(DIM, factory, METRICS[metric])
        index.train(base)
        faiss.write_index(index, "empty.faiss")
        index.add(base)
        inverted = faiss.try_extract_index_ivf(index)
        holder = index if inverted is None else faiss.downcast_index(inverted)
        if inverted is not None:
            holder.nprobe = PROBES
        faiss.write_index(index, "theirs.faiss")
        assert "qb of 4" in run("import theirs.faiss -o ours.index"), name
        holder.qb = 0
        # For fewer results than rows, Faiss rules some out by their signs alone.
        distances, ids = (part[:, :K] for part in index.search(queries, ROWS))
        for file in ["theirs.faiss", "ours.index"]:
            assert_same(name, ours(file), (distances.clip(min=0) if metric == "l2" else distances, ids))
        assert "cannot express rq" in run("export ours.index -o again.faiss", status=1), name
        assert "RaBitQ factors" in run("add theirs.faiss queries.npy", status=1), name
        if factory in ["IVF12,RaBitQ", "IVF12,RaBitQ4", "RaBitQ5"] and metric == "l2":
            run("import empty.faiss -o filled.index")
            run("add filled.index base.npy")
            truth = faiss.knn(queries, base, K)[1]
            added = ours("filled.index", f"--probes {PROBES}")[1]
            hits = [faiss.eval_intersection(found.copy(), truth) for found in [added, ids]]
            assert hits[0] >= hits[1] - 0.02 * truth.size, f"{name}: {hits}"


def check_exports():
    build = f"build base.npy -o a.index --ids ids.npy --lists {LISTS}"
    cases = itertools.product(["flat", *SCALARS, *PRODUCTS, "rpq6x4", "opq6x4"], ["l2", "ip", "cosine"], [""])
    more = [
        ("flat", "l1", ""),
        ("flat", "euclidean", ""),
        ("sq8", "l2", "--no-residual"),
        ("pq6", "ip", "--no-residual"),
    ]
    for codec, metric, options in [*cases, *more]:
        if metric == "cosine" and codec in DIRECT_STARTS:
            continue
        _, queries = data(codec)
        run(f"{build} --codec {codec} --metric {metric} {options}")
        run(f"export a.index -o a.faiss --probes {PROBES}")
        index = faiss.read_index("a.faiss")
        found = (
            by_angle(index, queries) if metric == "cosine" and codec != "flat" else index.search(queries, K)
        )
        name = f"export of {codec} {metric} {options}"
        assert_same(name, in_our_units(metric, found), ours("a.index", f"--probes {PROBES}"))


def by_angle(index, queries):
    """Faiss takes a decoded row to be of unit length, where we divide by the length that it has."""
    products, ids, rows = index.search_and_reconstruct(queries, ROWS)
    cosines = np.where(ids == -1, -np.inf, products / np.linalg.norm(rows, axis=2))
    order = np.argsort(-cosines)[:, :K]
    return np.take_along_axis(cosines, order, 1), np.take_along_axis(ids, order, 1)


def check_graphs():
    base, queries = data()
    np.save("gone.npy", IDS[:100])
    for metric, options in itertools.product(["l2", "ip", "cosine", "l1"], ["--degree 15", "--ids ids.npy"]):
        run(f"build base.npy -o a.index --kind cagra --metric {metric} {options}")
        run("remove a.index gone.npy")
        run("export a.index -o a.faiss --width 400")
        index = faiss.read_index("a.faiss")
        found = in_our_units(metric, index.search(queries, K))
        assert_same(f"HNSW {metric} {options}", found, ours("a.index", "--width 400"))
        assert_same(f"HNSW {metric} {options}, read again", ours("a.faiss", "--width 400"), found)
    run("build base.npy -o a.index --kind cagra")
    run("export a.index -o a.faiss")
    index = faiss.read_index("a.faiss")
    index.add(queries)
    np.testing.assert_array_equal(index.search(queries, 1)[1].ravel(), ROWS + np.arange(len(queries)))
    for rows in [0, 1, 3]:
        np.save("few.npy", base[:rows])
        run("build few.npy -o a.index --kind cagra")
        run("export a.index -o a.faiss")
        assert_same(f"HNSW of {rows} rows", faiss.read_index("a.faiss").search(queries, K), ours("a.index"))


def check_their_graphs():
    """A graph stays one, and finds what Faiss does at the same width, or at the file's own."""
    random = np.random.default_rng(2)
    spread = random.normal(size=(5_300, DIM)) * 0.8 ** np.sqrt(np.arange(DIM))
    sets = {
        "spread": spread,
        "clustered": 0.1 * spread + random.normal(size=(250, DIM))[np.arange(5_300) % 250],
    }
    sets["copied"] = np.vstack([spread[:1].repeat(1_000, 0), spread[1_000:]])
    cases = [(name, "HNSW6", "l2") for name in sets] + [
        ("spread", "HNSW6", metric) for metric in ["ip", "l1"]
    ]
    cases += [("spread", f"HNSW6,{codec}", "l2") for codec in ["SQ8", "SQfp16", "PQ12x4np", "SQ4,RFlat"]]
    for name, factory, metric in [*cases, ("spread", "IDMap,L2norm,HNSW6", "ip")]:
        base, queries = np.split(sets[name].astype("f4"), [5_000])
        np.save("queries.npy", queries)
        index = graph = faiss.index_factory(DIM, factory, METRICS[metric])
        while not hasattr(graph, "hnsw"):
            graph = faiss.downcast_index(graph.index if hasattr(graph, "index") else graph.base_index)
        index.train(base)
        is_mapped = factory.startswith("IDMap")
        index.add_with_ids(base, np.arange(5_000) + 7) if is_mapped else index.add(base)
        stored = base if "RFlat" in factory else graph.reconstruct_n()
        truth = faiss.knn(queries, stored, K, METRICS[metric])[1] + 7 * is_mapped
        for width, options in [(24, "--width 24"), (200, "")]:
            graph.hnsw.efSearch = width
            faiss.write_index(index, "theirs.faiss")
            found = [
                recall(ids, truth) for _, ids in [ours("theirs.faiss", options), index.search(queries, K)]
            ]
            assert found[0] >= found[1] - 0.01, f"{factory} {metric} on {name} rows at {width}: {found}"
        run("import theirs.faiss -o ours.index")
        assert [facts("ours.index")[key] for key in ["kind", "degree", "least_width"]] == ["cagra", 12, 200]
        assert "HNSW levels" in run("add theirs.faiss queries.npy", status=1)

    base, queries = data()
    index = faiss.IndexHNSWCagra(DIM, 8)
    index.hnsw.efSearch, index.hnsw.efConstruction = ROWS, 50
    index.add(base)
    file = faiss.serialize_index(index).tobytes()
    # Faiss 1.10 and 1.11 had no numeric type there.
    for tag, rest in [(b"IHc2", file[4:]), (b"IHNc", file[4:43] + file[47:])]:
        Path("theirs.faiss").write_bytes(tag + rest)
        assert_same(str(tag), ours("theirs.faiss"), faiss.read_index("theirs.faiss").search(queries, K))
        assert "efConstruction of 50" in run("info theirs.faiss") and facts("theirs.faiss")["kind"] == "cagra"
    index = faiss.index_factory(DIM, "PCA9,HNSW8")
    index.train(base)
    index.add(base)
    faiss.write_index(index, "theirs.faiss")
    assert "searched exactly" in run("info theirs.faiss")


def check_fast_scan():
    """Faiss rounds its tables, so the reference is its plain index of the same codes."""
    base, queries = data()
    for codes, block, metric, residual in [(6, 32, "l2", True), (3, 64, "ip", True), (12, 96, "l2", False)]:
        plain = faiss_ivf(f"pq{codes}x4", METRICS[metric], residual)
        plain.nprobe = PROBES
        alone = faiss.IndexPQ(DIM, codes, 4, METRICS[metric])
        for index, blocked in [(plain, faiss.IndexIVFPQFastScan), (alone, faiss.IndexPQFastScan)]:
            index.train(base)
            index.add_with_ids(base, IDS) if index is plain else index.add(base)
            fast = blocked(index, block)
            if index is plain:
                fast.nprobe = PROBES
            faiss.write_index(fast, "theirs.faiss")
            assert_same(f"{blocked.__name__} {codes}", ours("theirs.faiss"), index.search(queries, K))
            assert "fast-scan blocks" in run("add theirs.faiss queries.npy", status=1)


def check_settings():
    """The tags of older releases, and the notes on what is left out."""
    base, queries = data()
    index = faiss.index_factory(DIM, "PCA9,PQ3x8np")
    faiss.downcast_index(index.index).pq.cp.min_points_per_centroid = 1
    index.train(base)
    index.add(base)
    file = faiss.serialize_index(index).tobytes()
    at = file.index(b"Pcam")
    power, rotates, bins = file[at + 4 : at + 8], file[at + 12 : at + 13], file[at + 13 : at + 17]
    for older in [b"PcAm" + power + rotates + bins, b"PCAm" + power + rotates]:
        Path("theirs.faiss").write_bytes(file[:at] + older + file[at + 17 :])
        assert_same(str(older[:4]), ours("theirs.faiss"), faiss.read_index("theirs.faiss").search(queries, K))
    assert run("info theirs.faiss") == ""
    faiss.downcast_index(index.index).search_type = faiss.IndexPQ.ST_polysemous
    faiss.write_index(index, "theirs.faiss")
    assert "search_type of ST_polysemous:" in run("info theirs.faiss")


def anatomy(owner):
    """The classes of an index and of its parts, and the settings that a rewrite could lose."""
    index = faiss.downcast_index(owner)
    parts = [type(index).__name__, index.d, index.metric_type, index.ntotal]
    parts += [getattr(index, name, None) for name in ["nprobe", "by_residual", "polysemous_ht"]]
    if hasattr(index, "sq"):
        parts += [index.sq.qtype, index.sq.rangestat]
    if hasattr(index, "chain"):
        parts += [type(faiss.downcast_VectorTransform(index.chain.at(i))) for i in range(index.chain.size())]
    return parts + [anatomy(getattr(index, name)) for name in ["index", "quantizer"] if hasattr(index, name)]


def check_change(name, index, codec="flat"):
    """After `add` and `remove`, the file is what Faiss would have made of it."""
    base, queries = data(codec)
    index.train(base)
    inverted = faiss.try_extract_index_ivf(index)
    has_ids = "IDMap" in name or inverted is not None
    if inverted is not None:
        inverted.nprobe = PROBES
    old, gone = ROWS - 200, IDS[5:900:9] if has_ids else np.arange(ROWS - 20, ROWS)
    index.add_with_ids(base[:old], IDS[:old]) if has_ids else index.add(base[:old])
    faiss.write_index(index, "theirs.faiss")
    np.save("more.npy", base[old:]), np.save("more-ids.npy", IDS[old:]), np.save("gone.npy", gone)
    if not has_ids:
        before = Path("theirs.faiss").read_bytes()
        np.save("first.npy", [0]), np.save("row.npy", base[:1])
        for line in ["remove theirs.faiss first.npy", "add theirs.faiss more.npy --ids more-ids.npy"]:
            assert "no IDMap" in run(line, status=1), name
        assert Path("theirs.faiss").read_bytes() == before, name
        run("add theirs.faiss row.npy --ids first.npy --replace")
    run("add theirs.faiss more.npy" + " --ids more-ids.npy" * has_ids)
    run("remove theirs.faiss gone.npy")
    kept = ~np.isin(IDS if has_ids else np.arange(ROWS), gone)
    index.reset()
    index.add_with_ids(base[kept], IDS[kept]) if has_ids else index.add(base[kept])
    changed = faiss.read_index("theirs.faiss")
    assert anatomy(changed) == anatomy(faiss.deserialize_index(faiss.serialize_index(index))), name
    assert_same(f"{name}, changed", changed.search(queries, K), index.search(queries, K))
    if inverted is None and not name.startswith(("IDMap,", "PCA", "RR")):
        last = int(IDS[-1]) if has_ids else ROWS - 21
        np.testing.assert_allclose(
            changed.reconstruct(last), index.reconstruct(last), atol=1e-5, err_msg=name
        )


def check_changes():
    plain = ["Flat", "SQ8", "SQ4", "SQfp16", "PQ4x4np", "IVF1,Flat", "IVF12,SQ8", "IVF12,PQ6x4np"]
    mapped = ["IDMap,Flat", "IDMap2,SQ8", "IDMap,PQ4x4np", "IDMap,IVF12,Flat", "IDMap2,RR24,IVF12,SQ8"]
    transformed = ["PCA9,Flat", "RR24,PQ6x4np", "L2norm,Flat", "L2norm,IVF12,Flat", "PCAW9,IVF12,SQ4"]
    for factory, metric in itertools.product([*plain, *mapped, *transformed], ["l2", "ip"]):
        check_change(factory, faiss.index_factory(DIM, factory, METRICS[metric]))
    for codec in DIRECT_STARTS:
        check_change(codec, faiss_ivf(codec, METRICS["l2"], False), codec)
    inside = faiss.IndexPreTransform(faiss.PCAMatrix(DIM, 9), faiss.index_factory(9, "IDMap,Flat"))
    check_change("PCA9,IDMap,Flat", inside)


def check_refusals():
    base, _ = data()
    cases = [
        ("IVF12,SQ4fs", faiss.METRIC_L2, "IndexIVFSQFastScan"),
        ("IMI2x2,Flat", faiss.METRIC_L2, "MultiIndexQuantizer"),
        ("IVF12,PQ6x3", faiss.METRIC_L2, "3 bits"),
        ("IVF12,RaBitQ9", faiss.METRIC_L2, "9 bits"),
        ("IVF12,RaBitQfs", faiss.METRIC_L2, "IndexIVFRaBitQFastScan"),
        ("LSH", faiss.METRIC_L2, "IndexLSH"),
        ("Flat", faiss.METRIC_Linf, "Linf"),
    ]
    for factory, metric, name in cases:
        index = faiss.index_factory(DIM, factory, metric)
        index.train(base)
        index.add(base)
        faiss.write_index(index, "theirs.faiss")
        assert name in (said := run("info theirs.faiss", status=1)), said


faiss.omp_set_num_threads(1)
with tempfile.TemporaryDirectory() as folder, chdir(folder):
    reading = [
        check_imports,
        check_rabitq,
        check_their_graphs,
        check_fast_scan,
        check_settings,
        check_refusals,
    ]
    for check in [*reading, check_exports, check_graphs, check_changes]:
        if check.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            check()
            print(f"{check.__name__} passed", flush=True)
