// Finds the method that `value.name(…)` calls: n8n's if the value's type has one, or else its own.

function methodsOf(value) {
  if (typeof value === "string") return stringMethods;
  if (typeof value === "number") return numberMethods;
  if (typeof value === "boolean") return booleanMethods;
  if (Array.isArray(value)) return arrayMethods;
  if (value instanceof Date || isDateTime(value)) return dateMethods;
  return isObject(value) ? objectMethods : {};
}

const methodsByType = {
  strings: stringMethods,
  numbers: numberMethods,
  booleans: booleanMethods,
  arrays: arrayMethods,
  dates: dateMethods,
  objects: objectMethods,
};

function method(value, name) {
  const types = Object.keys(methodsByType).filter((type) => Object.hasOwn(methodsByType[type], name));
  if (types.length === 0) return ownMethod(value, name);
  const methods = methodsOf(value);
  const isOwn = methods === objectMethods && typeof value[name] === "function";
  if (Object.hasOwn(methods, name) && !isOwn) return (...values) => methods[name](value, ...values);
  if (typeof value?.[name] === "function") return ownMethod(value, name);
  if (name === "isEmpty") return () => !value;
  if (name === "isNotEmpty") return () => Boolean(value);
  if (isNothing(value)) fail(`${name}() can't be used on ${value}. Write ?.${name}() if the value is optional`);
  return fail(`${name}() is a method of ${types.join(" and ")} only`);
}

function ownMethod(value, name) {
  const found = value[name];
  return (...values) => {
    if (typeof found !== "function") throw new TypeError(`${name} is not a function`);
    if (run.request.task === "identifier") {
      if (name === "join" && Array.isArray(value)) Array.from(value, part);
      if (name === "concat" && typeof value === "string") values.forEach(part);
    }
    return Reflect.apply(found, value, values);
  };
}

const optionalMethod = (value, name) => (isNothing(value) ? undefined : method(value, name));

// Notes when a value that can't be an id, such as undefined, is concatenated into an identifier.
function part(value) {
  run.lacksPart ||= /^(|undefined|null|nan|\[object object\])$/i.test(String(value).trim());
  return value;
}

// An empty text from a conditional is the author's choice, so it does not count as a missing part.
const optionalPart = (value) => (value === "" ? value : part(value));
