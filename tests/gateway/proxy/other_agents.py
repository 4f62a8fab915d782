"""The same small agent on Anthropic's and Google's own clients."""

import json

from tests.gateway.proxy.agents import Agent, Answer, Asked


class AnthropicAgent(Agent):
    def result(self, call, value, **fields):
        text = value if isinstance(value, str) else json.dumps(value)
        block = {"type": "tool_result", "tool_use_id": call.id, "content": text}
        return {"role": "user", "content": [block | fields]}

    def send(self, model="claude-test", **options):
        tools = [{"name": tool["name"], "input_schema": tool["parameters"]} for tool in self._tools()]
        options = {"model": model, "max_tokens": 500, "system": self.system, "tools": tools} | options
        if self.streams:
            with self.client.messages.stream(messages=self.messages, **options) as stream:
                reply = stream.get_final_message()
        else:
            reply = self.client.messages.create(messages=self.messages, **options)
        text = "".join(block.text for block in reply.content if block.type == "text")
        calls = [Asked(one.id, one.name, one.input) for one in reply.content if one.type == "tool_use"]
        item = {
            "role": "assistant",
            "content": [block.model_dump(exclude_none=True) for block in reply.content],
        }
        return Answer(text, calls, reply.usage.input_tokens + reply.usage.output_tokens, [item], reply)


class GeminiAgent(Agent):
    """It keeps no call's id, like most of Gemini's clients."""

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}] if isinstance(text, str) else text}

    def result(self, call, value, name="result"):
        return {
            "role": "user",
            "parts": [{"function_response": {"name": call.name, "response": {name: value}}}],
        }

    def send(self, model="gemini-test", extra_headers=None, **options):
        tools = [
            {"name": tool["name"], "parameters_json_schema": tool["parameters"]} for tool in self._tools()
        ]
        config = {"system_instruction": self.system, "tools": [{"function_declarations": tools}]}
        config |= {"http_options": {"headers": extra_headers}} if extra_headers else {}
        asked = {"model": model, "contents": self.messages, "config": config | options}
        models = self.client.models
        chunks = (
            list(models.generate_content_stream(**asked))
            if self.streams
            else [models.generate_content(**asked)]
        )
        text = "".join(part.text or "" for chunk in chunks for part in chunk.parts or () if not part.thought)
        calls = [Asked(one.id, one.name, one.args) for chunk in chunks for one in chunk.function_calls or ()]
        no_ids = {"parts": {"__all__": {"function_call": {"id"}}}}
        items = [
            one.content.model_dump(exclude_none=True, exclude=no_ids)
            for chunk in chunks
            for one in chunk.candidates or ()
        ]
        return Answer(text, calls, chunks[-1].usage_metadata.total_token_count, items, chunks[-1])
