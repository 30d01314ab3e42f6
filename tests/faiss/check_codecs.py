"""Compares warpnear's codecs with those of faiss-cpu.

codes    Given the parameters that Faiss trained, the codes must be the same bytes.
recall   With each library's own training, recall on Fashion-MNIST must be at most 0.01 below Faiss's.

Build the other side first: cargo build --package warpnear-tests --example faiss-check
"""

import argparse
import gzip
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import faiss
import numpy as np

SCALARS = {
    "f16": faiss.ScalarQuantizer.QT_fp16,
    "bf16": faiss.ScalarQuantizer.QT_bf16,
    "sq8": faiss.ScalarQuantizer.QT_8bit,
    "sq8-uniform": faiss.ScalarQuantizer.QT_8bit_uniform,
    "sq8-direct": faiss.ScalarQuantizer.QT_8bit_direct,
    "sq8-signed": faiss.ScalarQuantizer.QT_8bit_direct_signed,
    "sq6": faiss.ScalarQuantizer.QT_6bit,
    "sq4": faiss.ScalarQuantizer.QT_4bit,
    "sq4-uniform": faiss.ScalarQuantizer.QT_4bit_uniform,
}
DIRECT_STARTS = {"sq8-direct": 0, "sq8-signed": -128}
PRODUCTS = [("pq8", 8), ("pq8", 16), ("pq5x4", 20), ("pq7x5", 21), ("pq3x6", 24), ("pq3x7", 48), ("pq2", 70)]
K = 10


def product_shape(codec):
    """The prefix, number of codes and bits of a PQ codec."""
    prefix, codes, bits = re.fullmatch(r"([ro]?pq)(\d+)(?:x(\d))?", codec).groups()
    return prefix, int(codes), int(bits or 8)


def run_ours(program, command, arguments, inputs, outputs):
    with tempfile.TemporaryDirectory() as folder:
        for name, array in inputs.items():
            if array.size:
                np.save(Path(folder, name), np.atleast_2d(array))
        subprocess.run([program, command, folder, *map(str, arguments)], check=True)
        return [np.load(Path(folder, f"{name}.npy")) for name in outputs]


def our_codes(program, codec, **inputs):
    return run_ours(program, "encode", [codec], inputs, ["codes", "decoded"])


def scalar_rows(codec, dim, random):
    """Rows to train on, and rows to encode: those, some outside their range, and some on rounding ties."""
    if codec in DIRECT_STARTS:
        rows = (random.integers(0, 256 * 8, (500, dim)) / 8 + DIRECT_STARTS[codec]).astype("f4")
        return rows, rows
    training = (random.normal(size=(500, dim)) * random.uniform(0.1, 50, dim)).astype("f4")
    training[:, 1:2] = 0.7
    ties = [(training.view("u4") >> cut << cut | 1 << (cut - 1)).view("f4") for cut in (13, 16)]
    # Every level's edge under 4, 6 and 8 bits, where a reciprocal in place of a division would show.
    shares = np.concatenate([np.linspace(0, 1, levels) for levels in (16, 64, 256)])[:, None]
    edges = training.min(0) + shares * np.ptp(training, axis=0)
    return training, np.vstack([training, 2 * training, *ties, edges]).astype("f4")


def check_scalar(program, codec, dim, random):
    training, rows = scalar_rows(codec, dim, random)
    theirs = faiss.ScalarQuantizer(dim, SCALARS[codec])
    theirs.train(training)
    codes, decoded = our_codes(program, codec, rows=rows, parameters=faiss.vector_to_array(theirs.trained))
    np.testing.assert_array_equal(codes, theirs.compute_codes(rows), f"{codec} in {dim} dimensions")
    np.testing.assert_allclose(decoded, theirs.decode(codes), rtol=0, atol=1e-6 * np.abs(training).max())


def check_product(program, codec, dim, random):
    """Returns how many numbers differ, each of which is a near-tie."""
    prefix, count, bits = product_shape(codec)
    rows = rotated = random.normal(size=(3000, dim)).astype("f4")
    rotation = np.empty(0)
    if prefix != "pq":
        transform = faiss.RandomRotationMatrix(dim, dim)
        transform.init(1)
        rotation, rotated = faiss.vector_to_array(transform.A), transform.apply(rows)
    theirs = faiss.ProductQuantizer(dim, count, bits)
    theirs.cp.min_points_per_centroid, theirs.cp.niter = 1, 5
    theirs.train(rotated)
    parameters, expected = faiss.vector_to_array(theirs.centroids), theirs.compute_codes(rotated)
    codes, decoded = our_codes(program, codec, rows=rows, parameters=parameters, rotation=rotation)
    restored = theirs.decode(codes) if prefix == "pq" else transform.reverse_transform(theirs.decode(codes))
    np.testing.assert_allclose(decoded, restored, rtol=0, atol=0 if prefix == "pq" else 1e-5)

    def errors(some_codes):
        return (
            np.square(theirs.decode(some_codes).astype("f8") - rotated).reshape(len(rows), count, -1).sum(2)
        )

    np.testing.assert_allclose(errors(codes), errors(expected), rtol=1e-5, err_msg=codec)
    tied = errors(codes) != errors(expected)
    np.testing.assert_array_equal(codes[~tied.any(1)], expected[~tied.any(1)], codec)
    return int(tied.sum())


def check_codes(options):
    random = np.random.default_rng(0)
    for codec in SCALARS:
        for dim in (1, 3, 16, 37, 128):
            check_scalar(options.program, codec, dim, random)
        print(f"{codec:12} the same bytes")
    for codec, dim in [*PRODUCTS, ("rpq4", 16)]:
        ties = check_product(options.program, codec, dim, random)
        print(f"{codec:12} the same bytes in {dim} dimensions, but for {ties} near-ties")


def images(path, count):
    return (
        np.frombuffer(gzip.decompress(path.read_bytes()), "u1", offset=16)
        .reshape(-1, 784)[:count]
        .astype("f4")
    )


def faiss_index(codec, dim, lists):
    coarse = faiss.IndexFlatL2(dim)
    if codec == "flat":
        return faiss.IndexIVFFlat(coarse, dim, lists)
    if codec in SCALARS:
        residual = codec not in DIRECT_STARTS
        return faiss.IndexIVFScalarQuantizer(coarse, dim, lists, SCALARS[codec], faiss.METRIC_L2, residual)
    prefix, count, bits = product_shape(codec)
    transform = {"pq": "", "rpq": f"RR{dim},", "opq": f"OPQ{count},"}[prefix]
    return faiss.index_factory(dim, f"{transform}IVF{lists},PQ{count}x{bits}np")


def recall(ids, truth):
    return (ids[:, :, None] == truth[:, None, :]).any(1).mean()


def check_recall(options):
    rows, queries, lists, probes = (60_000, 10_000, 256, 16) if options.full else (10_000, 2_000, 64, 8)
    base = images(options.data / "train-images-idx3-ubyte.gz", rows)
    queries = images(options.data / "t10k-images-idx3-ubyte.gz", queries)
    truth = faiss.knn(queries, base, K)[1]
    print(f"{len(base)} rows, {len(queries)} queries, {lists} lists, {probes} probes, recall@{K}")
    print(f"{'codec':12} {'bytes':>5} {'Faiss':>7} {'ours':>7} {'ours, among 4k':>15}")
    short = []
    for codec in options.codecs or ["flat", *SCALARS, "pq49", "pq98x4", "rpq28x6"]:
        # Shifting every vector changes no distance.
        inputs = {
            "base": base + DIRECT_STARTS.get(codec, 0),
            "queries": queries + DIRECT_STARTS.get(codec, 0),
        }
        index = faiss_index(codec, base.shape[1], lists)
        index.train(inputs["base"])
        index.add(inputs["base"])
        inverted = faiss.extract_index_ivf(index)
        inverted.nprobe = probes
        theirs = recall(index.search(inputs["queries"], K)[1], truth)
        [ids] = run_ours(options.program, "search", [codec, lists, probes, 4 * K], inputs, ["ids"])
        ours = recall(ids[:, :K], truth)
        print(
            f"{codec:12} {inverted.code_size:5} {theirs:7.4f} {ours:7.4f} {recall(ids, truth):15.4f}",
            flush=True,
        )
        if ours < theirs - 0.01:
            short.append(codec)
    if short:
        sys.exit(f"recall is more than 0.01 below Faiss's for {', '.join(short)}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=["codes", "recall"])
    parser.add_argument("codecs", nargs="*", help="the codecs whose recall is measured")
    parser.add_argument("--program", default="target/debug/examples/faiss-check")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--full", action="store_true", help="use the whole data set")
    options = parser.parse_args()
    {"codes": check_codes, "recall": check_recall}[options.check](options)


if __name__ == "__main__":
    main()
