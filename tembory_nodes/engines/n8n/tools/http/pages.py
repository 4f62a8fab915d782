"""The option Pagination: asks for page after page until the author's condition ends it."""

import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from tembory_nodes.background.bridge import pause
from tembory_nodes.contract.errors import InvalidInput, ToolFailed
from tembory_nodes.contract.values import json_or
from tembory_nodes.engines.n8n.tools.hosts import origin_of
from tembory_nodes.engines.n8n.tools.http.exchange import MAX_RESPONSE_BYTES, HttpAnswer, SendOptions, send
from tembory_nodes.engines.n8n.tools.http.request import Request
from tembory_nodes.engines.n8n.tools.http.results import headers_of
from tembory_nodes.guard.failures import NoReply
from tembory_nodes.n8n.expressions import UNDEFINED, Scope, evaluate, is_expression, split
from tembory_nodes.n8n.scope import defined
from tembory_nodes.n8n.shapes import Object, objects_at, text_at

_MAX_PAGES = 1000
_SAME_PAGES = 5


def pages(
    first: Request, sending: SendOptions, written: Object, scope: Scope
) -> Iterator[tuple[HttpAnswer, bool]]:
    """Each page, and whether it meets the author's end condition, as even a 404 may.

    The timeout and the size limit apply to all pages together.
    """
    pager = _Pager(first, written, scope)
    try:
        while True:
            answer = send(pager.request(), sending)
            is_last = pager.ends_with(answer)
            yield answer, is_last and pager.is_complete
            if is_last:
                return
            interval = pager.value(written.get("requestInterval"))
            if isinstance(interval, int | float) and interval > 0:
                pause(min(interval / 1000, sending.deadline.left))
    except (InvalidInput, ToolFailed) as error:
        if not pager.count:
            raise ToolFailed(str(error)) from None
        raise NoReply(f"Pagination stopped after page {pager.count}. {error}") from None


class _Pager:
    def __init__(self, first: Request, written: Object, scope: Scope) -> None:
        self.first, self.written, self.scope = first, written, scope
        self.count = self.size = self.repeats = 0
        self.is_complete = False
        self.response: Object = {}
        self.content: bytes | None = None

    def value(self, parameter: Any) -> Any:
        """Evaluate a parameter with pagination's own variables: `$request`, `$response` and `$pageCount`."""
        if not is_expression(parameter):
            return parameter
        source = "=" + "".join(map(_with_page_variables, split(parameter)))
        # `$request` leaves out the headers and the query, which may hold credentials.
        request = {"url": self.first.url, "uri": self.first.url, "method": self.first.method}
        if self.first.encoding != "multipart" and not self.first.has_secret_body:
            request["body"] = defined(self.first.body)
        page = {"$request": request, "$response": self.response, "$pageCount": self.count}
        return evaluate(source, replace(self.scope, variables={**self.scope.variables, "$page": page}))

    def request(self) -> Request:
        request = deepcopy(self.first)
        if self.count and "idempotency-key" in request.headers:
            request.headers["idempotency-key"] = f"{request.headers['idempotency-key']}-{self.count + 1}"
        if self.written.get("paginationMode") == "responseContainsNextURL":
            self._move(request, self.value(self.written.get("nextURL")))
            return request
        for pair in objects_at(self.written, "parameters", "parameters"):
            name, place = text_at(pair, "name") or "", pair.get("type", "qs")
            if (value := self.value(pair.get("value", ""))) is UNDEFINED:
                continue
            if place == "body":
                request.add_to_body({name: value})
            elif place == "headers":
                request.headers[name.lower()] = value
            else:
                request.query[name] = value
        return request

    def _move(self, request: Request, url: Any) -> None:
        if not url and not self.count:
            return
        if not isinstance(url, str) or origin_of(url) != origin_of(self.first.url):
            raise InvalidInput("The next page has no URL on the tool's own host. Check the tool's Next URL.")
        request.url = url
        for name, _ in parse_qsl(urlsplit(url).query, keep_blank_values=True):
            request.query.pop(name, None)

    def ends_with(self, answer: HttpAnswer) -> bool:
        self.count, self.size = self.count + 1, self.size + len(answer.content)
        self.repeats = self.repeats + 1 if answer.content == self.content else 1
        self.content = answer.content
        body = json_or({}, answer.text) if "application/json" in answer.content_type else answer.text
        self.response = {"body": body, "headers": headers_of(answer), "statusCode": answer.status}
        most = self.written.get("limitPagesFetched") and self.value(self.written.get("maxRequests", 100))
        self.is_complete = self._completes(answer, body)
        if self.is_complete or (most and isinstance(most, int | float) and self.count >= most):
            return True
        if self.repeats >= _SAME_PAGES:
            raise InvalidInput("The server keeps sending the same page. Check when pagination is complete.")
        if self.count >= _MAX_PAGES or self.size > MAX_RESPONSE_BYTES:
            raise InvalidInput("There are too many pages to read. Ask for less.")
        return False

    def _completes(self, answer: HttpAnswer, body: Any) -> bool:
        when = self.written.get("paginationCompleteWhen")
        if when == "receiveSpecificStatusCodes":
            codes = str(self.value(self.written.get("statusCodesWhenComplete")))
            return str(answer.status) in re.findall(r"\d+", codes)
        if when == "other":
            done = self.value((text_at(self.written, "completeExpression") or "").strip())
            return answer.status < 300 and (bool(done) or isinstance(done, dict | list))
        return answer.status < 300 and not body and not isinstance(body, dict)


def _with_page_variables(part: tuple[str, bool]) -> str:
    text, is_code = part
    if not is_code:
        return text.replace("\\", "\\\\")
    code = text.strip().rstrip(";").replace("}}", "\\}}")
    return "{{ (({ $request, $response, $pageCount }) => (" + code + "\n))($vars.$page) }}"
