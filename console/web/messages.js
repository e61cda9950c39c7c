// Searching for a message, its history, and how any screen shows one.

import { get } from "./api.js";
import {
  badge,
  button,
  dialog,
  facts,
  h,
  heading,
  href,
  link,
  moment,
  searchBar,
  searchField,
  size,
  table,
} from "./dom.js";
import { language, t } from "./words.js";

/** More would make the page stall. `gantry message show` has no limit. */
const MAX_BODY_SHOWN = 200_000;

/** @type {Record<string, string>} */
const TONES = {
  consumed: "good",
  dead_lettered: "bad",
  retrying: "warning",
  skipped: "warning",
  discarded: "warning",
};

/** @param {import("./dom.js").Visit} visit */
export async function messages({ query }) {
  const [key, topic] = [query.get("key")?.trim(), query.get("topic")];
  const fields = [
    searchField(query, "key", t("Key, message id or offset id"), {
      className: "wide",
      required: true,
    }),
    searchField(query, "topic", t("Topic (optional)")),
  ];
  const top = [heading(t("Messages")), searchBar(["messages"], fields)];
  if (!key)
    return [
      ...top,
      h(
        "p",
        { className: "faint" },
        t("The broker's own record of a message: no client tracing is needed."),
      ),
    ];
  try {
    const { items, complete } = await get(["trace"], { key, topic, lang: language });
    return [
      ...top,
      !complete &&
        h(
          "p",
          { className: "warning" },
          t("Only the newest records were looked at. Search for one message by its id."),
        ),
      items.length > 0
        ? items.map(story)
        : h("p", { className: "card faint" }, t("No stored message has this key or id.")),
    ];
  } catch (error) {
    if (/** @type {any} */ (error).kind === "unauthenticated") throw error;
    return [...top, h("p", { role: "alert" }, /** @type {Error} */ (error).message)];
  }
}

/** @param {any} story */
function story({ message, events, groups }) {
  const told = (/** @type {any} */ it) =>
    it.due_ms === null ? it.text : t("{0}; due at {1}", it.text, moment(it.due_ms));
  return h(
    "section",
    { className: "card" },
    h(
      "div",
      { className: "bar" },
      h("code", {}, message.id),
      link("topics", message.topic),
      button(t("Show the message"), () => show(message)),
    ),
    table(
      [
        [t("Time"), (it) => moment(it.at_ms)],
        [t("Group"), (it) => it.group ?? "–"],
        [t("Event"), told, "prose"],
      ],
      events,
    ),
    groups.length > 0 &&
      table(
        [
          [t("Group"), (it) => link("groups", it.group)],
          [t("State"), (it) => badge(t(it.state), TONES[it.state] ?? "faint")],
          [t("Client"), (it) => it.client ?? "–"],
          [t("Because"), (it) => it.text, "prose"],
        ],
        groups,
      ),
  );
}

/** @returns {import("./dom.js").Column[]} */
export function messageColumns() {
  const excerpt = (/** @type {any} */ it) =>
    it.body_encoding === "text" ? it.body.slice(0, 80) : t("{0} of binary", size(it.stored_bytes));
  return [
    [t("Stored"), (it) => moment(it.stored_ms)],
    [t("Keys"), (it) => it.keys.join(" ")],
    [t("Body"), (it) => button(excerpt(it).trim() || "…", () => show(it), "link")],
  ];
}

/** @param {any} message */
export function describe(message) {
  const isCut = message.body_is_cut || message.body.length > MAX_BODY_SHOWN;
  const properties = Object.entries(message.properties).map(([name, value]) =>
    h("div", {}, h("code", {}, `${name}=${value}`)),
  );
  return [
    facts([
      [t("Topic"), message.topic],
      [t("Queue"), message.queue],
      [t("Offset"), message.offset],
      [t("Locator"), message.locator],
      [t("Stored"), moment(message.stored_ms)],
      [t("Due"), message.due_ms && moment(message.due_ms)],
      [t("Producer"), message.producer],
      [t("Properties"), properties],
    ]),
    message.body_problem && h("p", { role: "alert" }, message.body_problem),
    message.body_encoding === "base64" &&
      h("p", { className: "faint" }, t("The body is binary, and shown as Base64.")),
    h("pre", {}, message.body.slice(0, MAX_BODY_SHOWN), isCut && "…"),
  ];
}

/** @param {any} listed */
async function show(listed) {
  const message = await get(["messages", listed.locator]);
  const onclick = (/** @type {any} */ event) => event.target.closest("dialog").close();
  const history = h(
    "a",
    { href: href(["messages"], { key: message.locator }), onclick },
    t("History"),
  );
  dialog(message.id ?? t("Message"), [describe(message), h("p", {}, history)]);
}
