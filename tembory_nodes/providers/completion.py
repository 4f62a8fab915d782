"""One call of a chat model, streamed or not, with all its retries."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tembory_nodes.contract.usage import Usage, by_model
from tembory_nodes.contract.values import as_text
from tembory_nodes.messages.fitting.parameters import Retry, without_refused
from tembory_nodes.messages.parts import MALFORMED, without
from tembory_nodes.messages.replies.live import LiveAnswer, starts_in_reasoning
from tembory_nodes.messages.streams.anthropic import AnthropicGathering
from tembory_nodes.messages.streams.base import DONE, Gathering
from tembory_nodes.messages.streams.chat import ChatGathering
from tembory_nodes.messages.streams.responses import ENDINGS, ResponsesGathering
from tembory_nodes.messages.types import ChatReply, ChatRequest, Item
from tembory_nodes.messages.usage import anthropic_usage, chat_usage, responses_usage
from tembory_nodes.providers.failures import Failure
from tembory_nodes.providers.http import Answer, Endpoint, Setback
from tembory_nodes.providers.presets import Preset
from tembory_nodes.providers.replies import BrokeOff, anthropic_reply, chat_reply, responses_reply
from tembory_nodes.providers.requests import anthropic_request, chat_request, responses_request
from tembory_nodes.telemetry.models import call_under_way

OnText = Callable[[str], None]
"""Receives streamed text. It also gets empty text, before each try and at other events, so it can raise to cancel."""

logger = logging.getLogger(__name__)


class _Api(NamedTuple):
    path: str
    write: Callable[[ChatRequest, Preset], Item]
    read: Callable[[Item], ChatReply]
    gathering: Callable[[], Gathering]
    usage: Callable[[Item, str], Usage]


_APIS = {
    "chat": _Api("chat/completions", chat_request, chat_reply, ChatGathering, chat_usage),
    "responses": _Api("responses", responses_request, responses_reply, ResponsesGathering, responses_usage),
    "anthropic": _Api("messages", anthropic_request, anthropic_reply, AnthropicGathering, anthropic_usage),
}
_LAST_EVENTS = (DONE["type"], "message_stop", *ENDINGS)
_NAMES_STREAMING = re.compile(
    r"""(?i)(?:\bto |\bwith |\bsupport |["'`])stream(?:ing)?\b(?!["']: ?true)|\bstream(?:ing)? (?:is|mode)\b"""
)


class Completion:
    def __init__(
        self,
        api: str,
        preset: Preset,
        endpoint: Endpoint,
        request: ChatRequest,
        on_text: OnText | None,
        refusals: list[Failure],
    ) -> None:
        """`refusals` are this model's earlier refusals. The request avoids them, and new ones are appended."""
        self._api, self._preset, self._endpoint = _APIS[api], preset, endpoint
        self._request, self._on_text, self._refusals = request, on_text, refusals
        self._warnings: list[str] = []
        self._used: list[Usage] = []
        self._has_shown = self._has_adapted = False
        self._body = self._api.write(request, preset) | preset.extra_body
        if on_text:
            usage = {"stream_options": {"include_usage": True}} if api == "chat" else {}
            self._body = usage | self._body | {"stream": True}
        for refusal in refusals:
            if retry := _without(self._body, refusal):
                self._adopt(retry)

    def run(self) -> ChatReply:
        reply = self._endpoint.retrying(self._attempt, self._request.deadline_seconds)
        [used] = by_model(self._used)  # A try that broke off was paid for too.
        return replace(
            reply,
            warnings=tuple(self._warnings),
            input_tokens=used.input,
            output_tokens=used.output,
            cached_tokens=used.cached,
            cache_write_tokens=used.cache_writes,
        )

    def _attempt(self, ends: float) -> ChatReply:
        while True:
            try:
                return self._ask(ends)
            except Setback as setback:
                if self._has_shown:  # Another try would start the answer again, in other words.
                    raise setback.error from setback.__cause__
                if not (setback.failure and self._adapt_to(setback.failure)):
                    raise

    def _adapt_to(self, refusal: Failure) -> bool:
        """Change the request so that it avoids what was refused. Returns whether it is worth sending again.

        A call adapts only once, but dropping a streaming option does not count as that once.
        """
        if (retry := _without(self._body, refusal)) is None:
            return False
        if retry.body.keys() >= self._body.keys() & {"stream", "stream_options"}:
            if self._has_adapted:
                return False
            self._has_adapted = True
        logger.warning("%s: %s", self._preset.model, retry.warning)
        if refusal not in self._refusals:
            self._refusals.append(refusal)
        self._adopt(retry)
        return True

    def _adopt(self, retry: Retry) -> None:
        self._body = retry.body
        self._warnings.append(retry.warning)

    def _ask(self, ends: float) -> ChatReply:
        self._show("")
        path, connect_seconds = self._api.path, self._request.connect_timeout_seconds
        with self._endpoint.exchange(path, self._body, ends, connect_seconds) as answer:
            try:
                body = self._gather(answer) if self._body.get("stream") and answer.streams else answer.body()
                self._used.append(self._api.usage(body, self._preset.model))
                if call := call_under_way():
                    call.received(body)
                return self._api.read(body)
            except BrokeOff:
                raise Setback(self._endpoint.error("broke off its reply. Try again.", "bad_reply")) from None
            except MALFORMED as cause:
                problem = f"sent no complete reply in the format of /{path}. Check the provider and base URL."
                raise self._endpoint.error(problem, "bad_reply") from cause

    def _gather(self, answer: Answer) -> Item:
        in_reasoning = self._preset.starts_in_reasoning
        in_reasoning = starts_in_reasoning(self._preset.model) if in_reasoning is None else in_reasoning
        gathering = self._api.gathering()
        live = LiveAnswer([tool.name for tool in self._request.tools], in_reasoning)
        for event in answer.events():
            pieces = gathering.add(event)
            if any(piece.kind == "reasoning" for piece in pieces):  # Then the text holds no reasoning.
                live.may_start_in_reasoning = False
            self._show("".join(live.add(piece.text) for piece in pieces if piece.kind == "text"))
            if event.get("type") in _LAST_EVENTS:
                break
        if (body := gathering.body()) is None:
            raise BrokeOff
        return body

    def _show(self, text: str) -> None:
        if self._on_text:
            self._has_shown |= bool(text)
            self._on_text(text)


def _without(body: Item, refusal: Failure) -> Retry | None:
    said = as_text(refusal.details)
    if retry := without_refused(body, refusal.status, said):
        return retry
    if body.get("stream") and refusal.status in (400, 422) and _NAMES_STREAMING.search(said):
        warning = "The provider refused to stream, so it was asked again for the whole reply."
        return Retry(without(body, "stream", "stream_options"), warning)
    return None
