"""Workflow files in n8n's shape, and running them in one process."""

from tembory_nodes.engines.workflows.runner import run_workflow

__all__ = ["run_workflow"]
