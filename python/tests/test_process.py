"""Threads, signals and forks."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
import traceback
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
    expected = index.search(queries, 5, recall=1)

    def work(_):
        index.add(base[:10] + 100)
        assert_same(index.search(queries, 5, recall=1), expected)
        assert index.search(queries, 5).ids.max() < len(base)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(60)))
    assert len(index) == 2_600


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_search(data):
    expected = warpnear.search(*data, 5, device="cpu")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply_async(warpnear.search, (*data, 5), {"device": "cpu"}).get(60), expected)


def in_a_child(call):
    """Forks, and fails unless `call` returns there within a minute."""
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        try:
            call()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_may_fork_again_and_change_its_threads(data):
    expected = warpnear.search(*data, 5, device="cpu")

    def search_and_fork(depth):
        for threads in (3, 2):
            warpnear.set_threads(threads)
            assert_same(warpnear.search(*data, 5, device="cpu"), expected)
            if depth:
                in_a_child(lambda: search_and_fork(depth - 1))

    in_a_child(lambda: search_and_fork(2))


@contextlib.contextmanager
def again_and_again(*calls):
    """Each call is repeated on a thread of its own."""
    stop = threading.Event()

    def repeat(call):
        while not stop.is_set():
            call()

    with ThreadPoolExecutor(len(calls)) as pool:
        running = [pool.submit(repeat, call) for call in calls]
        try:
            yield
        finally:
            stop.set()
        for thread in running:
            thread.result()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", [warpnear.IvfIndex, warpnear.CagraIndex])
def test_a_child_can_use_an_index_that_other_threads_were_using(kind, data):
    base, queries = data
    index, denied = kind.build(base[:500], device="cpu"), warpnear.Filter.deny(range(0, 500, 2))

    def change():
        index.upsert(base[:10] + 100, range(1_000, 1_010))

    def search():
        ids = index.search(queries, 5, filter=denied).ids
        assert ((ids >= 0) & (ids < 500) & (ids % 2 == 1)).all()

    def use():
        try:
            assert len(index) == 510
        except ValueError as error:
            assert "forked in the middle of a change" in str(error)
            return
        change()
        search()

    def use_from_threads_and_fork_again():
        with contextlib.suppress(ValueError):
            len(index)
            with again_and_again(change, search, search):
                for _ in range(3):
                    in_a_child(use)

    change()
    with again_and_again(change, search, search):
        for _ in range(8):
            in_a_child(use)
        in_a_child(use_from_threads_and_fork_again)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("is_a_change", [False, True])
def test_a_fork_does_not_wait_for_the_end_of_a_long_call(many, is_a_change):
    index = warpnear.IvfIndex.train(many[:4_096], lists=4_096, device="cpu")
    index.add(many[:100])
    rows = np.tile(many, (4, 1))

    def use():
        if is_a_change:
            for call in [lambda: len(index), lambda: index.search(many[:1], 1), lambda: index.to("cpu")]:
                with pytest.raises(ValueError, match="forked in the middle of a change"):
                    call()
        else:
            index.add(many[100:101])
            assert index.search(many[100:101], 1).ids == [[100]]
        assert warpnear.search(many[:3], many[:1], 1, device="cpu").ids == [[0]]

    def fork_and_interrupt():
        try:
            # Until the call has begun, and so has the processor.
            started = time.process_time()
            while time.process_time() < started + 0.2:
                time.sleep(0.01)
            in_a_child(use)
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        forked = pool.submit(fork_and_interrupt)
        index.add(rows) if is_a_change else index.search(rows, 1, probes=4_096)
    signal.signal(signal.SIGINT, inherited)
    forked.result()
    assert len(index) == 100
