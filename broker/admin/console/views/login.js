// Asks for a ClientProfile's login, or for the admin token.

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
    let complaint = expired ? "The broker no longer takes that login." : "";

    const onsubmit = async (/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) => {
      event.preventDefault();
      const [profile = "", secret = ""] = [...event.target.querySelectorAll("input")].map((input) => input.value);
      try {
        await signIn(profile.trim(), secret);
        done();
      } catch (error) {
        const { status, message } = Failure.of(error);
        const meansAdmin = !profile.trim() && secret.split(".").length !== 3;
        complaint = status === 401 && meansAdmin ? "That is not the admin token." : sentence(message);
        page.redraw();
      }
    };
    // The fields have no names, so that no way of sending the form could put them in a URL.
    const user = h("input", {
      placeholder: "NAME@NAMESPACE, if you have one",
      autocomplete: "username",
      autocapitalize: "off",
      spellcheck: "false",
    });
    const field = h("input", { type: "password", required: true, autocomplete: "current-password" });
    const places = facts([
      ["A team", ["Its ClientProfile needs ", h("code", {}, "spec.admin"), ". A token can stand in for the password."]],
      ["The admin token, on Kubernetes", h("code", {}, "kubectl get secret moorline-admin -o jsonpath='{.data.token}' | base64 -d")],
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
        !isSecureContext && notice("warn", "This page came without TLS.", "Anyone on the way can read your login."),
        h("label", {}, "ClientProfile", user),
        h("label", {}, "Password or admin token", field),
        complaint && notice("bad", complaint),
        h("button.primary", {}, "Sign in"),
        places,
      );
  };
}
