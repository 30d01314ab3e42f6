"""Indexes that stay in their files, smaller originals, and indexes that cannot fit."""

import pickle
import subprocess
import sys

import pytest
from reference import assert_same, nearest, recall
from warpnear import CagraIndex, FlatIndex, IvfIndex, load


@pytest.mark.parametrize("kind", [FlatIndex, IvfIndex, CagraIndex])
def test_a_mapped_index_is_searched_and_changed_but_its_file_is_not(data, kind, tmp_path):
    (base, queries), path = data, tmp_path / "index"
    kind.build(base[:1_900]).save(path)
    saved, index = path.read_bytes(), kind.load(path, mapped=True)
    assert index.mapped and index.device == "cpu" and not load(path).mapped
    assert_same(index.search(queries, 5, recall=1), nearest(base[:1_900], queries, 5, "l2"))
    assert not pickle.loads(pickle.dumps(index)).mapped

    index.add(base[1_900:])
    assert_same(index.search(queries, 5, recall=1), nearest(base, queries, 5, "l2"))
    assert path.read_bytes() == saved
    index.save(path)
    assert len(load(path, mapped=True)) == 2_000

    damaged = tmp_path / "damaged"
    damaged.write_bytes(saved[:-999] + bytes([saved[-999] ^ 1]) + saved[-998:])
    with pytest.raises(ValueError, match="checksum"):
        load(damaged, mapped=True)


def test_originals_are_kept_smaller(data):
    base, queries = data
    assert IvfIndex.build(base, codec="sq4").originals_codec is None
    halves = IvfIndex.build(base, codec="sq4", originals="host", originals_codec="f16")
    assert_same(halves.search(queries, 5, recall=1), nearest(base.astype("f2"), queries, 5, "l2"))
    codes = IvfIndex.build(base, codec="sq4", originals="host", originals_codec="rq8")
    assert codes.originals_codec == "rq8"
    assert recall(codes.search(queries, 10, recall=0.99).ids, nearest(base, queries, 10, "l2")[0]) > 0.96


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_an_index_that_cannot_fit_says_what_would():
    program = """
import resource, numpy, warpnear
warpnear.IvfIndex.build(numpy.eye(64, dtype="f4"), device="cpu")
rows = numpy.zeros((2_000_000, 128), "f4")
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 800_000_000,) * 2)
for kind in warpnear.IvfIndex, warpnear.FlatIndex, warpnear.CagraIndex:
    try:
        kind.build(rows, device="cpu")
    except MemoryError as error:
        print(error)
"""
    lines = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    for words in ["an index of 2000000 rows needs", "are free", "the codec sq8", "shards"]:
        assert lines.count(words) == 3, lines
