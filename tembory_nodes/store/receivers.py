"""The receivers of notices from the outbox: the operator's webhook, and each plugin that has the hook."""

import inspect
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any

from pydantic import SecretStr

from tembory_nodes.background.bridge import run_to_end
from tembory_nodes.contract.notices import Notice
from tembory_nodes.contract.secrets import hide_secrets
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.values import strict_json, to_json_value
from tembory_nodes.plugins.registry import registry

WEBHOOK = "webhook"


class NotTaken(Exception):
    """A receiver did not take a notice. The message is stored, so it must hold no secret."""


@dataclass(frozen=True)
class Webhook:
    """Posts notices to a URL, signed as standardwebhooks.com describes."""

    url: SecretStr
    secret: SecretStr
    seconds: float
    name = WEBHOOK

    def take(self, notice: Notice) -> None:
        import httpx  # A process with no webhook never needs these two.
        import standardwebhooks

        url, secret, now = self.url.get_secret_value(), self.secret.get_secret_value(), datetime.now(UTC)
        body = strict_json(vars(notice), to_json_value)
        headers = {
            "content-type": "application/json",
            "user-agent": "tembory-nodes",
            "webhook-id": notice.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": standardwebhooks.Webhook(secret).sign(notice.id, now, body.decode()),
        }
        direct = {"all://localhost": None, "all://127.0.0.1": None}  # Never by way of HTTP_PROXY.
        try:
            with (
                httpx.Client(
                    verify=_tls(), mounts=direct, timeout=self.seconds, follow_redirects=False
                ) as http,
                http.stream("POST", url, content=body, headers=headers) as answer,  # Its body is never read.
            ):
                status = answer.status_code
        except httpx.TimeoutException:
            raise too_slow(self) from None
        except httpx.RemoteProtocolError:  # Its text quotes what the other end sent.
            raise NotTaken("hung up, or did not answer in HTTP") from None
        except httpx.HTTPError as error:
            raise NotTaken(f"could not be reached: {hide_secrets(error, [url, secret])[:200]}") from None
        if not 200 <= status < 300:
            raise NotTaken(f"answered {status}" + ", and redirects are not followed" * (300 <= status < 400))


@dataclass(frozen=True)
class Hook:
    name: str
    function: Callable[..., Any]
    seconds: float

    def take(self, notice: Notice) -> None:
        if inspect.isawaitable(pending := self.function(notice)):
            run_to_end(pending)


Receiver = Webhook | Hook


def receivers_of(project: str, settings: Settings) -> list[Receiver]:
    seconds = settings.notice_timeout_seconds
    hooks = [Hook(f"plugin '{plugin}'", function, seconds) for plugin, function in registry().notice_hooks()]
    webhook = settings.webhook_of(project)
    return [Webhook(*webhook, seconds), *hooks] if webhook else [*hooks]


def too_slow(receiver: Receiver) -> NotTaken:
    return NotTaken(f"gave no answer within {receiver.seconds:g} s (notice_timeout_seconds)")


@cache
def _tls() -> ssl.SSLContext:
    import httpx

    return httpx.create_ssl_context()
