// The pieces that every view is made of.

import { h, visible } from "../core/dom.js";
import { clock, elided, sentence } from "../core/format.js";

/** @import {Child, Children} from "../core/dom.js" */
/** @import {Feed} from "../core/page.js" */
/** @typedef {"good" | "warn" | "bad" | "idle" | "info"} Tone */

const NAME_CHARACTERS = 72;

/**
 * Someone else's text, kept from turning the text around it.
 * @param {string} text
 */
export function name(text) {
  return h("bdi", {}, text);
}

/**
 * The same where a long one would crowd out the rest, as in a table.
 * @param {string} text
 */
export function shortName(text, most = NAME_CHARACTERS) {
  const shown = elided(text, most);
  return h("bdi", { title: shown !== text && visible(text) }, shown);
}

/**
 * @param {Tone} tone
 * @param {Child} label
 * @param {string} [title]
 */
export function badge(tone, label, title) {
  return h("span.badge", { class: tone, title }, label);
}

/**
 * @param {Tone} tone
 * @param {string} lead
 * @param {Children} rest
 */
export function notice(tone, lead, ...rest) {
  return h("p.notice", { class: tone, role: tone === "bad" ? "alert" : "status" }, h("strong", {}, lead), " ", rest);
}

/**
 * @param {string} title
 * @param {Children} hint
 */
export function empty(title, ...hint) {
  return h("div.empty", {}, h("strong", {}, title), h("p", {}, hint));
}

/**
 * @param {Child} title
 * @param {Children} beside
 */
export function heading(title, ...beside) {
  return h("div.heading", {}, h("h1", {}, title), beside);
}

/**
 * @param {string} title
 * @param {Child} beside
 * @param {Children} contents
 */
export function card(title, beside, ...contents) {
  const head = h("div.card-head", {}, h("h2", {}, title), beside);
  return h("section.card", { key: title, "aria-label": title }, head, contents);
}

/** @param {[label: string, value: string, note: Child][]} figures */
export function tiles(figures) {
  const tile = (/** @type {(typeof figures)[0]} */ [label, value, note]) =>
    h(
      "div.tile",
      { role: "group", "aria-label": label },
      h("span", {}, label),
      h("strong", {}, value),
      h("small", {}, note),
    );
  return h("div.tiles", {}, figures.map(tile));
}

/**
 * Leaves out those that have no value.
 * @param {[label: string, value: Child][]} pairs
 */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    {},
    given.map(([label, value]) => [h("dt", {}, name(label)), h("dd", {}, value)]),
  );
}

/**
 * Whether a feed's answer is to be greyed out. One that only waits for its next poll is not.
 * @param {Feed<any>} feed
 */
export function isStale({ failure, isOverdue, isOld, loading, page }) {
  return failure !== undefined || isOverdue || (isOld && (loading || !page.isLive()));
}

/**
 * Draws a feed's latest answer, and says so if it is stale or there is none.
 * @template T
 * @param {Feed<T>} feed
 * @param {(data: T) => Child} draw
 * @returns {Child}
 */
export function answered(feed, draw) {
  const { data, failure, isOverdue, answeredAt } = feed;
  if (failure?.status === 404) return empty("It is not there", sentence(failure.message));
  if (failure?.status === 400) return notice("bad", "The broker cannot answer that.", sentence(failure.message));
  const fault = failure ? sentence(failure.message) : isOverdue && "The broker has yet to answer.";
  if (data === undefined) {
    return fault
      ? notice("bad", fault, "The console keeps trying.")
      : h("div.empty.loading", { role: "status" }, "Loading…");
  }
  const age = `What follows is from ${clock(answeredAt)}.`;
  const isPaused = feed.isOld && !feed.page.isLive();
  const warning = fault ? notice("bad", fault, age) : isPaused && notice("idle", "Updates are paused.", age);
  return [warning, h("div.stack", { class: isStale(feed) && "stale" }, draw(data))];
}
