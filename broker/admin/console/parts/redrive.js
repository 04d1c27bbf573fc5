// Redriving: a dry run says where the messages would go, and a confirmation moves them, a step at a time.

import { change } from "../core/api.js";
import { h, render } from "../core/dom.js";
import { count, counted } from "../core/format.js";
import { dialogTitle, failureNotice, openDialog } from "./actions.js";
import { name, notice } from "./basics.js";

/** @import {Child} from "../core/dom.js" */
/** @import {Details, Redriven} from "../core/types.js" */
/** @typedef {{selector?: string, to?: string, limit?: number}} Choice */
/** @typedef {Pick<Redriven, "examined" | "moved" | "targets" | "skipped"> & {end?: number}} Outcome */

const STEP_MESSAGES = 5000;
const LISTED = 12;

/** @type {Record<string, string>} */
const REASONS = {
  notADeadLetter: "not dead letters, so they need a destination",
  unacknowledged: "a consumer holds them",
  targetMissing: "there is no such queue",
  targetAmbiguous: "several subscriptions have that name",
  targetIsSource: "they are there already",
  targetFull: "it is full",
  targetPaused: "it is paused",
  targetUnavailable: "it has no leader",
  tooLarge: "they are too large for it",
};

class Redrive {
  /** @type {"choosing" | "checking" | "checked" | "moving" | "ended"} */
  stage = "choosing";
  /** @type {Outcome} */
  outcome = { examined: 0, moved: 0, targets: [], skipped: [] };
  /** @type {Child} */
  complaint;
  dialog = openDialog();

  /**
   * @param {Details} queue
   * @param {string | undefined} selector
   * @param {() => void} done
   */
  constructor(queue, selector, done) {
    this.queue = queue;
    this.selector = selector;
    this.done = done;
  }

  /** @returns {Choice} */
  choice() {
    const [selector, to, limit] = [...this.dialog.querySelectorAll("input")].map((field) => field.value);
    return { selector: selector?.trim() || undefined, to: to || undefined, limit: limit ? Number(limit) : undefined };
  }

  /** The move ends where the dry run did, so it takes no message that arrived after the one who confirmed had looked. */
  async run() {
    const dryRun = this.stage !== "checked";
    const choice = this.choice();
    /** @type {Outcome} */
    const outcome = { examined: 0, moved: 0, targets: [], skipped: [], end: dryRun ? undefined : this.outcome.end };
    [this.stage, this.outcome, this.complaint] = [dryRun ? "checking" : "moving", outcome, null];
    try {
      /** @type {number | null | undefined} */
      let after;
      while (after !== null && this.dialog.open && outcome.moved !== choice.limit) {
        this.draw();
        const limit = choice.limit && choice.limit - outcome.moved;
        const request = { ...choice, limit, dryRun, step: STEP_MESSAGES, after, end: outcome.end };
        /** @type {Redriven} */
        const step = await change("POST", `queues/${this.queue.id}/redrive`, request);
        add(outcome, step);
        after = step.next ?? null;
      }
    } catch (error) {
      this.complaint = failureNotice(error);
    }
    this.stage = !dryRun ? "ended" : this.complaint ? "choosing" : "checked";
    this.draw();
    // On the button that changes nothing, so that a second press of Enter moves nothing.
    this.dialog.querySelector(this.stage === "choosing" ? "input" : "button")?.focus();
    if (!dryRun) this.done();
  }

  draw() {
    const { stage, outcome } = this;
    const busy = stage === "checking" || stage === "moving";
    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      if (!busy) this.run();
    };
    const oninput = () => {
      this.stage = "choosing";
      this.draw();
    };
    /** @type {(label: string, attributes: import("../core/dom.js").Attributes) => Child} */
    const field = (label, attributes) =>
      h(
        "label",
        {},
        label,
        h("input", { ...attributes, spellcheck: "false", disabled: busy || stage === "ended", oninput }),
      );
    const leave = { choosing: "Cancel", checking: "Cancel", checked: "Cancel", moving: "Stop", ended: "Close" }[stage];
    const proceed = stage === "checked" ? `Move ${counted(outcome.moved, "message")}` : "Preview";
    const form = h(
      "form.stack",
      { onsubmit },
      dialogTitle("Redrive", this.queue),
      field("Selector", { class: "selector", placeholder: "Every message", value: this.selector }),
      h(
        "div.pair",
        {},
        field("To the queue", { placeholder: "Where each one died" }),
        field("At most", { type: "number", min: 1, max: Number.MAX_SAFE_INTEGER, placeholder: "No limit" }),
      ),
      stage !== "choosing" && this.report(),
      this.complaint,
      h(
        "div.actions",
        {},
        h("button", { type: "button", onclick: () => this.dialog.close() }, leave),
        stage !== "ended" &&
          h("button.primary", { disabled: busy || (stage === "checked" && outcome.moved === 0) }, proceed),
      ),
    );
    render(this.dialog, form);
  }

  report() {
    const { examined, moved, targets, skipped } = this.outcome;
    if (this.stage === "checking") return notice("info", "Looking…", `${count(examined)} so far.`);
    if (this.stage === "moving") return notice("info", "Moving…", `${count(moved)} so far.`);
    const hasEnded = this.stage === "ended";
    const lines = [
      ...skipped.map(({ count: number, reason, target }) => [
        `${count(number)} left here: `,
        target !== null && ["meant for ", name(target), ", but "],
        REASONS[reason] ?? reason,
      ]),
      ...targets.map((target) => [`${count(target.count)} to `, name(target.name)]),
    ];
    const listed = [
      ...lines.slice(0, LISTED),
      ...(lines.length > LISTED ? [`and ${count(lines.length - LISTED)} more`] : []),
    ];
    const lead = hasEnded ? `Moved ${counted(moved, "message")}.` : `${counted(moved, "message")} would move.`;
    const tone = skipped.length > 0 || moved === 0 || this.complaint ? "warn" : hasEnded ? "good" : "info";
    return notice(
      tone,
      lead,
      listed.map((line) => h("span.line", {}, line)),
    );
  }
}

/**
 * @param {Outcome} sum
 * @param {Redriven} step
 */
function add(sum, step) {
  [sum.examined, sum.moved, sum.end] = [sum.examined + step.examined, sum.moved + step.moved, step.end];
  for (const target of step.targets) {
    const known = sum.targets.find(({ id }) => id === target.id);
    if (known) known.count += target.count;
    else sum.targets.push(target);
  }
  for (const skipped of step.skipped) {
    const known = sum.skipped.find(({ reason, target }) => reason === skipped.reason && target === skipped.target);
    if (known) known.count += skipped.count;
    else sum.skipped.push(skipped);
  }
}

/**
 * @param {Details} queue
 * @param {string | undefined} selector
 * @param {() => void} done
 */
export function redrive(queue, selector, done) {
  const asking = new Redrive(queue, selector, done);
  asking.draw();
  asking.dialog.querySelector("input")?.focus();
}
