// The screens about the broker as a whole.

import { get } from "./api.js";
import {
  age,
  badge,
  button,
  count,
  facts,
  fill,
  h,
  heading,
  href,
  link,
  moment,
  refresh,
  size,
  table,
} from "./dom.js";
import { language, t } from "./words.js";

const SAMPLE_MS = 2000;
const SPAN_MS = 5 * 60_000;
const SHORTEST_SPAN_MS = 20_000;

/** @type {any[]} The overviews of the last minutes, kept while other screens are shown. */
let samples = [];

/** @param {import("./dom.js").Visit} visit */
export async function overview({ every }) {
  const holder = h("div");
  const update = async () => {
    const now = await get(["overview"]);
    const isRecent = (/** @type {any} */ it) =>
      it.now_ms > now.now_ms - SPAN_MS && it.now_ms < now.now_ms - 500;
    samples = [...samples.filter(isRecent), now];
    fill(holder, summary(now), charts(), h("h2", {}, t("Furthest behind")), behind(now));
  };
  await update();
  every(SAMPLE_MS, update);
  const { cluster, version } = samples.at(-1);
  return [
    heading(t("Overview"), h("span", { className: "faint" }, `${cluster} · Gantry ${version}`)),
    holder,
  ];
}

/** @param {any} now */
function summary(now) {
  const tile = (
    /** @type {string} */ screen,
    /** @type {string} */ label,
    /** @type {string} */ value,
    isBad = false,
  ) =>
    h(
      "a",
      { className: "card", href: href([screen]) },
      h("span", {}, label),
      h("strong", { className: isBad ? "bad" : "" }, value),
    );
  return h("div", { className: "tiles" }, [
    tile("topics", t("Topics"), count(now.topics)),
    tile("groups", t("Consumers"), count(now.consumers)),
    tile("groups", t("Lag"), count(now.lag)),
    tile("dead-letters", t("Dead letters"), count(now.dead_letters), now.dead_letters > 0),
    tile("timers", t("Timers"), count(now.timers)),
    tile("transactions", t("Undecided"), count(now.transactions)),
    tile(
      "cluster",
      t("Disk budget used"),
      `${count((100 * now.disk_bytes) / Math.max(now.budget_bytes, 1), 1)}%`,
      now.is_full,
    ),
  ]);
}

function charts() {
  // Counts start again when a broker does, or a shard gets another leader.
  const growth = (/** @type {string} */ field, /** @type {number} */ at) =>
    Math.max(0, samples[at][field] - samples[at - 1][field]);
  const series = (/** @type {(at: number) => number} */ value) =>
    samples.slice(1).map((sample, before) => [sample.now_ms, value(before + 1)]);
  const rate = (/** @type {string} */ field) =>
    series((at) => (1000 * growth(field, at)) / growth("now_ms", at));
  const sendMs = series((at) => growth("send_us", at) / 1000 / Math.max(1, growth("sends", at)));
  return h("div", { className: "charts" }, [
    chart(t("Messages a second"), [
      [t("In"), rate("messages_in")],
      [t("Out"), rate("messages_out")],
    ]),
    chart(t("Lag"), [[t("Messages"), samples.map((it) => [it.now_ms, it.lag])]]),
    chart(t("Sends on this node"), [
      [t("Mean time, ms"), sendMs],
      [t("Errors a second"), rate("send_errors")],
    ]),
  ]);
}

/** @param {string} title @param {[string, number[][]][]} lines Each label with its times and values. */
function chart(title, lines) {
  const [left, right, top, bottom] = [38, 296, 8, 118];
  const peak = Math.max(1, ...lines.flatMap(([, points]) => points.map(([, value]) => value)));
  const unit = 10 ** Math.floor(Math.log10(peak));
  const [ceiling, endMs] = [Math.ceil(peak / unit) * unit, samples.at(-1).now_ms];
  const spanMs = Math.max(SHORTEST_SPAN_MS, endMs - samples[0].now_ms);
  const y = (/** @type {number} */ value) => bottom - ((bottom - top) * value) / ceiling;
  const place = (/** @type {number[]} */ [ms, value]) =>
    `${right - ((right - left) * (endMs - ms)) / spanMs},${y(value)}`;
  const grid = [0, ceiling / 2, ceiling].flatMap((value) => [
    shape("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    shape(
      "text",
      { x: left - 5, y: y(value) + 3, "text-anchor": "end" },
      value.toLocaleString(language, { notation: "compact" }),
    ),
  ]);
  const tones = ["first", "second"];
  const picture = shape(
    "svg",
    { viewBox: "0 0 300 134", role: "img", "aria-label": title },
    ...grid,
    shape("text", { x: left, y: 131 }, `−${age(spanMs)}`),
    shape("text", { x: right, y: 131, "text-anchor": "end" }, t("now")),
    ...lines.map(([, points], at) =>
      shape("polyline", { class: tones[at], points: points.map(place).join(" ") }),
    ),
  );
  const legend = lines.map(([label, points], at) =>
    h("span", { className: tones[at] }, `${label} ${count(points.at(-1)?.[1] ?? null, 1)}`),
  );
  return h("section", { className: "card" }, h("h2", {}, title), h("p", {}, legend), picture);
}

/** @param {string} tag @param {Record<string, unknown>} attributes @param {...(Node | string)} children */
function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @param {any} now */
function behind(now) {
  return table(
    [
      [t("Group"), (it) => link("groups", it.group)],
      [t("Topic"), (it) => link("topics", it.topic)],
      [t("Lag"), (it) => count(it.lag), "number"],
      [t("Oldest"), (it) => age(it.lag_ms), "number"],
    ],
    now.furthest_behind,
    t("Every group is up to date."),
  );
}

export async function doctor() {
  const { findings, omitted } = await get(["doctor"], { lang: language });
  const withCode = (/** @type {string} */ text) =>
    text.split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part));
  const card = (/** @type {any} */ it) =>
    h(
      "section",
      { className: "card" },
      h("h2", {}, badge(t(it.severity), it.severity), " ", t(it.kind)),
      h("p", {}, it.problem),
      h("p", { className: "faint" }, withCode(it.fix)),
      facts([
        [
          t("Group"),
          it.group && link(it.kind === "dead_letters" ? "dead-letters" : "groups", it.group),
        ],
        [t("Topic"), it.topic && link("topics", it.topic)],
        [
          t("Message"),
          it.message_id &&
            h(
              "a",
              { href: href(["messages"], { key: it.message_id, topic: it.topic }) },
              it.message_id,
            ),
        ],
      ]),
    );
  return [
    heading(t("Doctor"), button(t("Check again"), refresh)),
    findings.length > 0
      ? findings.map(card)
      : h("p", { className: "card good" }, t("No problems found.")),
    omitted > 0 && h("p", {}, t("{0} more are not shown.", omitted)),
  ];
}

/** @param {import("./dom.js").Visit} visit */
export async function cluster({ every }) {
  const holder = h("div");
  const update = async () => fill(holder, ...replication(await get(["cluster"])));
  await update();
  every(SAMPLE_MS, update);
  return [heading(t("Cluster")), holder];
}

/** @param {any} set */
function replication(set) {
  const copy = (/** @type {any} */ it) => {
    const lag = it.lag_bytes > 0 ? ` −${size(it.lag_bytes)}` : "";
    return [badge(it.node + lag, it.votes && it.keeps_up ? "good" : "bad"), " "];
  };
  /** @type {import("./dom.js").Column[]} */
  const replicas = [
    [t("Broker"), (it) => it.replication?.broker],
    [t("Leader"), (it) => it.replication?.leader ?? "–"],
    [t("Replicas"), (it) => it.replication?.replicas.flatMap(copy), "prose"],
  ];
  return [
    h(
      "div",
      { className: "card" },
      facts([
        [t("Name"), set.cluster],
        [t("Broker names"), set.brokers.join(", ")],
        [t("Threads on this node"), set.workers],
        [t("Free on its disk"), size(set.free_bytes)],
      ]),
    ),
    !set.has_quorum && h("p", { role: "alert" }, t("This node is cut off from the majority.")),
    h("h2", {}, t("Nodes")),
    table(
      [
        [t("Address"), (it) => it.address],
        [t("State"), (it) => badge(t(it.state), it.state === "up" ? "good" : "bad")],
        [t("Id"), (it) => it.id],
      ],
      set.nodes,
      t("This is a single node. Its messages have no copy on another."),
    ),
    h("h2", {}, t("Shards")),
    table(
      [
        [t("Shard"), (it) => it.shard],
        [t("State"), (it) => (it.problem ? badge(it.problem, "bad") : badge(t("up"), "good"))],
        ...(set.nodes.length > 0 ? replicas : []),
        [t("Size"), (it) => size(it.bytes), "number"],
        [t("Oldest message"), (it) => moment(it.oldest_ms)],
      ],
      set.shards,
    ),
  ];
}
