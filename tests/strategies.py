"""Turns with everything that real ones hold: NUL, lone surrogates, NaN, and ids that are missing or repeat."""

from datetime import UTC

from hypothesis import strategies as st

from tembory_nodes import ToolCall, Turn

awkward = st.sampled_from(
    ["\0", "\\u0000", "\ud83d", "\ude00", '"', "\\", "\n", "é", "🎉", "'", " ", "%s", "a"]
)
texts = st.one_of(st.text(max_size=20), st.lists(awkward, max_size=8).map("".join))
long_texts = st.one_of(texts, st.builds(lambda text, times: text * times, texts, st.integers(1, 400)))
json_values = st.recursive(
    st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), long_texts),
    lambda inner: st.one_of(st.lists(inner, max_size=3), st.dictionaries(texts, inner, max_size=3)),
    max_leaves=5,
)
json_objects = st.dictionaries(texts, json_values, max_size=2)
calls = st.fixed_dictionaries(
    {"name": st.one_of(st.just("book"), texts)},
    optional={
        "arguments": json_values,
        "result": json_values,
        "error": texts,
        "id": st.one_of(st.just("call_1"), st.just("call_t1_0"), st.just("x" * 70), texts),
        "round": st.integers(0, 2),
        "provider_fields": json_objects,
    },
).map(lambda fields: ToolCall(**fields))
turns = st.builds(
    Turn,
    input=long_texts,
    output=long_texts,
    tools=st.lists(calls, max_size=3),
    at=st.datetimes(timezones=st.just(UTC)),
    status=st.sampled_from(["completed", "failed"]),
    user=st.sampled_from([None, "user-1"]),
    attachments=st.lists(st.fixed_dictionaries({"name": texts}, optional={"text": long_texts}), max_size=1),
    metadata=json_objects,
)
