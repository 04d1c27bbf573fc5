// Queues, streams and subscriptions, a page at a time. The broker searches and sorts them.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, count, UNKNOWN } from "../core/format.js";
import { recordRows } from "../core/history.js";
import { answered, empty, heading } from "../parts/basics.js";
import { COLUMNS } from "../parts/queue.js";
import { choice, Filters, table } from "../parts/table.js";

/** @import {Listing, Row} from "../core/types.js" */

/** @type {[string, string][]} */
const SHOWN = [
  ["", "All"],
  ["queues", "Queues"],
  ["streams", "Streams"],
  ["subscriptions", "Subscriptions"],
  ["deadLetters", "Dead letters"],
  ["troubled", "Needs attention"],
];

/** @type {import("../parts/table.js").Column<Row>[]} */
const ALL_COLUMNS = [
  COLUMNS.name,
  COLUMNS.state,
  COLUMNS.messages,
  {
    label: "Unacked",
    sort: "unacknowledged",
    numeric: true,
    cell: (row) => (row.stream ? UNKNOWN : count(row.figures?.unacknowledged)),
  },
  { label: "Size", sort: "bytes", numeric: true, cell: (row) => bytes(row.figures?.bytes) },
  COLUMNS.oldest,
  COLUMNS.consumers,
  COLUMNS.in,
  COLUMNS.out,
];

/** @type {import("../core/page.js").View} */
export function queues(page) {
  const feed = page.follow(async (signal) => {
    /** @type {Listing} */
    const listing = await get(
      "console/queues",
      page.pick("search", "namespace", "show", "sort", "reverse", "offset"),
      signal,
    );
    recordRows(listing.rows);
    return listing;
  });
  const filters = new Filters(page, feed);

  const draw = (/** @type {Listing} */ { rows, total, page: paging }) => {
    if (total === 0 && !page.parameters.namespace)
      return empty("There are no queues yet", "Apply a Queue, or let a client create one.");
    if (rows.length === 0) return empty("Nothing matches", h("a", { href: "#/queues" }, "Show all queues"));
    /** @type {import("../parts/table.js").Sorting} */
    const sorting = {
      sort: page.parameters.sort || "name",
      reverse: page.parameters.reverse === "true",
      choose: (sort, reverse) => filters.set({ sort, reverse: reverse ? "true" : "" }),
    };
    return h(
      "div.card",
      {},
      table(ALL_COLUMNS, rows, (row) => row.id, sorting),
      filters.pager(paging),
    );
  };
  return () => [
    heading(
      "Queues",
      feed.data && h("span.aside", {}, `${count(feed.data.page.matching)} of ${count(feed.data.total)}`),
    ),
    h(
      "div.toolbar",
      {},
      filters.search("Search names, topics and client IDs"),
      filters.namespace(feed.data?.namespaces),
      choice("Show", SHOWN, page.parameters.show ?? "", (show) => filters.set({ show })),
    ),
    answered(feed, draw),
  ];
}
