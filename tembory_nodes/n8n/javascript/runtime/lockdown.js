// Makes a context safe to share between the expressions of different items and projects.

// These globals could run code after a request has ended, or take memory that V8 does not count.
function removeGlobals() {
  const names = ["Atomics", "FinalizationRegistry", "WeakRef", "Temporal"];
  for (const name of [...names, "setTimeout", "clearTimeout", "__timer_manager", "console"]) {
    if (!Reflect.deleteProperty(globalThis, name)) globalThis[name] = undefined;
  }
  const refuse = () => {
    throw new RangeError("WebAssembly is not available");
  };
  globalThis.WebAssembly = new Proxy({}, { get: refuse });
  const quiet = ["log", "info", "warn", "error", "debug", "trace", "table", "dir", "time", "timeEnd"];
  globalThis.console = Object.fromEntries(quiet.map((name) => [name, nothing]));
}

// Caps the size of buffers. Untouched memory is not resident, so the watchdog would not notice a huge one.
function limitBuffers() {
  const TypedArray = Object.getPrototypeOf(Uint8Array);
  for (const name of Object.getOwnPropertyNames(globalThis)) {
    const kind = globalThis[name];
    if (kind !== ArrayBuffer && kind !== SharedArrayBuffer && !TypedArray.isPrototypeOf(kind)) continue;
    globalThis[name] = kind.prototype.constructor = new Proxy(kind, {
      construct(target, values, subclass) {
        const length = values[1]?.maxByteLength ?? (isObject(values[0]) ? 0 : values[0]);
        if (length * (kind.BYTES_PER_ELEMENT ?? 1) > 2 ** 28) throw new RangeError("Array buffer allocation failed");
        return Reflect.construct(target, values, subclass);
      },
    });
  }
}

// Built-in objects that all code shares, but that can't be reached from any global.
function hiddenIntrinsics() {
  const segments = new Intl.Segmenter().segment("");
  const samples = [
    ...[[], "", new Map(), new Set(), segments].map((iterable) => iterable[Symbol.iterator]()),
    ...[function* () {}, async function () {}, async function* () {}],
    segments,
    "".matchAll(/a/g),
    [].values().map(nothing),
    Iterator.from({ next: nothing }),
  ];
  return [...samples, new Error(), (function () { return arguments; })()];
}

// With a frozen prototype, `object.toString = …` would fail on every object that inherits from it.
function allowOverriding(prototype) {
  for (const [name, { value, writable }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
    if (!writable) continue;
    Object.defineProperty(prototype, name, {
      get: Object.assign(() => value, { value }), // The field leads `freezeAll` to the value.
      set(replacement) {
        const field = { value: replacement, writable: true, enumerable: true, configurable: true };
        Reflect.defineProperty(this, name, field);
      },
    });
  }
}

function freezeAll(roots) {
  const reached = new Set(roots);
  for (const object of reached) {
    if (Object(object) !== object) continue;
    Object.freeze(object);
    reached.add(Object.getPrototypeOf(object));
    for (const key of Reflect.ownKeys(object)) {
      const { value, get, set } = Object.getOwnPropertyDescriptor(object, key);
      reached.add(value).add(get).add(set);
    }
  }
}

function lockDown(shared) {
  for (const kind of [Object, Function, Error, TypeError, RangeError, SyntaxError]) allowOverriding(kind.prototype);
  freezeAll([globalThis, ...hiddenIntrinsics(), ...shared]);
}
