// Graphs of depth and rate. Places are percentages, so they fit any width without being measured.

import { h } from "../core/dom.js";
import { clock, count, duration, rate, short } from "../core/format.js";
import { GAP_MS, merged } from "../core/history.js";
import { card } from "./basics.js";

/** @import {Sample} from "../core/history.js" */
/** @typedef {{label: string, colour: string, value: (sample: Sample) => number | undefined}} Series */

const HOUR_MS = 3_600_000;
/** A graph covers the shortest of these that holds all its samples. */
const SPANS_MS = [1, 2, 5, 10, 20, 30].map((minutes) => minutes * 60_000);

/** @type {Series[]} */
const DEPTH = [
  { label: "Messages", colour: "first", value: (sample) => sample.messages },
  { label: "Unacknowledged", colour: "second", value: (sample) => sample.unacknowledged },
];
/** @type {Series[]} */
const RATE = [
  { label: "In", colour: "first", value: (sample) => sample.stored },
  { label: "Out", colour: "third", value: (sample) => sample.acknowledged },
  { label: "Dead", colour: "fourth", value: (sample) => sample.deadLettered },
];

/** Both graphs, which share the moment that the pointer is on. */
export class Charts {
  /** @type {number | undefined} From 0 at the left to 1 at the right. */
  #pointer;
  /** A stream has only messages and arrivals to show. */
  isOfStream = false;

  /** @param {() => void} redraw */
  constructor(redraw) {
    this.redraw = redraw;
  }

  /**
   * @param {Sample[] | undefined} stored The broker's samples.
   * @param {Sample[]} ownDepths
   * @param {Sample[]} ownRates
   */
  draw(stored, ownDepths, ownRates = ownDepths, rateTitle = "Rate") {
    const depths = merged(stored, ownDepths);
    const rates = merged(
      stored,
      ownRates.filter((sample) => sample.stored !== undefined),
    );
    const end = depths.at(-1)?.at ?? Date.now();
    const span = SPANS_MS.find((span) => span >= end - (depths[0]?.at ?? end)) ?? HOUR_MS;
    const within = (/** @type {Sample[]} */ samples) => samples.filter(({ at }) => at >= end - span);
    const lines = this.isOfStream ? 1 : Infinity;
    return h(
      "div.pair",
      {},
      this.#chart(this.isOfStream ? "Kept" : "Depth", within(depths), { end, span }, DEPTH.slice(0, lines), count),
      this.#chart(rateTitle, within(rates), { end, span }, RATE.slice(0, lines), rate),
    );
  }

  /**
   * @param {string} title
   * @param {Sample[]} samples
   * @param {{end: number, span: number}} period
   * @param {Series[]} series
   * @param {(value: number | undefined) => string} format
   */
  #chart(title, samples, { end, span }, series, format) {
    const top = ceiling(Math.max(0, ...samples.flatMap((sample) => series.map(({ value }) => value(sample) ?? 0))));
    const x = (/** @type {Sample} */ sample) => 100 - ((end - sample.at) / span) * 100;
    const y = (/** @type {number} */ value) => 100 - (value / top) * 100;
    const distance = (/** @type {Sample} */ sample) => Math.abs(x(sample) - (this.#pointer ?? 1) * 100);
    const [shown] = samples.toSorted((a, b) => distance(a) - distance(b));
    const pointing = this.#pointer !== undefined && shown;

    const legend = series.map(({ label, colour, value }) =>
      h("span.series", { class: colour }, label, " ", h("b", {}, format(shown && value(shown)))),
    );
    const grid = [0, top / 2, top].map((value) => [
      h("line.grid", { x1: 0, x2: "100%", y1: `${y(value)}%`, y2: `${y(value)}%` }),
      h("text", { x: -8, y: `${y(value)}%`, dy: 4, "text-anchor": "end" }, short(value)),
    ]);
    const times = ["start", "middle", "end"].map((anchor, step) =>
      h(
        "text",
        { x: `${step * 50}%`, y: "100%", dy: 18, "text-anchor": anchor },
        clock(end - span + (step * span) / 2),
      ),
    );
    const curves = series.toReversed().flatMap(({ colour, value }) =>
      runs(samples, value).map((run) => {
        const points = run.map((sample) => /** @type {[number, number]} */ ([x(sample), y(value(sample) ?? 0)]));
        const line = `M${points.map((point) => point.map((place) => place.toFixed(2))).join("L")}`;
        const area = `${line}V100H${points[0]?.[0].toFixed(2)}Z`;
        return h("g", { class: colour }, h("path.area", { d: area }), h("path.line", { d: line }));
      }),
    );
    const dots = series.toReversed().map(({ colour, value }) => {
      const at = shown && value(shown);
      return shown && at !== undefined && h("circle", { class: colour, cx: `${x(shown)}%`, cy: `${y(at)}%`, r: 3 });
    });
    const plot = h(
      "svg.plot",
      {
        role: "img",
        "aria-label": `${title} over the last ${duration(span / 1000)}`,
        onpointermove: (event) => this.#point(event),
        onpointerdown: (event) => this.#point(event),
        // A finger leaves as it is lifted, which is when its reading can be seen.
        onpointerleave: (event) => event.pointerType === "touch" || this.#point(),
      },
      grid,
      times,
      h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, curves),
      pointing && h("line.cursor", { x1: `${x(shown)}%`, x2: `${x(shown)}%`, y1: 0, y2: "100%" }),
      dots,
    );
    return card(
      title,
      h("div.legend", {}, pointing && h("span", {}, `At ${clock(shown.at)}`), legend),
      h("div.chart", {}, plot),
    );
  }

  /** @param {{clientX: number, currentTarget: Element}} [event] */
  #point(event) {
    const box = event?.currentTarget.getBoundingClientRect();
    this.#pointer = event && box && (event.clientX - box.left) / box.width;
    this.redraw();
  }
}

/**
 * A round number at or above this, whose half is round too.
 * @param {number} value
 */
function ceiling(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  const steps = magnitude === 1 ? [2, 4, 6, 8] : [1, 1.2, 1.6, 2, 3, 4, 6, 8];
  return magnitude * (steps.find((step) => step * magnitude >= value) ?? 10);
}

/**
 * The stretches without a gap, so that no line is drawn where nothing is known.
 * @param {Sample[]} samples
 * @param {Series["value"]} value
 */
function runs(samples, value) {
  /** @type {Sample[][]} */
  const found = [[]];
  for (const sample of samples) {
    const last = found.at(-1)?.at(-1);
    if (value(sample) === undefined || (last && sample.at - last.at >= GAP_MS)) found.push([]);
    if (value(sample) !== undefined) found.at(-1)?.push(sample);
  }
  return found.filter((run) => run.length > 1);
}
