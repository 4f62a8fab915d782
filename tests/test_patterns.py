"""Before Python 3.11.5, such as on Debian 12, `(?:…)*+` may keep what its last, failed try has matched.

`(?>…)*+` means the same, and works on every version.
"""

import pkgutil
import re
from importlib import import_module
from re import _constants, _parser

import tembory_nodes


def has_unsafe_repeat(parsed):
    if not isinstance(parsed, list | tuple | _parser.SubPattern):
        return False
    if len(parsed) == 2 and parsed[0] is _constants.POSSESSIVE_REPEAT:
        body = parsed[1][2]
        is_one_character = len(body) == 1 and body[0][0].name in (
            "ANY",
            "IN",
            "LITERAL",
            "NOT_LITERAL",
            "GROUPREF",
        )
        if not (is_one_character or (len(body) == 1 and body[0][0] is _constants.ATOMIC_GROUP)):
            return True
    return any(map(has_unsafe_repeat, parsed))


def test_every_possessive_group_is_atomic():
    names = [module.name for module in pkgutil.walk_packages(tembory_nodes.__path__, "tembory_nodes.")]
    values = [
        value for name in names if "__main__" not in name for value in vars(import_module(name)).values()
    ]
    values += [item for value in values if isinstance(value, list | tuple) for item in value]
    patterns = {value for value in values if isinstance(value, re.Pattern)}

    assert has_unsafe_repeat(_parser.parse(r"a(?:(?!b).)*+"))
    assert len(patterns) > 100
    assert [one.pattern for one in patterns if has_unsafe_repeat(_parser.parse(one.pattern, one.flags))] == []
