// Figures, as people read them.

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
/** @type {[string, number][]} */
const TIME_UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

export const UNKNOWN = "–";

/**
 * Whether a figure from here says that nothing is there.
 * @param {string} figure
 */
export function isNought(figure) {
  return [UNKNOWN, "0", "0/s", "0 B"].includes(figure);
}

/** @param {number | bigint | null | undefined} value */
export function count(value) {
  return value === null || value === undefined ? UNKNOWN : WHOLE.format(value);
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function short(value) {
  return SHORT.format(value);
}

/** @param {number | null | undefined} perSecond */
export function rate(perSecond) {
  if (perSecond === null || perSecond === undefined) return UNKNOWN;
  return `${count(perSecond < 10 ? Math.round(perSecond * 10) / 10 : Math.round(perSecond))}/s`;
}

/** @param {number | bigint | null | undefined} value */
export function bytes(value) {
  if (value === null || value === undefined) return UNKNOWN;
  const power = Math.max(0, Math.floor(Math.log2(Number(value)) / 10));
  const scaled = Number(value) / 1024 ** power;
  return `${count(scaled < 10 ? Math.round(scaled * 10) / 10 : Math.round(scaled))} ${BYTE_UNITS[power]}`;
}

/**
 * In its largest unit and the next.
 * @param {number | null | undefined} seconds
 */
export function duration(seconds) {
  if (seconds === null || seconds === undefined) return UNKNOWN;
  const first = TIME_UNITS.findIndex(([, size]) => seconds >= size);
  if (first < 0) return seconds > 0 ? `${Math.round(seconds * 1000)} ms` : "0 s";
  let rest = seconds;
  const parts = TIME_UNITS.slice(first, first + 2).map(([unit, size]) => {
    const amount = Math.floor(rest / size);
    rest -= amount * size;
    return amount > 0 && `${amount} ${unit}`;
  });
  return parts.filter(Boolean).join(" ");
}

/** @param {number} unixMs */
export function clock(unixMs) {
  return new Date(unixMs).toLocaleTimeString("en-GB");
}

/**
 * By this machine's clock.
 * @param {number | null | undefined} unixMs
 */
export function since(unixMs) {
  return unixMs ? duration(Math.max(0, Math.floor((Date.now() - unixMs) / 1000))) : UNKNOWN;
}

/** @param {number | bigint} unixMs */
export function moment(unixMs) {
  const date = new Date(Number(unixMs));
  return Number.isNaN(date.getTime()) ? String(unixMs) : date.toISOString().replace("T", " ").replace("Z", " UTC");
}

/**
 * Any value from a message.
 * @param {unknown} value
 * @returns {string}
 */
export function plain(value) {
  if (typeof value !== "object" || value === null) return String(value);
  return JSON.stringify(value, (_, part) => (typeof part === "bigint" ? String(part) : part));
}

/**
 * Shortens a name in the middle, since names that begin alike tend to differ at the end.
 * @param {string} text
 * @param {number} most In characters.
 */
export function elided(text, most) {
  const characters = [...text];
  if (characters.length <= most) return text;
  const tail = Math.floor(most / 2);
  return `${characters.slice(0, most - tail - 1).join("")}…${characters.slice(-tail).join("")}`;
}

/**
 * The broker's errors are clauses.
 * @param {string} clause
 */
export function sentence(clause) {
  return clause.charAt(0).toUpperCase() + clause.slice(1) + (clause.endsWith(".") ? "" : ".");
}
