"""A replay's report as one HTML file that needs nothing else."""

from pathlib import Path

from tembory_nodes.gateway.inspector.rendering import templates
from tembory_nodes.replay.report import Report


def write_html(report: Report, path: Path) -> None:
    """It holds one conversation in memory at a time."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(templates().get_template("replay.html").generate(report=report))
