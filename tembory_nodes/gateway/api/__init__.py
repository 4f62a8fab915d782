"""The HTTP API: a few routes for people, and one per store method for the Python client."""

from typing import Any

from fastapi import APIRouter, Depends
from fastapi.security import HTTPBearer

from tembory_nodes.contract.base import Model
from tembory_nodes.gateway.api import guard, memory, store


class Problem(Model):
    message: str
    """What happened, and what to do."""
    type: str
    """The name of the error's class in Python."""
    code: str
    """Stable, so that programs can rely on it."""
    facts: dict[str, Any]


class Refusal(Model):
    error: Problem


router = APIRouter(
    # This only describes the key in the schema. The gate checks it.
    dependencies=[Depends(HTTPBearer(description="A key from `tembory keys create`.", auto_error=False))],
    responses={"4XX": {"model": Refusal, "description": "Refused"}},
)
for part in (memory, guard, store):
    router.include_router(part.router)
