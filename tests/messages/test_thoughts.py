"""Reasoning and written tool calls, in a whole reply and in one that comes in pieces."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes import parse_reply
from tembory_nodes.messages.replies.live import LiveAnswer
from tembory_nodes.messages.replies.thoughts import split_thoughts
from tembory_nodes.messages.replies.written_calls import WrittenCalls

DRAFT = 'Maybe {"total": 80}?'
ANSWER = 'It is {"total": 95}.'
MARKED = [
    "<think>@</think>\n\n#",
    "\n<Thinking>\n@\n</Thinking>#",
    "<thought>@</thought>#",
    "<|channel>thought\n@<channel|>#",
    "[THINK]@[/THINK]#",
    "<seed:think>@</seed:think>#",
    "<mm:think>@</mm:think>#",
    "<unused94>thought\n@<unused95>#",
    "◁think▷@◁/think▷#",
    "<|START_THINKING|>@<|END_THINKING|><|START_RESPONSE|>#<|END_RESPONSE|>",
    "<|channel|>analysis<|message|>@<|end|><|start|>assistant<|channel|>final<|message|>#<|return|>",
    "<|start|>assistant<|channel|>analysis<|message|>@<|end|><|channel|>final <|constrain|>json<|message|>#",
    "analysis@assistantfinal#",
    "<think></think><think>@</think> #",
    "<think>They ask about `</think>`. @</think>#",
]
OPENED_BY_THE_TEMPLATE = [
    "@\n</think>\n\n#",
    "@</think>#",
    "@ </think> #",
    "```json\n@\n```\n</think>\n#",
    "```json\n@\n```</think>#",
    'A 5" screen. @</think>#',
    "@</seed:think>#",
    "@[/THINK]#",
    "@<channel|>#",
    "@<|end|><|start|>assistant<|channel|>final<|message|>#",
]
ONLY_TALK = [
    "Qwen writes:\n```\n<think>\nplans\n</think>\n```\nThen it answers.",
    "```\n</think>\n```",
    "Cut at `</think>` and keep the rest.",
    "Models wrap it in <think>like so</think> and go on.",
    "The closing tag is </think>.",
    "It is simple. <think>…</think> holds the plans.",
    "Split at </think> First, then trim.",
    'It ends in "</think>"\nand goes on.',
    '{"note": "done.</think>More"}',
    "For example:\n<think>\nplans\n</think>\nanswer",
    "<diary>\n<thought>Rain.</thought>\n</diary>",
    '<thought id="1">Rain.</thought>\n',
    "结束标签是</think>，之后是答案。",
    "Das Tag „</think>“ beendet es.",
    "La balise «</think>» le termine.",
    "Use <code></think></code> to end it.",
    "<think> and </think> wrap the reasoning.",
    "<think>…</think> holds the plans.",
    "[THINK](https://example.com) is a fair.",
    "[Think](https://example.com) is a link.",
    "  analysis shows 3 < 4 [1], and a <b>bold</b> `tick",
]
BOOK = '{"name": "book", "arguments": {"slot": "9"}}'
CALLS = [
    f"<tool_call>\n{BOOK}\n</tool_call>",
    '<tool_call>{"name": "made_up", "argum',
    "<tool_call>\n<function=book>\n<parameter=slot>\n9\n</parameter>\n</function>\n</tool_call>",
    '<function=book>{"slot": "9"}</function>',
    "<tool_call>book\n<arg_key>slot</arg_key><arg_value>9</arg_value></tool_call>",
    '<minimax:tool_call><invoke name="book"></invoke></minimax:tool_call>',
    '<function_calls>\n<invoke name="book">\n</invoke>\n</function_calls>',
    f"[TOOL_CALLS] [{BOOK}]",
    '[TOOL_CALLS]book[ARGS]{"slot": "9"}',
    'book{"slot": "9"}',
    '<|python_tag|>book.call(slot="9")',
    '{"type": "function", "name": "book", "parameters": {"slot": "9"}}',
    '[book(slot="9")]',
    'Action: book\nAction Input: {"slot": "9"}',
    'functions.book:0{"slot": "9"}',
    "call:book{slot:9}",
    '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>book<｜tool▁sep｜>{"slot": "9"}<｜tool▁call▁end｜>',
    '<｜DSML｜function_calls>\n<｜DSML｜invoke name="book">',
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.book:0<|tool_call_argument_begin|>{}",
    '<|tool_call>call:book{slot:<|"|>9<|"|>}<tool_call|>',
    '<|channel|>commentary to=functions.book <|constrain|>json<|message|>{"slot": "9"}<|call|>',
    BOOK,
    f"[{BOOK}]",
    f"```json\n{BOOK}\n```",
    f"```xml\n<tool_call>\n{BOOK}\n</tool_call>\n```",
    '{"arguments": {"slot": "9"}, "name": "book"}',
    '{"tool_calls": [{"function": {"name": "book", "arguments": "{}"}}]}',
    "{'action': 'book', 'action_input': {'slot': '9'}}",
    '```tool_code\nprint(default_api.book(slot="9"))\n```',
]
NO_CALLS = [
    "Qwen puts calls in <tool_call> tags, as in <tool_call></tool_call>.",
    'Write `<tool_call>{"name": "book", "arguments": {}}</tool_call>` for that.',
    'Like this:\n```\n<tool_call>\n{"name": "weather", "arguments": {}}\n</tool_call>\n```',
    '{"name": "book", "price": 12}',
    '{"name": "weather", "arguments": {}}',
    '{"action": "book"}',
    'In your program:\n```python\nbook(slot="9")\n```',
    "Action: book a court by Friday.",
    "book (the paper kind) or e-book(s)",
]
SIZES = st.lists(st.integers(1, 12), min_size=1, max_size=6)


def filled(form):
    return form.replace("@", DRAFT).replace("#", ANSWER)


def shown(text, sizes, **options):
    live, said, position = LiveAnswer(**options), "", 0
    while position < len(text):
        for size in sizes:
            said += live.add(text[position : position + size])
            position += size
    return said


@pytest.mark.parametrize("form", MARKED + OPENED_BY_THE_TEMPLATE)
def test_reasoning_is_kept_apart_and_its_draft_is_not_the_json(form):
    answer, reasoning = split_thoughts(filled(form))
    assert (answer, DRAFT in reasoning) == (ANSWER, True)
    assert parse_reply(filled(form)).json == [{"total": 95}]


@pytest.mark.parametrize("before", ["One moment\n", "One moment. "])
def test_a_thought_between_two_parts_of_the_answer_is_dropped(before):
    text = f"{before}<thinking>They sound cross.</thinking>\n\nSorry."
    assert split_thoughts(text) == (f"{before}Sorry.", "They sound cross.")
    assert shown(text, [1]) == before


def test_quotes_on_both_sides_of_a_closing_mark_may_belong_to_the_texts():
    assert split_thoughts('<think>Say "no"</think>"No."') == ('"No."', 'Say "no"')


@pytest.mark.parametrize("text", ONLY_TALK)
def test_an_answer_about_such_marks_stays_whole(text):
    assert split_thoughts(text) == (text, "")


@given(SIZES)
def test_however_a_reply_is_cut_into_pieces_its_answer_alone_is_shown(sizes):
    for form in MARKED:
        assert shown(filled(form), sizes) == ANSWER, form
    for form in OPENED_BY_THE_TEMPLATE:
        assert shown(filled(form), sizes, may_start_in_reasoning=True) == ANSWER, form
    for text in ONLY_TALK + NO_CALLS:
        assert text.startswith(shown(text, sizes, tools=["book"]))


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("before", ["", "I will book it.\n"])
def test_a_written_call_is_found_and_no_piece_of_it_is_shown(call, before):
    assert WrittenCalls(["book"]).start_in(before + call) == len(before)
    assert {shown(before + call, [size], tools=["book"]) for size in (1, 2, 7, 500)} == {before}


@pytest.mark.parametrize("text", NO_CALLS)
def test_talk_about_calls_is_no_call(text):
    assert WrittenCalls(["book"]).start_in(text) is None


def test_harmless_text_is_held_only_while_it_might_be_a_mark():
    live = LiveAnswer(["book"])
    pieces = ["We ", "have 3 <", " 4 [", "1]\n```", "py\nx = {", "1: 2}"]
    assert list(map(live.add, pieces)) == ["We ", "have 3 ", "< 4 ", "[1]\n", "```py\nx = ", "{1: 2}"]
