// UTF-8 and Base64, which V8 alone does not have. Bytes are strings of characters below 256.

const BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

const toUtf8 = (text) => unescape(encodeURIComponent(text.toWellFormed()));

function fromUtf8(bytes) {
  const sequences = /[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}|[\x80-\xff]/g;
  return bytes.replace(sequences, (sequence) => {
    try {
      return decodeURIComponent(escape(sequence));
    } catch {
      return "\ufffd";
    }
  });
}

function btoa(bytes) {
  if (/[^\0-\xff]/.test(bytes)) throw new Error("Invalid character");
  return String(bytes).replace(/.{1,3}/gs, (group) => {
    const bits = (group.charCodeAt(0) << 16) | (group.charCodeAt(1) << 8) | group.charCodeAt(2);
    return [18, 12, 6, 0].map((shift, index) => (index > group.length ? "=" : BASE64[(bits >> shift) & 63])).join("");
  });
}

function atob(text) {
  const digits = String(text).replaceAll("-", "+").replaceAll("_", "/").replace(/[^A-Za-z0-9+/]/g, "");
  return digits.replace(/.{1,4}/g, (group) => {
    const bits = [...group.padEnd(4, "A")].reduce((sum, digit) => (sum << 6) | BASE64.indexOf(digit), 0);
    return String.fromCharCode(bits >> 16, (bits >> 8) & 255, bits & 255).slice(0, group.length - 1);
  });
}
