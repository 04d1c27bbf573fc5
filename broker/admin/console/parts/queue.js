// How a queue is named and judged, wherever it appears.

import { h, visible } from "../core/dom.js";
import { count, duration, rate } from "../core/format.js";
import { GAP_MS, samplesOf } from "../core/history.js";
import { badge, name } from "./basics.js";

/** @import {Row, Trouble} from "../core/types.js" */
/** @import {Tone} from "./basics.js" */
/** @import {Column} from "./table.js" */

/** @type {Record<Trouble, {tone: Tone, label: string, advice: string}>} */
export const TROUBLES = {
  noLeader: {
    tone: "bad",
    label: "No leader",
    advice: "It takes and delivers nothing until a majority of its pods is back. The overview shows which are away.",
  },
  full: {
    tone: "bad",
    label: "Full",
    advice: "It has reached a limit, so it refuses new messages or drops its oldest, as its overflow setting says.",
  },
  targetMissing: {
    tone: "bad",
    label: "Dead-letter queue missing",
    advice:
      "Its dead letters wait here, or under AtMostOnce are dropped, until a queue has the name that it sends them to.",
  },
  deliveryPaused: {
    tone: "warn",
    label: "Delivery paused",
    advice: "Consumers get nothing while paused.egress is set.",
  },
  publishingPaused: {
    tone: "warn",
    label: "Publishing paused",
    advice: "It takes nothing while paused.ingress is set.",
  },
  holdsDeadLetters: {
    tone: "warn",
    label: "Holds dead letters",
    advice: "Its messages say where and why they died. Once the cause is gone, a redrive sends them back.",
  },
  noConsumers: {
    tone: "warn",
    label: "No consumers",
    advice: "Messages are waiting, and no client is attached to take them.",
  },
  unsettled: {
    tone: "warn",
    label: "Not being settled",
    advice: "A consumer has held a message for over a minute. A consumerTimeout would take it back.",
  },
  ended: {
    tone: "warn",
    label: "Ended",
    advice: "It is kept only until its dead letters have left for their target. Deleting it destroys them.",
  },
  collecting: {
    tone: "warn",
    label: "Retained, still collecting",
    advice: "Its resource was removed. For a while it gets what is published to its topics, so apply that again soon.",
  },
  retained: {
    tone: "idle",
    label: "Retained",
    advice: "Its resource is gone. It keeps its messages and serves no one, until the resource is applied again.",
  },
};

/** @param {{id: number, name: string}} queue */
export function queueLink(queue) {
  return h("a.name", { href: `#/queues/${queue.id}`, title: visible(queue.name) }, name(queue.name));
}

/** @param {Row} row */
export function kindOf(row) {
  return row.takesDeadLetters ? "dead-letter queue" : row.kind;
}

/** @param {Row} row */
export function troubleBadges(row) {
  const badges = row.troubles.map((trouble) => TROUBLES[trouble]);
  return h(
    "span.badges",
    {},
    badges.map(({ tone, label, advice }) => badge(tone, label, advice)),
  );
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
  const notes = [row.namespace, kindOf(row), !row.durable && "not durable", row.clientId && name(row.clientId)];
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
  out: { label: "Out", numeric: true, cell: (row) => rateOf(row, "acknowledged") },
};
