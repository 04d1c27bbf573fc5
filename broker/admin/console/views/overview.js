// What someone who has just been paged looks at first.

import { get, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, count, counted, duration } from "../core/format.js";
import { followHistory, record, recordRows, samplesOf } from "../core/history.js";
import { alarmCard } from "../parts/alarms.js";
import { answered, card, empty, heading, isStale, name, tiles } from "../parts/basics.js";
import { Charts } from "../parts/chart.js";
import { clusterCards, verdict } from "../parts/cluster.js";
import { COLUMNS } from "../parts/queue.js";
import { Filters, table } from "../parts/table.js";

/** @import {Query} from "../core/api.js" */
/** @import {Cluster, Overview, Row} from "../core/types.js" */
/** @import {Column} from "../parts/table.js" */

/** @type {import("../core/page.js").View} */
export function overview(page) {
  const scope = () => page.pick("namespace");
  const subject = (/** @type {string} */ sum) => `${sum} ${page.parameters.namespace ?? ""}`;
  // Apart from the rest, because a pod that has lost its majority can answer only this.
  const cluster = page.follow((signal) => /** @type {Promise<Cluster>} */ (get("cluster", {}, signal)));
  const sums = page.follow(async (signal) => {
    /** @type {Overview} */
    const answer = await get("console/overview", scope(), signal);
    if (answer.leaderless === 0) {
      record(subject("all"), answer.all);
      record(subject("durable"), answer.durable, answer.leaders.join());
    }
    recordRows([...answer.attention, ...answer.deepest, ...answer.oldest]);
    return answer;
  });
  const history = followHistory(page, scope);
  const filters = new Filters(page, sums, history);
  const charts = new Charts(page.redraw);

  const draw = (/** @type {Overview} */ answer) => [
    figures(answer, scope()),
    answer.troubled > 0 &&
      shortList(
        "Needs attention",
        answer.attention,
        { ...scope(), show: "troubled", sort: "messages" },
        `All ${count(answer.troubled)}`,
        [COLUMNS.name, COLUMNS.state, COLUMNS.messages, COLUMNS.oldest, COLUMNS.consumers, COLUMNS.in, COLUMNS.out],
      ),
    charts.draw(history.data, samplesOf(subject("all")), samplesOf(subject("durable")), "Rate of durable queues"),
    h(
      "div.pair",
      {},
      shortList("Deepest", answer.deepest, { ...scope(), sort: "messages" }, "All by depth", [
        COLUMNS.name,
        COLUMNS.messages,
        COLUMNS.in,
        COLUMNS.out,
      ]),
      shortList("Oldest", answer.oldest, { ...scope(), sort: "oldest" }, "All by age", [
        COLUMNS.name,
        COLUMNS.oldest,
        COLUMNS.consumers,
      ]),
    ),
  ];
  return () => {
    const isOld = isStale(cluster);
    const cards =
      cluster.data && h("div.stack", { key: "cluster", class: isOld && "stale" }, clusterCards(page, cluster.data));
    const pod = sums.data && h("span.aside", {}, "As ", name(sums.data.pod), " sees it");
    const known = sums.data?.namespaces ?? [];
    const namespace = (known.length > 1 || page.parameters.namespace) && filters.namespace(known);
    const title = heading("Overview", cluster.data && !isOld && verdict(cluster.data), pod, namespace);
    const isGrave = sums.failure?.status === 503 || cluster.data?.pods.some(({ reachable }) => !reachable);
    const alarms = !cluster.failure && alarmCard(cluster.data?.alarms ?? []);
    return [title, alarms, isGrave ? [cards, answered(sums, draw)] : [answered(sums, draw), cards]];
  };
}

/**
 * @param {Overview} overview
 * @param {Query} scope
 */
function figures({ all, queues, subscriptions, streams, kept, consumers, deadLetters, leaderless }, scope) {
  const unseen = leaderless > 0 && `Without ${counted(leaderless, "queue")} out of reach`;
  const href = withQuery("#/queues", { ...scope, show: "deadLetters", sort: "messages" });
  const deadLetterQueues = h("a", { href }, "In dead-letter queues");
  const allStreams = withQuery("#/queues", { ...scope, show: "streams" });
  const keeping = h("a", { href: allStreams }, `Keeping ${bytes(kept.bytes)}`);
  /** @type {Parameters<typeof tiles>[0]} */
  const ofStreams = streams > 0 ? [["Streams", count(streams), keeping]] : [];
  return tiles([
    ["Messages", count(all.messages), unseen || bytes(all.bytes)],
    ["Oldest", duration(all.oldestAgeSeconds), "Of all queues"],
    ["Dead letters", count(deadLetters), deadLetterQueues],
    ["Consumers", count(consumers), `${count(all.unacknowledged)} unacknowledged`],
    ["Queues", count(queues), `And ${counted(subscriptions, "subscription")}`],
    ...ofStreams,
  ]);
}

/**
 * @param {string} title
 * @param {Row[]} rows
 * @param {Query} whole What the list of queues needs to show the rest.
 * @param {string} wholeLabel
 * @param {Column<Row>[]} columns
 */
function shortList(title, rows, whole, wholeLabel, columns) {
  if (rows.length === 0) return card(title, null, empty("No backlog", "No queue within reach holds a message."));
  return card(
    title,
    h("a", { href: withQuery("#/queues", whole) }, wholeLabel),
    table(columns, rows, (row) => row.id),
  );
}
