// What the methods of several types have in common.

const isNothing = (value) => value === null || value === undefined;
const isObject = (value) => typeof value === "object" && value !== null;
const isDateTime = (value) => run.luxon !== null && value instanceof run.luxon.DateTime;
const toJsonString = (value) => JSON.stringify(value);
const itself = (value) => value;
const nothing = () => undefined;

function areEqual(a, b) {
  if (!isObject(a) || !isObject(b)) return a === b || Object.is(a, b);
  if (Array.isArray(a) !== Array.isArray(b)) return false;
  if (a instanceof Date && b instanceof Date) return +a === +b;
  const keys = Object.keys(a);
  return keys.length === Object.keys(b).length && keys.every((key) => key in b && areEqual(a[key], b[key]));
}

const noConversions = { toBoolean: nothing, toDateTime: nothing, toFloat: nothing, toInt: nothing };
