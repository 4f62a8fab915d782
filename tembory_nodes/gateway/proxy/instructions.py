"""Keeps the system messages that `previous_response_id` implies. The proxy drops that id, and memory has none."""

from dataclasses import replace

from tembory_nodes.client.memory import Memory
from tembory_nodes.client.sealing import seal, unseal
from tembory_nodes.gateway.proxy.dialects.base import item_of
from tembory_nodes.gateway.proxy.request import ClientRequest
from tembory_nodes.messages.types import Item
from tembory_nodes.store.packing import key_hash
from tembory_nodes.store.types import Underway

_KIND = "instructions"
_KEPT_SECONDS = 30 * 86_400  # OpenAI keeps a response this long.
_MOST_SETS, _MOST_IDS, _MOST_MESSAGES = 4, 32, 16


class Instructions:
    """A conversation's latest sets of system messages, newest first, each with the replies that it led to."""

    def __init__(self, memory: Memory, request: ClientRequest) -> None:
        self._memory = memory
        self._request = request
        self._key = key_hash(memory.id).hex()

    def inherited(self) -> ClientRequest:
        """Returns the request with the system messages that it builds on. An unknown id gets the newest set."""
        request = self._request
        if not (ids := request.dialect.kept_under(request.body)) or not (sets := self._load()):
            return request
        items = next((one for one in sets if set(ids) & set(one["ids"])), sets[0])["items"]
        own = {message.text for message in request.system}
        earlier = [one for item in items for one in request.dialect.decode(item) if one.text not in own]
        return replace(request, system=[*earlier, *request.system])

    def keep(self, request: ClientRequest, replies: list[Item], underway: Underway) -> None:
        """Stores the system messages under the replies' ids. `request` is the one that `inherited` returned."""
        ids = [name for reply in replies for name in request.dialect.keeps_under(request.body, reply)]
        if not ids:
            return
        later = [message for message in request.live.messages if message.role == "system"]
        items = [item_of(message) for message in (*request.system, *later)]
        del items[1 : 1 - _MOST_MESSAGES]
        if not (sets := self._load()) and not items:
            return
        ids += [name for one in sets if one["items"] == items for name in one["ids"] if name not in ids]
        sets = [{"items": items, "ids": ids[:_MOST_IDS]}, *(one for one in sets if one["items"] != items)]
        memory, value = self._memory, seal({"sets": sets[:_MOST_SETS]}, request.secret)
        memory.store.put_record(_KIND, self._key, value, _KEPT_SECONDS, memory.id, memory.user, underway)

    def _load(self) -> list[Item]:
        record = self._memory.store.get_record(_KIND, self._key)
        kept = unseal(record.value, self._request.secret) if record else None
        return list(kept["sets"]) if kept else []
