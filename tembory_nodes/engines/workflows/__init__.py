"""Workflow files in n8n's shape, and running them in one process."""

from tembory_nodes.engines.workflows.graph import Workflow, load_workflow
from tembory_nodes.engines.workflows.runner import run_workflow

__all__ = ["Workflow", "load_workflow", "run_workflow"]
