// What a stream's page has in place of a queue's figures and consumers.

import { h } from "../core/dom.js";
import { bytes, count, duration, since } from "../core/format.js";
import { card, empty, shortName, tiles } from "./basics.js";
import { client } from "./consumers.js";
import { readerCard } from "./readers.js";
import { filterOf } from "./settings.js";
import { paged, table } from "./table.js";

/** @import {Page} from "../core/page.js" */
/** @import {Consumer, Details, Stream} from "../core/types.js" */

/** @type {import("./table.js").Column<Consumer>[]} */
const LINK_COLUMNS = [
  { label: "Client", cell: client },
  { label: "Link", cell: ({ linkName, filter }) => h("div.subject", {}, shortName(linkName), filterOf(filter)) },
  { label: "Named reader", cell: ({ reader }) => (reader ? shortName(reader.name) : "–") },
  { label: "Attached for", numeric: true, cell: ({ sinceUnixMs }) => since(sinceUnixMs) },
];

/**
 * @param {Details} queue
 * @param {Stream} stream
 */
export function streamTiles({ figures, consumers }, stream) {
  const { maxAgeMs, maxBytes } = stream.retention;
  // Without a leader they may be old.
  const known = figures ? stream : null;
  const keepsAll = maxAgeMs === undefined && maxBytes === undefined && "It keeps everything";
  return tiles([
    ["Messages", count(figures?.messages), keepsAll],
    ["First offset", count(known?.firstOffset), null],
    ["Last offset", count(known?.lastOffset), known && `The next is ${count(known.nextOffset)}`],
    [
      "Oldest",
      duration(figures?.oldestAgeSeconds),
      maxAgeMs !== undefined && `Kept for ${duration(Number(maxAgeMs) / 1000)}`,
    ],
    ["Size", bytes(figures?.bytes), maxBytes !== undefined && `Kept up to ${bytes(maxBytes)}`],
    ["Reading now", count(consumers), null],
  ]);
}

/**
 * @param {Page} page
 * @param {Details} queue
 * @param {() => void} changed
 */
export function readerCards(page, queue, changed) {
  const keyOf = (/** @type {Consumer} */ link) => `${link.connection} ${link.linkName}`;
  const links =
    queue.receivers.length === 0
      ? empty("No one is reading", "A stream keeps its messages all the same.")
      : paged(page, queue.receivers, (rows) => table(LINK_COLUMNS, rows, keyOf));
  return [readerCard(page, queue, changed), card("Links", null, links)];
}
