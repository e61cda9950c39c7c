//! Servers that are absent, silent, wrong or restarting, credentials, traces, and embedding.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use futures_util::future::join;
use gantry_client::{
    Client, Embedded, Error, Glommio, Message, Runtime, Smol, Tokio, Trust, client_config,
};
use gantry_runtime::Runtime as _;
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

use super::{next, take};
use crate::harness::{Ports, Server, root, scratch};

/// What a send, the start of a consumer and an admin call each fail with.
fn failures(client: Client) -> [Error; 3] {
    let work = async move {
        let producer = client.producer().start().unwrap();
        let send = producer.send("orders", Message::new("1"));
        let start = client.consumer("billing").topic("orders").start();
        let admin = client.admin();
        let ((sent, started), created) = join(join(send, start), admin.create_topic("t", 1)).await;
        [sent.unwrap_err(), started.unwrap_err(), created.unwrap_err()]
    };
    Tokio::block_on(work).unwrap()
}

/// A server that answers whatever it is sent with these bytes.
fn impostor(answer: &'static [u8]) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = Client::new::<Tokio>(&listener.local_addr().unwrap().to_string()).unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().take(3).flatten() {
            thread::spawn(move || {
                while stream.read(&mut [0; 4096]).is_ok_and(|len| len > 0) {
                    stream.write_all(answer).ok();
                }
            });
        }
    });
    client
}

#[test]
fn a_name_server_that_is_absent_silent_or_wrong_gives_a_typed_error() {
    let ports = Ports::claim();
    for error in failures(Client::new::<Tokio>(&ports.name_server.to_string()).unwrap()) {
        assert!(matches!(error, Error::Unreachable { .. }) && error.is_transient(), "{error}");
    }
    for error in failures(impostor(b"")) {
        assert!(error.is_transient() && error.to_string().contains("in time"), "{error}");
    }
    for error in failures(impostor(b"HTTP/1.1 400 Bad Request\r\n\r\n")) {
        assert!(matches!(error, Error::Malformed(_)) && !error.is_transient(), "{error}");
    }
    assert!(matches!(Client::new::<Tokio>("http://mq:9876"), Err(Error::Invalid(_))));
}

#[test]
fn credentials_and_tls_work_on_every_runtime_and_a_wrong_secret_is_denied() {
    let server = Server::new();
    let path = server.data_dir().with_file_name("admin.secret");
    let secret_flag = format!("--admin-secret-file={}", path.display());
    let server = server.with(&[&secret_flag, "--require-tls"]).started();
    let secret = fs::read_to_string(path).unwrap();
    fn connect<R: Runtime>(server: &Server, secret: &str) -> Client {
        let client = Client::new::<R>(&server.ports.name_server.to_string()).unwrap();
        client
            .with_credentials("admin", secret)
            .with_tls(client_config(Trust::Anyone, None).unwrap())
    }
    round_trip::<Tokio>(connect::<Tokio>(&server, secret.trim()));
    round_trip::<Smol>(connect::<Smol>(&server, secret.trim()));
    round_trip::<Glommio>(connect::<Glommio>(&server, secret.trim()));
    for error in failures(connect::<Tokio>(&server, "not the secret")) {
        assert!(error.is_denied() && !error.is_transient(), "{error}");
    }
}

#[test]
fn a_broker_can_be_embedded_on_every_runtime() {
    fn embed<R: Runtime>() {
        let mut directory = None;
        let broker = Embedded::start_with::<R>(|it| directory = Some(it.data_dir.clone())).unwrap();
        round_trip::<R>(broker.client());
        drop(broker);
        assert!(!directory.unwrap().exists());
    }
    embed::<Tokio>();
    embed::<Smol>();
    embed::<Glommio>();
}

fn round_trip<R: Runtime>(client: Client) {
    let work = async move {
        let body = vec![7; 3 << 20];
        client.producer().start()?.send("orders", Message::new(body.clone())).await?;
        let consumer = client.consumer("billing").topic("orders").start().await?;
        let got = next(&consumer).await;
        assert!(got.body() == body);
        got.ack();
        consumer.close().await
    };
    R::block_on(work).unwrap().unwrap();
}

#[test]
fn sends_and_a_consumer_outlast_a_restart_of_the_broker() {
    let mut server = Server::new().started();
    let client = Client::new::<Smol>(&server.ports.name_server.to_string()).unwrap();
    let work = async move {
        let producer = client.producer().timeout(Duration::from_secs(60)).start()?;
        producer.send_ordered("orders", "key", Message::new("0")).await?;
        let consumer = client.consumer("billing").topic("orders").ordered().start().await?;
        server.kill();
        let restart = thread::spawn(move || {
            thread::sleep(Duration::from_millis(500));
            server.started()
        });
        let send = |it: u32| producer.send_ordered("orders", "key", Message::new(it.to_string()));
        futures_util::future::try_join_all((1..20).map(send)).await?;
        assert_eq!(take(&consumer, 20).await, Vec::from_iter(0..20));
        Ok::<_, Error>(restart.join())
    };
    Smol::block_on(work).unwrap().unwrap().unwrap();
}

#[test]
fn a_client_whose_runtime_is_gone_says_so() {
    let broker = Embedded::start::<Tokio>().unwrap();
    let client = broker.client();
    let producer = Tokio::block_on(async move { client.producer().start().unwrap() }).unwrap();
    let sent = Smol::block_on(async move { producer.send("orders", Message::new("1")).await });
    assert_eq!(sent.unwrap(), Err(Error::Closed));
}

#[test]
fn a_delivery_joins_the_trace_of_its_send() {
    let tracer = opentelemetry_sdk::trace::SdkTracerProvider::builder().build().tracer("test");
    let layer = tracing_opentelemetry::layer().with_tracer(tracer);
    // While there is only one subscriber, `tracing` lets another test's thread turn a span off for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _default = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let trace_of = |span: &tracing::Span| span.context().span().span_context().trace_id();
    let broker = Embedded::start::<Tokio>().unwrap();
    let client = broker.client();
    let work = async move {
        let (producer, checkout) = (client.producer().start()?, tracing::info_span!("checkout"));
        producer.send("orders", Message::new("1")).instrument(checkout.clone()).await?;
        let consumer = client.consumer("billing").topic("orders").start().await?;
        let got = next(&consumer).await;
        let header = got.property("traceparent").unwrap();
        assert!(header.starts_with(&format!("00-{}-", trace_of(&checkout))), "{header}");
        assert_eq!(trace_of(got.span()), trace_of(&checkout));
        Ok::<_, Error>(())
    };
    Tokio::block_on(work).unwrap().unwrap();
}

#[test]
#[ignore = "it builds the last commit from nothing"]
fn a_crate_elsewhere_uses_it_by_git_url() {
    let outside = tempfile::tempdir().unwrap();
    let manifest = format!(
        "[package]\nname = \"shop\"\nedition = \"2024\"\n[dependencies]\nsmol = \"2\"\n\
         gantry-client = {{ git = \"file://{}\", features = [\"smol\"] }}\n",
        root().display()
    );
    fs::write(outside.path().join("Cargo.toml"), manifest).unwrap();
    fs::create_dir(outside.path().join("src")).unwrap();
    let example = root().join("examples/rust/src/bin/on-smol.rs");
    fs::copy(example, outside.path().join("src/main.rs")).unwrap();
    let (mut cargo, target) = (Command::new(env!("CARGO")), scratch());
    let run =
        cargo.arg("run").env("CARGO_TARGET_DIR", target.path()).current_dir(&outside).output();
    let (run, lock) =
        (run.unwrap(), fs::read_to_string(outside.path().join("Cargo.lock")).unwrap());
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    for other in ["tokio", "glommio", "gantry-console"] {
        assert!(!lock.contains(&format!("name = \"{other}\"")), "it depends on {other}");
    }
}
