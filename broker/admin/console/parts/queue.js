// How a queue is named and counted, wherever it appears.

import { h } from "../core/dom.js";
import { count, duration, rate, UNKNOWN } from "../core/format.js";
import { GAP_MS, samplesOf } from "../core/history.js";
import { shortName } from "./basics.js";
import { troubleBadges } from "./findings.js";

/** @import {Row} from "../core/types.js" */
/** @import {Column} from "./table.js" */

/** @param {{id: number, name: string}} queue */
export function queueLink(queue) {
  return h("a.name", { href: `#/queues/${queue.id}` }, shortName(queue.name));
}

/** @param {Row} row */
export function kindOf(row) {
  return row.takesDeadLetters ? "dead-letter queue" : row.kind;
}

/**
 * @param {Row} row
 * @param {"stored" | "acknowledged"} counter
 */
export function rateOf(row, counter) {
  const last = samplesOf(row.id).at(-1);
  return rate(row.figures && last && Date.now() - last.at < GAP_MS ? last[counter] : null);
}

/** @param {Row} row */
function identify(row) {
  const notes = [row.namespace, kindOf(row), !row.durable && "not durable", row.clientId && shortName(row.clientId)];
  return h(
    "div.subject",
    {},
    queueLink(row),
    h(
      "small",
      {},
      notes.filter(Boolean).map((note, at) => [at > 0 && " · ", note]),
    ),
  );
}

/** @satisfies {Record<string, Column<Row>>} */
export const COLUMNS = {
  name: { label: "Name", sort: "name", cell: identify },
  state: { label: "State", cell: troubleBadges },
  messages: { label: "Messages", sort: "messages", numeric: true, cell: (row) => count(row.figures?.messages) },
  oldest: { label: "Oldest", sort: "oldest", numeric: true, cell: (row) => duration(row.figures?.oldestAgeSeconds) },
  consumers: { label: "Consumers", sort: "consumers", numeric: true, cell: (row) => count(row.consumers) },
  in: { label: "In", numeric: true, cell: (row) => rateOf(row, "stored") },
  out: { label: "Out", numeric: true, cell: (row) => (row.stream ? UNKNOWN : rateOf(row, "acknowledged")) },
};
