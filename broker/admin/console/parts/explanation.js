// Where a message would go, as `moorline explain` says it.

import { h } from "../core/dom.js";
import { count, counted, sentence } from "../core/format.js";
import { alarmNotice } from "./alarms.js";
import { name, notice, shortName } from "./basics.js";
import { queueLink } from "./queue.js";

/** @import {Explanation, Verdict} from "../core/types.js" */

const LISTED = 12;

/** @param {Explanation} explanation */
export function explained(explanation) {
  const { namespace, reached, missed, passedOn = [], missingAlternates = [], alarms = [] } = explanation;
  /** @type {(title: string, verdicts: Verdict[]) => import("../core/dom.js").Child} */
  const list = (title, verdicts) => {
    const item = (/** @type {Verdict} */ verdict) => {
      const where = verdict.namespace !== namespace && [" in ", name(verdict.namespace)];
      return h("li", { key: verdict.id }, queueLink(verdict), where, h("small", {}, sentence(verdict.why)));
    };
    const rest = verdicts.length > LISTED && h("li.aside", {}, `and ${count(verdicts.length - LISTED)} more`);
    const items = h("ul.verdicts", { "aria-label": title }, verdicts.slice(0, LISTED).map(item), rest);
    return verdicts.length > 0 && h("div", { key: title }, h("h3", {}, title), items);
  };
  const steps = [
    ...passedOn.map(({ from, to, alternate }) => [
      shortName(from),
      alternate ? " falls back to " : " passes it to ",
      shortName(to),
    ]),
    ...missingAlternates.map((address) => ["The alternate ", shortName(address), " is missing or forbidden"]),
  ];
  return [
    summary(explanation),
    alarms.map(alarmNotice),
    steps.slice(0, LISTED).map((step) => h("p.aside", {}, step, ".")),
    list("Reached", reached),
    list(
      "Missed",
      missed.filter(({ reason }) => reason !== "otherQueue"),
    ),
  ];
}

/** @param {Explanation} explanation */
function summary({ topic, refusal, createsQueue, reached }) {
  if (refusal) return notice("bad", "It would be refused:", `${refusal}.`);
  if (createsQueue) return notice("warn", "No queue has that address.", "Sending would make one.");
  const lead = reached.length > 0 ? `It would reach ${counted(reached.length, "queue")}.` : "It would reach no queue.";
  return notice(reached.length > 0 ? "info" : "warn", lead, topic !== null && ["Its topic is ", name(topic), "."]);
}
