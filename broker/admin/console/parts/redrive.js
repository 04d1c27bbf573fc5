// Redriving: a dry run says where the messages would go, and a confirmation moves them, a step at a time.

import { change, Failure } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, counted } from "../core/format.js";
import { name, notice } from "./basics.js";
import { reasonOptions } from "./deaths.js";
import { failureNotice, QueueDialog } from "./dialog.js";

/** @import {Child} from "../core/dom.js" */
/** @import {Details, Redriven} from "../core/types.js" */
/** @typedef {{selector?: string, reason?: string, from?: string}} Narrowing */
/** @typedef {Narrowing & {to?: string, limit?: number}} Choice */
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
  isStopping = false;
  /** A step's answer was lost, so more may have moved than `outcome` says. */
  isIncomplete = false;
  /** @type {string | undefined} See `departures`, as it was when the preview began. */
  previewed;

  /**
   * @param {Details} queue
   * @param {Narrowing} narrowing
   * @param {() => void} done
   */
  constructor(queue, narrowing, done) {
    this.queue = queue;
    this.narrowing = narrowing;
    this.done = done;
    this.dialog = new QueueDialog("Redrive", queue, () => this.draw());
    this.dialog.element.addEventListener("cancel", (event) => {
      if (this.stage !== "moving" || this.isStopping) return;
      event.preventDefault();
      this.leave();
    });
  }

  /** @returns {Choice} */
  choice() {
    const value = (/** @type {string} */ name) =>
      /** @type {HTMLInputElement | null} */ (this.dialog.element.querySelector(`[name=${name}]`))?.value || undefined;
    const [selector, reason, from, to, limit] = ["selector", "reason", "from", "to", "limit"].map(value);
    return { selector: selector?.trim() || undefined, reason, from, to, limit: limit ? Number(limit) : undefined };
  }

  /** Changes when a message leaves the queue, or a consumer takes one. Arrivals do not change it. */
  departures() {
    const { figures } = this.dialog;
    return figures ? `${figures.stored - figures.messages} ${figures.unacknowledged}` : undefined;
  }

  isPreviewCurrent() {
    return this.previewed !== undefined && this.previewed === this.departures();
  }

  /** A move stops after its present step, and the dialog stays to say how far it came. */
  leave() {
    if (this.stage !== "moving" || this.isStopping) return this.dialog.element.close();
    this.isStopping = true;
    this.draw();
  }

  /** The move ends where the dry run did, so it takes no message that arrived after the one who confirmed had looked. */
  async run() {
    const dryRun = this.stage !== "checked";
    const choice = this.choice();
    /** @type {Outcome} */
    const outcome = { examined: 0, moved: 0, targets: [], skipped: [], end: dryRun ? undefined : this.outcome.end };
    [this.stage, this.outcome, this.complaint] = [dryRun ? "checking" : "moving", outcome, null];
    this.draw();
    if (dryRun) await this.dialog.feed.refresh();
    this.previewed = this.departures();
    /** @type {number | null | undefined} */
    let after;
    const isDone = () => after === null || outcome.moved === choice.limit;
    try {
      while (!isDone() && this.dialog.element.open && !this.isStopping) {
        const limit = choice.limit && choice.limit - outcome.moved;
        const request = { ...choice, limit, dryRun, step: STEP_MESSAGES, after, end: outcome.end };
        /** @type {Redriven} */
        const step = await change("POST", `queues/${this.queue.id}/redrive`, request);
        add(outcome, step);
        after = step.next ?? null;
        this.draw();
      }
    } catch (error) {
      this.complaint = failureNotice(error, dryRun ? undefined : "Look at the queue before you try again.");
      this.isIncomplete = !dryRun && Failure.of(error).isInconclusive;
    }
    this.isStopping &&= !isDone();
    this.stage = !dryRun ? "ended" : this.complaint ? "choosing" : "checked";
    this.draw();
    // On the button that changes nothing, so that a second press of Enter moves nothing.
    this.dialog.focus(this.stage === "choosing" ? "input" : ".actions button");
    if (!dryRun) this.done();
  }

  draw() {
    const { stage, outcome, narrowing } = this;
    const busy = stage === "checking" || stage === "moving";
    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      if (!busy) this.run();
    };
    const oninput = () => {
      this.stage = "choosing";
      this.draw();
    };
    const control = { disabled: busy || stage === "ended", oninput };
    /** @type {(label: string, attributes: import("../core/dom.js").Attributes) => Child} */
    const field = (label, attributes) =>
      h("label", {}, label, h("input", { ...attributes, ...control, spellcheck: "false" }));
    const leave =
      stage === "moving" && !this.isStopping ? "Stop" : stage === "moving" || stage === "ended" ? "Close" : "Cancel";
    const isCounted = stage === "checked" && this.isPreviewCurrent();
    const move = isCounted ? `Move ${counted(outcome.moved, "message")}` : "Move those that remain";
    const form = h(
      "form.stack",
      { onsubmit },
      this.dialog.title,
      field("Selector", {
        name: "selector",
        class: "selector",
        placeholder: "Every message",
        value: narrowing.selector,
      }),
      h(
        "div.pair",
        {},
        h("label", {}, "Reason", h("select", { name: "reason", ...control }, reasonOptions(narrowing.reason))),
        field("Died in", { name: "from", placeholder: "Any queue", value: narrowing.from }),
        field("To the queue", { name: "to", placeholder: "Where each one died" }),
        field("At most", {
          name: "limit",
          type: "number",
          min: 1,
          max: Number.MAX_SAFE_INTEGER,
          placeholder: "No limit",
        }),
      ),
      stage !== "choosing" && this.report(),
      this.complaint,
      h(
        "div.actions",
        {},
        h("button", { type: "button", onclick: () => this.leave() }, leave),
        stage !== "ended" &&
          h(
            "button.primary",
            { disabled: busy || (stage === "checked" && outcome.moved === 0) },
            stage === "checked" ? move : stage === "moving" ? "Moving…" : "Preview",
          ),
      ),
    );
    this.dialog.show(form);
  }

  previewAgain() {
    this.stage = "choosing";
    this.run();
  }

  summary() {
    const messages = counted(this.outcome.moved, "message");
    if (this.stage === "checked") return `${messages} would move.`;
    if (!this.isIncomplete) return `${this.isStopping ? "Stopped after moving" : "Moved"} ${messages}.`;
    return `It is unknown how many messages moved${this.outcome.moved > 0 ? `, beyond these ${messages}` : ""}.`;
  }

  report() {
    const { examined, moved, targets, skipped } = this.outcome;
    if (this.stage === "checking") return notice("info", "Looking…", `${count(examined)} so far.`);
    if (this.stage === "moving") {
      return notice("info", this.isStopping ? "Stopping…" : "Moving…", moved > 0 && `At least ${count(moved)} so far.`);
    }
    const hasEnded = this.stage === "ended";
    if (!hasEnded && !this.isPreviewCurrent()) {
      const again = h("button", { type: "button", onclick: () => this.previewAgain() }, "Preview again");
      const why = this.dialog.figures
        ? "The queue has changed since the preview."
        : "The queue's figures are out of reach.";
      return notice("warn", "How many would move is unknown.", why, h("span.line", {}, again));
    }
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
    const tone = skipped.length > 0 || moved === 0 || this.complaint ? "warn" : hasEnded ? "good" : "info";
    return notice(
      tone,
      this.summary(),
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
 * @param {Narrowing} narrowing
 * @param {() => void} done
 */
export function redrive(queue, narrowing, done) {
  const asking = new Redrive(queue, narrowing, done);
  asking.draw();
  asking.dialog.focus("input");
}
