// Restores the scroll position on Back and on reload. The browser cannot, since a view is empty until its answers come.

const SAVE_DELAY_MS = 150;

/** @type {number | undefined} Where the view is to be, until it is there or the reader has moved it. */
let wanted;
let saving = 0;

function save() {
  clearTimeout(saving);
  if (wanted === undefined) history.replaceState({ scrollY }, "");
}

/** Call it when a view opens. */
export function recallScroll() {
  clearTimeout(saving);
  wanted = history.state?.scrollY || undefined;
  scrollTo(0, 0);
}

/**
 * Call it after each redraw.
 * @param {boolean} isComplete The view waits for no answer, so it will not grow.
 */
export function restoreScroll(isComplete) {
  if (wanted === undefined) return;
  scrollTo(0, wanted);
  if (isComplete) wanted = undefined;
}

history.scrollRestoration = "manual";
addEventListener("scroll", () => {
  clearTimeout(saving);
  saving = setTimeout(save, SAVE_DELAY_MS);
});
addEventListener("popstate", () => clearTimeout(saving));
for (const leaving of ["click", "beforeunload"]) addEventListener(leaving, save, { capture: true });
for (const moving of ["wheel", "touchmove", "keydown"]) {
  addEventListener(moving, () => (wanted = undefined), { passive: true });
}
