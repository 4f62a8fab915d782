from langchain_core.load import dumpd
from langchain_core.messages import AIMessageChunk, HumanMessage, messages_to_dict


def test_langchains_serialized_messages_are_written_like_its_objects(chat):
    messages = [HumanMessage("Hi"), AIMessageChunk("Hello.")]
    for form in (dumpd(messages), messages_to_dict(messages), [message.model_dump() for message in messages]):
        chat.write(form)
    assert [(turn.input, turn.output) for turn in chat.turns()] == [("Hi", "Hello.")] * 3
