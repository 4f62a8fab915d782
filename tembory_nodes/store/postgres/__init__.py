"""The store on PostgreSQL, with a module per subject."""

from tembory_nodes.background.deadline import long_work
from tembory_nodes.store.postgres.actions import Actions
from tembory_nodes.store.postgres.figures import Counting
from tembory_nodes.store.postgres.memory import Conversations
from tembory_nodes.store.postgres.outbox import then_deliver
from tembory_nodes.store.postgres.people import People
from tembory_nodes.store.postgres.projects import Projects


class PostgresStore(Conversations, Actions, People, Projects, Counting):
    """Serves one project. Every method is safe to repeat after a lost answer, and keeps no connection."""

    # These grow with the data, so no deadline ends them while the server shows signs of life.
    configure = long_work(Projects.configure)
    count_unembedded = long_work(Conversations.count_unembedded)
    erase = long_work(Projects.erase)
    erase_user = long_work(Projects.erase_user)
    export = long_work(Projects.export)
    figures = long_work(Counting.figures)
    link = long_work(Projects.link)
    maintain = long_work(Projects.maintain)
    restore = long_work(Projects.restore)
    rewind = long_work(People.rewind)

    pause = then_deliver(People.pause)
