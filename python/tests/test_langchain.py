"""The store for LangChain."""

import numpy as np
import pytest
from langchain_core.embeddings import Embeddings
from langchain_tests.integration_tests.vectorstores import VectorStoreIntegrationTests
from warpnear.langchain import WarpnearVectorStore


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self):
        return WarpnearVectorStore(self.get_embeddings())


class Compass(Embeddings):
    DIRECTIONS = {"north": [0, 1], "nearly north": [0.01, 1], "north-east": [1, 1], "south": [0, -1]}

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        return self.DIRECTIONS.get(text, [float("nan"), 0])


METADATAS = [
    {"tenant": "a", "nested": {"kept": [None]}, "huge": 2**70},
    {"tenant": "a", "tags": ["x", {}]},
    {"tenant": "a"},
    {"tenant": "b"},
]


@pytest.fixture
def store():
    return WarpnearVectorStore.from_texts(list(Compass.DIRECTIONS), Compass(), METADATAS, ids=list("1234"))


def ids(documents):
    return "".join(document.id for document in documents)


def test_searches_take_filters(store):
    assert ids(store.similarity_search("north", 9, filter={"tenant": "b"})) == "4"
    assert ids(store.similarity_search_by_vector([1, 0], 9, filter={"tags": "x"})) == "2"
    assert ids(store.as_retriever(search_kwargs={"k": 2, "filter": {"tenant": "a"}}).invoke("south")) == "32"
    scores = [score for _, score in store.similarity_search_with_relevance_scores("north", 4)]
    assert scores == pytest.approx([1, 1, 0.5**0.5, 0], abs=1e-4)
    with pytest.raises(TypeError, match="'where'"):
        store.similarity_search("north", where={"tenant": "b"})


def test_mmr_passes_over_a_near_copy(store):
    search = store.max_marginal_relevance_search
    assert ids(search("north", 2, lambda_mult=1)) == "12"
    assert ids(search("north", 2, lambda_mult=0.3, filter={"tenant": "a"})) == "13"
    assert search("north", filter={"tenant": "c"}) == []


def test_deletion_by_ids_and_filter(store):
    with pytest.raises(ValueError, match="name the ids"):
        store.delete()
    store.delete([])
    store.delete(["1", "4"], filter={"tenant": "a"})
    assert ids(store.get_by_ids(list("1234"))) == "234"
    store.delete(filter={"tenant": "a"})
    assert ids(store.similarity_search("north")) == "4"


def test_a_failed_addition_adds_nothing(store):
    with pytest.raises(ValueError, match="NaN"):
        store.add_texts(["north", "nowhere"])
    with pytest.raises(TypeError, match="JSON"):
        store.add_texts(["north"], [{"when": object()}])
    with pytest.raises(ValueError, match="1 ids for 2 texts"):
        store.add_texts(["north", "south"], ids=["5"])
    assert ids(store.similarity_search("north", 9)) == "1234"


def test_one_file_keeps_it_all(store, tmp_path):
    store.save(tmp_path / "store")
    loaded = WarpnearVectorStore.load(tmp_path / "store", Compass())
    assert loaded.similarity_search_with_score("north") == store.similarity_search_with_score("north")
    assert [document.metadata for document in loaded.get_by_ids(list("1234"))] == METADATAS
    WarpnearVectorStore(Compass(), metric="ip").save(tmp_path / "store")
    empty = WarpnearVectorStore.load(tmp_path / "store", Compass())
    empty.add_texts(["north-east"])
    assert [score for _, score in empty.similarity_search_with_score("north-east")] == [2]


def test_ids_and_options_are_never_misread(store):
    with pytest.raises(TypeError, match="single str"):
        store.delete("12", filter={"tenant": "a"})
    with pytest.raises(TypeError, match="metadatas="):
        store.add_texts(["north"], metadata=[{"tenant": "b"}])
    assert store.add_texts(["north", "south"], [{"tenant": "a"}] * 2, ids=np.array([7, 8])) == ["7", "8"]
    store.delete([7, 4], filter={"tenant": "a"})
    assert ids(store.get_by_ids(range(9))) == "12348"
