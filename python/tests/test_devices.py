"""Devices, and how much of one a call may take."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import warpnear
from reference import assert_same, nearest


def run(program, **variables):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)],
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_default_device_is_the_first_without_an_obstacle():
    devices = warpnear.devices()
    assert devices[-1] == warpnear.DeviceInfo("cpu", "CPU", None, None, None)
    assert warpnear.default_device() == next(device.name for device in devices if device.obstacle is None)
    for device in devices:
        if device.obstacle:
            with pytest.raises(RuntimeError) as refusal:
                warpnear.search([[0.0]], [[0.0]], 1, device=device.name)
            assert device.obstacle in str(refusal.value)


def test_a_forked_child_is_told_once_why_it_has_no_card(card):
    said = run("""
        import os, warnings, warpnear
        assert warpnear.default_device() == "cuda:0"
        if os.fork() == 0:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                found = [warpnear.search([[0.0], [1.0]], [[1.0]], 1).ids.item() for _ in range(2)]
            warned = [(each.category.__name__, "fork" in str(each.message)) for each in caught]
            print(found, warned, flush=True)
            os._exit(0)
        os.wait()
    """)
    assert said == "[1, 1] [('RuntimeWarning', True)]\n"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_call_works_on_as_many_threads_as_were_set():
    # The queries make one batch. In a second, another of the pool's threads might help the caller.
    said = run(
        """
        import pathlib, numpy as np, warpnear
        def ticks():
            tasks = pathlib.Path("/proc/self/task").iterdir()
            return {task.name: int((task / "stat").read_text().split()[13]) for task in tasks}
        rows = np.random.default_rng(0).normal(size=(20_000, 32)).astype("f4")
        for count in [3, 1, 4]:
            warpnear.set_threads(count)
            before = ticks()
            warpnear.search(rows, rows[:3_000], 1, metric="l1", device="cpu")
            spent = [now - before.get(task, 0) for task, now in ticks().items()]
            print(sum(each > sum(spent) / 20 for each in spent))
    """,
        OPENBLAS_NUM_THREADS="1",
    )
    assert all(0 < int(used) <= most for used, most in zip(said.split(), [3, 1, 4], strict=True))
    assert int(said.split()[-1]) > 1


def test_results_are_the_same_under_any_budget_and_threads(data):
    try:
        warpnear.set_scratch_budget(1 << 16)
        warpnear.set_threads(3)
        assert_same(warpnear.search(*data, 5), nearest(*data, 5))
        assert_same(warpnear.IvfIndex.build(data[0], lists=4).search(data[1], 5), nearest(*data, 5))
    finally:
        warpnear.set_scratch_budget(None)
        warpnear.set_threads(None)
    for setting in [warpnear.set_scratch_budget, warpnear.set_threads]:
        with pytest.raises(ValueError, match="at least 1"):
            setting(0)


def test_released_memory_goes_back_to_the_card(card):
    torch = pytest.importorskip("torch")
    rows = np.random.default_rng(0).normal(size=(300_000, 64)).astype("f4")
    warpnear.CagraIndex.build(rows[:20_000])
    warpnear.release_memory()
    free = torch.cuda.mem_get_info()[0]
    warpnear.CagraIndex.build(rows)
    assert torch.cuda.mem_get_info()[0] >= free - 2**30 - 2**27
    warpnear.release_memory()
    assert torch.cuda.mem_get_info()[0] >= free - 2**27


TIGHT = """
    import resource, numpy as np, warpnear
    rows = np.random.default_rng(0).normal(size=(400_000, 16)).astype("f4")
    ivf, cagra = (kind.build(rows[:2_000], device="cpu") for kind in [warpnear.IvfIndex, warpnear.CagraIndex])
    huge = np.tile(rows, (10, 1))
    expected = ivf.search(rows[:5], 3).ids, cagra.search(rows[:5], 3).ids
    for spare in {spares}:
        taken = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (taken + (spare << 20), -1))
        try:
            {call}
        except MemoryError:
            print("refused")
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        assert (len(ivf), len(cagra)) == (2_000, 2_000)
        assert np.array_equal(expected, (ivf.search(rows[:5], 3).ids, cagra.search(rows[:5], 3).ids))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    ("call", "spares"),
    [
        ("warpnear.range_search(rows[:10_000], rows[:10_000], 1e9, device='cpu')", [200, 60, 10]),
        ("ivf.range_search(rows[:50_000], 1e9, probes=44)", [200, 60, 10]),
        ("warpnear.IvfIndex.build(huge, lists=8, device='cpu')", [100, 40, 10, 1]),
        ("ivf.add(huge)", [100, 40, 10, 1]),
        ("warpnear.knn_graph(rows, 16, device='cpu')", [120, 90, 10]),
        ("warpnear.CagraIndex.build(rows, device='cpu')", [150, 90, 40, 10]),
        ("cagra.add(rows)", [150, 90, 40, 10]),
    ],
)
def test_running_out_of_address_space_is_a_memory_error(call, spares):
    said = run(TIGHT.format(call=call, spares=spares), RAYON_NUM_THREADS="2")
    assert said.split() == ["refused"] * len(spares)
