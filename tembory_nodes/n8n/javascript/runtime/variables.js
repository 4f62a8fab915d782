// n8n's variables and helpers. Each is made when the code first reads it.

// The items' files are fetched from the host only when the code reads them.
function itemsOf(selector, node) {
  const items = hostData(selector, node);
  items.forEach((item, index) => {
    if (item && Object.getOwnPropertyDescriptor(item, "binary")?.value === true) {
      Object.defineProperty(item, "binary", { get: () => hostData(`${selector}+files`, node)[index].binary });
    }
  });
  return items;
}

const itemOf = (selector, node) => itemsOf(selector, node)[0] ?? undefined;

function outputOf(node) {
  return {
    get item() {
      return itemOf("item", node);
    },
    first: (branch) => itemOf("first", withoutBranch(node, branch)),
    last: (branch) => itemOf("last", withoutBranch(node, branch)),
    all: (branch) => itemsOf("all", withoutBranch(node, branch)),
  };
}

// The host knows a node's items, but not by which output they left.
function withoutBranch(node, branch) {
  return branch ? fail("A node's output can't be chosen by its number. Read the node that follows that output") : node;
}

function otherNode(name) {
  if (typeof name !== "string" || !name) fail("$() needs the name of a node");
  const matching = (index = run.request.itemIndex) =>
    itemsOf("matching", name)[index] ?? fail(`Input item ${index} descends from no item of '${name}'`);
  return Object.defineProperties(outputOf(name), {
    itemMatching: { value: (index) => matching(index ?? fail("itemMatching() needs the index of an item")) },
    pairedItem: { value: matching },
    isExecuted: { get: () => hasRun(name) },
  });
}

function hasRun(node) {
  try {
    return hostData("executed", node);
  } catch {
    return false;
  }
}

function byNodeName(find) {
  return new Proxy({}, { get: (_, name) => (typeof name === "string" ? find(name) : undefined) });
}

// `$item(0).$node["Name"].json`, from n8n's early versions.
function olderItem(index) {
  return {
    get $json() {
      return itemsOf("all", null)[index].json;
    },
    $node: byNodeName((name) => itemsOf("all", name)[index]),
  };
}

function describeFiles(files) {
  return Object.fromEntries(Object.entries(files ?? {}).map(([name, { data, ...facts }]) => [name, facts]));
}

function fromAI(key, description, type, fallback) {
  const given = hostData("fromAI");
  return (Object.hasOwn(given, key) ? given[key] : undefined) ?? fallback;
}

function ifEmpty(value, fallback) {
  if (isNothing(value) || value === "") return fallback;
  const isPlain = isObject(value) && !(value instanceof Date);
  return isPlain && Object.keys(value).length === 0 ? fallback : value;
}

function search(value, query) {
  if (typeof value !== "object" || typeof query !== "string") fail("$jmespath() needs an object and a query");
  return jmespath(value, query);
}

const unavailable = (name, remedy) => () => fail(`${name} is not available here. ${remedy}`);

const variables = {
  $json: () => itemOf("item", null).json,
  $data: () => itemOf("item", null).json,
  $binary: () => describeFiles(itemOf("item", null).binary),
  $input: () => outputOf(null),
  $: () => otherNode,
  $node: () => byNodeName((name) => itemOf("beside", name)),
  $items: () => (name, branch) => itemsOf("all", withoutBranch(isNothing(name) ? null : `${name}`, branch)),
  $item: () => olderItem,
  $thisItem: () => itemOf("item", null),
  $vars: () => hostData("vars"),
  $workflow: () => hostData("workflow"),
  $execution: () => ({ id: run.request.executionId, mode: "production" }),
  $itemIndex: () => run.request.itemIndex,
  $position: () => run.request.itemIndex,
  $runIndex: () => 0,
  $now: () => luxon().DateTime.now(),
  $today: () => luxon().DateTime.now().startOf("day"),
  DateTime: () => luxon().DateTime,
  Duration: () => luxon().Duration,
  Interval: () => luxon().Interval,
  $if: () => (condition, then, otherwise = false) => (condition ? then : otherwise),
  $ifEmpty: () => ifEmpty,
  $min: () => Math.min,
  $max: () => Math.max,
  $not: () => (value) => !value,
  $average: () => (...numbers) => arrayMethods.average(numbers),
  $jmespath: () => search,
  $jmesPath: () => search,
  $fromAI: () => fromAI,
  $fromAi: () => fromAI,
  $fromai: () => fromAI,
  $env: unavailable("$env", "Expressions can't read the environment. Pass the value as a variable and read $vars"),
  $secrets: unavailable("$secrets", "Pass a secret as a credential"),
  $evaluateExpression: unavailable("$evaluateExpression", "Write the expression in the parameter itself"),
};
