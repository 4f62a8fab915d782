"""`tembory conversations import`, given n8n's chat table."""

import csv
import gzip
import io
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.cli.operating import as_json, attempt, printed, refusal

FIXTURES = Path(__file__).parents[2] / "fixtures" / "chat_table"
CSV = (FIXTURES / "conversation.csv").read_text()
ROWS = json.loads((FIXTURES / "conversation.json").read_text())


@pytest.fixture
def saved(tmp_path, project):
    def save(content):
        (file := tmp_path / "dump").write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    return save


def table(*rows, header=("id", "session_id", "message"), **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([header, *rows] if header else rows)
    return text.getvalue()


def said(type, content):
    return json.dumps({"type": type, "content": content}, ensure_ascii=False)


def stored(tembory):
    return {
        info.id: [(turn.input, turn.output) for turn in tembory.conversation(info.id).turns()]
        for info in tembory.conversations()
    }


CELLS = list(csv.reader(io.StringIO(CSV)))[1:]
SAVED_AS = {
    "psql's CSV": CSV,
    "semicolons, a BOM and CRLF": table(*CELLS, delimiter=";").encode("utf-8-sig"),
    "tabs in UTF-16": table(*CELLS, delimiter="\t").encode("utf-16"),
    "another header": table(*CELLS, header=["ID", "Session ID", " MESSAGE "], quoting=csv.QUOTE_ALL),
    "no header": table(*CELLS, header=None),
    "empty rows": "\n" + CSV.replace("\n", "\n\n,,\n"),
    "a title and a footer": f"sep=,\nChat histories\n{CSV}(18 rows)\n",
    "backwards, columns too": table(
        *(row[::-1] for row in CELLS[::-1]), header=["message", "session_id", "id"]
    ),
    "no ids": table(*(row[1:] for row in CELLS), header=["session_id", "message"]),
    "two dumps joined": CSV + CSV,
    "a JSON list": json.dumps(ROWS, indent=1),
    "JSON Lines with a BOM": "\r\n".join(map(json.dumps, ROWS)).encode("utf-8-sig"),
    "n8n items": json.dumps([{"json": row} for row in ROWS]),
    "a database tool's JSON": json.dumps(
        {"n8n_chat_histories": [row | {"message": json.dumps(row["message"])} for row in ROWS]}
    ),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_table_reads_the_same_however_it_was_saved(tembory, saved, form):
    assert printed("conversations", "import", saved(SAVED_AS[form])) == (
        "Imported 6 new turns in 1 conversation.\n"
    )
    turns = list(tembory.conversation("sess-h").turns())
    spoken = [row["message"] for row in ROWS if not row["message"].get("tool_calls")]
    assert [text for turn in turns for text in (turn.input, turn.output)] == [
        message["content"] for message in spoken if message["type"] != "tool"
    ]
    assert [len(turn.tools) for turn in turns] == [0, 1, 1, 0, 1, 0]
    [call] = turns[1].tools
    assert (call.name, call.arguments, call.result) == (
        "Check_Slots",
        {"date": "2027-05-12"},
        [{"date": "2027-05-12", "slots": ["09:30", "14:00", "16:15"]}],
    )


def test_n8ns_filler_is_dropped_and_a_system_row_is_kept(tembory):
    printed("conversations", "import", FIXTURES / "calls-as-prose.csv", FIXTURES / "system-row.csv")
    assert stored(tembory)["sess-g0"][0] == ("Slots on 2027-04-01?", "1 April has three slots.")
    first = next(tembory.conversation("sess-v").turns())
    assert (first.attachments[0].text, first.tools[0].result) == ("Memory: the phone is 555-0199.", "BK-9")


def test_the_memory_nodes_suffix_is_pointed_out_and_can_be_taken_off(tembory):
    file, suffix = FIXTURES / "session-suffix.csv", "__Postgres_Chat_Memory"
    assert f"--strip-suffix {suffix}" in attempt("conversations", "import", file).error
    [imported] = as_json("conversations", "import", file, "--strip-suffix", suffix)["imported"]
    assert imported == {"conversation": "sess-q", "new_turns": 1, "known_turns": 0}


def test_a_later_dump_adds_only_what_is_new(tembory, saved):
    printed("conversations", "import", saved(table(*CELLS[:3])))
    assert "5 new turns" in printed("conversations", "import", FIXTURES / "conversation.json")
    assert "0 new turns" in printed("conversations", "import", FIXTURES / "conversation.csv")
    texts = [text for turn in stored(tembory)["sess-h"] for text in turn if text]
    assert len(texts) == len(set(texts)) == 12


def test_interleaved_sessions_repeated_words_and_times_are_kept(tembory, saved):
    rows = [
        (number, session, said(type, "Olá"), f"2026-01-31 09:3{number}:00+01")
        for number, (session, type) in enumerate(
            zip("abab" * 2, ["human", "human", "ai", "ai"] * 2, strict=True)
        )
    ]
    dump = table(*rows, header=["id", "session_id", "message", "created_at"]).encode("cp1252")
    assert "is not Unicode" in attempt("conversations", "import", saved(dump)).error
    assert stored(tembory) == dict.fromkeys("ab", [("Olá", "Olá")] * 2)
    assert next(tembory.conversation("b").turns()).at == datetime(2026, 1, 31, 8, 31, tzinfo=UTC)


GOOD = [(1, "bad", said("human", "Hi")), (2, "bad", said("ai", "Hello")), (3, "good", said("human", "Hi"))]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ((4, "bad", '{"type": "human", "cont'), "The message is no JSON"),
        ((4, "bad", "[]"), "The message is not an object"),
        ((4, "bad", said("robot", "Beep")), "It needs the type human"),
        ((4, "bad", '{"type": "ai", "tool_calls": [{}]}'), "each tool call a name"),
        ((4, "bad", "[" * 5000), "max_json_depth"),
        (("four", "bad", said("human", "Hi")), "no whole number"),
        ((2, "bad", said("human", "Bye")), "The id 2 is also that of line 3"),
    ],
)
def test_a_broken_row_names_its_line_and_nothing_of_its_conversation_is_stored(tembory, saved, row, reason):
    error = refusal("conversations", "import", saved(table(*GOOD, row)))
    assert "dump, line 5: " in error
    assert reason in error
    assert "Nothing of the conversation bad was stored" in error
    assert stored(tembory) == {"good": [("Hi", "")]}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (table(*GOOD, (4,)), "line 5: The row has 1 of 3 cells"),
        (table(*GOOD) + '4,bad,"{""type\n' + table((5, "good", "{}"), header=None), "line 5: "),
        (json.dumps(ROWS, indent=1)[:-60], "The JSON is cut off"),
        (table((1, "5,51199E+12", said("human", "Hi"))), "line 2: A spreadsheet has rounded"),
        (table((1, "", said("human", "Hi"))), "line 2: "),
        (table((1, "a", said("human", "Olá"))).encode() + b"\xe1\n", "line 3: The file is UTF-8, but"),
        (
            table((1, "a", said("human", "Olá"))).encode() + b"\xe1 and more\n",
            "line 3: The file is UTF-8, but",
        ),
        ("\ufeff\n", "The file is empty"),
        ("name,age\nAna,3\n", "no CSV header with session_id and message"),
        ('[{"name": "Ana"}]', "neither a conversation nor a row"),
        (gzip.compress(CSV.encode()), "an archive or a spreadsheet"),
    ],
    ids=range(11),
)
def test_damage_that_may_be_anyones_stores_nothing(tembory, saved, content, reason):
    assert reason in refusal("conversations", "import", saved(content))
    assert stored(tembory) == {}


def test_a_missing_or_oversized_file_is_refused_by_name(saved, monkeypatch, tmp_path):
    assert "absent.csv: The file can't be read" in refusal("conversations", "import", tmp_path / "absent.csv")
    monkeypatch.setenv("TEMBORY_MAX_RECORDING_BYTES", "1000")
    assert "max_recording_bytes" in refusal("conversations", "import", saved(CSV))


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Olá, quanto custa a revisão?"),
        ("cp1251", "Здравствуйте, где мой заказ?"),
        ("cp1254", "Siparişim ne zaman gelecek? Teşekkürler."),
    ],
)
def test_a_dump_in_a_code_page_is_read_and_says_which(tembory, saved, encoding, text):
    dump = saved(table((1, "a", said("human", text))).encode(encoding))
    assert f"read as Windows-{encoding[2:]}" in attempt("conversations", "import", dump).error
    assert stored(tembory) == {"a": [(text, "")]}


RECORDED = sorted((FIXTURES.parent / "n8n" / "double-booking").iterdir())


def replay(*numbers):
    printed("replay", *(RECORDED[number] for number in numbers), "--store")


@pytest.mark.parametrize("table_first", [True, False])
def test_the_table_and_a_replay_of_the_same_conversation_store_it_once(table_first, saved, tembory):
    steps = [lambda: printed("conversations", "import", saved(CSV)), lambda: replay(*range(6))]
    for step in (steps if table_first else steps[::-1]) * 2:
        step()
    [turns] = stored(tembory).values()
    assert (len(turns), len(set(turns)), tembory.actions() != []) == (6, 6, True)


def test_rows_that_are_older_than_the_replay_are_added_with_a_note(saved, tembory):
    replay(4, 5)
    done = attempt("conversations", "import", saved(CSV))
    assert ("4 new turns" in done.output, "import the table first" in done.error) == (True, True)


def test_one_row_is_the_twin_of_only_one_execution(saved, tembory, tmp_path):
    printed("conversations", "import", saved(CSV))
    replay(0)
    later = json.loads(RECORDED[0].read_text())
    for runs in later["data"]["resultData"]["runData"].values():
        for run in runs:
            run["startTime"] += 3_600_000
    (tmp_path / "later.json").write_text(json.dumps(later | {"id": "999"}))
    printed("replay", tmp_path / "later.json", "--store")
    [turns] = stored(tembory).values()
    assert (len(turns), turns[-1]) == (7, turns[0])


def test_an_error_ends_with_its_code(saved):
    assert refusal("conversations", "import", saved("nonsense")).strip().endswith("[invalid_input]")
    assert refusal("conversations", "show", "nobody").strip().endswith("[not_found]")
