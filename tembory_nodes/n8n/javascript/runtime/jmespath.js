// JMESPath, after the specification at jmespath.org. A query is parsed into a function of the current value.

const BINDING = {
  ...{ __proto__: null, "|": 1, "||": 2, "&&": 3, "==": 5, "!=": 5, "<": 5, "<=": 5, ">": 5, ">=": 5 },
  ...{ "[]": 9, "*": 20, "[?": 21, ".": 40, "!": 45, "[": 55 },
};
const COMPARISONS = {
  "==": (a, b) => areEqual(a, b),
  "!=": (a, b) => !areEqual(a, b),
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
};

const isRecord = (value) => isObject(value) && !Array.isArray(value);
const counts = (value) => (isObject(value) ? Object.keys(value).length > 0 : ![null, false, ""].includes(value));
const ifArray = (change) => (value) => (Array.isArray(value) ? change(value) : null);
const sortedBy = (list, key) => list.toSorted((a, b) => (key(a) > key(b)) - (key(a) < key(b)));

const queryFunctions = {
  __proto__: null,
  abs: (number) => Math.abs(number),
  avg: (list) => (list.length ? sum(list) / list.length : null),
  ceil: (number) => Math.ceil(number),
  contains: (whole, value) => whole.includes(value),
  ends_with: (text, end) => text.endsWith(end),
  floor: (number) => Math.floor(number),
  join: (glue, list) => list.join(glue),
  keys: (object) => Object.keys(object),
  length: (value) => (isRecord(value) ? Object.keys(value) : value).length,
  map: (change, list) => list.map((each) => change(each)),
  max: (list) => sortedBy(list, itself).at(-1),
  max_by: (list, key) => sortedBy(list.toReversed(), key).at(-1),
  merge: (...objects) => Object.assign({}, ...objects),
  min: (list) => sortedBy(list, itself)[0],
  min_by: (list, key) => sortedBy(list, key)[0],
  not_null: (...values) => values.find((value) => value !== null),
  reverse: (value) => (typeof value === "string" ? [...value].reverse().join("") : value.toReversed()),
  sort: (list) => list.toSorted(),
  sort_by: sortedBy,
  starts_with: (text, start) => text.startsWith(start),
  sum: (list) => sum(list),
  to_array: (value) => (Array.isArray(value) ? value : [value]),
  to_number: (value) => (["string", "number"].includes(typeof value) && !Number.isNaN(+value) ? +value : null),
  to_string: (value) => (typeof value === "string" ? value : JSON.stringify(value)),
  type: (value) => (value === null ? "null" : Array.isArray(value) ? "array" : typeof value),
  values: (object) => Object.values(object),
};

function sliced(list, [start, stop, step = 1]) {
  if (step === 0) throw new Error("The step of a slice can't be 0");
  const mirrored = (end) => (end === undefined ? end : -end - 1);
  if (step < 0) return sliced(list.toReversed(), [mirrored(start), mirrored(stop), -step]);
  return list.slice(start, stop).filter((_, index) => index % step === 0);
}

function jmespath(value, query) {
  const parser = new QueryParser(query);
  const find = parser.expression(0);
  parser.expect(undefined);
  return find(value);
}

class QueryParser {
  constructor(query) {
    const token = /[a-z_]\w*|-?\d+|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|\[[?\]]|\|\||&&|[<>=!]=|\S/gis;
    this.tokens = query.match(token) ?? [];
  }

  take(token) {
    return this.tokens[0] === token && Boolean(this.tokens.splice(0, 1));
  }

  expect(token) {
    if (!this.take(token)) throw new Error(`The JMESPath query has an unexpected ${this.tokens[0] ?? "end"}`);
  }

  until(closer) {
    const find = this.expression(0);
    this.expect(closer);
    return find;
  }

  list(closer, read = () => this.expression(0)) {
    const entries = [];
    for (; !this.take(closer); this.take(",")) entries.push(read());
    return entries;
  }

  expression(binding) {
    let left = this.start(this.tokens.shift() ?? "");
    while (binding < (BINDING[this.tokens[0]] ?? 0)) left = this.continuation(this.tokens.shift(), left);
    return left;
  }

  start(token) {
    if (/^[a-z_"]/i.test(token)) return this.named(token[0] === '"' ? JSON.parse(token) : token);
    if (token[0] === "'") return () => token.slice(1, -1).replaceAll("\\'", "'");
    if (token[0] === "`") return this.literal(token.slice(1, -1).replaceAll("\\`", "`"));
    if (token === "@") return itself;
    if (token === "(") return this.until(")");
    if (token === "{") return this.record();
    if (token === "*") return this.projection((value) => (isRecord(value) ? Object.values(value) : null), BINDING["*"]);
    if (token === "[" && !/^(-?\d+|[:*])$/.test(this.tokens[0])) return this.array();
    if (token[0] === "[") return this.continuation(token, itself);
    if (token !== "!" && token !== "&") throw new Error(`The JMESPath query has an unexpected ${token || "end"}`);
    const inner = this.expression(BINDING[token] ?? 0);
    return token === "!" ? (value) => !counts(inner(value)) : () => inner;
  }

  literal(text) {
    const value = /^\s*([[{"\d-]|true$|false$|null$)/.test(text) ? JSON.parse(text) : text;
    return () => value;
  }

  named(name) {
    if (!this.take("(")) return (value) => (isRecord(value) && Object.hasOwn(value, name) ? value[name] : null);
    const parameters = this.list(")");
    return (value) => queryFunctions[name](...parameters.map((find) => find(value))) ?? null;
  }

  array() {
    const entries = this.list("]");
    return (value) => (value === null ? null : entries.map((find) => find(value)));
  }

  record() {
    const fields = this.list("}", () => {
      const name = this.tokens.shift();
      this.expect(":");
      return [name[0] === '"' ? JSON.parse(name) : name, this.expression(0)];
    });
    return (value) => (value === null ? null : Object.fromEntries(fields.map(([name, find]) => [name, find(value)])));
  }

  continuation(token, left) {
    const after = (right) => (value) => right(left(value));
    if (token === ".") return after(this.afterDot(BINDING["."]));
    if (token === "[") return after(this.brackets());
    if (token === "[]") return after(this.projection(ifArray((list) => list.flat()), BINDING[token]));
    if (token === "[?") {
      const test = this.until("]");
      return after(this.projection(ifArray((list) => list.filter((each) => counts(test(each)))), BINDING[token]));
    }
    const right = this.expression(BINDING[token]);
    if (token === "|") return after(right);
    if (token === "||") return (value) => (counts(left(value)) ? left : right)(value);
    if (token === "&&") return (value) => (counts(left(value)) ? right : left)(value);
    return (value) => COMPARISONS[token](left(value), right(value));
  }

  afterDot(binding) {
    if (this.take("[")) return this.array();
    return this.take("{") ? this.record() : this.expression(binding);
  }

  brackets() {
    const inside = this.tokens.splice(0, this.tokens.indexOf("]")).join("");
    this.expect("]");
    if (inside === "*") return this.projection(ifArray(itself), BINDING["*"]);
    if (!/^(-?\d+)?(:(-?\d+)?){0,2}$/.test(inside)) throw new Error("The JMESPath query has a wrong index");
    const numbers = inside.split(":").map((text) => (text ? Number(text) : undefined));
    if (numbers.length === 1) return ifArray((list) => list.at(numbers[0]) ?? null);
    return this.projection(ifArray((list) => sliced(list, numbers)), BINDING["*"]);
  }

  // What follows applies to each element, up to the next operator that binds loosely.
  projection(elementsOf, binding) {
    let each = itself;
    if ((BINDING[this.tokens[0]] ?? 0) >= 10) each = this.take(".") ? this.afterDot(binding) : this.expression(binding);
    return (value) => elementsOf(value)?.map((element) => each(element)).filter((found) => found !== null) ?? null;
  }
}
