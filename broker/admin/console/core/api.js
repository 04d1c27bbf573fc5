// The admin API. The login stays in this tab's session storage, and leaves it only in a header.

const LOGIN_KEY = "moorline-authorization";
// Relative, so that the console also works under a proxy's prefix.
const ROOT = new URL("../../api/v1/", import.meta.url);
// A broker without a majority answers within 5 s, so a read that takes this long is lost.
const READ_PATIENCE_MS = 30_000;
// The broker gives up on a change after 30 s.
const CHANGE_TIMEOUT_MS = 60_000;

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** A request that failed. Its `status` is 0 if there was no answer. */
export class Failure extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** The broker may have acted on the request, and asking again may succeed. */
  get isInconclusive() {
    return this.status === 0 || this.status >= 500;
  }

  /** @param {unknown} error */
  static of(error) {
    return error instanceof Failure ? error : new Failure(0, "the broker does not answer");
  }
}

/** Says `refused` when the broker wants another login. */
export const login = new EventTarget();

/** @type {import("./types.js").Access | undefined} */
let access;

export function hasLogin() {
  return sessionStorage.getItem(LOGIN_KEY) !== null;
}

/** Who the broker takes this tab for, once it has said. */
export function caller() {
  return access;
}

/** Until the broker has said, everything is offered. It checks each request in any case. */
export function mayOperate() {
  return access?.admin !== "View";
}

/** Asks who this tab is. With no login, that is whom the browser's certificate names, or anyone on an open broker. */
export async function identify() {
  try {
    access = await get("access", {}, AbortSignal.timeout(READ_PATIENCE_MS));
  } catch (error) {
    if (Failure.of(error).status === 403) login.dispatchEvent(new Event("refused"));
  }
}

/**
 * Keeps the login, if the broker takes it.
 * @param {string} profile Empty for the admin token, or for a token that needs no name.
 * @param {string} secret
 */
export async function signIn(profile, secret) {
  // A header holds bytes, and the broker reads them as UTF-8.
  const bytes = (/** @type {string} */ text) => String.fromCharCode(...new TextEncoder().encode(text));
  const header = profile ? `Basic ${btoa(bytes(`${profile}:${secret}`))}` : `Bearer ${bytes(secret.trim())}`;
  access = await exchange("GET", "access", header, AbortSignal.timeout(READ_PATIENCE_MS));
  sessionStorage.setItem(LOGIN_KEY, header);
}

export function signOut() {
  access = undefined;
  sessionStorage.removeItem(LOGIN_KEY);
}

/**
 * Leaves out the parameters that are empty.
 * @param {string} path
 * @param {Query} query
 */
export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return text ? `${path}?${text}` : path;
}

/**
 * @param {string} path
 * @param {Query} query
 * @param {AbortSignal} signal
 */
export function get(path, query, signal) {
  const patience = AbortSignal.any([signal, AbortSignal.timeout(READ_PATIENCE_MS)]);
  return withLogin((header) => exchange("GET", withQuery(path, query), header, patience));
}

/**
 * @param {"POST" | "DELETE"} method
 * @param {string} path
 * @param {object} [body]
 */
export function change(method, path, body) {
  return withLogin((header) => exchange(method, path, header, AbortSignal.timeout(CHANGE_TIMEOUT_MS), body));
}

/** @param {(header: string | null) => Promise<any>} request */
async function withLogin(request) {
  try {
    return await request(sessionStorage.getItem(LOGIN_KEY));
  } catch (error) {
    if (Failure.of(error).status === 401) login.dispatchEvent(new Event("refused"));
    throw error;
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {string | null} authorization
 * @param {AbortSignal | null} signal
 * @param {object} [body]
 * @returns {Promise<any>}
 */
async function exchange(method, path, authorization, signal, body) {
  const headers = new Headers(body && { "Content-Type": "application/json" });
  if (authorization !== null) headers.set("Authorization", authorization);
  const options = { method, headers, signal, body: body && JSON.stringify(body) };
  const response = await fetch(new URL(path, ROOT), { ...options, cache: "no-store", redirect: "error" });
  if (response.status === 204) return null;
  if (response.ok) return JSON.parse(await response.text(), keepDigits);
  const problem = await response.json().catch(() => null);
  throw new Failure(response.status, problem?.error ?? `the answer was HTTP ${response.status}`);
}

/**
 * Keeps a 64-bit integer as its digits, where a number would round it and so show an id that no message has.
 * @param {string} _name
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function keepDigits(_name, value, context) {
  const digits = context?.source ?? "";
  return typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(digits) ? BigInt(digits) : value;
}
