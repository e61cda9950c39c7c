// The parts that screens are made of. Text only ever becomes a text node, never markup.

import { get, path } from "./api.js";
import { language, t } from "./words.js";

/** @typedef {Node | string | number | null | undefined | false} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {[string, (item: any) => Child, string?]} Column A heading, a cell and its class. */
/** @typedef {{ name: string, query: URLSearchParams, every: (ms: number, step: () => Promise<void>) => void }} Visit */

/** Controls, and what changes the direction of the text that follows. */
const STEERING = /(?![\n\t])[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Record<string, any>} properties @param {...Child} children
 */
export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  fill(element, ...children);
  return /** @type {HTMLElementTagNameMap[Tag]} */ (element);
}

/** @param {Element} element @param {...Child} children */
export function fill(element, ...children) {
  const spell = (/** @type {string} */ it) => `\\u{${it.charCodeAt(0).toString(16)}}`;
  const shown = children.flat().filter((child) => child || child === 0);
  element.replaceChildren(
    ...shown.map((child) =>
      child instanceof Node ? child : String(child).replace(STEERING, spell),
    ),
  );
}

/** Draws the present screen again. */
export function refresh() {
  dispatchEvent(new Event("hashchange"));
}

/** @param {unknown[]} segments @param {Record<string, unknown>} [parameters] */
export function href(segments, parameters) {
  return `#/${path(segments, parameters)}`;
}

/** @param {string} screen @param {string} name */
export function link(screen, name) {
  return h("a", { href: href([screen, name]) }, name);
}

/** @param {string} label @param {() => unknown} action */
export function button(label, action, className = "") {
  const onclick = async () => {
    try {
      await action();
    } catch (error) {
      dialog(label, [alert(error)]);
    }
  };
  return h("button", { type: "button", className, onclick }, label);
}

/** @param {unknown} error */
export function alert(error) {
  return h("p", { role: "alert" }, error instanceof Error ? error.message : String(error));
}

/** @param {string} title @param {...Child} tools */
export function heading(title, ...tools) {
  return h("div", { className: "bar" }, h("h1", {}, title), ...tools);
}

/** @param {string} text @param {string} tone */
export function badge(text, tone) {
  return h("span", { className: `badge ${tone}` }, text);
}

/** @param {string} label @param {HTMLElement} input */
export function field(label, input) {
  const isBox = input instanceof HTMLInputElement && input.type === "checkbox";
  return h("label", {}, isBox ? [input, label] : [label, input]);
}

/** @param {[string, string][]} options Each value with its label. */
export function select(options, properties = {}) {
  const choices = options.map(([value, label]) => h("option", { value }, label));
  return Object.assign(h("select", {}, choices), properties);
}

/** @param {[string, Child][]} rows */
export function facts(rows) {
  const given = rows.filter(([, value]) => (value ?? "") !== "");
  return h(
    "dl",
    {},
    given.flatMap(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]),
  );
}

/** @param {Column[]} columns @param {any[]} items */
export function table(columns, items, whenEmpty = t("Nothing here.")) {
  if (items.length === 0) return h("p", { className: "card faint" }, whenEmpty);
  const head = columns.map(([label, , className = ""]) => h("th", { className }, label));
  const row = (/** @type {any} */ item) =>
    h(
      "tr",
      {},
      columns.map(([, cell, className = ""]) => h("td", { className }, cell(item))),
    );
  const body = h("tbody", {}, items.map(row));
  return h("div", { className: "table" }, h("table", {}, h("thead", {}, h("tr", {}, head)), body));
}

/**
 * A list of the API, with a button for each further page.
 * @param {Column[]} columns @param {unknown[]} segments @param {Record<string, unknown>} parameters
 */
export async function pagedTable(columns, segments, parameters = {}) {
  const [holder, items] = [h("div"), /** @type {any[]} */ ([])];
  const load = async (/** @type {string | null} */ cursor) => {
    let page = { items: [], next: cursor };
    // A page may be empty although more follows.
    for (let tries = 0; tries === 0 || (tries < 20 && page.next && !page.items.length); tries++) {
      page = await get(segments, { ...parameters, cursor: page.next });
    }
    items.push(...page.items);
    const shown = table(columns, items, page.next ? t("Nothing so far.") : undefined);
    const loadMore = () => {
      fill(holder, shown);
      return load(page.next);
    };
    const more = page.next && button(t("Show more"), loadMore);
    fill(holder, shown, more);
  };
  await load(null);
  return holder;
}

/**
 * A form whose fields become the screen's parameters.
 * @param {unknown[]} segments @param {...Child} fields
 */
export function searchBar(segments, ...fields) {
  const form = h("form", { className: "bar" }, ...fields, h("button", {}, t("Search")));
  form.onsubmit = (event) => {
    event.preventDefault();
    const target = href(segments, Object.fromEntries(new FormData(form)));
    if (target === location.hash) refresh();
    location.hash = target;
  };
  return form;
}

/** @param {URLSearchParams} query @param {string} name @param {string} label */
export function searchField(query, name, label, properties = {}) {
  return h("input", {
    name,
    value: query.get(name) ?? "",
    placeholder: label,
    ariaLabel: label,
    ...properties,
  });
}

/**
 * A modal window. With an action it is a question, and the screen is drawn again once that is done.
 * @param {string} title @param {Child[]} content @param {string} [verb]
 * @param {(isOpen: () => boolean) => Promise<unknown>} [action]
 */
export function dialog(title, content, verb, action) {
  const [problem, go] = [h("div"), h("button", { className: "primary" }, verb)];
  const close = button(action ? t("Cancel") : t("Close"), () => window.close());
  const buttons = h("div", { className: "bar" }, close, action && go);
  const form = h("form", {}, h("h2", {}, title), ...content, problem, buttons);
  const window = h("dialog", { onclose: () => window.remove() }, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    go.disabled = true;
    try {
      await action?.(() => window.open);
      window.close();
      refresh();
    } catch (error) {
      fill(problem, alert(error));
    }
    go.disabled = false;
  };
  document.body.append(window);
  window.showModal();
}

/** @param {number | null} value */
export function count(value, maximumFractionDigits = 0) {
  return value?.toLocaleString(language, { maximumFractionDigits }) ?? "–";
}

/** @param {number | null} bytes */
export function size(bytes) {
  if (bytes === null) return "–";
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${count(bytes / 1024 ** power, 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** In the browser's zone. @param {number | null} ms */
export function moment(ms) {
  if (ms === null) return "–";
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  return local.toJSON()?.slice(0, 23).replace("T", " ") ?? String(ms);
}

/** @param {number} ms */
export function age(ms) {
  /** @type {[string, number][]} */
  const units = [
    ["day", 86_400_000],
    ["hour", 3_600_000],
    ["minute", 60_000],
  ];
  const [unit, length] = units.find(([, length]) => ms >= 2 * length) ?? ["second", 1000];
  return ms < 1000
    ? "–"
    : Math.floor(ms / length).toLocaleString(language, { style: "unit", unit });
}
