// Drives the console in Chromium. tests/system/operations/browser.rs starts the brokers and runs this.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { after, afterEach, test } from "node:test";
import { chromium } from "playwright-core";

const { CONSOLE, GUARDED_CONSOLE, SECRET_FILE, SCREENSHOTS, CHROMIUM } = process.env;
const WEB = new URL("../../console/web/", import.meta.url);

const browser = await chromium.launch({
  executablePath: CHROMIUM ?? execSync("command -v chromium", { encoding: "utf8" }).trim(),
  // No name but these is looked up. The first stands for one whose owner has pointed it at the broker.
  args: ["--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
after(() => browser.close());

const faults = [];
afterEach(async () => {
  await Promise.all(browser.contexts().map((context) => context.close()));
  assert.deepEqual(faults.splice(0), []);
});

async function open(screen, { locale = "en-GB", address = CONSOLE } = {}) {
  const page = await browser.newPage({ locale, viewport: { width: 1200, height: 760 } });
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`));
  await page.goto(`http://${address}/#/${screen}`);
  return page;
}

const see = (page, text) => page.getByText(text).first().waitFor();
const press = (scope, name) => scope.getByRole("button", { name, exact: true }).first().click();
const shoot = (page, name) => page.screenshot({ path: `${SCREENSHOTS}/${name}.png` });
const api = async (route) => (await fetch(`http://${CONSOLE}/api/v1/${route}`)).json();

/** Presses a button, sees what it would do, and agrees. */
async function confirm(page, name, effect, verb = name) {
  await press(page, name);
  const dialog = page.getByRole("dialog");
  await see(dialog, effect);
  await shoot(page, `dialog-${name.toLowerCase().replace(" ", "-")}`);
  await press(dialog, verb);
  await dialog.waitFor({ state: "detached" });
}

test("every screen is drawn, in the browser's language", async () => {
  const screens = [
    ["overview", "Furthest behind", "积压最多的消费组"],
    ["topics", "orders", "新建主题"],
    ["topics/orders", "order-2", "最小位点"],
    ["groups", "shipping", "最长等待"],
    ["groups/shipping", "Owner", "所属消费者"],
    ["messages?key=order-2", "became dead letter 1", "成为第 1 号死信"],
    ["dead-letters", "billing", "累计"],
    ["dead-letters/billing", "its consumer failed", "billing 的死信"],
    ["timers", "order-4", "取消定时"],
    ["transactions", "checkout", "生产者组"],
    ["doctor", "billing has dead letters", "3 条死信尚未处理"],
    ["cluster", "This is a single node", "单节点"],
  ];
  for (const [at, locale] of ["en-GB", "zh-CN"].entries()) {
    const page = await open("", { locale });
    for (const [screen, ...texts] of screens) {
      await page.goto(`http://${CONSOLE}/#/${screen}`);
      await see(page.getByRole("main"), texts[at]);
      assert.equal(await page.getByRole("alert").count(), 0, screen);
      await shoot(page, `${screen.replace(/\W+/g, "-")}-${locale}`);
    }
  }
});

test("every text has its Chinese, and the choice of language is kept", async () => {
  const page = await open("topics");
  await press(page, "中文");
  await see(page, "新建主题");
  const sources = readdirSync(WEB).map((file) => readFileSync(new URL(file, WEB), "utf8"));
  const texts = [...sources.join().matchAll(/\bt\(\s*"([^"]+)"/g)].map(([, text]) => text);
  const untranslated = await page.evaluate(async (texts) => {
    const { t } = await import("./words.js");
    return texts.filter((text) => !/\p{Script=Han}/u.test(t(text)));
  }, texts);
  assert.ok(texts.length > 150);
  assert.deepEqual([...new Set(untranslated)].sort(), ["Broker", "Id"]);
});

test("the charts move", async () => {
  const page = await open("overview");
  await page.waitForFunction(() => document.querySelector("polyline")?.points.length >= 2);
});

test("markup and controls in a message stay text", async () => {
  const page = await open("topics/orders");
  await page.getByRole("button", { name: "<img" }).click();
  const body = await page.locator("dialog pre").textContent();
  assert.equal(body, "<img src=x onerror=alert(1)>\\u{1b}[2J\\u{9b}\\u{202e}订单");
  assert.equal(await page.locator("main img, dialog img").count(), 0);
  await shoot(page, "dialog-message");
  await page.getByRole("link", { name: "History" }).click();
  await see(page, "became dead letter 0");
});

test("another site can neither read, act nor frame", async (context) => {
  const site = createServer((_, response) => response.end("<!doctype html><body>")).listen(
    0,
    "127.0.0.1",
  );
  context.after(() => site.close());
  await once(site, "listening");
  const page = await open("", { address: `127.0.0.1:${site.address().port}` });
  const outcomes = await page.evaluate(async (origin) => {
    const [url, body] = [`${origin}/api/v1/topics`, '{"name":"planted"}'];
    const read = (init) =>
      fetch(url, init).then(
        (response) => response.text(),
        () => "",
      );
    const add = (tag, properties) =>
      new Promise((resolve) => {
        const events = { onload: () => resolve("loaded"), onerror: () => resolve("") };
        document.body.append(Object.assign(document.createElement(tag), properties, events));
      });
    await add("iframe", { src: `${origin}/` });
    return Promise.all([
      read(),
      read({ method: "POST", body, headers: { "content-type": "application/json" } }),
      read({ method: "POST", body, mode: "no-cors" }),
      add("script", { src: `${origin}/words.js` }),
    ]);
  }, `http://${CONSOLE}`);
  assert.deepEqual(outcomes, ["", "", "", ""]);
  assert.ok(page.frames().every((frame) => !frame.url().includes(CONSOLE)));

  const rebound = await open("", { address: CONSOLE.replace("127.0.0.1", "rebound.test") });
  await see(rebound, "--http-hosts");
  assert.equal((await api("topics/planted")).error, "not_found");
});

test("dead letters are redriven and discarded", async () => {
  const page = await open("dead-letters/billing");
  await page.getByRole("checkbox", { name: "2" }).check();
  await confirm(page, "Discard", "1 of 3 dead letters");
  await see(page, "2 are waiting");
  await confirm(page, "Redrive", "2 of 2 dead letters go back to billing");
  await see(page, "Nothing here.");
  await page.goto(`http://${CONSOLE}/#/messages?key=order-3`);
  await see(page, "an operator discarded its dead letter");
  assert.equal((await api("topics/%25RETRY%25billing")).messages, 2);
});

test("a queue is unblocked, and a group reset", async () => {
  const page = await open("groups/shipping");
  await confirm(page, "Unblock", "order-1");
  assert.equal((await api("groups/shipping")).lag, 2);
  await confirm(page, "Reset offsets", "0 messages are skipped, and 1 are consumed again", "Reset");
  assert.equal((await api("groups/shipping")).lag, 3);
  await press(page, "Pause");
  await see(page, "Resume");
});

test("a timer is cancelled, a transaction committed, and a topic grown and deleted", async () => {
  const page = await open("timers");
  await confirm(page, "Cancel timer", "never be delivered");
  await page.getByRole("link", { name: "Transactions" }).click();
  await confirm(page, "Commit", "will be delivered");
  const { timers, transactions } = await api("overview");
  assert.deepEqual([timers, transactions, (await api("topics/orders")).messages], [0, 0, 4]);

  await page.goto(`http://${CONSOLE}/#/topics/orders`);
  await confirm(page, "Add queues", "can reorder");
  await see(page, "ordered.growth");
  await confirm(page, "Delete", "its 4 messages");
  await see(page, "Nothing here.");
});

test("a broker with users asks who is there", async () => {
  const page = await open("topics", { address: GUARDED_CONSOLE });
  for (const [secret, outcome] of [
    ["a wrong one", "the secret is wrong"],
    [readFileSync(SECRET_FILE, "utf8").trim(), "New topic"],
  ]) {
    await page.getByLabel("User").fill("admin");
    await page.getByLabel("Secret").fill(secret);
    await shoot(page, "sign-in");
    await press(page, "Sign in");
    await see(page, outcome);
  }
  await press(page, "Sign out");
  await page.getByLabel("Secret").waitFor();
});
