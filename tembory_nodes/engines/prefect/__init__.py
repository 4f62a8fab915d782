"""Nodes as Prefect tasks, and workflow files as flows."""

from importlib.util import find_spec

from tembory_nodes.contract.errors import missing_extra

if find_spec("prefect") is None:
    raise missing_extra("prefect", "Running nodes in Prefect")

from tembory_nodes.engines.prefect.credentials import TemboryCredentials
from tembory_nodes.engines.prefect.flows import workflow_flow
from tembory_nodes.engines.prefect.tasks import node_task

__all__ = ["TemboryCredentials", "node_task", "workflow_flow"]
