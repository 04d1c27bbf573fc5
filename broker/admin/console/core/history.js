// What the graphs and the rates are made of. The broker has the last hour, at a point every few seconds. The last minute
// is finer, since it comes from this tab's own polls.

import { get } from "./api.js";

/** @import {Query} from "./api.js" */
/** @import {Page} from "./page.js" */
/** @import {Figures, History, Row} from "./types.js" */
/**
 * `at` is by this machine's clock. Rates are per second since the sample before, and unset where that cannot be known.
 * @typedef {{at: number, messages: number, unacknowledged: number}} Depth
 * @typedef {Depth & {stored?: number, acknowledged?: number, deadLettered?: number}} Sample
 * @typedef {{samples: Sample[], figures: Figures, basis: string}} Seen
 */

const KEPT_MS = 60_000;
/** Samples that are further apart are not joined. */
export const GAP_MS = 25_000;
/** A rate over less than this is mostly jitter. */
const SPACING_MS = 1000;
const KEPT_SUBJECTS = 200;
const COUNTERS = /** @type {const} */ (["stored", "acknowledged", "deadLettered"]);

/** @type {Map<string | number, Seen>} In the order of their last use. */
const subjects = new Map();

/**
 * @param {string | number} subject
 * @param {Figures} figures
 * @param {string} [basis] For a sum, whose parts can start again unnoticed: it is compared only while this stays the same.
 */
export function record(subject, figures, basis = "") {
  const at = Date.now();
  const seen = subjects.get(subject);
  const samples = samplesOf(subject).filter((sample) => sample.at > at - KEPT_MS && sample.at <= at);
  const last = samples.at(-1);
  const { messages, unacknowledged } = figures;
  if (last && at - last.at < SPACING_MS) {
    Object.assign(last, { messages, unacknowledged });
    return;
  }
  /** @type {Sample} */
  const sample = { at, messages, unacknowledged };
  const before = last && seen?.basis === basis && at - last.at < GAP_MS && seen.figures;
  if (before && COUNTERS.every((name) => figures[name] >= before[name])) {
    for (const name of COUNTERS) sample[name] = ((figures[name] - before[name]) * 1000) / (at - last.at);
  }
  subjects.delete(subject);
  subjects.set(subject, { samples: [...samples, sample], figures, basis });
  for (const [oldest] of subjects) {
    if (subjects.size > KEPT_SUBJECTS) subjects.delete(oldest);
  }
}

/** @param {Row[]} rows */
export function recordRows(rows) {
  for (const row of rows) {
    if (row.figures) record(row.id, row.figures);
  }
}

/** @param {string | number} subject */
export function samplesOf(subject) {
  return subjects.get(subject)?.samples ?? [];
}

export function forgetAll() {
  subjects.clear();
}

/**
 * The broker's samples, polled as often as it takes one.
 * @param {Page} page
 * @param {() => Query} query
 */
export function followHistory(page, query) {
  const feed = page.follow(async (signal) => {
    /** @type {History} */
    const { nowUnixMs, periodMs, points } = await get("console/history", query(), signal);
    const skew = Date.now() - nowUnixMs;
    feed.periodMs = periodMs;
    return points.map(({ unixMs, messages, unacknowledged, rates }) => {
      const [stored, acknowledged, deadLettered] = rates ?? [];
      return /** @type {Sample} */ ({
        at: unixMs + skew,
        messages,
        unacknowledged,
        stored,
        acknowledged,
        deadLettered,
      });
    });
  });
  return feed;
}

/**
 * This tab's samples, and the broker's wherever the tab has none.
 * @param {Sample[] | undefined} stored
 * @param {Sample[]} own
 */
export function merged(stored = [], own) {
  const isCovered = (/** @type {Sample} */ { at }) =>
    own.some((sample) => sample.at <= at && at - sample.at < GAP_MS / 4);
  return [...stored.filter((sample) => !isCovered(sample)), ...own].sort((a, b) => a.at - b.at);
}
