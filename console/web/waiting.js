// Messages that wait for someone: dead letters, timers and undecided transactions.

import { call, get, path } from "./api.js";
import {
  button,
  count,
  dialog,
  field,
  fill,
  h,
  heading,
  link,
  moment,
  pagedTable,
  searchBar,
  searchField,
} from "./dom.js";
import { describe, messageColumns } from "./messages.js";
import { t } from "./words.js";

export async function deadLetterGroups() {
  return [
    heading(t("Dead letters")),
    await pagedTable(
      [
        [t("Group"), (it) => link("dead-letters", it.group)],
        [t("Waiting"), (it) => count(it.waiting), "number"],
        [t("Ever"), (it) => count(it.total), "number"],
      ],
      ["dead-letters"],
    ),
  ];
}

/** @param {import("./dom.js").Visit} visit */
export async function deadLetters({ name }) {
  const route = ["groups", name, "dead-letters"];
  const { waiting, end } = await get(route, { limit: 1 });
  /** @type {Set<number>} */
  const chosen = new Set();
  const box = (/** @type {any} */ { offset }) => {
    const onchange = () => chosen.delete(offset) || chosen.add(offset);
    return h("input", {
      type: "checkbox",
      checked: chosen.has(offset),
      ariaLabel: String(offset),
      onchange,
    });
  };
  const handle = (/** @type {"redrive" | "discard"} */ verb) => {
    const [choice, total] =
      chosen.size > 0 ? [{ offsets: [...chosen] }, chosen.size] : [{ before: end }, waiting];
    const rate = h("input", { required: true, type: "number", min: 1, value: 100 });
    const [label, progress] = [
      verb === "redrive" ? t("Redrive") : t("Discard"),
      h("p", { role: "status" }),
    ];
    const content =
      verb === "redrive"
        ? [
            h(
              "p",
              {},
              t(
                "{0} of {1} dead letters go back to {2} alone.",
                count(total),
                count(waiting),
                name,
              ),
            ),
            field(t("Messages a second"), rate),
          ]
        : [
            h(
              "p",
              { className: "warning" },
              t("{0} of {1} dead letters are given up for good.", count(total), count(waiting)),
            ),
          ];
    dialog(label, [content, progress], label, async (isOpen) => {
      const pace = verb === "redrive" ? rate.valueAsNumber : null;
      let [step, done] = [{ next: null, handled: 0 }, 0];
      do {
        step = await call("POST", path([...route, verb]), {
          ...choice,
          rate: pace,
          cursor: step.next,
        });
        done += step.handled;
        fill(progress, `${count(done)} / ${count(total)}`);
      } while (step.next && isOpen());
    });
  };
  return [
    heading(
      t("Dead letters of {0}", name),
      waiting > 0 && [
        button(t("Redrive"), () => handle("redrive"), "primary"),
        button(t("Discard"), () => handle("discard"), "danger"),
      ],
    ),
    waiting > 0 &&
      h(
        "p",
        { className: "faint" },
        t(
          "{0} are waiting. The buttons act on those that are ticked, or else on all.",
          count(waiting),
        ),
      ),
    await pagedTable(
      [
        ["", box],
        [t("Offset"), (it) => it.offset],
        [t("Topic"), (it) => it.properties.RETRY_TOPIC],
        ...messageColumns(),
        [t("Reason"), (it) => it.properties.DEAD_LETTER_REASON, "prose"],
      ],
      route,
    ),
  ];
}

/** @param {import("./dom.js").Visit} visit */
export async function timers({ query }) {
  const cancel = (/** @type {any} */ it) =>
    decision(t("Cancel timer"), it, t("This message will never be delivered."), () =>
      call("DELETE", path(["timers", it.locator])),
    );
  return [
    heading(t("Timers")),
    searchBar(["timers"], searchField(query, "topic", t("Topic (optional)"))),
    await pagedTable(
      [
        [t("Due"), (it) => moment(it.due_ms)],
        [t("Topic"), (it) => link("topics", it.topic)],
        ...messageColumns(),
        ["", cancel],
      ],
      ["timers"],
      { topic: query.get("topic")?.trim() },
    ),
  ];
}

export async function transactions() {
  const resolve = (/** @type {any} */ it) => {
    const decide = (/** @type {string} */ decision) => () =>
      call("POST", path(["transactions", it.locator]), { decision });
    return [
      decision(t("Commit"), it, t("This message will be delivered."), decide("commit")),
      decision(t("Roll back"), it, t("This message will never be delivered."), decide("rollback")),
    ];
  };
  return [
    heading(t("Transactions")),
    await pagedTable(
      [
        [t("Topic"), (it) => link("topics", it.topic)],
        [t("Producer group"), (it) => it.producer_group],
        [
          t("Checks"),
          (it) => (it.next_check_ms === null ? t("{0}, no more", it.checks) : it.checks),
        ],
        ...messageColumns(),
        ["", resolve],
      ],
      ["transactions"],
    ),
  ];
}

/**
 * A button that shows the message and what will become of it before it acts.
 * @param {string} verb @param {any} message @param {string} effect @param {() => Promise<unknown>} action
 */
function decision(verb, message, effect, action) {
  return button(verb, () =>
    dialog(verb, [describe(message), h("p", { className: "warning" }, effect)], verb, action),
  );
}
