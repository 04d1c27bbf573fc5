// One queue, stream or subscription: what is wrong, its graphs, and its consumers, messages or settings.

import { get, mayOperate, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, count, duration } from "../core/format.js";
import { followHistory, recordRows, samplesOf } from "../core/history.js";
import { purge, remove } from "../parts/actions.js";
import { answered, badge, empty, heading, name, tiles } from "../parts/basics.js";
import { Charts } from "../parts/chart.js";
import { consumerTable } from "../parts/consumers.js";
import { findingNotices } from "../parts/findings.js";
import { blockingKeysCard, keyTiles } from "../parts/keys.js";
import { Messages } from "../parts/messages.js";
import { kindOf } from "../parts/queue.js";
import { redrive } from "../parts/redrive.js";
import { replay } from "../parts/replay.js";
import { resourceOf, settingsCards } from "../parts/settings.js";
import { readerCards, streamTiles } from "../parts/stream.js";
import { choice } from "../parts/table.js";

/** @import {Details} from "../core/types.js" */

/** @type {[string, string][]} */
const TABS = [
  ["consumers", "Consumers"],
  ["messages", "Messages"],
  ["settings", "Settings"],
];
/** @type {[string, string][]} */
const STREAM_TABS = [["consumers", "Readers"], ...TABS.slice(1)];

/** @type {import("../core/page.js").View} */
export function queue(page) {
  let tab = "";
  const details = page.follow(async (signal) => {
    /** @type {Details} */
    const answer = await get(`console/queues/${page.id}`, {}, signal);
    recordRows([answer]);
    page.title = answer.name;
    if (!tab) begin(answer);
    return answer;
  });
  const history = followHistory(page, () => ({ queue: page.id }));
  const messages = new Messages(page, () => tab === "messages" && mayOperate());
  const charts = new Charts(page.redraw);

  /** @param {Details} queue */
  function begin({ consumers, figures, stream }) {
    charts.isOfStream = stream !== null;
    const holdsOnlyLetters = figures?.messages === 0 && figures.deadLetters > 0;
    if (holdsOnlyLetters && !page.parameters.deadLetters) page.set({ deadLetters: "true" });
    const isUnattended = holdsOnlyLetters || (consumers === 0 && figures?.messages && !stream?.namedReaders);
    const usual = isUnattended && mayOperate() ? "messages" : "consumers";
    show(TABS.find(([known]) => known === page.parameters.tab)?.[0] ?? usual);
  }

  /** @param {string} chosen */
  function show(chosen) {
    tab = chosen;
    if (tab === "messages" && mayOperate()) messages.feed.refresh();
  }

  /** @param {string} chosen */
  function choose(chosen) {
    show(chosen);
    page.set({ tab });
  }

  function changed() {
    details.refresh();
    if (tab === "messages") messages.peek();
  }

  /** @param {Details} queue */
  function actions(queue) {
    const startRedrive = () => redrive(queue, messages.typed, changed);
    const leave = () => location.replace("#/queues");
    const address = addressOf(queue);
    const routes = h("a.button", { href: `#/topology?queue=${queue.id}` }, "Show routes");
    if (!mayOperate()) return h("div.actions", {}, routes);
    // None is disabled for an empty queue: the figures here may be old, and each dialog counts for itself.
    const queueActions = [
      h("button", { class: queue.takesDeadLetters && "primary", key: "redrive", onclick: startRedrive }, "Redrive…"),
      h("button.danger", { onclick: () => purge(queue, changed) }, "Purge…"),
    ];
    return h(
      "div.actions",
      {},
      routes,
      address && h("a.button", { href: withQuery("#/send", { namespace: queue.namespace, address }) }, "Send…"),
      queue.stream ? h("button", { key: "replay", onclick: () => replay(queue) }, "Replay…") : queueActions,
      !queue.declared && h("button.danger", { onclick: () => remove(queue, leave) }, "Delete…"),
    );
  }

  const draw = (/** @type {Details} */ queue) => [
    h(
      "div.title",
      {},
      heading(name(queue.name), queue.declared && badge("info", "Declared · read-only"), actions(queue)),
      origin(queue),
    ),
    findingNotices(queue),
    queue.stream ? streamTiles(queue, queue.stream) : figures(queue),
    charts.draw(history.data, samplesOf(queue.id)),
    h("div.toolbar", {}, choice("Details", queue.stream ? STREAM_TABS : TABS, tab, choose)),
    tab === "consumers" &&
      (queue.stream
        ? readerCards(page, queue, changed)
        : h("div.card", { key: "consumers" }, consumerTable(page, queue.receivers))),
    tab === "consumers" && blockingKeysCard(queue),
    tab === "messages" && (mayOperate() ? messages.draw(queue) : empty("Reading messages takes admin: Operate")),
    tab === "settings" && h("div.stack", {}, settingsCards(queue)),
  ];
  return () => answered(details, draw);
}

/**
 * Where to send a message for it. A subscription has no address but its topic's.
 * @param {Details} queue
 */
function addressOf({ kind, name, subscriptions }) {
  if (kind !== "subscription") return name.startsWith("#") ? name : `queue://${name}`;
  const own = subscriptions.find(({ namespace, exclude }) => !namespace && !exclude);
  return own && `topic://${own.topic}`;
}

/** @param {Details} queue */
function origin(queue) {
  const parts = [
    name(queue.namespace),
    `${queue.durable ? "durable" : "non-durable"} ${kindOf(queue)}`,
    queue.clientId && ["client ID ", name(queue.clientId)],
    queue.resource && [queue.declared ? "declared by the " : "left by the ", name(resourceOf(queue))],
    queue.declared && "to remove it, delete that resource",
    queue.creator && queue.creator !== queue.clientId && ["made by the client ", name(queue.creator)],
  ];
  return h(
    "p.aside",
    {},
    parts.filter(Boolean).map((part, at) => [at > 0 && " · ", part]),
  );
}

/** @param {Details} queue */
function figures(queue) {
  const { figures, consumers, settings } = queue;
  const ready = figures && Math.max(0, figures.messages - figures.unacknowledged - figures.delayed);
  const { maxMessages, maxBytes, maxConsumers } = settings.limits ?? {};
  const waiting = [
    figures?.delayed && `${count(figures.delayed)} delayed`,
    figures?.deadLetters && `${count(figures.deadLetters)} dead, to leave`,
  ];
  return tiles([
    ["Messages", count(figures?.messages), maxMessages !== undefined && `At most ${count(maxMessages)}`],
    ["Ready", count(ready), waiting.filter(Boolean).join(" · ")],
    ["Unacknowledged", count(figures?.unacknowledged), null],
    ["Oldest", duration(figures?.oldestAgeSeconds), null],
    ["Size", bytes(figures?.bytes), maxBytes !== undefined && `At most ${bytes(maxBytes)}`],
    ["Consumers", count(consumers), maxConsumers !== undefined && `At most ${count(maxConsumers)}`],
    ...keyTiles(queue),
  ]);
}
