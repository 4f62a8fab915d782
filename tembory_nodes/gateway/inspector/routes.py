"""All of the inspector's routes."""

from fastapi import APIRouter

from tembory_nodes.gateway.gate import INSPECTOR
from tembory_nodes.gateway.inspector import changes, conversation, lists, sessions
from tembory_nodes.gateway.inspector.errors import error_page as error_page

PARTS = (sessions.router, lists.router, conversation.router, changes.router)

router = APIRouter(include_in_schema=False)
for part in PARTS:
    router.include_router(part, prefix=INSPECTOR)
