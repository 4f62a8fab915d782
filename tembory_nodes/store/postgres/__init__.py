"""The store on PostgreSQL, with a module per subject."""

from tembory_nodes.store.postgres.actions import Actions
from tembory_nodes.store.postgres.memory import Memory
from tembory_nodes.store.postgres.projects import Projects


class PostgresStore(Memory, Actions, Projects):
    """Serves one project. Every method is safe to repeat after a lost answer, and keeps no connection."""
