// The hash functions of `text.hash()`, after RFC 1321, FIPS 180-4 and FIPS 202. Each gives its bytes.

const MD5_SHIFTS = [7, 12, 17, 22, 5, 9, 14, 20, 4, 11, 16, 23, 6, 10, 15, 21];

const rotateLeft = (word, count) => (word << count) | (word >>> (32 - count));

function hash(text, algorithm = "md5") {
  const name = String(algorithm).toLowerCase();
  if (name === "base64") return btoa(toUtf8(text));
  if (!Object.hasOwn(hashes, name)) fail(`hash() knows only ${Object.keys(hashes).join(", ")} and base64`);
  const digest = hashes[name](Uint8Array.from(toUtf8(text), (byte) => byte.charCodeAt(0)));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function* paddedBlocks(bytes, size, isLittleEndian = false) {
  const padded = new Uint8Array(Math.ceil((bytes.length + 1 + size / 8) / size) * size);
  padded.set(bytes);
  padded[bytes.length] = 0x80;
  new DataView(padded.buffer).setBigUint64(padded.length - 8, BigInt(bytes.length * 8), isLittleEndian);
  for (let start = 0; start < padded.length; start += size) yield new DataView(padded.buffer, start, size);
}

function bytesOf(words, width, isLittleEndian = false) {
  const shifts = Array.from({ length: width / 8 }, (_, index) => BigInt(index * 8));
  if (!isLittleEndian) shifts.reverse();
  return words.flatMap((word) => shifts.map((shift) => Number((BigInt(word) >> shift) & 255n)));
}

function md5(bytes) {
  let state = [0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476];
  for (const block of paddedBlocks(bytes, 64, true)) {
    let [a, b, c, d] = state;
    for (let step = 0; step < 64; step++) {
      const stage = step >> 4;
      const mixed = [(b & c) | (~b & d), (d & b) | (~d & c), b ^ c ^ d, c ^ (b | ~d)][stage];
      const word = block.getUint32(([step, 5 * step + 1, 3 * step + 5, 7 * step][stage] % 16) * 4, true);
      const total = (a + mixed + word + Math.floor(Math.abs(Math.sin(step + 1)) * 2 ** 32)) | 0;
      [a, b, c, d] = [d, (b + rotateLeft(total, MD5_SHIFTS[stage * 4 + (step % 4)])) | 0, b, c];
    }
    state = [a, b, c, d].map((word, index) => (word + state[index]) | 0);
  }
  return bytesOf(state, 32, true);
}

function sha1(bytes) {
  let state = [0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0];
  for (const block of paddedBlocks(bytes, 64)) {
    let [a, b, c, d, e] = state;
    const words = [];
    for (let step = 0; step < 80; step++) {
      const earlier = words[step - 3] ^ words[step - 8] ^ words[step - 14] ^ words[step - 16];
      words[step] = step < 16 ? block.getUint32(step * 4) : rotateLeft(earlier, 1);
      const stage = Math.floor(step / 20);
      const mixed = [(b & c) | (~b & d), b ^ c ^ d, (b & c) | (b & d) | (c & d), b ^ c ^ d][stage];
      const constant = [0x5a827999, 0x6ed9eba1, 0x8f1bbcdc, 0xca62c1d6][stage];
      [a, b, c, d, e] = [(rotateLeft(a, 5) + mixed + e + constant + words[step]) | 0, a, rotateLeft(b, 30), c, d];
    }
    state = [a, b, c, d, e].map((word, index) => (word + state[index]) | 0);
  }
  return bytesOf(state, 32);
}

// SHA-2's constants are the first 64 bits after the point of the roots of the first primes.
function rootsOfPrimes(count, degree) {
  const primes = [];
  for (let number = 2n; primes.length < count; number++) {
    if (primes.every((prime) => number % prime)) primes.push(number);
  }
  return primes.map((prime) => {
    let root = 0n;
    for (let bit = 1n << 68n; bit; bit >>= 1n) if ((root | bit) ** degree <= prime << (64n * degree)) root |= bit;
    return BigInt.asUintN(64, root);
  });
}

const SQUARE_ROOTS = rootsOfPrimes(16, 2n);
const CUBE_ROOTS = rootsOfPrimes(80, 3n);
const SHA2_TURNS = {
  32: [[7n, 18n, 3n], [17n, 19n, 10n], [2n, 13n, 22n], [6n, 11n, 25n]],
  64: [[1n, 8n, 7n], [19n, 61n, 6n], [28n, 34n, 39n], [14n, 18n, 41n]],
};

function sha2(bytes, width, bits) {
  const size = BigInt(width);
  const cut = (word) => BigInt.asUintN(width, word);
  const turned = (word, count) => cut((word >> count) | (word << (size - count)));
  const spread = (word, [a, b, c]) => turned(word, a) ^ turned(word, b) ^ (word >> c);
  const mixed = (word, [a, b, c]) => turned(word, a) ^ turned(word, b) ^ turned(word, c);
  const turns = SHA2_TURNS[width];
  const isFull = bits === width * 8;
  let state = isFull ? SQUARE_ROOTS.slice(0, 8).map((root) => root >> (64n - size)) : SQUARE_ROOTS.slice(8).map(cut);
  for (const block of paddedBlocks(bytes, width * 2)) {
    let [a, b, c, d, e, f, g, h] = state;
    const words = [];
    const back = (count) => words.at(-count);
    for (let step = 0; step < (width === 32 ? 64 : 80); step++) {
      if (step < 16) words.push(width === 32 ? BigInt(block.getUint32(step * 4)) : block.getBigUint64(step * 8));
      else words.push(cut(back(16) + spread(back(15), turns[0]) + back(7) + spread(back(2), turns[1])));
      const first = h + mixed(e, turns[3]) + ((e & f) ^ (~e & g)) + (CUBE_ROOTS[step] >> (64n - size)) + words[step];
      const second = mixed(a, turns[2]) + ((a & b) ^ (a & c) ^ (b & c));
      [a, b, c, d, e, f, g, h] = [cut(first + second), a, b, c, cut(d + first), e, f, g];
    }
    state = [a, b, c, d, e, f, g, h].map((word, index) => cut(word + state[index]));
  }
  return bytesOf(state, width).slice(0, bits / 8);
}

function sha3(bytes) {
  const rate = 72;
  const padded = new Uint8Array((Math.floor(bytes.length / rate) + 1) * rate);
  padded.set(bytes);
  padded[bytes.length] = 0x06;
  padded[padded.length - 1] |= 0x80;
  const view = new DataView(padded.buffer);
  let lanes = Array(25).fill(0n);
  for (let start = 0; start < padded.length; start += rate) {
    for (let lane = 0; lane < rate / 8; lane++) lanes[lane] ^= view.getBigUint64(start + lane * 8, true);
    lanes = keccak(lanes);
  }
  return bytesOf(lanes.slice(0, 8), 64, true);
}

function keccak(lanes) {
  const turned = (lane, count) => BigInt.asUintN(64, (lane << count) | (lane >> (64n - count)));
  for (let pass = 0, register = 1; pass < 24; pass++) {
    const columns = [0, 1, 2, 3, 4].map((x) => lanes[x] ^ lanes[x + 5] ^ lanes[x + 10] ^ lanes[x + 15] ^ lanes[x + 20]);
    const mixed = lanes.map((lane, index) => lane ^ columns[(index + 4) % 5] ^ turned(columns[(index + 1) % 5], 1n));
    const moved = [mixed[0]];
    for (let step = 1, x = 1, y = 0; step <= 24; step++) {
      const lane = mixed[x + 5 * y];
      [x, y] = [y, (2 * x + 3 * y) % 5];
      moved[x + 5 * y] = turned(lane, BigInt(((step * (step + 1)) / 2) % 64));
    }
    const beside = (index, distance) => moved[index - (index % 5) + ((index + distance) % 5)];
    lanes = moved.map((lane, index) => lane ^ (~beside(index, 1) & beside(index, 2)));
    for (let bit = 0; bit < 7; bit++) {
      register = ((register << 1) ^ ((register >> 7) * 0x71)) % 256;
      if (register & 2) lanes[0] ^= 1n << BigInt(2 ** bit - 1);
    }
  }
  return lanes;
}

const hashes = {
  md5,
  sha1,
  sha224: (bytes) => sha2(bytes, 32, 224),
  sha256: (bytes) => sha2(bytes, 32, 256),
  sha384: (bytes) => sha2(bytes, 64, 384),
  sha512: (bytes) => sha2(bytes, 64, 512),
  sha3,
};
