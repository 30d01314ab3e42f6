"""LangChain's and LlamaIndex's FAISS stores, with our module in Faiss's place."""

import sys

import numpy as np
import pytest
import warpnear.faiss
from reference import nearest

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def faiss(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", warpnear.faiss)
    return warpnear.faiss


@pytest.mark.parametrize(("strategy", "metric"), [("EUCLIDEAN_DISTANCE", "l2"), ("MAX_INNER_PRODUCT", "ip")])
def test_langchains_store_adds_deletes_searches_saves_and_loads(
    faiss, placed, data, tmp_path, strategy, metric
):
    store_of = pytest.importorskip("langchain_community.vectorstores.faiss").FAISS
    from langchain_core.embeddings import Embeddings

    rows = np.vstack([data[0][:200], data[1]])

    class ByNumber(Embeddings):
        def embed_query(self, text):
            return rows[int(text)].tolist()

        def embed_documents(self, texts):
            return list(map(self.embed_query, texts))

    def check(store, held):
        places, distances = nearest(rows[held], rows[200:], 3, metric)
        assert type(store.index).__module__.startswith("warpnear")
        for query in range(40):
            documents, scores = zip(*store.similarity_search_with_score(str(200 + query), 3), strict=True)
            assert [int(document.page_content) for document in documents] == held[places[query]].tolist()
            np.testing.assert_allclose(scores, distances[query], rtol=1e-4)

    texts, options = [str(row) for row in range(200)], {"distance_strategy": strategy}
    store = store_of.from_texts(texts[:2], ByNumber(), ids=texts[:2], **options)
    store.index = placed(store.index)
    assert len(store.similarity_search("200", 5)) == 2
    store.add_texts(texts[2:150], ids=texts[2:150])
    store.merge_from(store_of.from_texts(texts[150:], ByNumber(), ids=texts[150:], **options))
    check(store, np.arange(200))
    store.delete(texts[::2])
    check(store, kept := np.arange(1, 200, 2))
    assert len(store.max_marginal_relevance_search("200", 3)) == 3

    store.save_local(tmp_path)
    options["allow_dangerous_deserialization"] = True
    check(store_of.load_local(tmp_path, ByNumber(), **options), kept)
    check(store_of.deserialize_from_bytes(store.serialize_to_bytes(), ByNumber(), **options), kept)


@pytest.mark.parametrize("has_ids", [False, True])
def test_llamaindexs_stores_add_delete_search_save_and_load(faiss, placed, data, tmp_path, has_ids):
    stores = pytest.importorskip("llama_index.vector_stores.faiss")
    from llama_index.core.schema import TextNode
    from llama_index.core.vector_stores import VectorStoreQuery

    def check(store, held):
        assert type(store.client).__module__.startswith("warpnear")
        for query, places, distances in zip(data[1], *nearest(data[0][held], data[1], 3), strict=True):
            found = store.query(VectorStoreQuery(query.tolist(), 3))
            assert list(map(int, found.ids)) == held[places].tolist()
            np.testing.assert_allclose(found.similarities, distances, rtol=1e-4)

    kind, index = stores.FaissVectorStore, faiss.IndexFlatL2(16)
    if has_ids:
        kind, index = stores.FaissMapVectorStore, faiss.IndexIDMap2(index)
    store, held = kind(placed(index)), np.arange(200)
    store.add([TextNode(id_=str(row), embedding=data[0][row].tolist()) for row in held])
    check(store, held)
    # The store without ids cannot delete, under Faiss either.
    if has_ids:
        store.delete("1")
        store.delete_nodes([str(row) for row in held[::2]])
        check(store, held := held[3::2])
    store.persist(path := str(tmp_path / "vector_store.json"))
    check(kind.from_persist_path(path), held)
