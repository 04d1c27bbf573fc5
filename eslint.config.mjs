import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", ".venv/"] },
  js.configs.recommended,
  { ignores: ["broker/admin/console/**"], languageOptions: { globals: globals.node } },
  {
    files: ["broker/admin/console/**/*.js"],
    languageOptions: { globals: globals.browser },
    rules: {
      // The console shows clients' text, so nothing in it may parse a string as markup or code.
      "no-eval": "error",
      "no-new-func": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"].map((property) => ({
          property,
        })),
      ],
    },
  },
];
