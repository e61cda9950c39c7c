"""Carries out the commands that tests/README.md describes, with the official client for Python."""

import itertools
import json
import os
import sys
import threading
from queue import Empty, Queue
from typing import Any

from rocketmq import (
    ClientConfiguration,
    ConsumeResult,
    Credentials,
    FilterExpression,
    LitePushConsumer,
    Message,
    Producer,
    PushConsumer,
    SimpleConsumer,
    TransactionResolution,
)

Command = dict[str, Any]

# Producers, simple consumers and listeners, by the command that made them.
clients: dict[int, Any] = {}
# Messages, or the queues on which listeners await their verdicts.
deliveries: dict[int, Any] = {}
delivery_numbers = itertools.count()
output = threading.Lock()


class Checker:
    def check(self, message: Any) -> Any:
        if message.body.startswith(b"commit"):
            return TransactionResolution.COMMIT
        return TransactionResolution.ROLLBACK


class Listener:
    def __init__(self) -> None:
        self.heard: Queue[Command] = Queue()

    def consume(self, message: Any) -> Any:
        verdict: Queue[Any] = Queue()
        self.heard.put(seen(message, verdict))
        return verdict.get()


def seen(message: Any, delivery: Any) -> Command:
    number = next(delivery_numbers)
    deliveries[number] = delivery
    return {
        "delivery": number,
        "message_id": message.message_id,
        "body": message.body.decode(),
        "tag": message.tag,
        "keys": sorted(message.keys),
        "properties": message.properties,
        "message_group": message.message_group,
        "attempt": message.delivery_attempt,
    }


def start(it: Command) -> Any:
    credentials = Credentials(it.get("user"), it.get("secret"))
    config = ClientConfiguration(it["endpoints"], credentials)
    filters = {it["topic"]: FilterExpression(it.get("filter", "*"))}
    listener = Listener()
    match it["op"]:
        case "producer":
            client = Producer(config, [it["topic"]], Checker())
        case "simple":
            client = SimpleConsumer(config, it["group"], filters, await_duration=1)
        case "push":
            client = PushConsumer(config, it["group"], listener, filters)
        case _:
            client = LitePushConsumer(config, it["group"], it["topic"], listener)
    client.startup()
    for name in it.get("lite_topics", []):
        client.subscribe_lite(name)
    return listener if isinstance(client, PushConsumer) else client


def send(producer: Any, it: Command) -> Command:
    message = Message()
    message.topic, message.body = it["topic"], it["body"].encode()
    for field in ["tag", "message_group", "lite_topic", "priority"]:
        if field in it:
            setattr(message, field, it[field])
    if "deliver_at" in it:
        message.delivery_timestamp = it["deliver_at"]
    for key in it.get("keys", []):
        message.keys = key
    for key, value in it.get("properties", {}).items():
        message.add_property(key, value)
    transaction = producer.begin_transaction() if "transaction" in it else None
    receipt = producer.send(message, transaction)
    if it.get("transaction") in ["commit", "rollback"]:
        getattr(transaction, it["transaction"])()
    return {"message_id": receipt.message_id, "handle": receipt.recall_handle}


def receive(client: Any) -> list[Command]:
    if isinstance(client, Listener):
        try:
            return [client.heard.get(timeout=1)]
        except Empty:
            return []
    return [seen(message, message) for message in client.receive(16, 30) or []]


def run(it: Command) -> Any:
    client: Any = clients.get(it.get("client", -1))
    delivery: Any = deliveries.get(it.get("delivery", -1))
    match it["op"]:
        case "producer" | "simple" | "push" | "lite":
            clients[it["id"]] = start(it)
        case "send":
            return send(client, it)
        case "recall":
            client.recall_message(it["topic"], it["handle"])
        case "receive":
            return receive(client)
        case "ack":
            client.ack(delivery)
        case "change":
            client.change_invisible_duration(delivery, it["seconds"])
        case "succeed":
            delivery.put(ConsumeResult.SUCCESS)
        case "fail":
            delivery.put(ConsumeResult.FAILURE)
        case other:
            raise ValueError(other)
    return it["id"]


def answer(it: Command) -> None:
    try:
        reply = {"id": it["id"], "result": run(it)}
    except Exception as error:  # noqa: BLE001 - the scenario judges it
        reply = {"id": it["id"], "error": f"{error!r} {error}"}
    with output:
        print(json.dumps(reply), flush=True)


for line in sys.stdin.buffer:
    threading.Thread(target=answer, args=[json.loads(line)]).start()
# The clients' threads would keep the process alive.
os._exit(0)
