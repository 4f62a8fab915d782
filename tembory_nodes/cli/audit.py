"""`tembory audit`"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from rich.text import Text

from tembory_nodes.audit.findings import RULES, Finding, Rule, listed
from tembory_nodes.audit.report import AuditedAgent, AuditedWorkflow, AuditReport
from tembory_nodes.audit.workflows import audit_workflow
from tembory_nodes.cli.options import AsJson, command_group
from tembory_nodes.cli.output import note, plain, stdout
from tembory_nodes.cli.reports import (
    Exports,
    N8nAddress,
    WritePolicy,
    check_draft,
    heading,
    print_json_lists,
    rows,
    short,
    skipped_lines,
    skipped_summary,
    sources_of,
    track,
    why_nothing,
    wrapped,
)
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.values import counted
from tembory_nodes.n8n.sources.exports import WorkflowScanner, workflows_in
from tembory_nodes.n8n.workflow import Workflow
from tembory_nodes.replay.policies import PolicyDraft
from tembory_nodes.replay.timeline import Skipped

app = command_group()

_STYLES = {"fault": "bold red", "risk": "bold yellow", "note": "bold"}
_MAX_WORKFLOWS = {"fault": 10, "risk": 3, "note": 2}
_MAX_AGENTS = 10
_NAME_CHARS = 44

Entries = list[tuple[AuditedWorkflow, list[Finding]]]
Found = dict[str, Entries]
"""Under each code, the workflows that have such findings."""


@app.command()
def main(
    paths: Exports = None,
    as_json: AsJson = False,
    write_policy: WritePolicy = None,
    n8n: N8nAddress = None,
) -> None:
    """Tell what will go wrong with the agents in n8n workflows, and how to mend it. Nothing is run."""
    sources = sources_of(paths or [], n8n, WorkflowScanner)
    check_draft(write_policy)
    settings, report = Settings.load(), AuditReport()
    for source in track(sources, "Auditing", len(sources)):
        for found in workflows_in(source, settings):
            if isinstance(found, Workflow):
                report.workflows.append(audit_workflow(source.name, found))
            else:
                report.skipped.append(Skipped(source.name, str(found)))
    # The draft is written first, because a reader such as `head` may close the report's pipe.
    drafted = _draft(write_policy, report, settings) if write_policy and report.workflows else None
    if as_json:
        workflows = (workflow.to_json() for workflow in report.workflows)
        print_json_lists({"workflows": workflows, "skipped": map(vars, report.skipped)})
    if not report.workflows:
        raise InvalidInput(f"Nothing to audit.\n{why_nothing(report.skipped)}", code="nothing_to_audit")
    if not as_json:
        _show(report)
    if drafted:
        note(drafted)


def _draft(path: Path, report: AuditReport, settings: Settings) -> str:
    draft = PolicyDraft()
    for workflow in report.workflows:
        draft.add_offered(workflow.tools)
    draft.write(path, settings.policies)
    return f"Drafted {path}, with {counted(len(draft.kinds), 'tool')}. Check each tool's kind."


def _show(report: AuditReport) -> None:
    found: Found = {code: [] for code in RULES}
    for workflow in report.workflows:
        for code in dict.fromkeys(finding.code for finding in workflow.findings):
            found[code].append((workflow, [each for each in workflow.findings if each.code == code]))
    found = {code: entries for code, entries in found.items() if entries}
    several = len(report.workflows) > 1
    summary = (line for text in _summary(report, found) for line in wrapped(text))
    details = (line for code, entries in found.items() for line in _details(code, entries, several))
    for part in chain(summary, details, _agents(report), _skipped(report)):
        stdout.print(part, soft_wrap=True)


def _summary(report: AuditReport, found: Found) -> Iterator[Text]:
    agents = [agent for workflow in report.workflows for agent in workflow.agents]
    kinds = [tool.kind.kind for workflow in report.workflows for tool in workflow.tools]
    audited = f"Audited {counted(len(report.workflows), 'workflow')} with {counted(len(agents), 'agent')}"
    tools = f" and {counted(len(kinds), 'tool')}, of which {kinds.count('action'):,} can act" if kinds else ""
    yield Text(f"{audited}{tools}.", "bold")
    for code, entries in found.items():
        if (rule := RULES[code]).severity != "note":
            nodes = listed(finding.node for finding in entries[0][1])
            where = counted(len(entries), "workflow") if len(report.workflows) > 1 else nodes
            yield Text(rule.title, _STYLES[rule.severity]) + short(f": {where}.")
    if agents and all(RULES[code].severity == "note" for code in found):
        yield Text("No fault and no risk was found.", "green")
    running = sum(not agent.missing for agent in agents)
    if len(agents) > 1:
        yield Text(f"{running:,} of the agents can run here in Python, with no function bound.")
    elif running:
        yield Text("The agent runs here in Python.")
    elif agents:
        yield short(f"The agent can't run here in Python yet, because of {listed(agents[0].missing)}.")
    yield from skipped_summary(report.skipped)


def _details(code: str, entries: Entries, several: bool) -> Iterator[Text]:
    rule = RULES[code]
    yield Text.assemble("\n", (rule.title, _STYLES[rule.severity]), (f" · {code}", "dim"))
    yield from rows(_rule_lines(rule, entries, several), label_width=4)


def _rule_lines(rule: Rule, entries: Entries, several: bool) -> Iterator[tuple[str, Text]]:
    most = _MAX_WORKFLOWS[rule.severity]
    for workflow, findings in entries[:most]:
        if several:
            yield "In", _place(workflow)
        nodes = defaultdict(list)
        for finding in findings:
            nodes[finding.problem].append(finding.node)
        for problem, names in nodes.items():
            named = short(", ".join(names), "cyan") + Text(": " * any(names))
            yield "" if several else "Node", named + plain(" ".join(problem.split()))
    if len(entries) > most:
        yield "In", Text(f"{len(entries) - most:,} more, which are listed in --json.", "dim")
    if rule.harm:
        yield "Harm", Text(rule.harm)
    if rule.remedy:
        yield "Fix" if rule.severity != "note" else "How", Text(rule.remedy, "green")


def _place(workflow: AuditedWorkflow) -> Text:
    name = short(workflow.name or "A workflow", "bold")
    name.truncate(_NAME_CHARS, overflow="ellipsis")
    return name + plain(f" · {' '.join(workflow.path.splitlines())}", "dim")


def _agents(report: AuditReport) -> Iterator[Text]:
    agents = [(workflow, agent) for workflow in report.workflows for agent in workflow.agents]
    if len(agents) > _MAX_AGENTS and len(report.workflows) > 1:
        yield Text("\nTo see each agent and its tools, audit one workflow, or add --json.", "dim")
        return
    for workflow, agent in agents:
        where = f" in {workflow.name or workflow.path}" if len(report.workflows) > 1 else ""
        yield Text()
        yield from wrapped(short(f"{agent.name}{where}", "bold underline"))
        yield from rows(_lines(agent), label_width=6)


def _lines(agent: AuditedAgent) -> Iterator[tuple[str, Text]]:
    yield (
        ("Runs", short(f"not yet, because of {listed(agent.missing)}"))
        if agent.missing
        else ("Runs", Text("here, as it is"))
    )
    for tool in agent.tools:
        through = "" if tool.caller == agent.name else f", through {tool.caller}"
        name = short(tool.name + "_…" * tool.is_toolset, "cyan")
        yield tool.kind.kind.title(), name + Text(" · ", "dim") + short(tool.kind.because + through, "dim")


def _skipped(report: AuditReport) -> Iterator[Text]:
    if report.skipped:
        yield heading("Skipped")
    for line in skipped_lines(report.skipped):
        yield from wrapped(plain(line))
