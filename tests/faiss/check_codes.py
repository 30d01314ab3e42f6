"""Given the parameters that Faiss trained, warpnear's codes must be the same bytes as Faiss's."""

import faiss
import numpy as np
from sides import DIRECT_STARTS, SCALARS, option_parser, product_shape, run_ours

PRODUCTS = [("pq8", 8), ("pq8", 16), ("pq5x4", 20), ("pq7x5", 21), ("pq3x6", 24), ("pq3x7", 48), ("pq2", 70)]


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


def main():
    # With AVX-512 BF16, Faiss rounds ties to even in some columns and up in the others.
    faiss.SIMDConfig.set_level(min(faiss.SIMDConfig.get_level(), faiss.SIMDLevel_AVX2))
    options, random = option_parser(__doc__).parse_args(), np.random.default_rng(0)
    for codec in SCALARS:
        for dim in (1, 3, 16, 37, 128):
            check_scalar(options.program, codec, dim, random)
        print(f"{codec:12} the same bytes")
    for codec, dim in [*PRODUCTS, ("rpq4", 16)]:
        ties = check_product(options.program, codec, dim, random)
        print(f"{codec:12} the same bytes in {dim} dimensions, but for {ties} near-ties")


if __name__ == "__main__":
    main()
