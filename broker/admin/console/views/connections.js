// The clients, and the links of one.

import { Failure, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, moment, since } from "../core/format.js";
import { answered, badge, card, empty, facts, heading, name, shortName } from "../parts/basics.js";
import { connectionLink } from "../parts/consumers.js";
import { queueLink } from "../parts/queue.js";
import { filterOf } from "../parts/settings.js";
import { Filters, paged, table } from "../parts/table.js";

/** @import {View} from "../core/page.js" */
/** @import {Connection, Link, Paging} from "../core/types.js" */
/** @import {Column} from "../parts/table.js" */
/** @typedef {{total: number, page: Paging, rows: Connection[]}} Listing */
/** @typedef {Connection & {links: Link[]}} Detail */

/** @type {Column<Connection>[]} */
const COLUMNS = [
  {
    label: "Container id",
    cell: (row) => h("div.subject", {}, connectionLink(row.id, row.sinceUnixMs, row.containerId)),
  },
  { label: "Namespace", cell: (row) => name(row.namespace) },
  { label: "Profile", cell: (row) => name(row.profile ?? "–") },
  { label: "From", cell: (row) => row.peer },
  { label: "Pod", cell: (row) => name(row.pod ?? "–") },
  { label: "Open for", numeric: true, cell: (row) => since(row.sinceUnixMs) },
];

/** @type {Column<Link>[]} */
const LINK_COLUMNS = [
  { label: "Name", cell: (link) => h("div.subject", {}, shortName(link.name), filterOf(link.filter)) },
  { label: "Role", cell: role },
  { label: "Address", cell: (link) => shortName(link.address ?? "Each message's own") },
  {
    label: "Queue",
    cell: ({ queue: id, queueName }) => (id === null ? "–" : queueLink({ id, name: queueName ?? String(id) })),
  },
  { label: "Attached for", numeric: true, cell: (link) => since(link.sinceUnixMs) },
];

/** @param {Link} link */
function role({ role, consumes }) {
  return role === "sender"
    ? badge("info", "Sends")
    : badge(consumes ? "good" : "idle", consumes ? "Consumes" : "Receives");
}

/** @type {View} */
export function connections(page) {
  const feed = page.follow(
    (signal) => /** @type {Promise<Listing>} */ (get("console/connections", page.pick("search", "offset"), signal)),
  );
  const filters = new Filters(page, feed);
  const draw = (/** @type {Listing} */ { rows, total, page: paging }) => {
    if (total === 0) return empty("No client is connected");
    if (rows.length === 0) return empty("Nothing matches", h("a", { href: "#/connections" }, "Show all connections"));
    return h(
      "div.card",
      {},
      table(COLUMNS, rows, (row) => row.id),
      filters.pager(paging),
    );
  };
  return () => [
    heading(
      "Connections",
      feed.data && h("span.aside", {}, `${count(feed.data.page.matching)} of ${count(feed.data.total)}`),
    ),
    h("div.toolbar", {}, filters.search("Search clients, profiles, addresses and pods")),
    answered(feed, draw),
  ];
}

/** @type {View} */
export function connection(page) {
  const feed = page.follow(async (signal) => {
    /** @type {Detail} */
    const detail = await get(`connections/${page.id}`, {}, signal);
    const { opened = String(detail.sinceUnixMs) } = page.parameters;
    if (opened !== String(detail.sinceUnixMs)) throw new Failure(404, "that connection has closed");
    if (!page.parameters.opened) page.set({ opened });
    page.title = detail.containerId;
    return detail;
  });
  const draw = (/** @type {Detail} */ detail) => {
    const { containerId, namespace, profile, subject, peer, protocol, pod, sinceUnixMs, links } = detail;
    const about = facts([
      ["Namespace", name(namespace)],
      ["Profile", profile ? [name(profile), subject && [", with a token of ", name(subject)]] : "None: every right"],
      ["From", peer],
      ["Protocol", `AMQP ${protocol}`],
      ["Pod", pod && name(pod)],
      ["Opened", `${moment(sinceUnixMs)}, ${since(sinceUnixMs)} ago`],
    ]);
    const list = paged(page, links, (rows) => table(LINK_COLUMNS, rows, (link) => `${link.role} ${link.name}`));
    return [
      heading(name(containerId || "(no container id)")),
      card("Connection", null, about),
      card("Links", null, links.length > 0 ? list : empty("No links", "It neither sends nor receives.")),
    ];
  };
  return () => answered(feed, draw);
}
