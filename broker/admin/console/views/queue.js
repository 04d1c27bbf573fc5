// One queue or subscription: what is wrong, its graphs, and its consumers, messages or settings.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, count, duration } from "../core/format.js";
import { recordRows, samplesOf } from "../core/history.js";
import { purge, remove } from "../parts/actions.js";
import { alarmNotice } from "../parts/alarms.js";
import { answered, badge, heading, name, notice, tiles } from "../parts/basics.js";
import { Charts } from "../parts/chart.js";
import { consumerTable } from "../parts/consumers.js";
import { Messages } from "../parts/messages.js";
import { kindOf, TROUBLES } from "../parts/queue.js";
import { redrive } from "../parts/redrive.js";
import { resourceOf, settingsCards } from "../parts/settings.js";
import { choice } from "../parts/table.js";

/** @import {Consumer, Details} from "../core/types.js" */

/** @type {[string, string][]} */
const TABS = [
  ["consumers", "Consumers"],
  ["messages", "Messages"],
  ["settings", "Settings"],
];

/** @type {import("../core/page.js").View} */
export function queue(page) {
  let tab = "";
  const details = page.follow(async (signal) => {
    /** @type {Details} */
    const answer = await get(`console/queues/${page.id}`, {}, signal);
    recordRows([answer]);
    page.title = answer.name;
    if (!tab) show(TABS.find(([known]) => known === page.parameters.tab)?.[0] ?? firstTab(answer));
    return answer;
  });
  const consumers = page.feed(
    (signal) => /** @type {Promise<Consumer[]>} */ (get(`queues/${page.id}/consumers`, {}, signal)),
    () => tab === "consumers",
  );
  const messages = new Messages(page);
  const charts = new Charts(page.redraw);

  /** @param {string} chosen */
  function show(chosen) {
    tab = chosen;
    if (tab === "consumers") consumers.refresh();
    if (tab === "messages") messages.feed.refresh();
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
    const isEmpty = !queue.figures || queue.figures.messages + queue.figures.deadLetters === 0;
    const startRedrive = () => redrive(queue, page.parameters.selector, changed);
    const leave = () => location.replace("#/queues");
    return h(
      "div.actions",
      {},
      h("a.button", { href: `#/topology?queue=${queue.id}` }, "Show routes"),
      h(
        "button",
        { class: queue.takesDeadLetters && "primary", key: "redrive", disabled: isEmpty, onclick: startRedrive },
        "Redrive…",
      ),
      h("button.danger", { disabled: isEmpty, onclick: () => purge(queue, changed) }, "Purge…"),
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
    queue.troubles
      .map((trouble) => TROUBLES[trouble])
      .map(({ tone, label, advice }) => notice(tone, `${label}.`, advice)),
    queue.alarms.map(alarmNotice),
    figures(queue),
    charts.draw(samplesOf(queue.id)),
    h("div.toolbar", {}, choice("Details", TABS, tab, choose)),
    tab === "consumers" &&
      h(
        "div.card",
        { key: "consumers" },
        answered(consumers, (all) => consumerTable(page, all)),
      ),
    tab === "messages" && messages.draw(queue.figures?.deadLetters ?? 0),
    tab === "settings" && h("div.stack", {}, settingsCards(queue)),
  ];
  return () => answered(details, draw);
}

/** @param {Details} queue */
function firstTab({ consumers, figures }) {
  return consumers === 0 && figures?.messages ? "messages" : "consumers";
}

/** @param {Details} queue */
function origin(queue) {
  const parts = [
    name(queue.namespace),
    `${queue.durable ? "durable" : "non-durable"} ${kindOf(queue)}`,
    queue.clientId && ["client ID ", name(queue.clientId)],
    queue.resource && [queue.declared ? "declared by the " : "left by the ", name(resourceOf(queue))],
    queue.creator && queue.creator !== queue.clientId && ["made by the client ", name(queue.creator)],
  ];
  return h(
    "p.aside",
    {},
    parts.filter(Boolean).map((part, at) => [at > 0 && " · ", part]),
  );
}

/** @param {Details} queue */
function figures({ figures, consumers, settings }) {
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
  ]);
}
