"""Threads, signals and forks."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import warpnear
from reference import assert_same


@pytest.fixture(scope="module")
def many():
    """Rows that take minutes to search."""
    return np.random.default_rng(0).integers(0, 256, (1_000_000, 32), np.uint8)


def interrupt(call):
    """The signal comes from a Python thread, which runs only if the call has released the GIL."""
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    # A shell's background jobs start with the signal ignored, and Python leaves it so.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        timer.join()
        signal.signal(signal.SIGINT, inherited)


@pytest.mark.parametrize(
    "call",
    [
        lambda rows: warpnear.search(rows, rows[:50_000], 1, device="cpu"),
        lambda rows: warpnear.kmeans(rows, 100, iterations=10**9, device="cpu"),
    ],
)
def test_ctrl_c_ends_endless_work(many, call):
    interrupt(lambda: call(many))
    assert warpnear.search(many[:3], many[:1], 1).ids == [[0]]


def test_an_interrupted_append_adds_nothing(many):
    index = warpnear.IvfIndex.train(many[:4_096], lists=4_096, device="cpu")
    rows = np.tile(many, (4, 1))
    interrupt(lambda: index.add(rows))
    assert (len(index), index.next_id) == (0, 0)


def test_threads_search_while_others_add(data):
    base, queries = data
    index = warpnear.IvfIndex.build(base)
    expected = index.search(queries, 5)

    def work(_):
        index.add(base[:10] + 100)
        assert_same(index.search(queries, 5), expected)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(60)))
    assert len(index) == 2_600


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_search(data):
    expected = warpnear.search(*data, 5, device="cpu")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply_async(warpnear.search, (*data, 5), {"device": "cpu"}).get(60), expected)
