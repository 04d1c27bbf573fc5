// Replaying a stream: a dry run counts, and a confirmation copies that range to a queue, a step at a time.
// The broker keeps the progress, so a replay that a closed tab left unfinished is offered at the next preview.

import { change, Failure } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, count, counted, moment, sentence } from "../core/format.js";
import { name, notice } from "./basics.js";
import { failureNotice, QueueDialog } from "./dialog.js";

/** @import {Attributes, Child} from "../core/dom.js" */
/** @import {Details, Replay, Replayed} from "../core/types.js" */

const STEP_MESSAGES = 100_000;

class ReplayDialog {
  /** @type {"choosing" | "counting" | "counted" | "copying" | "halted" | "finished"} */
  stage = "choosing";
  /** @type {Replayed | undefined} The dry run's sums, and then the replay's. */
  report;
  /** @type {Child} */
  complaint;
  isStopping = false;

  /** @param {Details} stream */
  constructor(stream) {
    this.stream = stream;
    this.dialog = new QueueDialog("Replay", stream, () => this.draw());
    this.dialog.element.addEventListener("cancel", (event) => {
      if (this.stage !== "copying" || this.isStopping) return;
      event.preventDefault();
      this.leave();
    });
  }

  /** @param {string} name */
  value(name) {
    const input = /** @type {HTMLInputElement | null} */ (this.dialog.element.querySelector(`[name=${name}]`));
    return input?.value.trim() || undefined;
  }

  /**
   * @param {object} request
   * @returns {Promise<Replayed>}
   */
  ask(request) {
    return change("POST", `queues/${this.stream.id}/replay`, request);
  }

  /** Copying stops after its present step, and the dialog stays to say how far it came. */
  leave() {
    if (this.stage !== "copying" || this.isStopping) return this.dialog.element.close();
    this.isStopping = true;
    this.draw();
  }

  /** @param {ReplayDialog["stage"]} stage */
  start(stage) {
    [this.stage, this.complaint, this.isStopping] = [stage, null, false];
    this.draw();
  }

  /** @param {ReplayDialog["stage"]} stage */
  end(stage) {
    this.stage = stage;
    this.draw();
    // On the button that changes nothing, so that a second press of Enter copies nothing.
    this.dialog.focus(stage === "choosing" ? "input" : ".actions button");
  }

  async preview() {
    const [to, since = "first", until, selector] = ["to", "since", "until", "selector"].map((it) => this.value(it));
    const request = { action: "dryRun", to, since, until, selector, step: STEP_MESSAGES };
    this.report = undefined;
    this.start("counting");
    try {
      const sum = (this.report = await this.ask(request));
      while (!isFinished(sum) && !sum.unfinished && this.dialog.element.open) {
        this.draw();
        add(sum, await this.ask({ ...request, to: sum.target, since: sum.progress.next, until: sum.end }));
      }
    } catch (error) {
      this.complaint = failureNotice(error);
    }
    this.end(this.complaint ? "choosing" : "counted");
  }

  /**
   * It takes the offsets that were counted, so an age does not shift, and nothing that came later is copied.
   * @param {Replayed} counted
   */
  async begin({ target, start, end, selector }) {
    this.report = undefined;
    this.start("copying");
    try {
      this.report = await this.ask({ action: "begin", to: target, since: start, until: end, selector });
    } catch (error) {
      this.complaint = failureNotice(error, "Nothing was copied. Preview again.");
      return this.end("choosing");
    }
    await this.copy(this.report);
  }

  /** @param {Replayed} report */
  async resume(report) {
    this.report = { ...report, obstacle: undefined };
    this.start("copying");
    await this.copy(this.report);
  }

  /** @param {Replayed} report */
  async copy(report) {
    const request = { action: "resume", to: report.target, id: report.id, step: STEP_MESSAGES };
    try {
      while (!isFinished(report) && !report.obstacle && this.dialog.element.open && !this.isStopping) {
        this.draw();
        this.report = report = await this.ask(request);
      }
    } catch (error) {
      this.complaint = failureNotice(error, "More may have been copied. Resuming repeats none.");
      if (Failure.of(error).status === 404) return this.end("choosing");
    }
    this.end(isFinished(report) ? "finished" : "halted");
  }

  /** @param {Replayed} report */
  async abandon({ target, id }) {
    this.report = undefined;
    this.start("counting");
    try {
      await this.ask({ action: "abandon", to: target, id });
    } catch (error) {
      this.complaint = failureNotice(error);
      return this.end("choosing");
    }
    await this.preview();
  }

  /** @returns {[label: string, act?: () => void] | undefined} Without `act`, the button is disabled. */
  primaryAction() {
    const { stage, report } = this;
    if (stage === "choosing") return ["Preview", () => this.preview()];
    if (stage === "counting") return ["Preview"];
    if (stage === "copying") return ["Copying…"];
    if (!report || stage === "finished") return undefined;
    if (stage === "halted") return ["Resume", () => this.resume(report)];
    if (report.unfinished) return ["Resume it", () => this.resume(earlier(report))];
    const { copied } = report.progress;
    return [`Copy ${counted(copied, "message")}`, copied > 0 ? () => this.begin(report) : undefined];
  }

  draw() {
    const { stage, report } = this;
    const [label, act] = this.primaryAction() ?? [];
    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      act?.();
    };
    const isEditable = stage === "choosing" || stage === "counted";
    const control = { disabled: !isEditable, oninput: () => this.start("choosing"), spellcheck: "false" };
    /** @type {(label: string, attributes: Attributes) => Child} */
    const field = (label, attributes) => h("label", {}, label, h("input", { ...attributes, ...control }));
    const leave =
      stage === "copying" && !this.isStopping ? "Stop" : isEditable || stage === "counting" ? "Cancel" : "Close";
    const abandon = () => report && this.abandon(earlier(report));
    const form = h(
      "form.stack",
      { onsubmit },
      this.dialog.title,
      field("To the queue or durable subscription", { name: "to", required: true }),
      h(
        "div.pair",
        {},
        field("Since", { name: "since", placeholder: "The first message" }),
        field("Until", { name: "until", placeholder: "Now" }),
      ),
      h("p.aside", {}, "Each is a time such as 2027-01-04T09:30:00Z, an age such as 2h, or an offset."),
      field("Selector", { name: "selector", class: "selector", placeholder: "Every message" }),
      stage !== "choosing" && this.status(),
      this.complaint,
      h(
        "div.actions",
        {},
        h("button", { type: "button", onclick: () => this.leave() }, leave),
        stage === "counted" &&
          report?.unfinished &&
          h("button.danger", { type: "button", key: "abandon", onclick: abandon }, "Abandon it"),
        label && h("button.primary", { key: "primary", disabled: !act }, label),
      ),
    );
    this.dialog.show(form);
  }

  status() {
    const { stage, report } = this;
    if (stage === "counting") return notice("info", "Counting…", report && progressOf(report));
    if (stage === "copying" || !report) {
      return notice("info", this.isStopping ? "Stopping…" : "Copying…", report && progressOf(report));
    }
    const target = name(report.targetName);
    if (stage === "counted" && report.unfinished) {
      const { begunUnixMs, selector, progress } = report.unfinished;
      return notice(
        "warn",
        "An earlier replay is unfinished.",
        line(`It began at ${moment(begunUnixMs)}, for ${rangeOf(report.unfinished)}.`),
        selector && line("Its selector is ", name(selector), "."),
        line(`It has copied ${counted(progress.copied, "message")} to `, target, "."),
      );
    }
    const { copied, bytes: size, next } = report.progress;
    const messages = counted(copied, "message");
    const lead =
      stage === "counted"
        ? `${messages} would be copied.`
        : `${stage === "halted" ? "Stopped after copying" : "Copied"} ${messages}.`;
    const warnings = warningsOf(report);
    const needsAttention = warnings.length > 0 || copied === 0 || stage === "halted";
    const tone = needsAttention ? "warn" : stage === "counted" ? "info" : "good";
    return notice(
      tone,
      lead,
      line(`${bytes(size)} to `, target, `, of ${rangeOf(report)}.`),
      warnings.map((warning) => line(warning)),
      stage === "halted" && line(`It can go on from offset ${next}, now or after a later preview.`),
    );
  }
}

/** @param {Child[]} contents */
function line(...contents) {
  return h("span.line", {}, ...contents);
}

/** @param {Replay} replay */
function isFinished({ progress, end }) {
  return progress.next >= end;
}

/**
 * The unfinished replay that a dry run has found.
 * @param {Replayed} report
 * @returns {Replayed}
 */
function earlier({ target, targetName, unfinished }) {
  return { target, targetName, .../** @type {Replay} */ (unfinished) };
}

/** @param {Replay} replay */
function rangeOf({ start, end }) {
  return end - start > 1 ? `offsets ${start} to ${end - 1}` : end > start ? `offset ${start}` : "no offsets";
}

/** @param {Replay} replay */
function progressOf({ start, end, progress }) {
  return line(`${count(progress.next - start)} of ${count(end - start)} read, and ${count(progress.copied)} chosen.`);
}

/** @param {Replayed} report */
function warningsOf({ progress, obstacle, startsLate, start, roomMessages = Infinity, roomBytes = Infinity }) {
  const room =
    (roomMessages < progress.copied && counted(roomMessages, "message")) ||
    (roomBytes < progress.bytes && bytes(roomBytes));
  return [
    progress.expired > 0 && `${count(progress.expired)} left out: their absolute expiry time has passed.`,
    progress.missed > 0 && `Retention dropped ${count(progress.missed)} of this range before they were read.`,
    startsLate && `Retention has dropped all before offset ${start}, which may include some of that time.`,
    room && `It has room for only ${room} now, so the replay would stop when it is full.`,
    obstacle && sentence(obstacle),
  ].filter((warning) => typeof warning === "string");
}

/**
 * @param {Replayed} sum
 * @param {Replayed} step
 */
function add(sum, { progress, obstacle }) {
  if (progress.next <= sum.progress.next) throw new Failure(404, "the stream no longer reaches that far");
  for (const figure of /** @type {const} */ (["copied", "bytes", "expired", "missed"])) {
    sum.progress[figure] += progress[figure];
  }
  sum.progress.next = progress.next;
  sum.obstacle ??= obstacle;
}

/** @param {Details} stream */
export function replay(stream) {
  const asking = new ReplayDialog(stream);
  asking.draw();
  asking.dialog.focus("input");
}
