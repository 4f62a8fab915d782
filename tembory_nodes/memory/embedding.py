"""Turns and queries as vectors of one space."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tembory_nodes.contract.errors import EmbeddingError, InvalidInput
from tembory_nodes.contract.secrets import safe_message
from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.values import check_name, sendable
from tembory_nodes.providers.embeddings import Embedder
from tembory_nodes.store.protocol import Store
from tembory_nodes.store.types import Vectors

_TURNS_PER_BATCH = 32


def check_space(space: str | None) -> str:
    if not space or not re.fullmatch(r"[^/\s]+(/[^/\s]+){2,}", check_name(space, "embedding space")):
        raise InvalidInput(
            "Vector recall needs an embedding_space written as provider/model/revision, such as "
            "openai/text-embedding-3-small/1. Change the revision whenever the model changes."
        )
    return space


@dataclass(frozen=True)
class Embedding:
    embedder: Embedder
    space: str
    chunk_chars: int

    def of_turns(self, turns: list[Turn]) -> list[Vectors]:
        chunked = [self._chunks(turn) for turn in turns]
        texts = [chunk for chunks in chunked for chunk in chunks]
        vectors = iter(self._embed(lambda: self.embedder.embed_documents(texts), len(texts)))
        return [Vectors(self.space, [next(vectors) for _ in chunks]) for chunks in chunked]

    def of_query(self, query: str) -> Vectors:
        text = sendable(query[: self.chunk_chars])
        return Vectors(self.space, self._embed(lambda: [self.embedder.embed_query(text)], 1))

    def reindex(self, store: Store, conversation: str) -> Iterator[int]:
        """Embed the turns that lack vectors, yielding how many each batch held. Stopping loses nothing."""
        after = 0
        while batch := store.unembedded(conversation, self.space, after, _TURNS_PER_BATCH):
            for stored, vectors in zip(batch, self.of_turns([stored.turn for stored in batch]), strict=True):
                store.add_vectors(conversation, stored.revision, vectors)
            after = batch[-1].revision
            yield len(batch)

    def _chunks(self, turn: Turn) -> list[str]:
        """The whole turn, in pieces that end between words where they can."""
        most = self.chunk_chars
        pieces = re.findall(
            rf"(?s).{{1,{most}}}\Z|.{{{most // 2},{most - 1}}}[\s,]|.{{{most}}}", "\n".join(turn.texts())
        )
        return [sendable(piece) for piece in pieces if piece.strip()] or ["(empty)"]

    def _embed(self, call: Callable[[], Any], expected: int) -> list[list[float]]:
        try:
            vectors = [[float(number) for number in vector] for vector in call()]
        except Exception as error:
            said = safe_message(error, "The embedder")
            raise EmbeddingError(f"Embedding space {self.space}: {said}", space=self.space) from error
        if len(vectors) != expected:
            raise EmbeddingError(
                f"Embedding space {self.space}: the embedder returned {len(vectors)} vectors for {expected} "
                "texts. Check the embedder.",
                space=self.space,
            )
        return vectors
