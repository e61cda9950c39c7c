//! Carries out the commands that tests/README.md describes, with the official client for Rust.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use rocketmq::conf::{ClientOption, ProducerOption, SimpleConsumerOption};
use rocketmq::model::common::{FilterExpression, FilterType};
use rocketmq::model::message::{MessageBuilder, MessageView};
use rocketmq::model::transaction::{Transaction, TransactionResolution};
use rocketmq::{Producer, SimpleConsumer};
use serde_json::{Value, json};

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Command {
    id: u32,
    op: String,
    client: u32,
    endpoints: String,
    user: Option<String>,
    secret: String,
    topic: String,
    group: String,
    filter: String,
    body: String,
    tag: Option<String>,
    keys: Vec<String>,
    properties: HashMap<String, String>,
    message_group: Option<String>,
    deliver_at: Option<i64>,
    transaction: Option<String>,
    delivery: usize,
}

/// By the command that made them.
type Clients<T> = Mutex<BTreeMap<u32, Arc<T>>>;

static PRODUCERS: Clients<Producer> = Mutex::new(BTreeMap::new());
static CONSUMERS: Clients<(SimpleConsumer, Command)> = Mutex::new(BTreeMap::new());
static DELIVERIES: Mutex<Vec<Arc<MessageView>>> = Mutex::new(Vec::new());

fn main() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    for line in std::io::stdin().lines() {
        let (it, runtime) = (serde_json::from_str::<Command>(&line?)?, runtime.handle().clone());
        std::thread::spawn(move || {
            let id = it.id;
            match runtime.block_on(run(it)) {
                Ok(result) => println!("{}", json!({ "id": id, "result": result })),
                Err(error) => println!("{}", json!({ "id": id, "error": format!("{error:?}") })),
            }
        });
    }
    std::process::exit(0)
}

async fn run(it: Command) -> Result<Value> {
    let (id, mut options) = (it.id, ClientOption::default());
    options.set_access_url(&it.endpoints);
    if let Some(user) = &it.user {
        options.set_access_key(user);
        options.set_secret_key(&it.secret);
    }
    match it.op.as_str() {
        "producer" => {
            let mut own = ProducerOption::default();
            own.set_topics(vec![it.topic]);
            let mut producer = Producer::new_transaction_producer(own, options, Box::new(check))?;
            producer.start().await?;
            PRODUCERS.lock().unwrap().insert(id, producer.into());
        }
        "simple" => {
            let mut own = SimpleConsumerOption::default();
            own.set_consumer_group(&it.group);
            own.set_topics(vec![&it.topic]);
            options.set_long_polling_timeout(Duration::from_secs(3));
            let mut consumer = SimpleConsumer::new(own, options)?;
            consumer.start().await?;
            CONSUMERS.lock().unwrap().insert(id, (consumer, it).into());
        }
        "send" => return Ok(json!({ "message_id": send(it).await?, "handle": "" })),
        "receive" => {
            let (consumer, made_by) = &*client(&CONSUMERS, it.client);
            let filter = FilterExpression::new(FilterType::Tag, &made_by.filter);
            let batch = consumer.receive(&made_by.topic, &filter).await?;
            return Ok(batch.into_iter().map(seen).collect());
        }
        "ack" => {
            let message = DELIVERIES.lock().unwrap()[it.delivery].clone();
            client(&CONSUMERS, it.client).0.ack(&*message).await?;
        }
        other => bail!("no command {other}"),
    }
    Ok(id.into())
}

fn client<T>(clients: &Clients<T>, id: u32) -> Arc<T> {
    clients.lock().unwrap()[&id].clone()
}

fn check(_: String, message: MessageView) -> TransactionResolution {
    match message.body().starts_with(b"commit") {
        true => TransactionResolution::COMMIT,
        false => TransactionResolution::ROLLBACK,
    }
}

async fn send(it: Command) -> Result<String> {
    let producer = client(&PRODUCERS, it.client);
    let mut message = MessageBuilder::builder().set_topic(it.topic).set_body(it.body.into());
    if let Some(tag) = it.tag {
        message = message.set_tag(tag).set_keys(it.keys).set_properties(it.properties);
    }
    if let Some(group) = it.message_group {
        message = message.set_message_group(group);
    }
    if let Some(seconds) = it.deliver_at {
        message = message.set_delivery_timestamp(seconds);
    }
    let Some(decision) = it.transaction else {
        return Ok(producer.send(message.build()?).await?.message_id().into());
    };
    let transaction =
        producer.send_transaction_message(message.enable_transaction().build()?).await?;
    let id = transaction.message_id().into();
    match decision.as_str() {
        "commit" => transaction.commit().await?,
        "rollback" => transaction.rollback().await?,
        _ => {}
    }
    Ok(id)
}

fn seen(message: MessageView) -> Value {
    let mut deliveries = DELIVERIES.lock().unwrap();
    let seen = json!({
        "delivery": deliveries.len(),
        "message_id": message.message_id(),
        "body": String::from_utf8_lossy(message.body()),
        "tag": message.tag(),
        "keys": message.keys(),
        "properties": message.properties(),
        "message_group": message.message_group(),
        "attempt": message.delivery_attempt(),
    });
    deliveries.push(message.into());
    seen
}
