// n8n's methods of Luxon's DateTime and of JavaScript's Date.

const UNITS = ["millisecond", "second", "minute", "hour", "day", "week", "month", "quarter", "year"];
const SHORT_UNITS = { ms: "millisecond", sec: "second", secs: "second", min: "minute", hr: "hour", hrs: "hour" };

const singular = (unit) => SHORT_UNITS[unit] ?? String(unit).replace(/s$/, "");

function asDateTime(value) {
  if (isDateTime(value)) return value;
  return typeof value === "string" ? textToDateTime(value) : luxon().DateTime.fromJSDate(value);
}

// Applies a change to a date. A JavaScript Date stays a Date.
function changed(date, change) {
  return date instanceof Date ? change(asDateTime(date)).toJSDate() : change(date);
}

function shifted(date, direction, values) {
  if (values.length === 1) return changed(date, (moment) => moment[direction](values[0]));
  const [count = 0, unit = "milliseconds"] = values;
  return changed(date, (moment) => moment[direction]({ [singular(unit)]: count }));
}

function extract(date, unit = "week") {
  const name = { week: "weekNumber", yearDayNumber: "ordinal" }[singular(unit)] ?? singular(unit);
  return asDateTime(date)[name];
}

function isBetween(date, ...ends) {
  if (ends.length !== 2) fail("isBetween() needs two dates");
  const [a, b] = ends.map((end) => (typeof end === "string" ? luxon().DateTime.fromISO(end) : asDateTime(end)));
  return a.isValid && b.isValid ? Math.min(a, b) < +date && +date < Math.max(a, b) : undefined;
}

function isInLast(date, count = 0, unit = "minutes") {
  const now = luxon().DateTime.now();
  return now.minus({ [singular(unit)]: count }) <= date && date <= now;
}

function diffTo(date, other, unit = "days") {
  const units = [unit].flat();
  if (!units.every((each) => UNITS.includes(singular(each)))) fail(`A unit must be one of: ${UNITS.join("s, ")}s`);
  const difference = asDateTime(date).diff(asDateTime(other), units);
  return units.length > 1 ? difference.toObject() : difference.as(units[0]);
}

const dateMethods = {
  beginningOf: (date, unit = "week") => changed(date, (moment) => moment.startOf(unit)),
  diffTo,
  diffToNow: (date, unit) => diffTo(date, luxon().DateTime.now(), unit),
  endOfMonth: (date) => changed(date, (moment) => moment.endOf("month")),
  extract,
  format: (date, format, options) => asDateTime(date).toFormat(format, options),
  isBetween,
  isDst: (date) => asDateTime(date).isInDST,
  isEmpty: () => false,
  isInLast,
  isNotEmpty: () => true,
  isWeekend: (date) => asDateTime(date).weekday > 5,
  minus: (date, ...values) => shifted(date, "minus", values),
  plus: (date, ...values) => shifted(date, "plus", values),
  toBoolean: nothing,
  toDateTime: asDateTime,
  toFloat: (date) => +date,
  toInt: (date) => +date,
};
