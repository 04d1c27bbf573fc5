// What this tab has seen of each queue. The broker keeps no history, so a graph starts when a queue first comes into view.

/** @import {Figures, Row} from "./types.js" */
/**
 * Rates are per second, since the sample before. They are unset where that cannot be known.
 * @typedef {{at: number, figures: Figures, basis: string, stored?: number, acknowledged?: number, deadLettered?: number}} Sample
 */

export const KEPT_MS = 15 * 60_000;
/** Samples that are further apart are not joined. */
export const GAP_MS = 45_000;
/** A rate over less than this is mostly jitter. */
const SPACING_MS = 1000;
const KEPT_SUBJECTS = 200;
const COUNTERS = /** @type {const} */ (["stored", "acknowledged", "deadLettered"]);

/** @type {Map<string | number, Sample[]>} In the order of their last use. */
const subjects = new Map();

/**
 * @param {string | number} subject
 * @param {Figures} figures
 * @param {string} [basis] For a sum, whose parts can start again unnoticed: it is compared only while this stays the same.
 */
export function record(subject, figures, basis = "") {
  const at = Date.now();
  const samples = samplesOf(subject).filter((sample) => sample.at > at - KEPT_MS && sample.at <= at);
  const last = samples.at(-1);
  if (last && at - last.at < SPACING_MS) return;
  /** @type {Sample} */
  const sample = { at, figures, basis };
  if (last?.basis === basis && at - last.at < GAP_MS && COUNTERS.every((name) => figures[name] >= last.figures[name])) {
    for (const name of COUNTERS) sample[name] = ((figures[name] - last.figures[name]) * 1000) / (at - last.at);
  }
  subjects.delete(subject);
  subjects.set(subject, [...samples, sample]);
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
  return subjects.get(subject) ?? [];
}

export function forgetAll() {
  subjects.clear();
}
