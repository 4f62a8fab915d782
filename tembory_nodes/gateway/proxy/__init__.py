"""An OpenAI-compatible proxy that gives any client memory and the guard.

A request is taken apart (`request`), joined to its turn (`turns`, `earlier`) and sent on
(`routes`, `upstream`). The model's calls are claimed (`calls`) before the client sees them. Only `dialects`
knows the two APIs.
"""
