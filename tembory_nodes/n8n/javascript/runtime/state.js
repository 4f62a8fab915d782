// All that changes while code runs. It is replaced for each request, so nothing carries over.
let run = null;

function beginRun(request) {
  run = { __proto__: null, request, now: request.now, luxon: null, data: new Map(), need: null, lacksPart: false };
}

// An error that n8n shows. Any other error in an expression only makes it undefined.
class ExpressionError extends Error {}

function fail(message) {
  throw new ExpressionError(message);
}

// Luxon has settings and caches, so each run that uses it gets a copy of its own.
function luxon() {
  if (!run.luxon) {
    run.luxon = newLuxon();
    run.luxon.Settings.defaultZone = run.request.timezone;
    run.luxon.Settings.defaultLocale = "en-US";
  }
  return run.luxon;
}

// Data from the host. If it was not sent along, the host is asked for it and starts the run again.
function hostData(what, node = null) {
  const key = node === null ? what : `${what}:${node}`;
  if (!run.data.has(key)) {
    if (!Object.hasOwn(run.request.data, key)) {
      run.need ??= [what, node];
      fail("The data is not here yet");
    }
    run.data.set(key, parseJson(run.request.data[key]));
  }
  const { value, error } = run.data.get(key);
  return error === undefined ? value : fail(error);
}

// Keep the originals, because a Code tool may replace JSON's functions.
const { parse: parseJson, stringify: writeJson } = JSON;

// The clock stands at the host's `now`, so that a replay sees the time of its recording.
function setClock() {
  const RealDate = Date;
  RealDate.now = () => run.now;
  globalThis.Date = RealDate.prototype.constructor = new Proxy(RealDate, {
    construct: (target, values, kind) => Reflect.construct(target, values.length ? values : [run.now], kind),
    apply: () => new RealDate(run.now).toString(),
  });
}
