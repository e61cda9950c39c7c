//! `gantry store`, on a broker that is running and on damaged copies.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use gantry_core::client::calls;
use gantry_core::disk::FileKind;

use crate::harness::{Server, queue, scratch, wait_for};

/// Whether it succeeded, and what it printed.
fn store(verb: &str, other: Option<&Path>, data_dir: &Path) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gantry"));
    let output =
        command.args(["store", verb]).args(other).arg("--data-dir").arg(data_dir).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn body(number: u64) -> Vec<u8> {
    number.to_be_bytes().repeat(1000)
}

/// Each message goes to one shard and then to the other, while the oldest segments are deleted.
#[test]
fn a_backup_under_load_is_the_store_at_one_moment() {
    let flags = ["--threads=2", "--disk-budget=24MiB", "--when-full=drop-oldest"];
    let server = Server::new().with(&flags).started();
    let (queues, backups) = ([queue("first", 0), queue("second", 0)], scratch());
    let (sent, stop) = (AtomicU64::new(0), AtomicBool::new(false));
    let mut taken = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut client = server.client();
            while !stop.load(Ordering::Relaxed) {
                let body = body(sent.load(Ordering::Relaxed));
                for queue in &queues {
                    wait_for("room for a send", || client.send(queue, &body).ok());
                }
                sent.fetch_add(1, Ordering::Relaxed);
            }
        });
        for round in 1..=6 {
            let before = wait_for("sends", || {
                Some(sent.load(Ordering::Relaxed)).filter(|it| *it > round * 300)
            });
            let path = backups.path().join(round.to_string());
            taken.push((store("backup", Some(&path), &server.data_dir()), path, before));
        }
        stop.store(true, Ordering::Relaxed);
    });

    for ((succeeded, printed), path, before) in taken {
        assert!(succeeded && printed.starts_with("Backed up"), "{printed}");
        let mut restored = Server::new().with(&["--threads=1"]);
        assert!(store("restore", Some(&path), &restored.data_dir()).0);
        restored.start();
        let mut client = restored.client();
        let [first, second] = queues.each_ref().map(|queue| {
            let start = client.call(calls::min_offset(queue)).offset().unwrap();
            let bodies = client.read(queue, start);
            assert!((start..).zip(&bodies).all(|(number, read)| *read == body(number)));
            start + bodies.len() as u64
        });
        assert!(
            second >= before && (second..=second + 1).contains(&first),
            "{before} {first} {second}"
        );
    }
}

#[test]
fn damage_is_named_and_never_copied() {
    let mut server = Server::new().with(&["--threads=1"]).started();
    let mut client = server.client();
    (0..500).for_each(|number| _ = client.send(&queue("orders", 0), &body(number)).unwrap());
    let (data_dir, backups) = (server.data_dir(), scratch());
    let (succeeded, printed) = store("verify", None, &data_dir);
    assert!(succeeded && printed.starts_with("Verified"), "{printed}");
    let (succeeded, printed) = store("restore", Some(&data_dir), &data_dir);
    assert!(!succeeded, "{printed}");
    server.kill();
    let (succeeded, printed) = store("backup", Some(&data_dir), &data_dir);
    assert!(!succeeded && printed.contains("already has a store"), "{printed}");

    let segments = server.files(FileKind::Log);
    let mut bytes = fs::read(&segments[0]).unwrap();
    let at = memchr::memmem::find(&bytes, &body(3)).unwrap();
    bytes[at] ^= 1;
    fs::write(&segments[0], bytes).unwrap();
    fs::remove_file(&segments[1]).unwrap();
    let copy = backups.path().join("copy");
    for (verb, other) in [("verify", None), ("backup", Some(&*copy))] {
        let (succeeded, printed) = store(verb, other, &data_dir);
        let named = |path: &Path| printed.contains(path.file_name().unwrap().to_str().unwrap());
        assert!(!succeeded && named(&segments[0]) && named(&segments[1]), "{printed}");
    }
    let (succeeded, printed) = store("restore", Some(&copy), &backups.path().join("restored"));
    assert!(!succeeded && printed.contains("not finished"), "{printed}");
}

#[test]
fn a_store_of_the_first_format_is_intact() {
    let (succeeded, printed) =
        store("verify", None, &crate::harness::root().join("core/tests/broker/format-1"));
    assert!(succeeded, "{printed}");
}
