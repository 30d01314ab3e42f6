"""What the tests of shards share."""

import time

import dask.array


def chunked(rows):
    return dask.array.from_array(rows, chunks=(300, 5))


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)
