import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg_pool import ConnectionPool

from tembory_nodes import Tembory, TemboryError, ToolCall, Turn
from tembory_nodes.testing import Reply, ScriptedModel
from tests.support import TopicEmbedder, refused, small_talk, sql

SPACE = "test/topics/1"


def with_vectors(embedder=None, space=SPACE, **options):
    return Tembory(embedder=embedder or TopicEmbedder(), embedding_space=space, **options)


class Returning:
    def __init__(self, *vectors):
        self.vectors = list(vectors)

    def embed_documents(self, texts):
        return self.vectors * len(texts)

    def embed_query(self, text):
        return self.vectors[0]


def test_meaning_and_words_are_both_recalled(project):
    chat = with_vectors().conversation("chat")
    chat.write(Turn(input="We got a puppy"))
    small_talk(chat, 30)
    chat.write(Turn(input="The code is ZX-9981"))
    small_talk(chat, 30)
    assert {"t1", "t32"} <= set(chat.read("dog ZX-9981", budget_chars=4000).diagnostics["evidence"])
    assert Tembory().conversation("chat").search("dog") == []


@pytest.mark.parametrize("most", [100, 3000])
def test_a_turn_is_embedded_completely_in_bounded_chunks(project, most):
    embedder, words = TopicEmbedder(), [f"w{number}" for number in range(5000)]
    turn = Turn(
        input="start", output="end", tools=[ToolCall(name="dump", result=" ".join(words) + "y" * 7000)]
    )
    with_vectors(embedder, embedding_chunk_chars=most).conversation("chat").write(turn)
    assert max(map(len, embedder.texts)) <= most
    assert "".join(embedder.texts).replace(" ", "") == "".join(turn.texts()).replace(" ", "")


@pytest.mark.parametrize(
    ("vectors", "problem"),
    [
        ([[1.0] * 6], "4 dimensions, and the embedder returned 6"),
        ([[0.0] * 4], "zero or non-finite"),
        ([[1.0, math.nan, 0, 0]], "zero or non-finite"),
        ([[1.0, math.inf, 0, 0]], "zero or non-finite"),
        ([], SPACE),
        ([["a"]], SPACE),
    ],
)
def test_a_bad_vector_names_the_space_and_confirms_no_turn(project, vectors, problem):
    with_vectors().conversation("chat").write(Turn(input="A dog"))
    chat = with_vectors(Returning(*vectors)).conversation("chat")
    for error in (
        refused("embedding_error", chat.write, Turn(input="Lost"), "k"),
        refused("embedding_error", chat.read, "q"),
    ):
        assert SPACE in str(error)
        assert problem in str(error)
    assert [turn.input for turn in chat.turns()] == ["A dog"]
    assert not with_vectors().conversation("chat").write(Turn(input="Other"), "k").duplicate


def test_a_new_space_works_beside_the_old_and_its_reindex_resumes(project):
    old = with_vectors(Returning([1.0, 2.0]), "test/old/1").conversation("chat")
    old.write(Turn(input="The railway strike"))
    small_talk(old, 79, reading=False)
    client = with_vectors()
    assert client.conversation("chat").search("train") == []

    def interrupt(done, total):
        assert total == 80
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        client.reindex(interrupt)
    assert (client.reindex(), client.reindex()) == (48, 0)
    assert client.conversation("chat").search("train")[0]["turn"] == "t1"
    assert old.read("train").payload


def test_vectors_need_a_named_space(project):
    assert "provider/model/revision" in str(refused("invalid_input", Tembory, embedder=TopicEmbedder()))
    refused("invalid_input", with_vectors, space="v1")
    refused("invalid_input", Tembory().reindex)


def test_a_failing_embedder_leaks_no_connection_and_the_callers_pool_stays_open(project, database_url):
    class Flaky(TopicEmbedder):
        def embed_documents(self, texts):
            if "fail" in texts[0]:
                raise RuntimeError("key sk-secret was refused")
            return super().embed_documents(texts)

    def round(number):
        chat.read("dog")
        try:
            chat.write(Turn(input="fail" if number % 5 == 0 else "fine"))
        except TemboryError as error:
            return str(error)

    with ConnectionPool(database_url, min_size=1, max_size=2, open=True) as pool:
        with with_vectors(Flaky(), pool=pool) as client, ThreadPoolExecutor(4) as threads:
            chat = client.conversation("chat")
            errors = list(filter(None, threads.map(round, range(200))))
        assert (len(errors), len(list(chat.turns()))) == (40, 160)
        assert "sk-secret" not in errors[0]
        assert pool.get_stats()["pool_available"] == pool.get_stats()["pool_size"] <= 2
        with pool.connection() as connection:
            assert not connection.autocommit


def test_an_openai_compatible_endpoint_embeds(project, database_url):
    def embed(request):
        vectors = TopicEmbedder().embed_documents(request.body["input"])
        return Reply(
            body={"data": [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)][::-1]}
        )

    with ScriptedModel(embed) as server:
        chat = with_vectors(server.preset()).conversation("chat")
        chat.write(Turn(input="x " * 500 + "an invoice"))
        chat.write(Turn(input="a puppy"))
        assert chat.search("bill")[0]["turn"] == "t1"
    assert (server.requests[0].path, server.requests[0].body["model"]) == ("/v1/embeddings", "scripted")
    assert sql(database_url, "SELECT dimensions FROM tembory.spaces WHERE project = %s", project) == [(4,)]


def test_a_real_local_model_finds_a_paraphrase(project):
    chat = with_vectors("fastembed/Xenova/all-MiniLM-L6-v2", "fastembed/all-MiniLM-L6-v2/1").conversation(
        "chat"
    )
    for said in ("The invoice is overdue", "My puppy chewed the sofa", "Trains are late today"):
        chat.write(Turn(input=said))
    assert chat.search("dog damaged furniture")[0]["turn"] == "t2"
