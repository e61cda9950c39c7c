// Carries out the commands that tests/README.md describes, with the official client for Node.js.

const { createInterface } = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const {
  ConsumeResult,
  LitePushConsumerImpl,
  Producer,
  PushConsumer,
  SimpleConsumer,
} = require("rocketmq-client-nodejs");

// The package does not export its TransactionResolution.
const COMMIT = 1;
const ROLLBACK = 2;

// Producers, simple consumers and what listeners have heard, by the command that made them.
const clients = new Map();
// Messages, or the functions by which listeners get their verdicts.
const deliveries = [];

function seen(view, delivery) {
  return {
    delivery: deliveries.push(delivery) - 1,
    message_id: view.messageId,
    body: view.body.toString(),
    tag: view.tag,
    keys: view.keys,
    properties: Object.fromEntries(view.properties),
    message_group: view.messageGroup,
    attempt: view.deliveryAttempt,
  };
}

async function start(it) {
  const heard = [];
  const options = {
    endpoints: it.endpoints,
    namespace: "",
    sessionCredentials: it.user && { accessKey: it.user, accessSecret: it.secret },
    consumerGroup: it.group,
    subscriptions: new Map([[it.topic, it.filter]]),
    messageListener: {
      consume: (view) => new Promise((verdict) => heard.push(seen(view, verdict))),
    },
  };
  const check = async (view) => (view.body.toString().startsWith("commit") ? COMMIT : ROLLBACK);
  const client = {
    producer: () => new Producer({ ...options, topic: it.topic, checker: { check } }),
    simple: () => new SimpleConsumer({ ...options, awaitDuration: 1000 }),
    push: () => new PushConsumer(options),
    lite: () => new LitePushConsumerImpl({ ...options, bindTopic: it.topic }),
  }[it.op]();
  await client.startup();
  for (const name of it.lite_topics ?? []) {
    await client.subscribeLite(name);
  }
  clients.set(it.id, client instanceof PushConsumer ? heard : client);
  return it.id;
}

async function send(it, producer) {
  const message = {
    topic: it.topic,
    body: Buffer.from(it.body),
    tag: it.tag,
    keys: it.keys,
    properties: new Map(Object.entries(it.properties ?? {})),
    messageGroup: it.message_group,
    deliveryTimestamp: it.deliver_at && new Date(it.deliver_at * 1000),
    liteTopic: it.lite_topic,
    priority: it.priority,
  };
  const transaction = it.transaction && producer.beginTransaction();
  const receipt = await producer.send(message, transaction);
  if (["commit", "rollback"].includes(it.transaction)) {
    await transaction[it.transaction]();
  }
  return { message_id: receipt.messageId, handle: receipt.recallHandle };
}

async function receive(_, client) {
  if (client instanceof SimpleConsumer) {
    return (await client.receive(16, 30000)).map((view) => seen(view, view));
  }
  for (let waits = 0; client.length === 0 && waits < 50; waits++) {
    await sleep(20);
  }
  return client.splice(0);
}

const commands = {
  producer: start,
  simple: start,
  push: start,
  lite: start,
  send,
  receive,
  recall: (it, producer) => producer.recallMessage(it.topic, it.handle),
  ack: (it, consumer) => consumer.ack(deliveries[it.delivery]),
  change: (it, consumer) =>
    consumer.changeInvisibleDuration(deliveries[it.delivery], it.seconds * 1000),
  succeed: (it) => deliveries[it.delivery](ConsumeResult.SUCCESS),
  fail: (it) => deliveries[it.delivery](ConsumeResult.FAILURE),
};

createInterface({ input: process.stdin })
  .on("line", async (line) => {
    const it = JSON.parse(line);
    try {
      const result = await commands[it.op](it, clients.get(it.client));
      console.log(JSON.stringify({ id: it.id, result: result ?? null }));
    } catch (error) {
      console.log(JSON.stringify({ id: it.id, error: `${error} ${error.cause ?? ""}` }));
    }
  })
  .on("close", () => process.exit());
