"""Times both libraries on the CPU, on Fashion-MNIST. A time is the least of several, in milliseconds."""

import os
import time
from functools import partial

import faiss
import numpy as np
from sides import K, faiss_index, fashion_mnist, for_codec, option_parser, recall, run_ours

LISTS, PROBES, SINGLE_QUERIES = 256, 16, 100


def least_ms(runs, call, prepare=lambda: None):
    def once():
        prepare()
        start = time.perf_counter()
        call()
        return 1e3 * (time.perf_counter() - start)

    return min(once() for _ in range(runs))


def time_faiss(codec, runs, base, queries):
    """The times of training, appending, the batch of queries and one query; and the batch's results."""
    index = faiss.IndexFlatL2(base.shape[1]) if codec == "exact" else faiss_index(codec, base.shape[1], LISTS)
    times = [least_ms(1, lambda: index.train(base)), least_ms(runs, lambda: index.add(base), index.reset)]
    if codec != "exact":
        faiss.extract_index_ivf(index).nprobe = PROBES
    found = []
    times.append(least_ms(runs, lambda: found.append(index.search(queries, K)[1])))
    singles = [partial(index.search, query[None], K) for query in queries[:SINGLE_QUERIES]]
    alone = np.min([[least_ms(1, search) for search in singles] for _ in range(runs)], 0)
    return [*times, alone.mean()], found[0]


def main():
    parser = option_parser(__doc__)
    parser.add_argument("codecs", nargs="*", default=["exact", "flat", "sq8", "pq49"], help="or `exact`")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--queries", type=int, default=10_000)
    options = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = str(options.threads)
    faiss.omp_set_num_threads(options.threads)
    base, queries = fashion_mnist(options.data)
    queries = queries[: options.queries]
    truth = faiss.knn(queries, base, K)[1]
    print(f"{options.threads} threads, {len(queries)} queries, {LISTS} lists, {PROBES} probes, k = {K}")
    print(f"{'':21} {'train':>9} {'append':>9} {'search':>9} {'one query':>9} {'recall':>7}")
    for codec in options.codecs:
        inputs = for_codec(codec, base, queries)
        arguments = [codec, LISTS, PROBES, K, options.runs, SINGLE_QUERIES]
        [our_times], our_ids = run_ours(options.program, "time", arguments, inputs, ["times", "ids"])
        sides = {"warpnear": (our_times, our_ids), "Faiss": time_faiss(codec, options.runs, **inputs)}
        for name, ((train, append, search, one), ids) in sides.items():
            figures = f"{train:9.0f} {append:9.0f} {search:9.0f} {one:9.3f} {recall(ids, truth):7.4f}"
            print(f"{codec:12} {name:8} {figures}", flush=True)


if __name__ == "__main__":
    main()
