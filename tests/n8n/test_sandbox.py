"""What JavaScript can't do to its host, or to the next item."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tembory_nodes.contract.errors import InvalidInput, LimitExceeded
from tembory_nodes.n8n.expressions import Scope, Upstream, evaluate
from tembory_nodes.n8n.javascript import pool, run_code, sandbox


def value_of(code, **data):
    return evaluate("={{ " + code + " }}", Scope([{"json": data}], like_n8n=True))


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        ("(() => { for (;;); })()", "time"),
        ("/(a+)+$/.test('a'.repeat(50) + '!')", "time"),
        ("(function again() { Promise.resolve().then(again) })()", "time"),
        ("(function again() { again() })()", "stack"),
        ("'x'.repeat(2 ** 30)", "allocation"),
        ("new ArrayBuffer(2 ** 32)", "allocation"),
        ("new Float64Array(2 ** 30)", "allocation"),
        ("new WebAssembly.Memory({ initial: 60000 })", "webassembly"),
        ("new Promise(() => {})", "promise"),
        ("Array(1000).fill().reduce((inner) => [inner], [])", "result"),
    ],
)
def test_a_runaway_expression_ends_with_a_named_error(code, limit, monkeypatch):
    if limit == "time":
        monkeypatch.setattr(sandbox, "EXPRESSION_SECONDS", 0.1)
    with pytest.raises(LimitExceeded) as failure:
        value_of(code)
    assert failure.value.facts["limit"] == f"javascript_{limit}"


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        ("new Array(2 ** 30).fill(0)", "allocation"),
        ("Array.from({ length: 99 }, () => new Uint8Array(2 ** 26).fill(1))", "allocation"),
        ("await new Promise(() => {})", "unsettled"),
        ("return 'x'.repeat(11e6)", "result"),
    ],
)
def test_a_runaway_code_tool_ends_with_a_named_error(code, limit, monkeypatch):
    if limit == "allocation":
        monkeypatch.setattr(pool, "MAX_MEGABYTES", 100)
    with pytest.raises(LimitExceeded) as failure:
        run_code(code, None, Scope([]))
    assert failure.value.facts["limit"] == f"javascript_{limit}"


# Walks over every object that an expression can get hold of, also the callbacks that n8n's methods pass.
EVERY_OBJECT = """(() => {
  const found = new Set([(function () { return this })(), $json, $now, $now.zone, $now.loc, DateTime, $, $input,
    Duration.fromMillis(1), $item, $if, $ifEmpty, $fromAI, $jmespath, $jmespath({}, '&@'), __method, new Error(),
    function* () {}, async function* () {}, async () => {}, [][Symbol.iterator](), new Set()[Symbol.iterator]() ]);
  Object.defineProperty([], 'filter', { value: (callback) => found.add(callback) && [] }).pluck('a');
  try { $env } catch (error) { found.add(error) }
  for (const object of found) {
    if (Object(object) !== object) continue;
    found.add(Object.getPrototypeOf(object));
    for (const key of Reflect.ownKeys(object)) {
      const { value, get, set } = Object.getOwnPropertyDescriptor(object, key);
      found.add(value).add(get).add(set);
    }
  }
  return [...found].filter((object) => Object(object) === object);
})()"""


def test_no_object_carries_a_mark_to_the_next_expression():
    assert value_of(EVERY_OBJECT + ".filter((object) => Reflect.set(object, 'mark', 1)).length") > 100
    assert value_of(EVERY_OBJECT + ".filter((object) => 'mark' in object).length") == 0


def test_no_other_state_carries_over():
    scope = Scope([{"json": {"list": [1]}}], like_n8n=True)
    evaluate("={{ [kept = 1, $json.list.push(2), /(.+)/.test('secret')] }}", scope)
    assert evaluate("={{ [RegExp.$1, typeof kept, $json.list] }}", scope) == ["", "undefined", [1]]
    run_code("Array.prototype.kept = kept = 1; setTimeout(() => { for (;;); })", None, scope)
    assert run_code("return [typeof kept, typeof [].kept]", None, scope) == ["undefined", "undefined"]


def test_code_that_replaces_built_ins_cannot_forge_a_reply():
    forgery = """
        Object.prototype.toJSON = () => 1;
        Array.prototype[Symbol.iterator] = function* () { yield '\\n+{"value' };
        return "mine";
    """
    assert [run_code(forgery, None, Scope([])), value_of("1 + 1")] == ["mine", 2]


def test_a_value_is_data_and_an_error_does_not_quote_it():
    trap = "'); throw 1; `${1}` {{ 1 }} \u2028 \ud83d </script>"
    assert value_of("$json.text + ''", text=trap) == trap
    with pytest.raises(InvalidInput, match="not valid JSON") as failure:
        evaluate("={{ JSON.parse($json.key) }}", Scope([{"json": {"key": "s3cret"}}]))
    assert "s3cret" not in str(failure.value)


def test_data_that_is_not_read_is_not_sent():
    unsendable = object()
    items = [{"json": {"n": 1}, "binary": {"file": unsendable}}, {"json": {"n": unsendable}}]
    scope = Scope(items, nodes=Upstream({"A": items}), variables={"unread": unsendable})
    assert evaluate("={{ $json.n + $('A').first().json.n }}", scope) == 2
    with pytest.raises(InvalidInput, match="not JSON"):
        evaluate("={{ $binary.file }}", scope)


def test_each_thread_gets_its_own_answer():
    with ThreadPoolExecutor(8) as threads:
        doubled = threads.map(lambda number: value_of("$json.n * 2", n=number), range(100))
    assert list(doubled) == list(range(0, 200, 2))


HOST = """
import os, sys
from tembory_nodes.n8n.expressions import Scope, evaluate

def value_of(code):
    return evaluate("={{ " + code + " }}", Scope([]))

print(value_of("new Date(0).getHours() + ' ' + (1234.5).toLocaleString()"), flush=True)
print(value_of("[typeof process, typeof require, typeof fetch].join()"), flush=True)
child = os.fork()
assert all(value_of(f"{child} + {number}") == child + number for number in range(20))
if child:
    print(os.wait()[1], "py_mini_racer" in sys.modules)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="It forks.")
@pytest.mark.usefixtures("ordinary_exit")
def test_a_host_lends_no_zone_or_locale_and_can_fork_and_exit(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    monkeypatch.setenv("LC_ALL", "de_DE.UTF-8")
    done = subprocess.run([sys.executable, "-W", "error", "-c", HOST], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("0 1,234.5\nundefined,undefined,undefined\n0 False\n", "")
