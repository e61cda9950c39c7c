// The list of topics, and one topic.

import { call, get, path } from "./api.js";
import {
  badge,
  button,
  count,
  dialog,
  facts,
  field,
  h,
  heading,
  href,
  link,
  moment,
  pagedTable,
  searchBar,
  searchField,
  select,
  size,
  table,
} from "./dom.js";
import { messageColumns } from "./messages.js";
import { t } from "./words.js";

/** @param {import("./dom.js").Visit} visit */
export async function topics({ query }) {
  const [contains, all] = [query.get("part"), query.has("all")];
  const kinds = select(
    [
      ["", t("Applications' topics")],
      ["1", t("Also retries and dead letters")],
    ],
    { name: "all", value: all ? "1" : "", ariaLabel: t("Topics") },
  );
  return [
    heading(t("Topics"), button(t("New topic"), create, "primary")),
    searchBar(["topics"], searchField(query, "part", t("Name")), kinds),
    await pagedTable(
      [
        [t("Topic"), (it) => [link("topics", it.name), " ", ...limits(it)]],
        [t("Queues"), (it) => it.queue_count, "number"],
        [t("Messages"), (it) => count(it.messages), "number"],
        [t("Size"), (it) => size(it.bytes), "number"],
        [t("Groups"), (it) => it.groups.length, "number"],
      ],
      ["topics"],
      { contains, all },
    ),
  ];
}

/** @param {import("./dom.js").Visit} visit */
export async function topic({ name, query }) {
  const it = await get(["topics", name]);
  const shown = it.queues[Number(query.get("at"))] ?? it.queues[0];
  const places = it.queues.map((/** @type {any} */ queue, /** @type {number} */ at) => [
    String(at),
    `${queue.broker} / ${queue.queue}`,
  ]);
  const since = query.get("since");
  const browsing = {
    broker: shown?.broker,
    queue: shown?.queue,
    since_ms: since && Date.parse(since),
  };
  const messages = await pagedTable(
    [[t("Offset"), (it) => it.offset], ...messageColumns()],
    ["topics", name, "messages"],
    browsing,
  ).catch((error) => h("p", { className: "card faint" }, error.message));
  return [
    heading(
      name,
      limits(it),
      button(t("Add queues"), () => addQueues(it)),
      button(t("Delete"), () => remove(it), "danger"),
    ),
    h(
      "div",
      { className: "card" },
      facts([
        [t("Created"), moment(it.created_ms)],
        [t("Messages"), `${count(it.messages)} (${size(it.bytes)})`],
        [
          t("Groups"),
          it.groups.length
            ? it.groups
                .flatMap((/** @type {string} */ group) => [", ", link("groups", group)])
                .slice(1)
            : "–",
        ],
        [
          t("Attributes"),
          Object.entries(it.attributes)
            .map((pair) => pair.join("="))
            .join(", "),
        ],
      ]),
    ),
    h("h2", {}, t("Queues")),
    table(
      [
        [t("Broker"), (it) => it.broker],
        [t("Queue"), (it) => it.queue],
        [t("Start"), (it) => count(it.start), "number"],
        [t("End"), (it) => count(it.end), "number"],
        [t("Size"), (it) => size(it.bytes), "number"],
      ],
      it.queues,
    ),
    h("h2", {}, t("Messages")),
    searchBar(
      ["topics", name],
      select(places, { name: "at", value: query.get("at") ?? "0", ariaLabel: t("Queue") }),
      searchField(query, "since", t("Stored since"), {
        type: "datetime-local",
        title: t("Stored since"),
      }),
    ),
    messages,
  ];
}

/** @param {any} topic */
function limits(topic) {
  return [
    !topic.writable && badge(t("not writable"), "warning"),
    !topic.readable && badge(t("not readable"), "warning"),
  ];
}

function create() {
  const name = h("input", { required: true });
  const queues = h("input", { required: true, type: "number", min: 1, max: 1024, value: 4 });
  dialog(t("New topic"), [field(t("Name"), name), field(t("Queues"), queues)], t("Create"), () =>
    call("POST", "topics", { name: name.value.trim(), queues: queues.valueAsNumber }),
  );
}

/** @param {any} topic */
function addQueues(topic) {
  const now = topic.placements[0].write_queues;
  const queues = h("input", {
    required: true,
    type: "number",
    min: now + 1,
    max: 1024,
    value: 2 * now,
  });
  const keep = h("input", { type: "checkbox", checked: true });
  const content = [
    h(
      "p",
      { className: "warning" },
      t("More queues move keys between queues, which can reorder a key's messages."),
    ),
    field(t("Queues under each broker name (now {0})", now), queues),
    field(
      t(
        "Keep the order: a group reads the new queues only once it has drained what came before. This takes a multiple of {0}.",
        now,
      ),
      keep,
    ),
  ];
  dialog(t("Add queues"), content, t("Add queues"), () =>
    call("PATCH", path(["topics", topic.name]), {
      queues: queues.valueAsNumber,
      keep_order: keep.checked,
    }),
  );
}

/** @param {any} topic */
function remove(topic) {
  const effect = t(
    "This deletes {0} with its {1} messages, its timers and its transactions.",
    topic.name,
    count(topic.messages),
  );
  dialog(
    t("Delete"),
    [h("p", {}, effect), facts([[t("Groups"), topic.groups.join(", ")]])],
    t("Delete"),
    async () => {
      await call("DELETE", path(["topics", topic.name]));
      location.hash = href(["topics"]);
    },
  );
}
