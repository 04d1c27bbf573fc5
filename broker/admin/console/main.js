// Shows the view that the address names, under the bar that all views share.

import { caller, hasLogin, identify, login, mayOperate, signOut } from "./core/api.js";
import { h, render, visible } from "./core/dom.js";
import { clock } from "./core/format.js";
import { forgetAll } from "./core/history.js";
import { Page } from "./core/page.js";
import { recallScroll, restoreScroll } from "./core/scroll.js";
import { empty, name } from "./parts/basics.js";
import { connection, connections } from "./views/connections.js";
import { loginView } from "./views/login.js";
import { overview } from "./views/overview.js";
import { queue } from "./views/queue.js";
import { queues } from "./views/queues.js";
import { send } from "./views/send.js";
import { topology } from "./views/topology.js";

/** @import {View} from "./core/page.js" */

/** @type {{path: string, label: string, view: View, one?: View}[]} */
const SECTIONS = [
  { path: "", label: "Overview", view: overview },
  { path: "topology", label: "Topology", view: topology },
  { path: "queues", label: "Queues", view: queues, one: queue },
  { path: "connections", label: "Connections", view: connections, one: connection },
  { path: "send", label: "Send", view: send },
];

const bar = /** @type {HTMLElement} */ (document.querySelector("header"));
const main = /** @type {HTMLElement} */ (document.querySelector("main"));

/** @type {Page | undefined} */
let page;
/** @type {ReturnType<View>} */
let draw = () => null;
let paused = false;
let locked = false;

/** @param {View} [view] By default, the one that the address names. */
function open(view) {
  page?.close();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const opened = (page = new Page(location.hash.slice(1), () => !paused && !document.hidden, redraw));
  const section = SECTIONS.find(({ path }) => path === opened.section);
  const named = opened.id ? /^\d+$/.test(opened.id) && section?.one : section?.view;
  locked = view !== undefined;
  opened.title = section?.label ?? "";
  draw = (view ?? (named || nowhere))(opened);
  main.replaceChildren();
  recallScroll();
  redraw();
  (locked ? main.querySelector("input") : main)?.focus({ preventScroll: true });
}

/** @type {View} */
function nowhere() {
  return () => empty("There is no such page", h("a", { href: "#/" }, "Go to the overview"));
}

function redraw() {
  render(main, draw());
  render(bar, h("a.brand", { href: "#/" }, h("img", { src: "icon.svg", alt: "" }), "Moorline"), !locked && controls());
  document.title = visible([page?.title, "Moorline"].filter(Boolean).join(" · "));
  restoreScroll(!page?.feeds.some((feed) => feed.loading));
}

/** @returns {[label: string, tone: string]} */
function freshness() {
  const polled = page?.feeds.filter((feed) => feed.isPolled() && feed.failure?.status !== 404) ?? [];
  const old = polled.find((feed) => feed.isOld);
  if (paused) return ["Paused", "idle"];
  if (polled.some((feed) => feed.failure)) return ["Retrying", "bad"];
  if (polled.some((feed) => feed.isOverdue)) return ["No answer", "bad"];
  return old ? [`As of ${clock(old.answeredAt)}`, "warn"] : ["Live", "good"];
}

function controls() {
  const [state, tone] = freshness();
  const title = paused ? "Resume updates" : "Pause updates";
  const links = SECTIONS.map(({ path, label }) =>
    h("a", { href: `#/${path}`, "aria-current": path === page?.section && "page" }, label),
  );
  return [
    h("nav", { "aria-label": "Views" }, links),
    h("button.quiet", { key: "pause", title, onclick: togglePause }, h("span.dot", { class: tone }), state),
    signedInAs(),
    hasLogin() && h("button.quiet", { onclick: () => lock(false) }, "Sign out"),
  ];
}

function signedInAs() {
  const { who = "", subject, namespace } = caller() ?? {};
  const parts = [subject && [name(subject), " as "], name(who), !mayOperate() && " · view only"];
  return namespace && h("span.aside.caller", { role: "note", "aria-label": "Signed in as" }, parts);
}

function togglePause() {
  paused = !paused;
  resume();
  redraw();
}

function resume() {
  for (const feed of page?.feeds ?? []) feed.poll();
}

/** @param {boolean} expired The broker no longer takes the login that it took before. */
function lock(expired) {
  signOut();
  forgetAll();
  open(loginView(expired, () => open()));
}

login.addEventListener("refused", () => locked || lock(hasLogin()));
addEventListener("hashchange", () => {
  open();
  identify().then(redraw);
});
document.addEventListener("visibilitychange", resume);
document.addEventListener("keydown", (event) => {
  const search = main.querySelector("input");
  const isTyping = event.target instanceof Element && event.target.closest("input, select, textarea, dialog");
  if (event.key === "/" && search && !isTyping && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});
// First, so that no view asks for what this login may not have.
await identify();
if (!locked) open();
