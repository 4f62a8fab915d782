// n8n's methods of objects. None of them changes its object.

const fieldsWhere = (object, isKept) => Object.fromEntries(Object.entries(object).filter(isKept));

function isBlankValue(value) {
  return isObject(value) ? Object.keys(value).length === 0 : isNothing(value) || value === "" || value === "nil";
}

// As in n8n, an array inside becomes an object.
function compactObject(object) {
  const fields = Object.entries(object).filter(([, value]) => !isBlankValue(value));
  return Object.fromEntries(fields.map(([name, value]) => [name, isObject(value) ? compactObject(value) : value]));
}

function fieldsContaining(object, text, isWanted) {
  if (typeof text !== "string" || text === "") fail("The argument must be text that is not empty");
  return fieldsWhere(object, ([, value]) => (typeof value === "string" && value.includes(text)) === isWanted);
}

function formEncoded(value) {
  const escaped = (mark) => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`;
  return encodeURIComponent(String(value)).replace(/[!'()~]/g, escaped).replaceAll("%20", "+");
}

const objectMethods = {
  ...noConversions,
  compact: compactObject,
  hasField: (object, name) => name in object,
  isEmpty: (object) => Object.keys(object).length === 0,
  isNotEmpty: (object) => Object.keys(object).length > 0,
  keepFieldsContaining: (object, text) => fieldsContaining(object, text, true),
  keys: (object) => Object.keys(object),
  removeField: (object, name) => fieldsWhere(object, ([key]) => key !== String(name)),
  removeFieldsContaining: (object, text) => fieldsContaining(object, text, false),
  toJsonString,
  urlEncode: (object) => Object.entries(object).map((field) => field.map(formEncoded).join("=")).join("&"),
  values: (object) => Object.values(object),
};
