"""What the comparisons with faiss-cpu share: the data, and how each library is called.

Build warpnear's side first: cargo build --package warpnear-tests --example faiss-check
"""

import argparse
import gzip
import re
import subprocess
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
K = 10


def option_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--program", default="target/debug/examples/faiss-check")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    return parser


def fashion_mnist(folder):
    """The 60,000 rows and the 10,000 queries."""
    files = (folder / f"{name}-images-idx3-ubyte.gz" for name in ("train", "t10k"))
    pixels = (np.frombuffer(gzip.decompress(file.read_bytes()), "u1", offset=16) for file in files)
    return [values.reshape(-1, 784).astype("f4") for values in pixels]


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


def for_codec(codec, base, queries):
    """The inputs within the codec's range. Shifting every vector changes no distance."""
    return {"base": base + DIRECT_STARTS.get(codec, 0), "queries": queries + DIRECT_STARTS.get(codec, 0)}


def recall(ids, truth):
    return (ids[:, :, None] == truth[:, None, :]).any(1).mean()
