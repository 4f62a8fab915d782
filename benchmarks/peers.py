"""Other memories, each driven through its own public API at its defaults. No model is called."""

import asyncio
import json
import os
import tempfile
import uuid
import zlib
from typing import Any

_SCRATCH = tempfile.TemporaryDirectory()
os.environ.update(
    MEM0_TELEMETRY="False",
    MEM0_DIR=_SCRATCH.name,
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OPENAI_API_KEY="unused",
)

import mem0
import numpy
import psycopg
from agents.extensions.memory import SQLAlchemySession
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_postgres import PostgresChatMessageHistory
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import create_async_engine
from workload import Exchange, Memory


def langchain_messages(exchange: Exchange) -> list[BaseMessage]:
    return [
        HumanMessage(exchange.message),
        AIMessage("", tool_calls=[{"name": "lookup", "args": exchange.arguments, "id": exchange.id}]),
        ToolMessage(exchange.result, tool_call_id=exchange.id),
        AIMessage(exchange.answer),
    ]


def as_sent(messages: list[BaseMessage]) -> list[Any]:
    return [[message.content, getattr(message, "tool_calls", None)] for message in messages]


class AgentsSession(Memory):
    """Limited to 80 items, which is the last 20 turns."""

    def __init__(self, url: str) -> None:
        parts = psycopg.conninfo.conninfo_to_dict(url)
        address = {"host": parts["host"], "user": parts["user"], "database": parts["dbname"]}
        address["port"] = parts.get("port")
        self.engine = create_async_engine("postgresql+asyncpg://", connect_args=address)
        self.wait = asyncio.new_event_loop().run_until_complete
        self.wait(SQLAlchemySession("set-up", engine=self.engine, create_tables=True).get_items())
        self.sessions: dict[str, SQLAlchemySession] = {}

    def turn(self, conversation: str, exchange: Exchange) -> object:
        items = self.wait(self._session(conversation).get_items(limit=80))
        self.fill(conversation, [exchange])
        return items

    def fill(self, conversation: str, exchanges: list[Exchange]) -> None:
        items: list[Any] = []
        for one in exchanges:
            items += [
                {"role": "user", "content": one.message},
                {
                    "type": "function_call",
                    "call_id": one.id,
                    "name": "lookup",
                    "arguments": json.dumps(one.arguments),
                },
                {"type": "function_call_output", "call_id": one.id, "output": one.result},
                {"role": "assistant", "content": one.answer},
            ]
        self.wait(self._session(conversation).add_items(items))

    def _session(self, conversation: str) -> SQLAlchemySession:
        if conversation not in self.sessions:
            self.sessions[conversation] = SQLAlchemySession(conversation, engine=self.engine)
        return self.sessions[conversation]


class ChatHistory(Memory):
    def __init__(self, url: str) -> None:
        self.connection = psycopg.connect(url)
        PostgresChatMessageHistory.create_tables(self.connection, "history")

    def turn(self, conversation: str, exchange: Exchange) -> object:
        messages = self._history(conversation).get_messages()
        self.fill(conversation, [exchange])
        return lambda: as_sent(messages)

    def fill(self, conversation: str, exchanges: list[Exchange]) -> None:
        self._history(conversation).add_messages([m for one in exchanges for m in langchain_messages(one)])

    def _history(self, conversation: str) -> PostgresChatMessageHistory:
        session = str(uuid.uuid5(uuid.NAMESPACE_URL, conversation))
        return PostgresChatMessageHistory("history", session, sync_connection=self.connection)


class Checkpointer(Memory):
    """The smallest graph there is: one node that adds the whole turn. A real agent saves more often."""

    def __init__(self, url: str) -> None:
        saver = PostgresSaver(
            psycopg.connect(url, autocommit=True, prepare_threshold=0, row_factory=dict_row)
        )
        saver.setup()
        self.replies: list[BaseMessage] = []
        graph = StateGraph(MessagesState).add_node("agent", lambda _: {"messages": self.replies})
        self.graph = graph.add_edge(START, "agent").compile(checkpointer=saver)

    def turn(self, conversation: str, exchange: Exchange) -> object:
        question, *self.replies = langchain_messages(exchange)
        state = self.graph.invoke({"messages": [question]}, {"configurable": {"thread_id": conversation}})
        return lambda: as_sent(state["messages"][:-4])

    def fill(self, conversation: str, exchanges: list[Exchange]) -> None:
        messages = [message for one in exchanges for message in langchain_messages(one)]
        self.graph.update_state(
            {"configurable": {"thread_id": conversation}}, {"messages": messages}, as_node="agent"
        )


class Mem0(Memory):
    """Its model and its embedder answer at once: one fact a turn, and 1,536 dimensions."""

    longest = 1000  # Filling its HNSW index takes minutes beyond this.

    def __init__(self, url: str) -> None:
        store = {"provider": "pgvector", "config": {"connection_string": url}}
        self.memory = mem0.Memory.from_config(
            {"vector_store": store, "history_db_path": f"{_SCRATCH.name}/history"}
        )
        self.memory.llm = self.memory.embedding_model = self
        self.fact = ""
        self.memory.search("set-up", filters={"user_id": "set-up"})

    def embed(self, text: str, *_: object) -> list[float]:
        return list((1 + numpy.random.default_rng(zlib.crc32(text.encode())).standard_normal(1536)).tolist())

    def embed_batch(self, texts: list[str], *_: object) -> list[list[float]]:
        return [self.embed(text) for text in texts]

    def generate_response(self, *_: object, **__: object) -> str:
        return json.dumps({"memory": [{"text": self.fact}]})

    def turn(self, conversation: str, exchange: Exchange) -> object:
        found = self.memory.search(exchange.message, filters={"user_id": conversation})["results"]
        self.fact = exchange.message
        said = [
            {"role": "user", "content": exchange.message},
            {"role": "assistant", "content": exchange.answer},
        ]
        self.memory.add(said, user_id=conversation)
        return [entry["memory"] for entry in found]

    def fill(self, conversation: str, exchanges: list[Exchange]) -> None:
        self.memory.vector_store.insert(
            vectors=[self.embed(one.message) for one in exchanges],
            ids=[str(uuid.uuid4()) for _ in exchanges],
            payloads=[
                {"user_id": conversation, "data": o.message, "text_lemmatized": o.message} for o in exchanges
            ],
        )


PEERS = {
    "OpenAI Agents session": AgentsSession,
    "langchain-postgres": ChatHistory,
    "LangGraph": Checkpointer,
    "Mem0": Mem0,
}
