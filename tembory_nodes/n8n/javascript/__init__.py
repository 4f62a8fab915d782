"""Runs JavaScript in a sandbox. It needs the extra `javascript`, and V8 is only ever loaded by a worker."""

from tembory_nodes.n8n.javascript.sandbox import is_installed, run_code

__all__ = ["is_installed", "run_code"]
