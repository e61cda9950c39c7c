//! Files that changed while the broker was down. Messages are found in them by their bodies.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use gantry_core::client::calls;
use gantry_core::disk::{BLOCK_BYTES, FileKind};
use gantry_core::wire::code::reply;
use rustix::process::Signal;

use crate::harness::{Engine, Server, assert_refused, on_every_engine, queue, wait_for};

#[test]
fn a_torn_tail_is_cut_and_set_aside() {
    let orders = queue("orders", 0);
    for mut server in on_every_engine() {
        let mut bodies = fill(&mut server, 5, 3 * BLOCK_BYTES);
        server.kill();
        // This is the log that a power cut leaves if it comes before the last send is answered.
        let (path, at) = locate(&server, &bodies.pop().unwrap());
        let block = at.next_multiple_of(BLOCK_BYTES as u64);
        File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .write_all_at(&[0; BLOCK_BYTES], block)
            .unwrap();

        server.start();
        assert!(server.log().contains("torn tail") && server.log().contains(name(&path)));
        assert_eq!(server.files(FileKind::Torn).len(), 1);
        let mut client = server.client();
        assert_eq!(client.read(&orders, 0), bodies);
        assert_eq!(client.send(&orders, b"next"), Ok(4));

        server.kill();
        server.start();
        assert!(!server.log().contains("torn"));
        assert_eq!(server.client().read(&orders, 4), [b"next"]);
    }
}

#[test]
fn a_flipped_bit_before_later_entries_stops_the_start() {
    for mut server in on_every_engine() {
        let bodies = fill(&mut server, 5, 100);
        server.kill();
        assert_start_waits_for_repair(server, &bodies, 2);
    }
}

#[test]
fn a_flipped_bit_in_the_last_entry_is_no_torn_tail_after_a_clean_stop() {
    let mut server = Server::new();
    let bodies = fill(&mut server, 5, 100);
    assert!(server.stop(Signal::TERM).success());
    assert_start_waits_for_repair(server, &bodies, 4);
}

/// A start does not read old segments, so here it is a pull that finds the damage.
#[test]
fn a_flipped_bit_in_an_old_segment_is_reported_and_not_served() {
    let (mut server, orders) = (Server::new(), queue("orders", 0));
    let bodies = fill(&mut server, 40, 256 * 1024);
    assert!(server.stop(Signal::TERM).success());
    let (path, at) = locate(&server, &bodies[1]);
    flip(&path, at);

    server.start();
    let mut client = server.client();
    let mut page = |offset| client.page(&orders, offset, Duration::ZERO).unwrap();
    assert!(page(0) == Ok(bodies[..1].to_vec()), "the message before it is served");
    assert_refused(page(1).map(|page| page.len()), reply::SYSTEM_ERROR, name(&path));
    assert!(server.log().lines().any(|line| line.contains("ERROR") && line.contains(name(&path))));
    assert!(client.read(&orders, 2) == bodies[2..], "those after it are served");
}

#[test]
fn lost_and_damaged_indexes_are_rebuilt() {
    let mut server = Server::new();
    let bodies = fill(&mut server, 40, 256 * 1024);
    assert!(server.stop(Signal::TERM).success());
    let indexes = server.files(FileKind::Index);
    fs::remove_file(&indexes[0]).unwrap();
    flip(&indexes[1], 20);

    server.start();
    assert!(server.client().read(&queue("orders", 0), 0) == bodies);
}

#[test]
fn a_flipped_bit_or_a_lost_file_of_any_kind_is_overcome_or_named() {
    let (mut whole, orders) = (Server::on(Engine::TOKIO_URING, 1), queue("orders", 0));
    let bodies = fill_with_every_kind(&mut whole);
    for kind in KINDS {
        let is_primary = matches!(kind, FileKind::Log | FileKind::Kept);
        let places = match kind {
            FileKind::Log => large_bodies(&whole),
            FileKind::Kept => places_of(&whole, kind, &bodies[0]),
            // A stop does not wait for an index that is being written.
            _ => (whole.files(kind).into_iter().map(|path| (path, 20)))
                .filter(|(path, at)| path.metadata().unwrap().len() > *at)
                .collect(),
        };
        assert!(!places.is_empty(), "there is no {kind} file");
        let last_two = places.iter().rev().take(2);
        for ((file, at), is_deleted) in last_two.flat_map(|place| [(place, false), (place, true)]) {
            println!("{}, deleted: {is_deleted}", name(file));
            let mut server = Server::on(Engine::TOKIO_URING, 1);
            let copied =
                Command::new("cp").arg("-a").args([whole.data_dir(), server.data_dir()]).status();
            assert!(copied.unwrap().success());
            let path = server.data_dir().join(name(file));
            match is_deleted {
                true => fs::remove_file(&path).unwrap(),
                false => flip(&path, *at),
            }
            if server.try_start().is_err() {
                assert!(is_primary && server.log().contains(name(file)));
                continue;
            }
            let (mut client, mut refusals) = (server.client(), 0);
            for (offset, body) in (0..).zip(&bodies) {
                match client.page(&orders, offset, Duration::ZERO).unwrap() {
                    Ok(page) => assert!(page[0] == *body),
                    refusal => {
                        assert_refused(refusal, reply::SYSTEM_ERROR, name(file));
                        refusals += 1;
                    }
                }
            }
            assert_eq!(refusals > 0, is_primary);
            assert_eq!(client.send(&orders, b"next"), Ok(bodies.len() as u64));
        }
    }
}

const KINDS: [FileKind; 9] = {
    use FileKind::*;
    [Identity, Vote, Checkpoint, Log, Kept, Index, Spare, Reserve, Torn]
};

/// Like [`fill`], with a compacted segment before a sealed one, and ending with a clean stop.
fn fill_with_every_kind(server: &mut Server) -> Vec<Vec<u8>> {
    let mut bodies = fill(server, 3, 100);
    let mut client = server.client();
    let brief =
        calls::with_fields(calls::put_topic("brief", 1), [("attributes", "+retention.time=1s")]);
    client.call(brief).success().unwrap();
    let (first_segment, _) = locate(server, &bodies[0]);
    wait_for("a compaction", || {
        client.send(&queue("brief", 0), &[1; 1000]).unwrap();
        (!first_segment.exists()).then_some(())
    });
    // Without that topic, segments no longer end by age.
    client.call(calls::delete_topic("brief")).success().unwrap();
    // The first of them may be compacted at any time, for what it has of that topic.
    while large_bodies(server).len() < 3 {
        let mut body = format!("message number {:05}", bodies.len()).into_bytes();
        body.resize(256 * 1024, b'.');
        client.send(&queue("orders", 0), &body).unwrap();
        bodies.push(body);
    }
    assert!(server.stop(Signal::TERM).success());
    // These two hold nothing that a broker reads.
    for kind in ["torn", "spare"] {
        fs::write(server.data_dir().join(format!("000-0000000000000000.{kind}")), vec![7; 1 << 20])
            .unwrap();
    }
    bodies
}

/// Checks that the broker neither starts nor changes the damaged file, so that a repair can work.
fn assert_start_waits_for_repair(mut server: Server, bodies: &[Vec<u8>], damaged: usize) {
    let (path, at) = locate(&server, &bodies[damaged]);
    flip(&path, at);
    server.assert_start_fails(&["damaged", name(&path)]);
    flip(&path, at);
    server.start();
    assert_eq!(server.client().read(&queue("orders", 0), 0), bodies);
}

/// Starts the broker and stores distinct bodies in queue 0 of `orders`, each in a log entry of its
/// own.
fn fill(server: &mut Server, count: u64, body_bytes: usize) -> Vec<Vec<u8>> {
    server.start();
    let mut client = server.client();
    let store = |offset| {
        let mut body = format!("message number {offset:05}").into_bytes();
        body.resize(body_bytes, b'.');
        assert_eq!(client.send(&queue("orders", 0), &body), Ok(offset));
        body
    };
    (0..count).map(store).collect()
}

/// The segment that holds a body, and where in it the body starts.
fn locate(server: &Server, body: &[u8]) -> (PathBuf, u64) {
    find(server, body).expect("the body is in the log")
}

pub(crate) fn find(server: &Server, body: &[u8]) -> Option<(PathBuf, u64)> {
    places_of(server, FileKind::Log, body).into_iter().next()
}

/// A place in a large body, in each segment that has one.
fn large_bodies(server: &Server) -> Vec<(PathBuf, u64)> {
    places_of(server, FileKind::Log, &[b'.'; 1000])
}

/// Each file of a kind that holds these bytes, and where it first does.
fn places_of(server: &Server, kind: FileKind, bytes: &[u8]) -> Vec<(PathBuf, u64)> {
    let search = |path: PathBuf| {
        let at = memchr::memmem::find(&fs::read(&path).ok()?, bytes)?;
        Some((path, at as u64))
    };
    server.files(kind).into_iter().filter_map(search).collect()
}

pub(crate) fn flip(path: &Path, at: u64) {
    let mut bytes = fs::read(path).unwrap();
    bytes[at as usize] ^= 0x10;
    fs::write(path, bytes).unwrap();
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}
