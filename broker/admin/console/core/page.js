// One visit to a view: its parameters, and the requests that keep it fresh. They all end when it is left.

import { Failure, withQuery } from "./api.js";

/** @import {Child} from "./dom.js" */
/** @typedef {(page: Page) => () => Child} View */

const POLL_MS = 2000;
const SLOWEST_POLL_MS = 20_000;
/** A slow answer earns a rest this many times as long, so that a console never keeps a struggling broker busy. */
const REST_FACTOR = 10;
/** Figures are marked once a request for new ones has been unanswered for the first, or they are as old as the second. */
const OVERDUE_MS = 2500;
const OLD_MS = 5000;

const NUMBER = /^\d{1,15}$/;
/** @type {Record<string, RegExp>} An address can be typed or outdated, so a parameter that does not fit is dropped. */
const PARAMETERS = {
  after: NUMBER,
  deadLetters: /^(true|false)$/,
  offset: NUMBER,
  opened: NUMBER,
  queue: NUMBER,
  readerOffset: NUMBER,
  reason: /^(rejected|delivery_limit|expired|maxlen)$/,
  reverse: /^true$/,
  show: /^(queues|streams|subscriptions|deadLetters|troubled)$/,
  sort: /^(name|consumers|messages|unacknowledged|bytes|oldest)$/,
};

/**
 * The latest answer to one question. An answer outlasts a later failure.
 * @template T
 */
export class Feed {
  /** @type {T | undefined} */
  data;
  /** @type {Failure | undefined} */
  failure;
  answeredAt = 0;
  loading = false;
  /** The present request has waited too long for its answer. */
  isOverdue = false;
  isOld = false;
  periodMs = POLL_MS;
  #request = new AbortController();
  #timer = 0;
  #ageing = 0;
  #tookMs = 0;

  /**
   * @param {Page} page
   * @param {(signal: AbortSignal) => Promise<T>} load
   * @param {() => boolean} isPolled
   */
  constructor(page, load, isPolled) {
    this.page = page;
    this.load = load;
    this.isPolled = isPolled;
  }

  /** Whether its answer can be stated as the present. */
  get isCurrent() {
    return this.data !== undefined && !this.failure && !this.isOverdue && !this.isOld;
  }

  /** Asks now. An answer to an earlier question is dropped. */
  async refresh() {
    this.stop();
    if (this.page.closed) return;
    const { signal } = (this.#request = new AbortController());
    const started = performance.now();
    this.loading = true;
    this.#timer = this.#after(OVERDUE_MS, () => (this.isOverdue = true));
    try {
      const data = await this.load(signal);
      if (signal.aborted) return;
      [this.data, this.failure, this.answeredAt, this.isOld] = [data, undefined, Date.now(), false];
      clearTimeout(this.#ageing);
      this.#ageing = this.#after(Math.max(OLD_MS, 2 * this.periodMs), () => (this.isOld = true));
    } catch (error) {
      if (signal.aborted) return;
      this.failure = Failure.of(error);
    }
    clearTimeout(this.#timer);
    this.loading = this.isOverdue = false;
    // It takes two slow answers, since after a single stall the broker is wanted at once.
    const [before, took] = [this.#tookMs, (this.#tookMs = performance.now() - started)];
    const rest = this.failure ? 0 : Math.min(Math.min(before, took) * REST_FACTOR, SLOWEST_POLL_MS);
    this.#timer = setTimeout(() => this.poll(), Math.max(this.periodMs, rest));
    this.page.redraw();
  }

  poll() {
    if (this.page.isLive() && this.isPolled() && !this.loading) this.refresh();
  }

  stop() {
    clearTimeout(this.#timer);
    this.#request.abort();
    this.loading = false;
  }

  /**
   * @param {number} delayMs
   * @param {() => void} change
   */
  #after(delayMs, change) {
    return setTimeout(() => {
      change();
      this.page.redraw();
    }, delayMs);
  }
}

export class Page {
  title = "";
  closed = false;
  /** @type {Feed<any>[]} */
  feeds = [];

  /**
   * @param {string} route What follows the `#`, such as `/queues/7?tab=messages`.
   * @param {() => boolean} isLive
   * @param {() => void} redraw
   */
  constructor(route, isLive, redraw) {
    const [path = "", ...query] = route.split("?");
    [this.section = "", this.id = ""] = path.split("/").filter(Boolean);
    this.path = path || "/";
    const fits = (/** @type {[string, string]} */ [name, value]) =>
      !Object.hasOwn(PARAMETERS, name) || PARAMETERS[name]?.test(value);
    this.parameters = Object.fromEntries([...new URLSearchParams(query.join("?"))].filter(fits));
    this.isLive = isLive;
    this.redraw = () => this.closed || redraw();
  }

  /**
   * A feed that asks nothing until it is refreshed.
   * @template T
   * @param {(signal: AbortSignal) => Promise<T>} load
   * @param {() => boolean} isPolled
   */
  feed(load, isPolled) {
    const feed = new Feed(this, load, isPolled);
    this.feeds.push(feed);
    return feed;
  }

  /**
   * A feed that is polled from now on.
   * @template T
   * @param {(signal: AbortSignal) => Promise<T>} load
   */
  follow(load) {
    const feed = this.feed(load, () => true);
    feed.refresh();
    return feed;
  }

  /**
   * Changes parameters, and the address with them, so that it can be passed on.
   * @param {Record<string, string>} changes
   */
  set(changes) {
    if (this.closed) return;
    this.parameters = { ...this.parameters, ...changes };
    history.replaceState(history.state, "", `#${withQuery(this.path, this.parameters)}`);
    this.redraw();
  }

  /**
   * @param {string[]} names
   * @returns {Record<string, string | undefined>}
   */
  pick(...names) {
    return Object.fromEntries(names.map((name) => [name, this.parameters[name]]));
  }

  close() {
    this.closed = true;
    for (const feed of this.feeds) feed.stop();
  }
}
