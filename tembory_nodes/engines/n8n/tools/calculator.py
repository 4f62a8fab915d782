"""The Calculator tool. It reads n8n's grammar, in which angles are degrees and `^` groups from the left."""

import math
import operator
import re
from collections.abc import Callable, Iterable
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import reduce
from typing import NoReturn

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.engines.n8n.tools.base import NodeCall, ToolType
from tembory_nodes.n8n.expressions.wording import as_javascript_text

_MAX_CHARS = 5000
_MAX_NESTING = 50
_MAX_STEPS = 100_000

Formula = Callable[[float], float]
"""A parsed expression, as a function of the variable `n`. Only `Sigma` and `Pi` give `n` a value."""


def _divide(left: float, right: float) -> float:
    return left / right if right else math.copysign(math.inf, right) * left


def _power(base: float, exponent: float) -> float:
    if base == 0 and exponent < 0:
        return math.inf
    try:
        return math.pow(base, exponent)
    except OverflowError:
        return -math.inf if base < 0 and exponent % 2 == 1 else math.inf


def _factorial(number: float) -> float:
    if number < 0 or number % 1:
        raise InvalidInput("a factorial needs a whole number")
    return reduce(operator.mul, range(2, int(min(number, 171)) + 1), 1.0)


def _count(ways: Callable[[int, int], int]) -> Callable[[float, float], float]:
    def count(total: float, taken: float) -> float:
        if total % 1 or taken % 1 or max(total, taken) > 1000:
            raise InvalidInput("C and P need whole numbers up to 1000")
        return float(ways(int(total), int(taken)))

    return count


def _logarithm(log: Callable[[float], float]) -> Callable[[float], float]:
    return lambda number: log(number) if number else -math.inf


def _round(number: float, digits: float = 0) -> float:
    scale = _power(10, digits)
    return math.floor(number * scale + 0.5) / scale


_CONSTANTS = {"pi": math.pi, "PI": math.pi, "π": math.pi, "e": math.e}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    "sin": lambda angle: math.sin(math.pi / 180 * angle),
    "cos": lambda angle: math.cos(math.pi / 180 * angle),
    "tan": lambda angle: math.tan(math.pi / 180 * angle),
    "asin": lambda ratio: 180 / math.pi * math.asin(ratio),
    "acos": lambda ratio: 180 / math.pi * math.acos(ratio),
    "atan": lambda ratio: 180 / math.pi * math.atan(ratio),
    **{name: getattr(math, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    **{name: getattr(math, name) for name in ("sqrt", "exp", "floor", "ceil")},
    "ln": _logarithm(math.log),
    "log": _logarithm(math.log10),
    "root": math.sqrt,
    "int": math.floor,
    "abs": abs,
    "pow": _power,
    "round": _round,
    "min": lambda *numbers: min(numbers),
    "max": lambda *numbers: max(numbers),
}
_SERIES: dict[str, Callable[[Iterable[float]], float]] = {"Sigma": sum, "Pi": math.prod}
_SUMS = {"+": operator.add, "-": operator.sub, "&": lambda left, right: int(left) & int(right)}
_PRODUCTS = {"*": operator.mul, "/": _divide, "Mod": math.fmod}
_POWERS = {"^": _power, "C": _count(math.comb), "P": _count(math.perm)}
_SPELLINGS = {"**": "^", "\N{MULTIPLICATION SIGN}": "*", "÷": "/", "\N{MINUS SIGN}": "-", "mod": "Mod"}
_WORDS = sorted([*_CONSTANTS, *_FUNCTIONS, *_SERIES, *_SPELLINGS, "Mod"], key=len, reverse=True)
_NUMBER = re.compile(r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TOKEN = re.compile("|".join([_NUMBER.pattern, *map(re.escape, _WORDS), r"\S"]))


class Calculator(ToolType):
    def run(self, call: NodeCall) -> str:
        try:
            return _calculate(str(call.arguments.get("input", "")))
        except InvalidInput as error:
            return (
                f"I don't know how to do that: {error}. Write only numbers, + - * / ^ ! Mod, brackets, pi, e "
                f"and the functions {', '.join(_FUNCTIONS)}. Angles are in degrees."
            )


def _calculate(expression: str) -> str:
    """The value, to 15 decimal places. Raises InvalidInput."""
    if len(expression) > _MAX_CHARS:
        raise InvalidInput(f"the expression has over {_MAX_CHARS} characters")
    value = _Parser(expression).whole()(math.nan)
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if abs(value) < 1e21:
        value = float(Decimal(value).quantize(Decimal("1e-15"), ROUND_HALF_UP, Context(prec=40)))
    return as_javascript_text(value)


def _apply(function: Callable[..., float], *numbers: float) -> float:
    try:
        return float(function(*numbers))
    except InvalidInput:
        raise
    except TypeError:
        raise InvalidInput("a function has the wrong number of arguments") from None
    except OverflowError:
        return math.inf
    except (ValueError, ZeroDivisionError):
        return math.nan


class _Parser:
    def __init__(self, expression: str) -> None:
        tokens = [_SPELLINGS.get(token, token) for token in _TOKEN.findall(expression)]
        self.tokens = ["", *reversed(tokens)]
        self.depth = self.steps = self.open_series = 0
        self.last = ""

    @property
    def next(self) -> str:
        return self.tokens[-1]

    def take(self, *wanted: str) -> str:
        if self.next not in wanted or not self.next:
            return ""
        self.last = self.tokens.pop()
        return self.last

    def unexpected(self) -> NoReturn:
        raise InvalidInput(
            f"`{self.next[:20]}` is out of place" if self.next else "the expression is unfinished"
        )

    def whole(self) -> Formula:
        formula = self.sum()
        return self.unexpected() if self.next else formula

    def chain(
        self, first: Formula, operations: dict[str, Callable[..., float]], operand: Callable[[], Formula]
    ) -> Formula:
        rest = []
        while sign := self.take(*operations) or ("*" if "*" in operations and self.implies_product() else ""):
            rest.append((operations[sign], operand()))

        def value(n: float) -> float:
            self.steps += 1 + len(rest)
            return reduce(lambda left, step: _apply(step[0], left, step[1](n)), rest, first(n))

        return value if rest else first

    def implies_product(self) -> bool:
        """Whether an unwritten multiplication follows, as in `2pi` and `(1+2)3`, but not in `1 000`."""
        if _NUMBER.fullmatch(self.next):
            return not _NUMBER.fullmatch(self.last)
        return self.next in ("(", "n", *_CONSTANTS, *_FUNCTIONS, *_SERIES)

    def sum(self) -> Formula:
        return self.chain(self.product(), _SUMS, self.product)

    def product(self) -> Formula:
        return self.chain(self.signed(self.power), _PRODUCTS, lambda: self.signed(self.power))

    def signed(self, operand: Callable[[], Formula]) -> Formula:
        is_negative = False
        while sign := self.take("+", "-"):
            is_negative ^= sign == "-"
        formula = operand()
        return (lambda n: -formula(n)) if is_negative else formula

    def power(self) -> Formula:
        return self.chain(self.factorial(), _POWERS, lambda: self.signed(self.factorial))

    def factorial(self) -> Formula:
        formula = self.operand()
        return (lambda n: _apply(_factorial, formula(n))) if self.take("!") else formula

    def operand(self) -> Formula:
        if _NUMBER.fullmatch(self.next) or self.next in _CONSTANTS:
            number = _CONSTANTS.get(self.next) or float(self.next)
            self.take(self.next)
            return lambda n: number
        if self.open_series and self.take("n"):
            return lambda n: n
        self.depth += 1
        if self.depth > _MAX_NESTING:
            raise InvalidInput(f"the expression is nested over {_MAX_NESTING} deep")
        formula = self.series() if self.next in _SERIES else self.call()
        self.depth -= 1
        return formula

    def call(self) -> Formula:
        name = self.take(*_FUNCTIONS)
        function = _FUNCTIONS.get(name, float)
        arguments = [self.signed(self.operand)] if name and self.next != "(" else self.bracket()
        return lambda n: _apply(function, *(argument(n) for argument in arguments))

    def bracket(self) -> list[Formula]:
        if not self.take("("):
            self.unexpected()
        arguments = [self.sum()]
        while self.take(","):
            arguments.append(self.sum())
        if self.next and not self.take(")"):  # n8n closes the brackets that are open at the end.
            self.unexpected()
        return arguments

    def series(self) -> Formula:
        total = _SERIES[self.take(*_SERIES)]
        self.open_series += 1
        arguments = self.bracket()
        self.open_series -= 1
        if len(arguments) != 3:
            raise InvalidInput("Sigma and Pi take a start, an end and a term in n")

        def term(n: float) -> float:
            self.steps += 1
            if self.steps > _MAX_STEPS:
                raise InvalidInput(f"the series takes over {_MAX_STEPS} steps")
            return arguments[2](n)

        def series(start: float, end: float) -> float:
            return float(total(term(start + step) for step in range(math.floor(min(end - start, 1e9)) + 1)))

        return lambda n: _apply(series, arguments[0](n), arguments[1](n))
