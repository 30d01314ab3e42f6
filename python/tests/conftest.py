import os

import numpy as np
import pytest
import warpnear


@pytest.fixture(scope="session")
def data():
    """Clustered base vectors, and queries among them."""
    random = np.random.default_rng(0)
    vectors = random.normal(size=(20, 16))[random.integers(20, size=2_040)] + random.normal(size=(2_040, 16))
    vectors = vectors.astype("f4")
    vectors.flags.writeable = False
    return vectors[:2_000], vectors[2_000:]


@pytest.fixture
def card():
    if warpnear.default_device() == "cpu":
        (pytest.fail if os.environ.get("WARPNEAR_REQUIRE_GPU") == "1" else pytest.skip)("there is no GPU")


@pytest.fixture(params=["cpu", "cuda:0"])
def place(request):
    if request.param != "cpu":
        request.getfixturevalue("card")
    return request.param
