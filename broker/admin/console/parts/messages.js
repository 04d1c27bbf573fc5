// Peeking: a page of a queue's messages, which stay where they are.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, clock, count, duration, moment, plain, sentence, since } from "../core/format.js";
import { badge, empty, facts, name, notice } from "./basics.js";

/** @import {Page} from "../core/page.js" */
/** @import {Message} from "../core/types.js" */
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

  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    // Reading bodies costs the broker, and they would move under the reader, so they are fetched only on request.
    this.feed = page.feed(
      (signal) => this.#peek(signal),
      () => false,
    );
  }

  /** @param {AbortSignal} signal */
  async #peek(signal) {
    const { selector, after, deadLetters } = this.page.parameters;
    /** @type {Peeked} */
    const found = { messages: [], next: null };
    for (let look = 0; look < LOOKS && found.messages.length < PAGE_MESSAGES; look++) {
      const limit = PAGE_MESSAGES - found.messages.length;
      const query = { selector, deadLetters, after: found.next ?? after, limit, bodyBytes: BODY_BYTES };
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

  /** @param {number} waitingLetters */
  draw(waitingLetters) {
    const showsLetters = Boolean(this.page.parameters.deadLetters);
    const onclick = () => this.peek({ deadLetters: showsLetters ? "" : "true" });
    const toggle =
      (showsLetters || waitingLetters > 0) &&
      h("button", { type: "button", onclick }, showsLetters ? "Show messages" : "Show waiting dead letters");
    const { data, failure, loading, answeredAt } = this.feed;
    const onsubmit = (/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) => {
      event.preventDefault();
      this.peek({ selector: event.target.querySelector("input")?.value.trim() ?? "" });
    };
    const placeholder = "Selector, such as region = 'EU' AND total > 100";
    const field = h("input.selector", {
      "aria-label": "Selector",
      placeholder,
      spellcheck: "false",
      value: this.page.parameters.selector,
    });
    const status = loading ? "Looking…" : data && !failure && `As of ${clock(answeredAt)}. Peeking consumes nothing.`;
    return h(
      "div.card",
      { key: "messages" },
      h("form.toolbar", { onsubmit }, field, h("button", {}, "Peek"), toggle, h("span.aside", { role: "status" }, status)),
      failure ? notice("bad", "That could not be peeked at.", sentence(failure.message)) : data && this.#list(data),
    );
  }

  /** @param {Peeked} peeked */
  #list({ messages, next }) {
    const { selector, after } = this.page.parameters;
    const labels = ["Position", "Subject or id", "Body", "State"].map((label) => h("span", {}, label));
    const turns = [
      h("span", {}, next === null ? "That is the end of the queue." : ""),
      h("button", { disabled: !after, onclick: () => this.peek() }, "First"),
      h("button", { disabled: next === null, onclick: () => this.peek({ after: String(next) }) }, "Next"),
    ];
    return [
      messages.length > 0
        ? [
            h("div.message-head", {}, labels, h("span.numeric", {}, "Age")),
            messages.map((message) => this.#message(message)),
          ]
        : empty(selector ? "No message matches" : "No messages", next !== null && "There are more to look through."),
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
function state({ state, deaths, deliveryCount, unfiltered }) {
  const death = deaths[0];
  if (state === "unacknowledged") return badge("info", "With a consumer");
  if (state === "delayed") return badge("idle", "Delayed");
  if (unfiltered) return badge("idle", "Not yet filtered", "The subscription's filter may still discard it.");
  if (death) return badge("warn", [name(plain(death.reason)), " in ", name(plain(death.queue))]);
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
  const deaths = message.deaths.map((death) => {
    const last = death?.["last-time"];
    const when = `${plain(death?.count)}×, last at ${typeof last === "number" ? moment(last) : plain(last)}`;
    const error = [death?.condition, death?.description].filter(Boolean).map((text) => `: ${plain(text)}`);
    return /** @type {[string, string]} */ ([plain(death?.queue), `${plain(death?.reason)} ${when}${error.join("")}`]);
  });
  const delivery = {
    arrived: moment(message.arrivedUnixMs),
    due: message.dueUnixMs && moment(message.dueUnixMs),
    expires: message.expiresUnixMs && moment(message.expiresUnixMs),
    ttl: message.ttlMs && duration(message.ttlMs / 1000),
    deliveryCount: message.deliveryCount,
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
