"""The Calculator and Code tools."""

import pytest

from tembory_nodes.contract.errors import ToolFailed
from tembory_nodes.engines.n8n.tools.builtin import TOOL_TYPES
from tests.engines.n8n.tool_rig import call, tool_node

# What n8n 2.41.1 answered.
AS_IN_N8N = {
    "2+3*4": "14", "2^3^2": "64", "-2^2": "-4", "2*-3": "-6", "2--3": "5", "10 Mod 3": "1",
    "-7 Mod 3": "-1", "sin(30)": "0.5", "sin 30": "0.5", "sin30+1": "1.5", "cos(pi)": "0.998497149863864",
    "tan(45)": "1", "tan(90)": "16331239353195370", "sin(180)": "0", "asin(1)": "90",
    "sinh(1)": "1.175201193643801", "root(16)": "4", "root16": "4", "root 4^2": "4", "log(100)": "2",
    "ln(e)": "1", "5!": "120", "0!": "1", "171!": "Infinity", "2^3!": "64", "5C2": "10", "5P2": "20",
    "2pi": "6.283185307179586", "2(3+4)": "14", "(1+2)(3+4)": "21", "(2)3": "6",
    "1/2pi": "1.570796326794897", "1/0": "Infinity", "0/0": "NaN", "-1/0": "-Infinity", "0.1+0.2": "0.3",
    "1/3": "0.333333333333333", "2/3": "0.666666666666667", "2e": "5.43656365691809", "10^21": "1e+21",
    "10^20": "100000000000000000000", "1/10^16": "0", "123456789*987654321": "121932631112635260",
    "pow(2,10)": "1024", "(1+2": "3", ".5+1": "1.5", "Sigma(1,4,n)": "10", "Pi(1,4,n)": "24", "5&3": "1",
    "+2": "2", "--2": "2", "2*(3+4)/7": "2", "19.99*3": "59.97", "1.1*1.1": "1.21", "100*1.19": "119",
    "(-8)^(1/3)": "NaN", "int(2.5)": "2", "-3!": "-6", "2^2*3": "12", "8/2/2": "2", "10 Mod 4*2": "4",
    "2*10 Mod 4": "0", "1+5 Mod 3": "3", "2*5C2": "20", "ln(0)": "-Infinity", "-0": "0", "2*-3^2": "-18",
    "1/-2*4": "-2", "sin(30)^2": "0.25", "log(100)^2": "4", "root(9)!": "6", "2^0.5": "1.414213562373095",
    "1234.5678*1000": "1234567.8", "(0.1+0.2)*10": "3", "e^2": "7.38905609893065", "2 root 9": "6",
}  # fmt: skip
# n8n gives up on these, or takes the e of 1e3 for Euler's number.
BEYOND_N8N = {
    "sqrt(16)": "4",
    "2**3": "8",
    "10^-7": "1e-7",
    "1e3": "1000",
    "round(2.567, 2)": "2.57",
    "3×4": "12",
}


def calculated(expression):
    return call(tool_node("toolCalculator", 1), {"input": expression})


def test_the_calculator_answers_as_n8n_does_and_knows_more():
    expected = AS_IN_N8N | BEYOND_N8N
    assert {expression: calculated(expression) for expression in expected} == expected


def test_huge_numbers_overflow_at_once():
    assert {calculated(each) for each in ("9^(9^(9^9))", "99999999999!", "Pi(1, 500, n)")} == {"Infinity"}


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("two and two", "`t` is out of place"),
        ("__import__('os')", "`_` is out of place"),
        ("", "unfinished"),
        ("1 000 + 1", "`000` is out of place"),
        ("(1,000)", "number of arguments"),
        ("50%", "`%` is out of place"),
        ("2.5!", "whole number"),
        ("99999999C9999999", "up to 1000"),
        ("(" * 2000 + "1", "nested"),
        ("1+" * 3000 + "1", "characters"),
        ("Sigma(1, 10^9, Sigma(1, 10^9, n))", "steps"),
    ],
    ids=lambda text: text[:20],
)
def test_nonsense_gets_a_cause_and_the_grammar(expression, cause):
    answer = calculated(expression)
    assert answer.startswith("I don't know how to do that")
    assert cause in answer
    assert "sqrt" in answer


def code(source, **parameters):
    return tool_node("toolCode", 1.3, jsCode=source, **parameters)


def test_code_gets_the_models_text_as_data_and_may_return_an_object():
    assert call(code("return { query }"), {"input": "={{ 1 + 1 }}"}) == '{"query":"={{ 1 + 1 }}"}'


@pytest.mark.parametrize(
    ("source", "words"),
    [("\nthrow new Error('out of clay')", r"out of clay \[line 2\]"), ("query", "nothing")],
)
def test_code_that_fails_certainly_had_no_effect(source, words):
    with pytest.raises(ToolFailed, match=words):
        call(code(source), {"input": "x"})


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (code("", language="python"), "Python"),
        (code("const c = require('crypto')"), "`require`"),
        (code("return await this.helpers.httpRequest({url: 'https://x.test'})"), "`this.helpers`"),
        (code("return $env.KEY"), "`$env`"),
        (code("// fetch(it)\nreturn 'we require(d) it' + shelf.fetch(1)"), None),
    ],
)
def test_code_that_needs_the_outside_is_named(node, words):
    lack = TOOL_TYPES["toolCode"].lack(node)
    assert lack is None if words is None else words in lack.message and "Bind" in lack.message
