// The list of consumer groups, and one group with what can be done to it.

import { call, get, path } from "./api.js";
import {
  age,
  alert,
  badge,
  button,
  count,
  dialog,
  facts,
  field,
  fill,
  h,
  heading,
  href,
  link,
  pagedTable,
  refresh,
  searchBar,
  searchField,
  select,
  table,
} from "./dom.js";
import { describe } from "./messages.js";
import { t } from "./words.js";

const REFRESH_MS = 3000;

/** A queue whose next message has waited this long may be blocked by it. */
const BLOCKED_MS = 5000;

/** @param {import("./dom.js").Visit} visit */
export async function groups({ query }) {
  return [
    heading(t("Groups")),
    searchBar(["groups"], searchField(query, "part", t("Name"))),
    await pagedTable(
      [
        [
          t("Group"),
          (it) => [link("groups", it.name), " ", it.paused && badge(t("paused"), "warning")],
        ],
        [t("Consumers"), (it) => it.consumers, "number"],
        [t("Lag"), (it) => count(it.lag), "number"],
        [t("Oldest"), (it) => age(it.lag_ms), "number"],
        [t("Dead letters"), deadLetters, "number"],
      ],
      ["groups"],
      { contains: query.get("part") },
    ),
  ];
}

/** @param {import("./dom.js").Visit} visit */
export async function group({ name, every }) {
  const [it, holder] = [await get(["groups", name]), h("div")];
  fill(holder, ...progress(it));
  every(REFRESH_MS, async () => fill(holder, ...progress(await get(["groups", name]))));
  const pause = () => call("PATCH", path(["groups", name]), { paused: !it.paused }).then(refresh);
  return [
    heading(
      name,
      it.paused && badge(t("paused"), "warning"),
      button(it.paused ? t("Resume") : t("Pause"), pause),
      it.queues.length > 0 && button(t("Reset offsets"), () => reset(it)),
      button(t("Delete"), () => remove(it), "danger"),
    ),
    holder,
  ];
}

/** @param {any} group */
function deadLetters(group) {
  const target = href(["dead-letters", group.name]);
  return group.dead_letters > 0
    ? h("a", { className: "bad", href: target }, count(group.dead_letters))
    : 0;
}

/** @param {any} group */
function progress(group) {
  const owner = (/** @type {any} */ it) =>
    it.withheld
      ? t("waits for the older queues")
      : it.pops
        ? t("popped by all")
        : (it.owner ?? "–");
  const mayBeBlocked = (/** @type {any} */ it) =>
    (it.locked || it.pops) && it.in_flight > 0 && it.lag_ms > BLOCKED_MS;
  return [
    h(
      "div",
      { className: "card" },
      facts([
        [t("Lag"), count(group.lag)],
        [t("Dead letters"), deadLetters(group)],
        [t("Max retries"), group.max_retries],
        [t("Rebalances"), group.rebalances],
      ]),
    ),
    h("h2", {}, t("Queues")),
    table(
      [
        [t("Topic"), (it) => link("topics", it.topic)],
        [t("Queue"), (it) => `${it.broker} / ${it.queue}`],
        [t("Offset"), (it) => count(it.offset), "number"],
        [t("End"), (it) => count(it.end), "number"],
        [t("Lag"), (it) => (it.lag_is_estimate ? "~" : "") + count(it.lag), "number"],
        [t("Oldest"), (it) => age(it.lag_ms), "number"],
        [t("Owner"), owner],
        ["", (it) => mayBeBlocked(it) && button(t("Unblock"), () => unblock(group, it))],
      ],
      group.queues,
    ),
    group.queue_count > group.queues.length &&
      h("p", {}, t("{0} more are not shown.", group.queue_count - group.queues.length)),
    h("h2", {}, t("Consumers")),
    table(
      [
        [t("Client"), (it) => it.client],
        [t("Address"), (it) => it.address],
        [t("Language"), (it) => it.language],
        [
          t("Subscriptions"),
          (it) =>
            Object.entries(it.subscriptions)
              .map((pair) => pair.join(": "))
              .join(", "),
          "prose",
        ],
      ],
      group.members,
      t("No consumer is connected."),
    ),
  ];
}

/** @param {any} group */
function reset(group) {
  const names = /** @type {string[]} */ ([
    ...new Set(group.queues.map((/** @type {any} */ it) => it.topic)),
  ]);
  const topic = select(names.map((name) => [name, name]));
  const to = select([
    ["start", t("The oldest message")],
    ["end", t("The end")],
    ["time", t("A time")],
  ]);
  const time = h("input", { type: "datetime-local", step: 1, disabled: true, required: true });
  const [route, plan] = [path(["groups", group.name, "reset"]), h("div")];
  const request = () => ({
    topic: topic.value,
    to: time.disabled ? to.value : { time_ms: Date.parse(time.value) },
  });
  let previews = 0;
  const preview = async () => {
    const turn = ++previews;
    time.disabled = to.value !== "time";
    fill(plan);
    if (!time.disabled && !time.value) return;
    const shown = await call("POST", route, { ...request(), dry_run: true }).then(
      shifts,
      (error) => [alert(error)],
    );
    if (turn === previews) fill(plan, shown);
  };
  topic.onchange = to.onchange = time.onchange = preview;
  const content = [
    field(t("Topic"), topic),
    field(t("Move to"), to),
    field(t("Time, in this browser's zone"), time),
    plan,
  ];
  dialog(t("Reset offsets"), content, t("Reset"), () => call("POST", route, request()));
  return preview();
}

/** @param {{ queues: any[] }} plan */
function shifts({ queues }) {
  const sum = (/** @type {string} */ field) =>
    count(queues.reduce((sum, it) => sum + it[field], 0));
  return [
    table(
      [
        [t("Queue"), (it) => `${it.broker} / ${it.queue}`],
        [t("From"), (it) => count(it.from), "number"],
        [t("To"), (it) => count(it.to), "number"],
      ],
      queues,
    ),
    h(
      "p",
      { className: "warning" },
      t("{0} messages are skipped, and {1} are consumed again.", sum("skipped"), sum("repeated")),
    ),
  ];
}

/** @param {any} group @param {any} place */
async function unblock(group, { topic, broker, queue }) {
  const route = path(["groups", group.name, "unblock"]);
  const { offset, message } = await call("POST", route, { topic, broker, queue, dry_run: true });
  const effect = h(
    "p",
    { className: "warning" },
    t("This message becomes a dead letter, and the later ones of its queue go on without it."),
  );
  dialog(t("Unblock"), [message && describe(message), effect], t("Unblock"), () =>
    call("POST", route, { topic, broker, queue, offset }),
  );
}

/** @param {any} group */
function remove(group) {
  const effect = t(
    "This deletes {0} with its offsets. Its lag is {1}.",
    group.name,
    count(group.lag),
  );
  dialog(t("Delete"), [h("p", {}, effect)], t("Delete"), async () => {
    await call("DELETE", path(["groups", group.name]));
    location.hash = href(["groups"]);
  });
}
