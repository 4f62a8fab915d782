// Runs the function body of a Code tool, in a context that is thrown away afterwards.

const AsyncFunction = (async () => {}).constructor;
const LINES_BEFORE_BODY = 2;

function startCode() {
  run.timers = new Map();
  for (const [name, make] of Object.entries(variables)) defineLazily(name, make);
  Object.assign(globalThis, timerFunctions(), codeGlobals(), { query: parseJson(run.request.query) });
  const settle = (outcome) => (run.outcome = outcome);
  const reject = (error) => settle(limitIn(error) ?? { error: describeThrown(error) });
  try {
    new AsyncFunction(`${run.request.code}\n//# sourceURL=tool`)().then((value) => settle({ value }), reject);
  } catch (error) {
    reject(error);
  }
}

// Gives the outcome, or nothing after it fired a timer. A timer moves the clock on and does not wait.
function continueCode() {
  if (run.outcome || run.need) return run.outcome ?? {};
  const [next] = [...run.timers].sort(([, a], [, b]) => a.due - b.due);
  if (!next) return { limit: "unsettled" };
  const [id, { due, fire }] = next;
  run.timers.delete(id);
  run.now = due;
  try {
    fire();
  } catch (error) {
    return limitIn(error) ?? { error: describeThrown(error) };
  }
}

function defineLazily(name, make) {
  const set = (value) => Object.defineProperty(globalThis, name, { value, writable: true });
  Object.defineProperty(globalThis, name, { get: () => set(make())[name], set, configurable: true });
}

function timerFunctions() {
  let count = 0;
  return {
    setTimeout(callback, delay, ...values) {
      run.timers.set(++count, { due: run.now + Math.max(Number(delay) || 0, 0), fire: () => callback(...values) });
      return count;
    },
    clearTimeout: (id) => void run.timers.delete(id),
  };
}

function codeGlobals() {
  return {
    Buffer,
    atob,
    btoa,
    require: (name) => fail(`Module '${name}' is disallowed`),
    structuredClone: (value) => parseJson(writeJson(value)),
  };
}

function describeThrown(error) {
  try {
    const line = /\btool:(\d+):/.exec(error?.stack)?.[1];
    const message = String(error?.message ?? (isObject(error) ? writeJson(error) : error));
    return line ? `${message} [line ${line - LINES_BEFORE_BODY}]` : message;
  } catch {
    return "The code threw something that has no text";
  }
}
