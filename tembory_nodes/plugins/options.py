"""What any node does about a failed item."""

from typing import Any, Literal

from pydantic import Field, field_validator

from tembory_nodes.contract.base import CamelModel

OnError = Literal["stop", "continue", "errorOutlet"]
_N8N_SPELLINGS = {
    "stopWorkflow": "stop",
    "continueRegularOutput": "continue",
    "continueErrorOutput": "errorOutlet",
}


class RetryOnFail(CamelModel):
    tries: int = Field(default=3, ge=1, le=100)
    """Attempts in all, the first one included."""
    wait: float = Field(default=1000, ge=0, le=3_600_000)
    """Milliseconds between attempts."""


class RunOptions(CamelModel):
    """Every node takes these among its parameters."""

    on_error: OnError | None = None
    """`stop` raises, `continue` passes the item on with its `error`, and `errorOutlet` sends it to the
    `error` outlet. The default is `errorOutlet` for a node that declares that outlet, else `stop`."""
    retry_on_fail: RetryOnFail | bool = False
    """Try a failed item again. Wrong input and refused access are never retried."""

    @field_validator("on_error", mode="before")
    @classmethod
    def _accept_n8n_spelling(cls, value: Any) -> Any:
        return _N8N_SPELLINGS.get(value, value) if isinstance(value, str) else value

    @property
    def retry(self) -> RetryOnFail:
        if isinstance(self.retry_on_fail, RetryOnFail):
            return self.retry_on_fail
        return RetryOnFail() if self.retry_on_fail else RetryOnFail(tries=1)
