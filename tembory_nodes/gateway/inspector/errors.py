"""The page of an error: what happened in a support lead's words, what they had typed, and where to go on."""

from typing import NamedTuple
from urllib.parse import parse_qsl

from fastapi import Request, Response

from tembory_nodes.contract import errors
from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.gateway.bodies import headers_of, status_of
from tembory_nodes.gateway.inspector.pages import address_of, is_own_form, is_same_origin, own_page, page
from tembory_nodes.gateway.inspector.rendering import link

# The fields that people type into.
_TYPED = {
    "text": "Your reply",
    "fact": "Name",
    "value": "Value",
    "result": "Its result",
    "reason": "Your reason or note",
}


class Explanation(NamedTuple):
    title: str
    text: str | None = None
    """None if the error's own message is fit for a support lead."""
    retry: str | None = None
    """The label of the button that sends the form again, if that can help."""


_AGAIN = "Try again"
_CHANGED = Explanation("This action has changed", "Your page was out of date, so nothing was changed.")
_BY_CODE = {
    "action_changed": _CHANGED,
    "action_state": _CHANGED,
    "taken_over": Explanation("A colleague has this conversation", retry="Do it anyway"),
    "unread": Explanation("There are new messages", retry="Give back anyway"),
    "unread_before_reply": Explanation("There are new messages", retry="Send this reply"),
    "fact_changed": Explanation("This fact has changed", retry="Do it anyway"),
    "new_turns": Explanation("There are new messages"),
    "blank": Explanation("Something is missing", retry=_AGAIN),
    "broken_json": Explanation("Check the result", retry=_AGAIN),
    "foreign_form": Explanation("That form was not accepted"),
    "read_only_key": Explanation("You can only look", "Your key is read-only, so nothing was changed."),
    "operator_key_required": Explanation(
        "Your key can't do this", "Nothing was changed. Ask for an operator key, and sign in with it."
    ),
    "facts_full": Explanation(
        "There is no room for this fact", "Shorten it, or forget a fact that is no longer needed.", _AGAIN
    ),
    "conversation_busy": Explanation(
        "The agent is writing", "Nothing was changed. Wait for its answer, and try again.", _AGAIN
    ),
    "rate_limited": Explanation("Too much at once", "Wait a few seconds, and try again.", _AGAIN),
    "erased": Explanation("This conversation was just erased", "Nothing was stored."),
    "no_route": Explanation("There is no such page", "The link may be old or cut short."),
    "method_not_allowed": Explanation("There is no such page", "This address only takes a form."),
}
_BY_CLASS = {
    errors.NotFound: Explanation(
        "This is not here any more", "It may have been erased or have expired, or belong to another project."
    ),
    errors.LimitExceeded: Explanation("That is too long", "Nothing was changed. Shorten it.", _AGAIN),
    errors.InvalidInput: Explanation(
        "Something in this is not right", "Nothing was changed. Check the link, or what you typed.", _AGAIN
    ),
    errors.StoreUnavailable: Explanation(
        "The database is not answering",
        "Try again in a moment: nothing is done twice. If it goes on, tell whoever runs Tembory for you.",
        _AGAIN,
    ),
}
_OTHER = Explanation(
    "That did not work", "Try again. If it goes on, tell whoever runs Tembory for you.", _AGAIN
)


def error_page(request: Request, error: TemboryError) -> Response:
    sent = getattr(request.state, "form", b"") if is_same_origin(request) else b""
    form = dict(parse_qsl(sent.decode(errors="replace"), keep_blank_values=True))
    typed = [(name, label, form[name]) for name, label in _TYPED.items() if name in form]
    conversation = request.query_params.get("id")
    back = link("/conversation", id=conversation) if conversation else own_page(form.get("back", ""))
    if error.code == "invalid_key":
        back = address_of(request) if request.method == "GET" else back
        response = page(request, "sign_in.html", 401, back=back, typed=typed)
    else:
        by_class = (explanation for kind, explanation in _BY_CLASS.items() if isinstance(error, kind))
        explanation = _BY_CODE.get(error.code) or next(by_class, _OTHER)
        # Another site's form must never come back as one of ours.
        can_resend = explanation.retry and is_own_form(request, form.get("token", ""))
        kept = form | error.facts.get("seen", {})
        response = page(
            request,
            "error.html",
            status_of(error),
            explanation=explanation,
            message=str(error),
            typed=typed,
            resent={name: value for name, value in kept.items() if name not in _TYPED}
            if can_resend
            else None,
            can_reload=request.method == "GET" and status_of(error) >= 429,
            back=None if isinstance(error, errors.NotFound) or back == address_of(request) else back,
            **getattr(request.state, "shown_with_error", {}),
        )
    response.headers.update(headers_of(error))
    return response
