// A queue's groups, deduplication and last values: their figures, and the keys that hold it up.

import { h } from "../core/dom.js";
import { count, since } from "../core/format.js";
import { card, shortName } from "./basics.js";
import { connectionLink } from "./consumers.js";
import { table } from "./table.js";

/** @import {BlockingKey, Details} from "../core/types.js" */

/** @type {import("./table.js").Column<BlockingKey>[]} */
const COLUMNS = [
  { label: "Key", cell: ({ key }) => (key === null ? h("small", {}, "Needs admin: Operate") : shortName(key)) },
  { label: "With", cell: holder },
  { label: "Waiting", numeric: true, cell: ({ waiting }) => count(waiting) },
  { label: "Unacked", numeric: true, cell: ({ unacknowledged }) => count(unacknowledged) },
  { label: "Delayed", numeric: true, cell: ({ delayed }) => count(delayed) },
  { label: "Held for", numeric: true, cell: ({ heldSinceUnixMs }) => since(heldSinceUnixMs) },
];

/** @param {BlockingKey} key */
function holder({ consumer }) {
  if (!consumer) return h("small", {}, "Not held");
  return h(
    "div.subject",
    {},
    connectionLink(consumer.connection, consumer.connectedUnixMs, consumer.containerId),
    h("small", {}, shortName(consumer.linkName)),
  );
}

/** @param {Details} queue */
export function blockingKeysCard({ blockingKeys }) {
  if (blockingKeys.length === 0) return false;
  const keyOf = (/** @type {BlockingKey} */ row) => blockingKeys.indexOf(row);
  return card("Keys that hold it up", null, table(COLUMNS, blockingKeys, keyOf));
}

/**
 * Only the figures of what the queue is set to do, or does by default.
 * @param {Details} queue
 */
export function keyTiles({ keySettings: { groups, deduplication, lastValue }, keyFigures: figures }) {
  /** @type {Parameters<typeof import("./basics.js").tiles>[0]} */
  const shown = [];
  if ((groups && groups.enabled !== false) || figures?.groupKeys) {
    shown.push(["Group keys", count(figures?.groupKeys), null]);
  }
  if (deduplication || figures?.rememberedIds || figures?.duplicates) {
    shown.push(["Remembered ids", count(figures?.rememberedIds), null]);
    shown.push(["Duplicates", count(figures?.duplicates), "Under this leader"]);
  }
  if (lastValue) shown.push(["Replaced", count(figures?.replaced), "Under this leader"]);
  return shown;
}
