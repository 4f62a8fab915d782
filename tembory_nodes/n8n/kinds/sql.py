"""Whether a query only reads. The dialect is unknown, so whatever is unusual counts against it."""

import re

from tembory_nodes.n8n.expressions import IN_BRACES
from tembory_nodes.n8n.kinds.verdict import ToolKind, acts, may_act, reads
from tembory_nodes.n8n.kinds.words import word_set

_INERT = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--\s[^\n]*|/\*(?!!).*?(?:\*/|\Z)""", re.S)
_HOLE = "\0"
# Matches an expression in a place where it can only be a value or a table's name.
_VALUE = re.compile(rf"(?:[=<>]|\b(?:limit|offset|like|ilike|between|from|join|in\s*\())\s*(?:\w+\.)?{_HOLE}")
_READS = re.compile(r"[\s(]*(?:select|with|show|describe|explain)\b")
_WRITES = re.compile(r"\b(?:insert|update|delete|merge|upsert|into|create|drop|alter|truncate|grant)\b")
_RUNS = re.compile(r"\b(?:call|exec|execute|nextval|next\s+value)\b|/\*!")
_CALL = re.compile(r"(?<![\w$])([\w$]+)\s*\(")
_HARMLESS = word_set("""
select from join where and or not in as on using exists any all over filter values when then else by having
union intersect except distinct between like ilike lateral group with array row is case limit top
count sum avg min max abs round floor ceil ceiling power sqrt mod stddev percentile_cont greatest least
coalesce nullif ifnull isnull if iif cast convert numeric decimal varchar char vector
lower upper trim ltrim rtrim length len concat concat_ws substring substr left right replace split_part position
regexp_replace unaccent similarity format to_tsvector to_tsquery plainto_tsquery websearch_to_tsquery ts_rank
now date time year month day hour extract age date_trunc date_part date_format date_add date_sub dateadd datediff
curdate getdate current_date to_char to_date to_timestamp timezone generate_series unnest random rand
row_number rank dense_rank lag lead string_agg array_agg group_concat array_to_string
json_agg jsonb_agg json_build_object jsonb_build_object json_extract row_to_json to_json to_jsonb database
""")


def kind_of_query(query: str) -> ToolKind:
    text = IN_BRACES.sub(_HOLE, query.removeprefix("="))  # n8n fills in a query with or without the `=`.
    # Dialects disagree on where a string with a backslash before its quote ends.
    bare = (text if "\\'" in text else _INERT.sub(_blank, text)).lower()
    if _WRITES.search(bare):
        return acts("SQL that writes")
    if _HOLE in _VALUE.sub(" ", bare):
        return may_act("SQL from the model" if "$fromai" in query.lower() else "SQL from an expression")
    statements = [each for each in bare.split(";") if each.strip()]
    if not statements or _RUNS.search(bare) or not all(map(_READS.match, statements)):
        return may_act("SQL that may write")
    if not _HARMLESS.issuperset(_CALL.findall(bare)):
        return may_act("SQL that calls a function")
    return reads("a SELECT")


def _blank(found: re.Match[str]) -> str:
    """Blank out a string or a comment. A quoted name becomes a plain one, since it may name a function."""
    return " quoted" if found[0][0] in '"`' else " "
