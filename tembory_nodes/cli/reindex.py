"""`tembory reindex`"""

from typing import Annotated

import typer

from tembory_nodes.cli.operating import progress_bar
from tembory_nodes.cli.options import AsJson, Project, command_group
from tembory_nodes.cli.output import note, print_result, stderr
from tembory_nodes.client import Tembory
from tembory_nodes.contract.values import counted

app = command_group()


@app.command()
def reindex(
    embedder: Annotated[
        str | None, typer.Option(help="A preset or fastembed/MODEL, if not TEMBORY_EMBEDDER.")
    ] = None,
    space: Annotated[
        str | None, typer.Option(help="provider/model/revision, if not TEMBORY_EMBEDDING_SPACE.")
    ] = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Embed a project's turns that have no vectors in this space. After a stop, it goes on where it was."""
    tembory = Tembory(project=project, embedder=embedder, embedding_space=space)
    bar = progress_bar()
    task = bar.add_task("Embedding", total=None)

    def show(done: int, total: int) -> None:
        # A log gets a line per tenth of the work.
        if not stderr.is_terminal and 10 * done // total > 10 * bar.tasks[0].completed // total:
            note(f"Embedding: {done:,} of {counted(total, 'turn')}")
        bar.update(task, completed=done, total=total)

    try:
        with bar:
            embedded = tembory.reindex(show)
    except BaseException:
        if done := int(bar.tasks[0].completed):
            note(f"Stopped after {counted(done, 'turn')}, whose vectors are kept. Run this again to go on.")
        raise
    space = tembory.settings.embedding_space
    sentence = f"Embedded {counted(embedded, 'turn')}. Every turn of the project '{tembory.project}' is now in {space}."
    print_result({"embedded": embedded, "space": space}, sentence, as_json)
