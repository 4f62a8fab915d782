// As much of Node's Buffer as it takes to convert text in a Code tool.

const URL_SAFE = { "+": "-", "/": "_", "=": "" };
const ENCODINGS = {
  utf8: { read: toUtf8, write: fromUtf8 },
  latin1: { read: String, write: String },
  base64: { read: atob, write: btoa },
  base64url: { read: atob, write: (bytes) => btoa(bytes).replace(/[+/=]/g, (mark) => URL_SAFE[mark]) },
  hex: {
    read: (text) => text.replace(/../g, (pair) => String.fromCharCode(parseInt(pair, 16))),
    write: (bytes) => bytes.replace(/./gs, (byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")),
  },
};

function encodingNamed(name = "utf8") {
  const plain = name.toLowerCase().replace("-", "").replace(/binary|ascii/, "latin1");
  return ENCODINGS[plain] ?? fail(`Unknown encoding: ${name}`);
}

class Buffer extends Uint8Array {
  static from(value, encoding) {
    if (typeof value !== "string") return new Buffer(value);
    return new Buffer(Array.from(encodingNamed(encoding).read(value), (byte) => byte.charCodeAt(0)));
  }

  static byteLength(value, encoding) {
    return Buffer.from(value, encoding).length;
  }

  toString(encoding) {
    return encodingNamed(encoding).write(Array.from(this, (byte) => String.fromCharCode(byte)).join(""));
  }
}
