// Why and where dead letters died: choosing by that, and showing it.

import { h } from "../core/dom.js";
import { moment, plain } from "../core/format.js";

const REASONS = [
  ["", "Any reason"],
  ["rejected", "Rejected"],
  ["delivery_limit", "Delivery limit"],
  ["expired", "Expired"],
  ["maxlen", "Queue was full"],
];

/** @param {string | undefined} chosen */
export function reasonOptions(chosen = "") {
  return REASONS.map(([value, label]) => h("option", { key: `=${value}`, value, selected: value === chosen }, label));
}

/**
 * One entry of a message's record of deaths. A publisher can write anything there, which gives `null`.
 * @param {unknown} entry
 */
export function readDeath(entry) {
  const { queue, reason, count, "last-time": last, condition, description } = Object(entry);
  if (typeof queue !== "string" || typeof reason !== "string") return null;
  const times = typeof count === "number" ? ` ${count}×` : "";
  const when = typeof last === "number" ? `, last at ${moment(last)}` : "";
  const error = [condition, description].filter(Boolean).map((text) => `: ${plain(text)}`);
  return { queue, reason, account: `${reason}${times}${when}${error.join("")}` };
}
