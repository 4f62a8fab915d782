"""Where turns, facts and actions are kept: PostgreSQL itself, or the same methods through a gateway."""

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from tembory_nodes.store.postgres import PostgresStore
    from tembory_nodes.store.remote import RemoteStore

Store: TypeAlias = "PostgresStore | RemoteStore"
