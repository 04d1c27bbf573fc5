// Asks for the admin token.

import { Failure, signIn } from "../core/api.js";
import { h } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { facts, notice } from "../parts/basics.js";

/**
 * @param {boolean} expired
 * @param {() => void} done
 * @returns {import("../core/page.js").View}
 */
export function loginView(expired, done) {
  return (page) => {
    page.title = "Sign in";
    let complaint = expired ? "The broker no longer takes that token." : "";

    const onsubmit = async (/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) => {
      event.preventDefault();
      try {
        await signIn(event.target.querySelector("input")?.value.trim() ?? "");
        done();
      } catch (error) {
        const { status, message } = Failure.of(error);
        complaint = status === 401 ? "That is not the admin token." : sentence(message);
        page.redraw();
      }
    };
    // The field has no name, so that no way of sending the form could put the token in a URL.
    const field = h("input", { type: "password", required: true, autocomplete: "current-password" });
    const places = facts([
      ["On Kubernetes", h("code", {}, "kubectl get secret moorline-admin -o jsonpath='{.data.token}' | base64 -d")],
      [
        "Elsewhere",
        [
          "In the file given as ",
          h("code", {}, "--admin-token-file"),
          ", or else ",
          h("code", {}, "admin-token"),
          " in the data folder",
        ],
      ],
    ]);
    return () =>
      h(
        "form.card.login",
        { onsubmit },
        h("h1", {}, "Sign in"),
        !isSecureContext && notice("warn", "This page came without TLS.", "Anyone on the way can read the token."),
        h("label", {}, "Admin token", field),
        complaint && notice("bad", complaint),
        h("button.primary", {}, "Sign in"),
        places,
      );
  };
}
