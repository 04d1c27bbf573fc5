// How a queue's findings look. The broker makes them, with the code behind `moorline describe`.

import { h, visible } from "../core/dom.js";
import { badge, notice } from "./basics.js";

/** @import {Finding, Row} from "../core/types.js" */

const TONES = /** @type {const} */ ({ critical: "bad", warning: "warn", info: "idle" });
const GRAVEST_FIRST = Object.keys(TONES);

/** @type {Record<string, string>} */
const LABELS = {
  cannotCatchUp: "Cannot catch up",
  deadLetterQueue: "Holds dead letters",
  deadLetterTargetMissing: "Dead-letter queue missing",
  deadLettersWaiting: "Dead letters waiting",
  delayed: "Delayed",
  diskLow: "Disk low",
  egressPaused: "Delivery paused",
  ended: "Ended",
  filtered: "Not selected",
  full: "Full",
  grouped: "Waiting in groups",
  ingressPaused: "Publishing paused",
  memoryLow: "Memory low",
  messagesMissed: "Messages missed",
  noConsumers: "No consumers",
  noCredit: "No credit",
  noLeader: "No leader",
  quotaReached: "Quota reached",
  readerAtRisk: "Reader falling behind",
  readerOvertaken: "Reader overtaken",
  redelivering: "Failing repeatedly",
  retained: "Retained",
  timedOut: "Consumer timed out",
  unacknowledged: "Held by consumers",
};

/** @param {Row} row */
function described({ findings }) {
  const gravity = (/** @type {Finding} */ { severity }) => GRAVEST_FIRST.indexOf(severity);
  return findings
    .toSorted((a, b) => gravity(a) - gravity(b))
    .map(({ cause, severity, detail }) => ({ tone: TONES[severity], label: LABELS[cause] ?? cause, detail }));
}

/**
 * The findings that need attention, gravest first.
 * @param {Row} row
 */
export function troublesOf(row) {
  return described(row).filter(({ tone }) => tone !== "idle");
}

/** @param {Row} row */
export function troubleBadges(row) {
  const badges = troublesOf(row).map(({ tone, label, detail }) => badge(tone, label, visible(detail)));
  return badges.length > 0 && h("span.badges", {}, badges);
}

/** @param {Row} row */
export function findingNotices(row) {
  return described(row).map(({ tone, label, detail }) => notice(tone, `${label}:`, withCommands(detail), "."));
}

/**
 * The broker puts commands between backticks. A finding that quotes a user's text stays as it is.
 * @param {string} detail
 */
function withCommands(detail) {
  if (detail.includes('"')) return detail;
  return detail.split(/`(peek|redrive|list members)`/).map((part, at) => (at % 2 ? h("code", {}, part) : part));
}
