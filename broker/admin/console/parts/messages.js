// Peeking: a page of a queue's messages, which stay where they are.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, clock, count, counted, duration, moment, plain, sentence, since } from "../core/format.js";
import { badge, empty, facts, name, notice } from "./basics.js";
import { readDeath, reasonOptions } from "./deaths.js";
import { START_FORMS } from "./readers.js";

/** @import {Page} from "../core/page.js" */
/** @import {Details, Message} from "../core/types.js" */
/** @import {Narrowing} from "./redrive.js" */
/** @typedef {{messages: Message[], next: number | null}} Peeked */

const PAGE_MESSAGES = 25;
const BODY_BYTES = 16_384;
const PREVIEW_CHARACTERS = 160;
/** The broker answers after a bounded look, so a selector that matches little takes several requests. */
const LOOKS = 20;
const BODY_TITLES = {
  text: "Body",
  json: "Body, as JSON",
  base64: "Body, in Base64",
  amqp: "Body, as AMQP in Base64",
  none: "Body",
};

export class Messages {
  /** @type {Set<number>} The positions of those that are unfolded. */
  #open = new Set();

  /** @type {Narrowing & {start?: string}} What the form holds, whether or not it has been peeked with. */
  typed;

  /**
   * @param {Page} page
   * @param {() => boolean} isShown
   */
  constructor(page, isShown) {
    this.page = page;
    this.typed = page.pick("selector", "reason", "from", "start");
    // Reading bodies costs the broker, and they would move under the reader, so only a peek that failed is repeated.
    this.feed = page.feed(
      (signal) => this.#peek(signal),
      /** @returns {boolean} */ () => isShown() && Boolean(this.feed.failure?.isInconclusive),
    );
  }

  /** @param {AbortSignal} signal */
  async #peek(signal) {
    const { after, start, ...wanted } = this.page.pick("selector", "reason", "from", "deadLetters", "after", "start");
    /** @type {Peeked} */
    const found = { messages: [], next: null };
    for (let look = 0; look < LOOKS && found.messages.length < PAGE_MESSAGES; look++) {
      const limit = PAGE_MESSAGES - found.messages.length;
      const behind = found.next ?? after ?? "";
      const query = { ...wanted, after: behind, start: behind === "" && start, limit, bodyBytes: BODY_BYTES };
      /** @type {Peeked} */
      const { messages, next } = await get(`queues/${this.page.id}/messages`, query, signal);
      found.messages.push(...messages);
      found.next = next ?? null;
      if (found.next === null) break;
    }
    return found;
  }

  /** @param {Record<string, string>} changes */
  peek(changes = {}) {
    this.page.set({ after: "", ...changes });
    this.feed.refresh();
    this.page.redraw();
  }

  /** @param {Details} queue */
  draw(queue) {
    const [showsLetters, waiting] = [this.page.parameters.deadLetters === "true", queue.figures?.deadLetters ?? 0];
    const onclick = () => this.peek({ deadLetters: String(!showsLetters) });
    const toggle =
      (showsLetters || waiting > 0) &&
      h("button", { type: "button", onclick }, showsLetters ? "Show messages" : "Show waiting dead letters");
    const { data, failure, loading, answeredAt } = this.feed;
    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      const { selector = "", reason = "", from = "", start = "" } = this.typed;
      this.peek({ selector: selector.trim(), reason, from, start: start.trim() });
    };
    const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) =>
      (this.typed = { ...this.typed, [target.name]: target.value });
    const { selector, reason, from, start } = this.typed;
    const placeholder = "Selector, such as region = 'EU' AND total > 100";
    const fields = [
      queue.stream &&
        h("input.source", {
          name: "start",
          "aria-label": "Start",
          placeholder: "From offset or age",
          title: `Write ${START_FORMS}.`,
          spellcheck: "false",
          value: start,
        }),
      h("input.selector", {
        name: "selector",
        "aria-label": "Selector",
        placeholder,
        spellcheck: "false",
        value: selector,
      }),
      (queue.takesDeadLetters || queue.sourceCount > 0 || showsLetters || reason || from) && [
        h("select", { name: "reason", "aria-label": "Reason" }, reasonOptions(reason)),
        h("input.source", {
          name: "from",
          "aria-label": "Died in",
          placeholder: "Died in any queue",
          list: "sources",
          value: from,
        }),
        h(
          "datalist",
          { id: "sources" },
          queue.sources.map((source) => h("option", { value: source.name })),
        ),
      ],
    ];
    const status = loading ? "Looking…" : data && !failure && `As of ${clock(answeredAt)}. Peeking consumes nothing.`;
    return h(
      "div.card",
      { key: "messages" },
      h(
        "form.toolbar",
        { onsubmit, oninput },
        fields,
        h("button", {}, "Peek"),
        toggle,
        h("span.aside", { role: "status" }, status),
      ),
      failure
        ? notice("bad", "That could not be peeked at.", sentence(failure.message))
        : data && this.#list(data, showsLetters, waiting, queue.kind),
    );
  }

  /**
   * @param {Peeked} peeked
   * @param {boolean} showsLetters
   * @param {number} waiting How many dead letters wait to leave.
   * @param {Details["kind"]} kind
   */
  #list({ messages, next }, showsLetters, waiting, kind) {
    const { selector, reason, from, after } = this.page.parameters;
    const none =
      selector || reason || from ? "No message matches" : showsLetters ? "No dead letters wait" : "No messages";
    const aside = !showsLetters && waiting > 0 && `Apart from ${counted(waiting, "dead letter")} waiting to leave.`;
    const [place, standing] = kind === "stream" ? ["Offset", "Arrived"] : ["Position", "State"];
    const labels = [place, "Subject or id", "Body", standing].map((label) => h("span", {}, label));
    const turns = [
      h("span", {}, next === null ? `That is the end of the ${kind === "stream" ? kind : "queue"}.` : ""),
      h("button", { disabled: !after, onclick: () => this.peek() }, "First"),
      h("button", { disabled: next === null, onclick: () => this.peek({ after: String(next) }) }, "Next"),
    ];
    return [
      messages.length > 0
        ? [
            h("div.message-head", {}, labels, h("span.numeric", {}, "Age")),
            messages.map((message) => this.#message(message)),
          ]
        : empty(none, next === null ? aside : "There are more to look through."),
      (after || next !== null) && h("div.pager", {}, turns),
    ];
  }

  /** @param {Message} message */
  #message(message) {
    const { position, subject, messageId } = message;
    const ontoggle = (/** @type {{target: HTMLDetailsElement}} */ { target }) => {
      if (target.open) this.#open.add(position);
      else this.#open.delete(position);
      this.page.redraw();
    };
    const summary = h(
      "summary",
      {},
      h("span", {}, count(position)),
      name(plain(subject ?? messageId ?? "–").slice(0, PREVIEW_CHARACTERS)),
      h("code", {}, name(bodyOf(message).slice(0, PREVIEW_CHARACTERS))),
      h("span", {}, state(message)),
      h("span.numeric", {}, since(message.arrivedUnixMs)),
    );
    const open = this.#open.has(position);
    return h("details.message", { key: position, open, ontoggle }, summary, open && contents(message));
  }
}

/** @param {Message} message */
function bodyOf({ body, bodyEncoding }) {
  return bodyEncoding === "none" ? "" : plain(body);
}

/** @param {Message} message */
function state({ state, deaths, deliveryCount, unfiltered, arrivedUnixMs }) {
  if (state === "kept") return h("small", {}, moment(arrivedUnixMs));
  const death = readDeath(deaths[0]);
  if (state === "unacknowledged") return badge("info", "With a consumer");
  if (state === "delayed") return badge("idle", "Delayed");
  if (unfiltered) return badge("idle", "Not yet filtered", "The subscription's filter may still discard it.");
  if (death) return badge("warn", [name(death.reason), " in ", name(death.queue)]);
  if (deaths.length > 0) return badge("idle", "Malformed record of deaths");
  return deliveryCount > 0 ? badge("warn", `Failed ${count(deliveryCount)}×`) : badge("idle", "Ready");
}

/** @param {Message} message */
function contents(message) {
  /** @type {(title: string, pairs: [string, unknown][]) => import("../core/dom.js").Child} */
  const section = (title, pairs) => {
    const shown = facts(pairs.map(([key, value]) => [key, h("code", {}, name(plain(value)))]));
    return pairs.length > 0 && [h("h3", {}, title), shown];
  };
  const given = (/** @type {object} */ fields) =>
    Object.entries(fields).filter(([, value]) => value !== null && value !== undefined);
  const deaths = message.deaths.map((entry) => {
    const death = readDeath(entry);
    return /** @type {[string, unknown]} */ (death ? [death.queue, death.account] : ["Malformed", entry]);
  });
  const delivery = {
    arrived: moment(message.arrivedUnixMs),
    due: message.dueUnixMs && moment(message.dueUnixMs),
    expires: message.expiresUnixMs && moment(message.expiresUnixMs),
    ttl: message.ttlMs && duration(message.ttlMs / 1000),
    deliveryCount: message.state === "kept" ? null : message.deliveryCount,
    durable: message.durable,
    priority: message.priority,
    size: bytes(message.size),
  };
  return h(
    "div.pair",
    {},
    h(
      "div.stack",
      {},
      section("Deaths", deaths),
      section("Application properties", Object.entries(message.applicationProperties)),
      section("Properties", given(message.properties)),
      section("Annotations", Object.entries(message.annotations)),
      section("Footer", Object.entries(message.footer ?? {})),
    ),
    h(
      "div.stack",
      {},
      h("h3", {}, BODY_TITLES[message.bodyEncoding]),
      message.bodyEncoding === "none" ? h("p.aside", {}, "It has none.") : h("pre", { tabindex: 0 }, bodyOf(message)),
      message.truncated && h("small", {}, `Not all of it is shown. The message has ${bytes(message.size)}.`),
      section("Delivery", given(delivery)),
    ),
  );
}
