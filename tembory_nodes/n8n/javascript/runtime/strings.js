// n8n's methods of strings.

const EMAIL = /[^\s<>()[\]\\.,;:@"]+(?:\.[^\s<>()[\]\\.,;:@"]+)*@((?:[a-z\d-]+\.)+[a-z]{2,})/i;
const HOST = String.raw`(?:[\w-]+\.)+[a-z]{2,}|localhost|\d{1,3}(?:\.\d{1,3}){3}`;
const SCHEME = "(?:https?|ftp)://";
const DOMAIN = new RegExp(String.raw`^(?:${HOST})(?::\d+)?(?:[/?#]\S*)?$`, "i");
const DOMAIN_OF_URL = new RegExp(String.raw`^(?:${SCHEME})?(?:[^\s/@]+@)?(${HOST})(?::\d+)?(?:[/?#]\S*)?$`, "i");
const URL_IN_TEXT = new RegExp(String.raw`${SCHEME}(?:[^\s/@]+@)?(?:${HOST})(?::\d+)?(?:[/?#]\S*)?`, "i");
const SMALL_WORDS = new Set(
  `a an and as at because but by en for if in neither nor of on only or over per so some than that the to up upon
  v versus via vs when with without yet`.split(/\s+/),
);
const CLOSEST_ASCII = Object.fromEntries(
  `ß:ss æ:ae Æ:AE œ:oe Œ:OE ø:o Ø:O ł:l Ł:L đ:d Đ:D ð:d Ð:D þ:th Þ:Th ı:i €:EU £:PS –:- —:-- “:" ”:" „:" ‘:' ’:'
  «:<< »:>> а:a б:b в:v г:g д:d е:e ж:zh з:z и:i к:k л:l м:m н:n о:o п:p р:r с:s т:t у:u ф:f х:h ц:c ч:ch ш:sh
  щ:shch ъ: ы:y ь: э:e ю:yu я:ya`
    .split(/\s+/)
    .map((pair) => pair.split(":")),
);

const capitalized = (word) => word.replace(/\p{L}/u, (letter) => letter.toUpperCase());
const withoutCurrency = (text) => text.replace(/\p{Sc}/gu, "");
const numberOrFail = (number, what) => (Number.isNaN(number) ? fail(`The text can't be read as ${what}`) : number);
const removeTags = (text) => text.replace(/<[^>]*>?/g, "");
const textToInt = (text, radix) => numberOrFail(parseInt(withoutCurrency(text), radix), "an integer");

function textToFloat(text) {
  if (text.includes(",")) fail("The text has a comma, and a number must have a point as its decimal mark");
  return numberOrFail(parseFloat(withoutCurrency(text)), "a number");
}

function textToDateTime(text, format) {
  const { DateTime } = luxon();
  if (Object.hasOwn(MILLISECONDS_FROM, format)) return numberToDateTime(Number(text), format);
  if (format) return DateTime.fromFormat(text, format);
  for (const reader of ["fromISO", "fromHTTP", "fromRFC2822", "fromSQL"]) {
    const moment = DateTime[reader](text, { setZone: true });
    if (moment.isValid) return moment;
  }
  return DateTime.fromMillis(numberOrFail(Date.parse(text), "a date"));
}

function toTitleCase(text) {
  return text.replace(/[^\s:–—-]+/g, (word, start) => {
    const isInside = start > 0 && start + word.length < text.length;
    const hasOwnSpelling = /.(?:[A-Z]|\..)/.test(word);
    const isSmall = SMALL_WORDS.has(/[\p{L}\d']+/u.exec(word)?.[0]);
    const isScheme = text.startsWith("://", start + word.length);
    if (hasOwnSpelling || isScheme || (isInside && isSmall)) return word;
    return word.replace(/[\p{L}\d]/u, (first) => first.toUpperCase());
  });
}

function closestAscii(character) {
  const lower = CLOSEST_ASCII[character.toLowerCase()];
  return CLOSEST_ASCII[character] ?? (lower === undefined ? "?" : capitalized(lower));
}

function removeMarkdown(text) {
  return removeTags(text)
    .replace(/^([ \t]*)(?:[-*+]|\d+\.)[ \t]+/gm, "$1")
    .replace(/^(?:```|~~~).*\n?|\n(?:```|~~~)$/gm, "")
    .replace(/^={2,}$|^\s*\[[^\]]*\]: \S+.*$|!\[[^\]]*\][[(][^\])]*[\])]|~~/gm, "")
    .replace(/\[([^\]]*)\][[(][^\])]*[\])]/g, "$1")
    .replace(/^>+|^#{1,6}[ \t]*/gm, "")
    .replace(/(\*{1,3}|(?<!\w)_{1,3})(\S(?:.*?\S)??)\1/g, "$2")
    .replace(/`(.+?)`/g, "$1")
    .replace(/\n{3,}/g, "\n\n");
}

function textToJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return fail("The text is not valid JSON");
  }
}

function extractUrlPath(text) {
  const found = /^\s*[a-z][a-z\d+.-]*:\/\/[^\s/?#]+([^?#]*)/i.exec(text);
  return found ? found[1].trim().replace(/[^!-~]+|["<>`{}]/g, encodeURIComponent) || "/" : undefined;
}

const stringMethods = {
  base64Decode: (text) => fromUtf8(atob(text)),
  base64Encode: (text) => btoa(toUtf8(text)),
  extractDomain: (text) => DOMAIN_OF_URL.exec(text)?.[1],
  extractEmail: (text) => EMAIL.exec(text)?.[0],
  extractUrl: (text) => URL_IN_TEXT.exec(text)?.[0],
  extractUrlPath,
  hash,
  isDomain: (text) => DOMAIN.test(text),
  isEmail: (text) => !/\s/.test(text) && EMAIL.test(text),
  isEmpty: (text) => text === "",
  isNotEmpty: (text) => text !== "",
  isNumeric: (text) => !text.includes(" ") && !Number.isNaN(Number(text) + parseFloat(text)),
  isUrl: (text) => URL_IN_TEXT.exec(text)?.[0] === text,
  length: (text) => text.length,
  parseJson: textToJson,
  quote: (text, mark = '"') => mark + text.replaceAll("\\", "\\\\").replaceAll(mark, `\\${mark}`) + mark,
  removeMarkdown,
  removeTags,
  replaceSpecialChars: (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replace(/[^\0-~]/gu, closestAscii),
  toBoolean: (text) => !["", "0", "false", "no"].includes(text.toLowerCase()),
  toDate: (text) => new Date(numberOrFail(Date.parse(text), "a date")),
  toDateTime: textToDateTime,
  toDecimalNumber: textToFloat,
  toFloat: textToFloat,
  toInt: textToInt,
  toJsonString,
  toNumber: (text) => numberOrFail(Number(text), "a number"),
  toSentenceCase: (text) => text.toLowerCase().replace(/[^.!?]+/g, capitalized),
  toSnakeCase: (text) => text.toLowerCase().replace(/[ -]/g, "_").replace(/[!-/:-@[-^`{-~]/g, ""),
  toTitleCase,
  toWholeNumber: textToInt,
  urlDecode: (text, isWholeUrl = false) => (isWholeUrl ? decodeURI(text) : decodeURIComponent(text)),
  urlEncode: (text, isWholeUrl = false) => (isWholeUrl ? encodeURI(text) : encodeURIComponent(text)),
};
