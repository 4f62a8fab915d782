from tembory_nodes import Turn

CHAT = {"conversation": "test-chat"}


def post(http, path, **body):
    return http.post(f"/api/{path}", json=CHAT | body).raise_for_status().json()


def finish(http, opened, **body):
    return http.post("/api/turns/finish", json={"ticket": opened["ticket"], **body})


def test_a_turn_holds_its_conversation_until_it_is_finished_once(agent, chat):
    opened = post(agent, "turns/open", input="Hello", key="m1", format="text")
    assert (opened["status"], opened["context"]["payload"]) == ("open", "")
    busy = agent.post("/api/turns/open", json=CHAT | {"input": "Next", "wait_seconds": 0})
    assert busy.json()["error"]["code"] == "conversation_busy"

    receipts = [finish(agent, opened, output="Hi.").json() for _ in range(2)]

    assert [(one["turn_id"], one["duplicate"]) for one in receipts] == [("t1", False), ("t1", True)]
    again = post(agent, "turns/open", input="Hello", key="m1")
    assert (again["status"], again["output"], again["ticket"]) == ("duplicate", "Hi.", None)


def test_a_read_that_fails_frees_the_conversation(agent):
    assert agent.post("/api/turns/open", json=CHAT | {"input": "Hi", "recall": "user"}).status_code == 400
    assert post(agent, "turns/open", input="Hi", wait_seconds=0)["status"] == "open"


def test_a_colleague_takes_over_writes_rewinds_and_gives_back(agent, chat):
    chat.write(Turn(input="Where is ORD-17077?", output="Lost."))
    assert post(agent, "conversations/pause", by="Mara", seconds=60)["by"] == "Mara"
    assert post(agent, "context")["diagnostics"]["paused"]
    assert agent.get("/api/conversations").json()[0]["pause"]["by"] == "Mara"
    assert post(agent, "messages", text="Take V-77.", author="Mara")["turn_id"] == "t2"
    assert agent.get("/api/search", params={"query": "ORD-17077"}).json()[0]["turn"] == "t1"
    assert post(agent, "turns/rewind", turn="t2") == {"set_aside": 1}
    assert post(agent, "conversations/resume") == {"resumed": True}
    assert agent.post("/api/turns/rewind", json=CHAT | {"turn": "t9"}).status_code == 404
