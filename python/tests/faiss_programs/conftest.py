import pytest
import warpnear.faiss


@pytest.fixture
def real():
    """Faiss itself."""
    faiss = pytest.importorskip("faiss")
    faiss.omp_set_num_threads(1)
    return faiss


@pytest.fixture
def placed(place):
    """Moves an index of ours to each device in turn, and leaves one of Faiss's alone."""

    def move(index):
        if place == "cpu" or not isinstance(index, warpnear.faiss.Index):
            return index
        return warpnear.faiss.index_cpu_to_gpu(warpnear.faiss.StandardGpuResources(), 0, index)

    return move
