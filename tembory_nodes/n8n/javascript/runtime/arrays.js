// n8n's methods of arrays. None of them changes its array.

function numbersIn(list) {
  return list.every((each) => typeof each === "number") ? list : fail("Every element of the array must be a number");
}

const arrayOrFail = (other) => (Array.isArray(other) ? other : fail("The argument must be an array"));
const sum = (list) => numbersIn(list).reduce((total, each) => total + each, 0);
const holds = (list, value) => list.some((each) => areEqual(each, value));

function unique(list, ...fields) {
  const [plain, objects] = [new Set(), []];
  return list.filter((each) => {
    if (!isObject(each)) return !plain.has(each) && plain.add(each);
    const compared = fields.length ? fields.map((field) => each[field]) : each;
    return !holds(objects, compared) && objects.push(compared);
  });
}

function pluck(list, ...fields) {
  if (fields.length === 0) return list;
  return list
    .filter(isObject)
    .map((each) => fields.filter((field) => Object.hasOwn(each, field)).map((field) => each[field]))
    .filter((values) => values.length > 0)
    .map((values) => (values.length === 1 ? values[0] : values));
}

function compactArray(list) {
  return list
    .filter((each) => !isBlankValue(each))
    .map((each) => (isObject(each) ? compactObject(each) : each));
}

function chunk(list, size) {
  if (typeof size !== "number" || !(size > 0)) fail("chunk() needs a size above zero");
  const length = Math.ceil(list.length / size);
  return Array.from({ length }, (_, index) => list.slice(index * size, (index + 1) * size));
}

function renameKeys(list, ...names) {
  if (names.length === 0 || names.length % 2) fail("renameKeys() needs pairs of an old and a new name");
  const rename = (object, [from, to]) => {
    const { [from]: value, ...others } = object;
    return Object.hasOwn(object, from) ? { ...others, [to]: value } : object;
  };
  return list.map((each) => (isObject(each) ? chunk(names, 2).reduce(rename, each) : each));
}

// Of two fields with one name, the first is kept.
function keepFirst(objects) {
  const fields = objects.filter(isObject).flatMap((each) => Object.entries(each));
  return { ...Object.fromEntries(fields), ...Object.fromEntries(fields.toReversed()) };
}

function mergePairs(list, other, count) {
  return Object.assign({}, ...Array.from({ length: count }, (_, index) => keepFirst([list[index], other[index]])));
}

function merge(list, other) {
  if (other === undefined) return keepFirst(list);
  return mergePairs(list, other, Math.min(list.length, arrayOrFail(other).length));
}

function smartJoin(list, keyField, valueField) {
  if (typeof keyField !== "string" || typeof valueField !== "string") fail("smartJoin() needs the names of two fields");
  const complete = list.filter((each) => isObject(each) && keyField in each && valueField in each);
  return Object.fromEntries(complete.map((each) => [each[keyField], each[valueField]]));
}

const arrayMethods = {
  ...noConversions,
  append: (list, ...values) => list.concat(values),
  average: (list) => (list.length ? sum(list) / list.length : 0),
  chunk,
  compact: compactArray,
  difference: (list, other) => arrayOrFail(other) && unique(list.filter((each) => !holds(other, each))),
  first: (list) => list[0],
  intersection: (list, other) => arrayOrFail(other) && unique(list.filter((each) => holds(other, each))),
  isEmpty: (list) => list.length === 0,
  isNotEmpty: (list) => list.length > 0,
  last: (list) => list.at(-1),
  max: (list) => numbersIn(list).reduce((a, b) => Math.max(a, b), -Infinity),
  merge,
  mergeIntoObject: (list, other) => mergePairs(list, other, Math.max(list.length, arrayOrFail(other).length)),
  min: (list) => numbersIn(list).reduce((a, b) => Math.min(a, b), Infinity),
  pluck,
  randomItem: (list) => list[Math.floor(Math.random() * list.length)],
  removeDuplicates: unique,
  renameKeys,
  reverse: (list) => list.toReversed(),
  smartJoin,
  sum,
  toJsonString,
  union: (list, other) => unique([...list, ...arrayOrFail(other)]),
  unique,
};
