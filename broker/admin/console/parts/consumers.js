// A queue's consumers, and why each is or is not getting messages.

import { h } from "../core/dom.js";
import { count, since } from "../core/format.js";
import { badge, empty, shortName } from "./basics.js";
import { filterOf } from "./settings.js";
import { paged, table } from "./table.js";

/** @import {Consumer} from "../core/types.js" */

/** @type {import("./table.js").Column<Consumer>[]} */
const COLUMNS = [
  { label: "Client", cell: client },
  { label: "Link", cell: ({ linkName, filter }) => h("div.subject", {}, shortName(linkName), filterOf(filter)) },
  { label: "State", cell: state },
  { label: "Credit", numeric: true, cell: ({ credit }) => count(credit) },
  { label: "Unacked", numeric: true, cell: ({ unacknowledged }) => count(unacknowledged) },
  { label: "Held for", numeric: true, cell: (consumer) => since(consumer.oldestUnacknowledgedUnixMs) },
];

/**
 * A pod numbers its connections afresh when it restarts, so the address also says when this one opened.
 * @param {number} id
 * @param {number} openedUnixMs
 * @param {string} containerId
 */
export function connectionLink(id, openedUnixMs, containerId) {
  return h(
    "a.name",
    { href: `#/connections/${id}?opened=${openedUnixMs}` },
    shortName(containerId || "(no container id)"),
  );
}

/** @param {Consumer} consumer */
export function client(consumer) {
  const { profile, peer, pod } = consumer;
  return h(
    "div.subject",
    {},
    connectionLink(consumer.connection, consumer.connectedUnixMs, consumer.containerId),
    h("small", {}, [profile, peer, pod].filter(Boolean).join(" · ")),
  );
}

/** @param {Consumer} consumer */
function state({ browsing, credit, timedOut, standby }) {
  if (browsing) return badge("idle", "Browsing", "It takes copies, and leaves the messages.");
  if (credit === undefined) return badge("idle", "Unknown", "The queue's leader has not reported on it.");
  if (timedOut) return badge("bad", "Timed out", "It gets nothing more until it settles what it held for too long.");
  if (standby) return badge("idle", "Standby", "Another consumer has this exclusive queue.");
  return credit > 0 ? badge("good", "Ready") : badge("warn", "No credit", "The client is not asking for more.");
}

/**
 * @param {import("../core/page.js").Page} page
 * @param {Consumer[]} consumers
 */
export function consumerTable(page, consumers) {
  if (consumers.length === 0) return empty("No consumers", "No client is receiving from it.");
  const keyOf = (/** @type {Consumer} */ consumer) => `${consumer.connection} ${consumer.linkName}`;
  return h(
    "div",
    {},
    paged(page, consumers, (rows) => table(COLUMNS, rows, keyOf)),
  );
}
