// n8n's methods of numbers and booleans.

const EXCEL_DAYS_BEFORE_1970 = 25569;
const MILLISECONDS_FROM = {
  ms: (number) => number,
  s: (number) => number * 1000,
  us: (number) => number / 1000,
  excel: (days) => (days - EXCEL_DAYS_BEFORE_1970) * 86_400_000,
};

function numberToDateTime(number, format = "ms") {
  if (!Object.hasOwn(MILLISECONDS_FROM, format)) fail("toDateTime() of a number takes 'ms', 's', 'us' or 'excel'");
  return luxon().DateTime.fromMillis(MILLISECONDS_FROM[format](number));
}

const round = (number, places = 0) => Number(number.toFixed(places));
const remainderOf = (number) => (Number.isInteger(number) ? number % 2 : fail("Only an integer is even or odd"));

const numberMethods = {
  abs: (number) => Math.abs(number),
  ceil: (number) => Math.ceil(number),
  floor: (number) => Math.floor(number),
  format: (number, locale = "en-US", options = {}) => new Intl.NumberFormat(locale, options).format(number),
  isEven: (number) => remainderOf(number) === 0,
  isInteger: (number) => Number.isInteger(number),
  isOdd: (number) => remainderOf(number) !== 0,
  round,
  toBoolean: (number) => number !== 0,
  toDateTime: numberToDateTime,
  toFloat: (number) => number,
  toInt: (number) => round(number),
};

const booleanMethods = { toBoolean: Boolean, toDateTime: nothing, toFloat: Number, toInt: Number, toNumber: Number };
