// Chooses the screen from the address, and asks for credentials when the broker does.

import { isSignedIn, Problem, signIn, signOut } from "./api.js";
import { alert, button, field, fill, h, href, refresh } from "./dom.js";
import { group, groups } from "./groups.js";
import { messages } from "./messages.js";
import { cluster, doctor, overview } from "./overview.js";
import { topic, topics } from "./topics.js";
import { deadLetterGroups, deadLetters, timers, transactions } from "./waiting.js";
import { language, switchLanguage, t } from "./words.js";

/** @typedef {(visit: import("./dom.js").Visit) => Promise<import("./dom.js").Child[]>} Screen */

/** @type {[string, string, Screen, Screen?][]} Path, title, screen, and that for one item. */
const SCREENS = [
  ["overview", t("Overview"), overview],
  ["topics", t("Topics"), topics, topic],
  ["groups", t("Groups"), groups, group],
  ["messages", t("Messages"), messages],
  ["dead-letters", t("Dead letters"), deadLetterGroups, deadLetters],
  ["timers", t("Timers"), timers],
  ["transactions", t("Transactions"), transactions],
  ["doctor", t("Doctor"), doctor],
  ["cluster", t("Cluster"), cluster],
];

const [nav, main] = document.body.children;
let visits = 0;

async function draw() {
  const visit = ++visits;
  const address = new URL(location.hash.replace(/^#\/*/, "/"), location.origin);
  const [, section, name = ""] = address.pathname.split("/");
  const [current, title, list, item] = SCREENS.find(([path]) => path === section) ?? SCREENS[0];
  document.title = `${title} · Gantry`;
  drawNavigation(current);

  /** @type {import("./dom.js").Visit["every"]} */
  const every = async (ms, step) => {
    const trouble = h("div");
    for (;;) {
      await new Promise((resolve) => setTimeout(resolve, ms));
      if (visit !== visits) return;
      if (document.hidden || document.querySelector("dialog")) continue;
      try {
        await step();
        trouble.remove();
      } catch (error) {
        fill(trouble, alert(error));
        if (visit === visits) main.prepend(trouble);
      }
    }
  };
  let content;
  try {
    const screen = (name && item) || list;
    content = await screen({ name: decodeURIComponent(name), query: address.searchParams, every });
  } catch (error) {
    const isUnknown = error instanceof Problem && error.kind === "unauthenticated";
    content = [isUnknown ? login(error) : alert(error)];
  }
  if (visit === visits) fill(main, ...content);
}

/** @param {string} current */
function drawNavigation(current) {
  const links = SCREENS.map(([path, title]) =>
    h("a", { href: href([path]), ariaCurrent: path === current ? "page" : null }, title),
  );
  fill(
    nav,
    h("div", { className: "brand" }, h("img", { src: "icon.svg", alt: "", width: 24 }), "Gantry"),
    links,
    button(language === "zh" ? "English" : "中文", switchLanguage),
    isSignedIn() && button(t("Sign out"), leave),
  );
}

function leave() {
  signOut();
  refresh();
}

/** @param {Problem} problem */
function login(problem) {
  const user = h("input", { required: true, autocomplete: "username" });
  const secret = h("input", { required: true, type: "password", autocomplete: "current-password" });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    signIn(user.value.trim(), secret.value.trim());
    refresh();
  };
  return h(
    "form",
    { className: "card login", onsubmit },
    h("h2", {}, t("Sign in")),
    field(t("User"), user),
    field(t("Secret"), secret),
    isSignedIn() && alert(problem),
    h("button", { className: "primary" }, t("Sign in")),
  );
}

document.documentElement.lang = language;
addEventListener("hashchange", draw);
draw();
