// The picture of the topology, or of as much of it as a search or one queue selects.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted } from "../core/format.js";
import { recordRows } from "../core/history.js";
import { answered, empty, heading, notice } from "../parts/basics.js";
import { diagram } from "../parts/diagram.js";
import { queueLink } from "../parts/queue.js";
import { Filters } from "../parts/table.js";

/** @import {Picture} from "../core/types.js" */

const KEY = [
  ["wholly", "Every message"],
  ["partly", "Filtered"],
  ["alternate", "To an alternate"],
  ["dead", "Dead letters"],
];

/** @type {import("../core/page.js").View} */
export function topology(page) {
  const feed = page.follow(async (signal) => {
    /** @type {Picture} */
    const picture = await get("console/topology", page.pick("search", "namespace", "queue"), signal);
    recordRows(picture.queues);
    return picture;
  });
  const filters = new Filters(page, feed);
  /** @type {string | undefined} */
  let lit;
  const light = (/** @type {string | undefined} */ key) => {
    lit = key;
    // A box also loses the focus when a redraw removes it, and one redraw must not start inside another.
    queueMicrotask(page.redraw);
  };

  const draw = (/** @type {Picture} */ picture) => {
    const { queues, topics, queuesLeftOut, topicsLeftOut } = picture;
    if (queues.length + topics.length === 0) {
      return page.parameters.search || page.parameters.namespace
        ? empty("Nothing matches", h("a", { href: "#/topology" }, "Show everything"))
        : empty("There is nothing to draw yet", "Apply a Queue or a Topic, or let a client create one.");
    }
    const leftOut = [queuesLeftOut > 0 && counted(queuesLeftOut, "more queue"), topicsLeftOut && "some topics"].filter(
      Boolean,
    );
    const advice = page.parameters.queue
      ? "The queue's settings list its topics."
      : "The deepest queues are drawn. Narrow the search to see others.";
    return [
      leftOut.length > 0 && notice("info", `There is no room for ${leftOut.join(" and ")}.`, advice),
      h("div.card.scrolls", {}, diagram(picture, lit, light)),
    ];
  };
  return () => {
    const centre = feed.data?.queues.find(({ id }) => String(id) === page.parameters.queue);
    const controls = page.parameters.queue
      ? h(
          "p",
          {},
          centre && ["The routes of ", queueLink(centre), ". "],
          h("a", { href: "#/topology" }, "Show everything"),
        )
      : [filters.search("Search queues and topics"), filters.namespace(feed.data?.namespaces)];
    const key = h(
      "div.legend",
      {},
      KEY.map(([look, label]) => h("span.route", { class: look }, label)),
    );
    return [heading("Topology"), h("div.toolbar", {}, controls, key), answered(feed, draw)];
  };
}
