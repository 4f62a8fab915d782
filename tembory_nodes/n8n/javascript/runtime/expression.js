// Evaluates one expression.

// What rewriting.py calls.
const hooks = {
  __method: method,
  __optionalMethod: optionalMethod,
  __optionalPart: optionalPart,
  __part: part,
  __same: itself,
  __typeOf(read) {
    try {
      return typeof read();
    } catch (error) {
      if (error instanceof ReferenceError) return "undefined";
      throw error;
    }
  },
};

// Every name is looked up here, so that an assignment to an undeclared one stays within the run.
function newScope() {
  const known = { __proto__: null, ...hooks };
  return new Proxy(known, {
    has: (_, name) => name !== "eval",
    get(_, name) {
      if (name in known || typeof name !== "string") return known[name];
      if (Object.hasOwn(variables, name)) return (known[name] = variables[name]());
      if (name in globalThis || run.request.likeN8n) return globalThis[name];
      throw new ReferenceError(`${name} is not defined`);
    },
  });
}

function evaluateExpression() {
  const { task, code, likeN8n } = run.request;
  let compiled;
  try {
    compiled = new Function(`with (this) return (${code}\n)`);
  } catch (error) {
    return limitIn(error) ?? { syntax: error.message };
  }
  if (task === "check") return {};
  try {
    return resultOf(compiled.call(newScope()));
  } catch (error) {
    const isMissing = task === "identifier" && /^Cannot read properties|can't be used on/.test(error?.message);
    const isSilent = isMissing || (likeN8n && !(error instanceof ExpressionError));
    return limitIn(error) ?? (isSilent ? {} : { error: withoutData(error) });
  }
}

function resultOf(value) {
  const { task } = run.request;
  if (value instanceof Promise) return { limit: "promise" };
  if (task === "text") return { value: value || value === 0 || value === false ? [value].join("") : "" };
  if (typeof value === "function") fail("It gives a function. Add () to call it");
  if (task === "identifier" && (run.lacksPart || hasGap(value))) return {};
  return { value };
}

const hasGap = (value) => typeof value === "string" && /(?<![a-z])undefined(?![a-z])|\[object Object\]/.test(value);

// V8 quotes the text that is no JSON, and that may be a secret.
function withoutData(error) {
  const message = String(error?.message ?? error);
  return error instanceof SyntaxError && message.includes("JSON") ? "The text is not valid JSON" : message;
}

function limitIn(error) {
  if (!(error instanceof RangeError)) return undefined;
  if (/call stack/.test(error.message)) return { limit: "stack" };
  if (/WebAssembly/.test(error.message)) return { limit: "webassembly" };
  const isHuge = /allocation failed|Invalid (string|array|typed array|array buffer) length|maximum (\w+ )?size/i;
  return isHuge.test(error.message) ? { limit: "allocation" } : undefined;
}
