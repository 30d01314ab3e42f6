"""With each library's own training, recall on Fashion-MNIST must be at most 0.01 below Faiss's."""

import sys

import faiss
from sides import SCALARS, K, faiss_index, fashion_mnist, for_codec, option_parser, recall, run_ours

CODECS = ["flat", *SCALARS, "pq49", "pq98x4", "rpq28x6"]


def main():
    parser = option_parser(__doc__)
    parser.add_argument("codecs", nargs="*", default=CODECS)
    parser.add_argument("--full", action="store_true", help="use the whole data set")
    options = parser.parse_args()
    rows, count, lists, probes = (60_000, 10_000, 256, 16) if options.full else (10_000, 2_000, 64, 8)
    base, queries = fashion_mnist(options.data)
    base, queries = base[:rows], queries[:count]
    truth = faiss.knn(queries, base, K)[1]
    print(f"{rows} rows, {count} queries, {lists} lists, {probes} probes, recall@{K}")
    print(f"{'codec':12} {'bytes':>5} {'Faiss':>7} {'ours':>7} {'refined 4x':>10}")
    short = []
    for codec in options.codecs:
        inputs, index = for_codec(codec, base, queries), faiss_index(codec, base.shape[1], lists)
        index.train(inputs["base"])
        index.add(inputs["base"])
        inverted = faiss.extract_index_ivf(index)
        inverted.nprobe = probes
        theirs = recall(index.search(inputs["queries"], K)[1], truth)
        [ids] = run_ours(options.program, "search", [codec, lists, probes, 4 * K], inputs, ["ids"])
        ours, refined = recall(ids[:, :K], truth), recall(ids, truth)
        print(f"{codec:12} {inverted.code_size:5} {theirs:7.4f} {ours:7.4f} {refined:10.4f}", flush=True)
        if ours < theirs - 0.01:
            short.append(codec)
    if short:
        sys.exit(f"recall is more than 0.01 below Faiss's for {', '.join(short)}")


if __name__ == "__main__":
    main()
