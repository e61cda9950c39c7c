//! An official client in a child process, which does what it is told on its standard input.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::{PATIENCE, root, scratch, wait_for};

#[derive(Debug, Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Language {
    Java,
    Go,
    Python,
    Node,
    Rust,
}

pub(super) struct Agent {
    pub(super) language: Language,
    child: Child,
    commands: AtomicU32,
    /// By the command's id.
    awaited: Arc<Mutex<HashMap<u64, mpsc::Sender<Value>>>>,
    home: tempfile::TempDir,
}

/// A producer or a consumer within an agent.
pub(super) struct Remote<'a> {
    agent: &'a Agent,
    id: Value,
    topic: Value,
    is_push: bool,
}

/// A message as an application was given it.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct Seen {
    delivery: u32,
    pub(super) message_id: String,
    pub(super) body: String,
    pub(super) tag: Option<String>,
    pub(super) keys: Option<Vec<String>>,
    pub(super) properties: Option<BTreeMap<String, String>>,
    pub(super) message_group: Option<String>,
    pub(super) attempt: u32,
}

impl Agent {
    pub(super) fn start(language: Language) -> Self {
        let mut build = Command::new(root().join("scripts/build-grpc-client"));
        let status = build.arg(language.to_string()).status().unwrap();
        assert!(status.success(), "cannot build the client; scripts/test installs what it takes");

        let (home, built) = (scratch(), root().join(format!("target/grpc-{language}")));
        let mut command = Command::new(match language {
            Language::Java => "java".into(),
            Language::Go => built.join("agent"),
            Language::Python => built.join("bin/python"),
            Language::Node => "node".into(),
            Language::Rust => built.join("debug/grpc-agent"),
        });
        match language {
            Language::Java => {
                let libraries = fs::read_to_string(built.join("classpath")).unwrap();
                command
                    .args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx1g"])
                    .arg(format!("-Duser.home={}", home.path().display()))
                    .env("CLASSPATH", format!("{}:{libraries}", built.join("classes").display()))
                    .arg("Agent")
            }
            Language::Python => command.arg(root().join("tests/grpc/python/agent.py")),
            Language::Node => command.arg(built.join("agent.js")),
            Language::Go | Language::Rust => &mut command,
        };
        let errors = File::create(home.path().join("stderr")).unwrap();
        command.current_dir(home.path()).env("HOME", home.path()).env("user.home", home.path());
        // A proxy of the user's would be asked for loopback too.
        command.env("no_proxy", "*").env("no_grpc_proxy", "127.0.0.1");
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors).spawn().unwrap();

        let awaited = Arc::<Mutex<HashMap<_, mpsc::Sender<_>>>>::default();
        let (output, callers) = (BufReader::new(child.stdout.take().unwrap()), awaited.clone());
        thread::spawn(move || {
            // Clients may log here too.
            let lines = output.split(b'\n').map_while(Result::ok);
            for reply in lines.filter_map(|line| serde_json::from_slice::<Value>(&line).ok()) {
                let caller =
                    reply["id"].as_u64().and_then(|id| callers.lock().unwrap().remove(&id));
                caller.map(|caller| caller.send(reply));
            }
            callers.lock().unwrap().clear();
        });
        Self { language, child, commands: AtomicU32::new(1), awaited, home }
    }

    /// Starts a client. The command's `op` says which kind.
    pub(super) fn client(&self, command: Value) -> Result<Remote<'_>, String> {
        let (topic, is_push) = (command["topic"].clone(), command["op"] != "simple");
        Ok(Remote { agent: self, id: self.ask(command)?, topic, is_push })
    }

    fn ask(&self, mut command: Value) -> Result<Value, String> {
        let (id, (caller, reply)) =
            (self.commands.fetch_add(1, Ordering::Relaxed), mpsc::channel());
        command["id"] = id.into();
        let mut awaited = self.awaited.lock().unwrap();
        awaited.insert(id.into(), caller);
        let written =
            self.child.stdin.as_ref().unwrap().write_all(format!("{command}\n").as_bytes());
        drop(awaited);
        written.expect("the agent has exited");
        let reply = reply.recv_timeout(PATIENCE).map_err(|why| format!("{why}: {}", command["op"]));
        let mut reply = reply.unwrap();
        match reply["error"].as_str() {
            Some(error) => Err(error.into()),
            None => Ok(reply["result"].take()),
        }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if thread::panicking() {
            self.home.disable_cleanup(true);
            eprintln!(
                "The {} client has its logs in {}",
                self.language,
                self.home.path().display()
            );
        }
    }
}

impl Remote<'_> {
    pub(super) fn ask(&self, op: &str, mut command: Value) -> Result<Value, String> {
        (command["op"], command["client"]) = (op.into(), self.id.clone());
        command["topic"] = self.topic.clone();
        self.agent.ask(command)
    }

    /// Returns the `message_id`, and the `handle` to recall it by.
    #[track_caller]
    pub(super) fn send(&self, body: &str, mut message: Value) -> Value {
        message["body"] = body.into();
        self.ask("send", message).unwrap()
    }

    /// What comes within a few seconds.
    #[track_caller]
    pub(super) fn poll(&self) -> Vec<Seen> {
        serde_json::from_value(self.ask("receive", json!({})).unwrap()).unwrap()
    }

    /// The next message, which must come alone.
    #[track_caller]
    pub(super) fn next(&self) -> Seen {
        let mut batch = wait_for("a message", || Some(self.poll()).filter(|it| !it.is_empty()));
        assert_eq!(batch.len(), 1, "{batch:?}");
        batch.remove(0)
    }

    /// Receives and acknowledges this many messages, and checks that no more come.
    #[track_caller]
    pub(super) fn consume(&self, count: usize) -> Vec<Seen> {
        let mut all = Vec::new();
        wait_for("messages", || {
            all.extend(self.poll().into_iter().inspect(|seen| self.finish(seen)));
            (all.len() >= count).then_some(())
        });
        all.extend(self.poll());
        assert_eq!(all.len(), count, "{all:?}");
        all
    }

    /// Acknowledges a message, or has its listener return success.
    #[track_caller]
    pub(super) fn finish(&self, seen: &Seen) {
        self.settle(if self.is_push { "succeed" } else { "ack" }, seen);
    }

    /// Has a message come back in a second, or its listener return failure.
    #[track_caller]
    pub(super) fn fail(&self, seen: &Seen) {
        self.settle(if self.is_push { "fail" } else { "change" }, seen);
    }

    #[track_caller]
    fn settle(&self, op: &str, seen: &Seen) {
        self.ask(op, json!({ "delivery": seen.delivery, "seconds": 1 })).unwrap();
    }
}
