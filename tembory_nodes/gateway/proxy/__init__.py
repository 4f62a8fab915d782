"""A proxy for OpenAI's, Anthropic's and Gemini's APIs that gives any client memory and the guard.

A request arrives (`routes`), is taken apart (`request`), joined to its turn (`turns`, `earlier`) and sent on
(`response`, `upstream`). The model's calls are claimed (`calls`) before the client sees them. Only `dialects`
knows the providers' APIs.
"""
