"""Embeds turns and queries, with an endpoint, a local model or an object that has LangChain's interface."""

import re
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from platformdirs import user_cache_path

from tembory_nodes.contract.errors import EmbeddingError, InvalidInput, missing_extra
from tembory_nodes.contract.secrets import safe_message
from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.usage import as_count
from tembory_nodes.contract.values import at_path, check_name, sendable
from tembory_nodes.store import Store
from tembory_nodes.store.search.passages import parts_of, searched_texts
from tembory_nodes.store.types import Underway, Vectors
from tembory_nodes.telemetry.models import Target, embedded

if TYPE_CHECKING:
    from tembory_nodes.providers.http import Endpoint

# With chunks of up to 3,000 characters, this stays under OpenAI's 300,000 tokens per request.
_TEXTS_PER_REQUEST = 96
_TURNS_PER_BATCH = 32


@runtime_checkable
class Embedder(Protocol):
    def embed_documents(self, texts: list[str]) -> list[list[float]]: ...

    def embed_query(self, text: str) -> list[float]: ...


@dataclass(frozen=True)
class RemoteEmbedder:
    endpoint: "Endpoint"
    body: dict[str, Any]

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        vectors = []
        for start in range(0, len(texts), _TEXTS_PER_REQUEST):
            batch = texts[start : start + _TEXTS_PER_REQUEST]
            answer = self.endpoint.post("embeddings", {**self.body, "input": batch})
            embedded(as_count(at_path(answer, "usage.prompt_tokens")))
            try:
                entries = sorted(answer["data"], key=lambda entry: entry.get("index") or 0)
                vectors += [entry["embedding"] for entry in entries]
            except (AttributeError, KeyError, TypeError):
                raise self.endpoint.error(
                    "answered with no embeddings. Check the base URL.", "bad_reply"
                ) from None
        return vectors

    def embed_query(self, text: str) -> list[float]:
        return next(iter(self.embed_documents([text])), [])


@dataclass(frozen=True)
class LocalEmbedder:
    """A model that fastembed runs. It is downloaded on first use."""

    model: str

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [vector.tolist() for vector in _loaded(self.model).passage_embed(texts, batch_size=16)]

    def embed_query(self, text: str) -> list[float]:
        return list(next(iter(_loaded(self.model).query_embed(text))).tolist())


@cache
def _loaded(model: str) -> Any:
    try:
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType
    except ImportError:
        raise missing_extra("embeddings", "A local embedding model") from None
    known = {entry["model"].lower() for entry in TextEmbedding.list_supported_models()}
    try:
        if model.lower() not in known:
            # Assume the usual ONNX layout of a sentence-transformers model. fastembed does not compute with `dim`.
            source = ModelSource(hf=model)
            TextEmbedding.add_custom_model(
                model, PoolingType.MEAN, True, source, dim=0, model_file="onnx/model.onnx"
            )
        return TextEmbedding(model, cache_dir=str(user_cache_path("tembory") / "models"))
    except (OSError, ValueError) as error:
        raise EmbeddingError(
            f"Cannot load the model {model}: {error} Check its name and the network."
        ) from error


def connect_embedder(embedder: Any, credentials: Mapping[str, Any] | None = None) -> Embedder:
    """Make an embedder from `fastembed/MODEL`, a preset's name or a preset. An embedder is returned as it is."""
    if isinstance(embedder, str) and embedder.startswith("fastembed/"):
        return LocalEmbedder(embedder.removeprefix("fastembed/"))
    if isinstance(embedder, Embedder):
        return embedder
    if not isinstance(embedder, str | Mapping):
        raise InvalidInput(
            "An embedder is a preset, fastembed/MODEL, or an object with embed_documents and embed_query."
        )

    # Every client imports this module, and few need the HTTP client that presets load.
    from tembory_nodes.providers.presets import endpoint_of, find_preset

    preset = find_preset(embedder)
    endpoint = replace(endpoint_of(preset, credentials), error_class=EmbeddingError)
    return RemoteEmbedder(endpoint, {"model": preset.model, **preset.extra_body})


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
        """One vector for each passage. A long passage is embedded in pieces, whose vectors are added up."""
        chunked = [[self._pieces(text) for text in _texts(turn)] for turn in turns]
        texts = [piece for passages in chunked for pieces in passages for piece in pieces]
        vectors = iter(self._embed(lambda: self.embedder.embed_documents(texts), len(texts)))
        return [
            Vectors(self.space, [_sum([next(vectors) for _ in pieces]) for pieces in passages])
            for passages in chunked
        ]

    def of_query(self, query: str) -> Vectors:
        text = sendable(query[: self.chunk_chars])
        return Vectors(self.space, self._embed(lambda: [self.embedder.embed_query(text)], 1))

    def reindex(self, store: Store, conversation: str) -> Iterator[int]:
        """Embed the turns that lack vectors, yielding how many each batch held. Stopping loses nothing."""
        after = 0
        while batch := store.unembedded(conversation, self.space, after, _TURNS_PER_BATCH):
            began = time.monotonic()
            for stored, vectors in zip(batch, self.of_turns([stored.turn for stored in batch]), strict=True):
                store.add_vectors(
                    conversation, stored.revision, vectors, Underway(age_seconds=time.monotonic() - began)
                )
            after = batch[-1].revision
            yield len(batch)

    @property
    def _target(self) -> Target:
        provider, _, model = self.space.rpartition("/")[0].partition("/")
        if isinstance(self.embedder, RemoteEmbedder):
            return Target(self.embedder.body.get("model") or model, provider, self.embedder.endpoint.base_url)
        return Target(model, provider)

    def _pieces(self, text: str) -> list[str]:
        return textwrap.wrap(text, self.chunk_chars) if len(text) > self.chunk_chars else [text]

    def _embed(self, call: Callable[[], Any], expected: int) -> list[list[float]]:
        try:
            with self._target.call("embeddings"):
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


def _texts(turn: Turn) -> list[str]:
    texts = [text for part in parts_of(turn) for text in searched_texts(part, part.passages())]
    return [text.strip() or "(empty)" for text in texts or [""]]


def _sum(vectors: list[list[float]]) -> list[float]:
    return vectors[0] if len(vectors) == 1 else list(map(sum, zip(*vectors, strict=False)))
