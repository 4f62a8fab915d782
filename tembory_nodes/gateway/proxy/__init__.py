"""An OpenAI-compatible proxy that gives any client memory and the guard.

A request is taken apart (`request`), joined to its turn (`turns`, `earlier`, `history`) and sent on
(`exchange`, `upstream`). The model's calls are claimed (`calls`) before the client sees them. Only `dialects`
knows the two APIs.
"""

from tembory_nodes.gateway.proxy.routes import proxy_router

__all__ = ["proxy_router"]
