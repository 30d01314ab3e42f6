"""A vector store for LangChain."""

import json
import math
import threading
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from ._collection import Collection, Condition, StoredRow, _listed
from ._types import Device, Metric, Path

__all__ = ["WarpnearVectorStore"]

# For vectors of unit length, all but the last give the cosine.
_SIMILARITIES: dict[str, Callable[[float], float]] = {
    "cosine": lambda distance: 1 - distance,
    "ip": lambda product: product,
    "l2": lambda square: 1 - square / 2,
    "euclidean": lambda distance: 1 - distance**2 / 2,
    "l1": lambda distance: 1 / (1 + distance),
}


class WarpnearVectorStore(VectorStore):
    """Documents in a `warpnear.Collection`, which is made once the first embedding shows its dimension.

    Metadata must be JSON. A `filter` is a collection's condition, and sees the values that are text,
    numbers, booleans or flat lists of those. A score is the metric's distance, or under `ip` the product.
    """

    def __init__(
        self,
        embedding: Embeddings,
        *,
        metric: Metric = "cosine",
        recall: float = 0.95,
        memory_limit: int | None = None,
        device: Device = None,
    ) -> None:
        if metric not in _SIMILARITIES:
            raise ValueError(f"embeddings have no metric {metric!r}; use one of {', '.join(_SIMILARITIES)}")
        self._embedding, self._metric, self._making = embedding, metric, threading.Lock()
        self._options: dict[str, Any] = {"recall": recall, "memory_limit": memory_limit, "device": device}
        self._collection: Collection | None = None
        # Bad options fail here, and not after the first texts were embedded.
        self._empty(1)

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> "WarpnearVectorStore":
        store = cls(embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Adds all of the texts or none, in place of those with the same ids. A missing id is made up."""
        # LangChain's indexing passes this one.
        _refuse({name: value for name, value in kwargs.items() if name != "batch_size"})
        texts = _listed(texts, "texts")
        ids = None if ids is None else _listed(ids, "ids")
        metadatas = [own or {} for own in metadatas or [{}] * len(texts)]
        keys = [str(uuid.uuid4()) if id is None else str(id) for id in ids or [None] * len(texts)]
        if not len(texts) == len(metadatas) == len(keys):
            counts = f"{len(metadatas)} metadatas and {len(keys)} ids for {len(texts)} texts"
            raise ValueError(f"there are {counts}; supply one for each")
        if not texts:
            return []
        payloads = [
            json.dumps({"text": text, "metadata": own}).encode()
            for text, own in zip(texts, metadatas, strict=True)
        ]
        names = dict.fromkeys(name for own in metadatas for name in own if isinstance(name, str))
        attributes = {name: [_attribute(own.get(name)) for own in metadatas] for name in names}
        rows = np.asarray(self._embedding.embed_documents(texts), np.float32)
        if not np.isfinite(rows).all():
            raise ValueError("an embedding holds a NaN or an infinity, so no text was added")
        self._of_dim(rows.shape[-1]).upsert(keys, rows, attributes, payloads)
        return keys

    def delete(self, ids: list[str] | None = None, *, filter: Condition | None = None, **kwargs: Any) -> bool:
        """Removes the documents that have these ids and pass this filter. Either may be left out."""
        _refuse(kwargs)
        if ids is None and filter is None:
            raise ValueError("name the ids or a filter; filter={} deletes every document")
        keys = None if ids is None else _keys(ids)
        if self._collection is not None and filter is None:
            self._collection.remove(keys or [])
        elif self._collection is not None:
            passing = set(self._collection.keys(filter))
            self._collection.remove(passing if keys is None else passing.intersection(keys))
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        rows = [] if self._collection is None else self._collection.get(_keys(ids))
        return [_document(row) for row in rows if row is not None]

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return [document for document, _ in self.similarity_search_with_score(query, k, **kwargs)]

    def similarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        return self.similarity_search_with_score_by_vector(self._embedding.embed_query(query), k, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        return [_document(row) for row, _ in self._nearest(embedding, k, **kwargs)]

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        return [(_document(row), distance) for row, distance in self._nearest(embedding, k, **kwargs)]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        embedding = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(embedding, k, fetch_k, lambda_mult, **kwargs)

    def max_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        rows = [row for row, _ in self._nearest(embedding, max(k, fetch_k), **kwargs)]
        vectors = [row.vector for row in rows]
        chosen = maximal_marginal_relevance(np.asarray(embedding, np.float32), vectors, lambda_mult, k)
        return [_document(rows[place]) for place in chosen]

    def save(self, path: Path) -> None:
        """Writes one file with the vectors, the texts and the metadata, and replaces the old in one step."""
        known = self._collection
        (self._of_dim(len(self._embedding.embed_query("."))) if known is None else known).save(path)

    @classmethod
    def load(cls, path: Path, embedding: Embeddings, *, device: Device = None) -> "WarpnearVectorStore":
        """Reads what `save` wrote. The file holds no code, and the embedding must be the same model."""
        collection = Collection.load(path, device=device)
        store = cls(embedding, metric=collection.metric, device=collection.device)
        store._collection = collection
        return store

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return lambda score: min(max(_SIMILARITIES[self._metric](score), 0.0), 1.0)

    def _nearest(
        self, embedding: list[float], k: int, filter: Condition | None = None, **unknown: Any
    ) -> list[tuple[StoredRow, float]]:
        _refuse(unknown)
        collection = self._empty(len(embedding)) if self._collection is None else self._collection
        return collection.retrieve(np.asarray(embedding, np.float32), k, where=[filter])

    def _empty(self, dim: int) -> Collection:
        return Collection(dim, metric=self._metric, **self._options)

    def _of_dim(self, dim: int) -> Collection:
        with self._making:
            if self._collection is None:
                self._collection = self._empty(dim)
            return self._collection


def _keys(ids: Iterable[object]) -> list[str]:
    """Ids are stored as text."""
    return [str(id) for id in _listed(ids, "ids")]


def _refuse(options: dict[str, Any]) -> None:
    """A misspelt filter or misspelt metadata that was ignored would mix tenants' documents."""
    if options:
        raise TypeError(
            f"unknown option {', '.join(map(repr, options))}; did you mean filter= or metadatas=?"
        )


def _attribute(value: object) -> object:
    """A value of metadata as conditions see it, or None."""
    if isinstance(value, list | tuple):
        return [item for item in value if _is_comparable(item)]
    return value if _is_comparable(value) else None


def _is_comparable(value: object) -> bool:
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    return isinstance(value, str) or isinstance(value, float) and not math.isnan(value)


def _document(row: StoredRow) -> Document:
    try:
        stored = json.loads(row.payload or b"")
        return Document(id=str(row.key), page_content=stored["text"], metadata=stored["metadata"])
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"the row {row.key!r} is no document; load a file that this store saved") from None
