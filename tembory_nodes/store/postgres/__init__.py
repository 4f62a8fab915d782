"""The store on PostgreSQL, with a module per subject."""

from tembory_nodes.store.postgres.actions import Actions
from tembory_nodes.store.postgres.memory import Memory
from tembory_nodes.store.postgres.projects import Projects
from tembory_nodes.store.postgres.transfer import Transfer
from tembory_nodes.store.postgres.turns import Turns


class PostgresStore(Turns, Memory, Actions, Projects, Transfer):
    """Serves one project. Every method is safe to repeat after a lost answer, and keeps no connection."""
