//! What stops a start does so with one sentence, and harms nothing.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};

use gantry_core::disk::FileKind;
use rustix::process::Signal;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::harness::{Engine, Server, if_permitted, on_every_engine, queue};

#[test]
fn the_banner_names_what_was_chosen() {
    let server = Server::on(Engine::SMOL_THREADS, 3).with(&["--flush=async"]).started();
    let (banner, ports) = (server.banner(), &server.ports);
    let addresses = [ports.name_server, ports.broker, ports.vip].map(|port| port.to_string());
    let choices =
        ["smol", "3 threads", "async", server.data_dir().to_str().unwrap()].map(String::from);
    for fact in addresses.iter().chain(&choices) {
        assert!(banner.contains(fact), "{fact} is not in:\n{banner}");
    }
    assert!(banner.lines().last().unwrap().starts_with("Ready"));
}

#[test]
fn a_busy_port_stops_the_start() {
    for mut server in on_every_engine() {
        for port in [server.ports.name_server, server.ports.broker, server.ports.vip] {
            let _occupant = TcpListener::bind(port).unwrap();
            server.assert_start_fails(&[&port.to_string(), "in use"]);
        }
    }
}

/// A socket with `SO_REUSEPORT`, as glommio makes them, would let both have it.
#[test]
fn the_port_of_another_broker_stops_the_start() {
    for first in on_every_engine().map(Server::started) {
        let mut second = Server::new();
        second.flags.clone_from(&first.flags);
        second.ports.broker = first.ports.broker;
        second.assert_start_fails(&["in use"]);
    }
}

#[test]
fn a_locked_data_directory_stops_the_start() {
    let first = Server::new().started();
    let orders = queue("orders", 0);
    assert_eq!(first.client().send(&orders, b"before"), Ok(0));

    let mut second = Server::new();
    symlink(first.data_dir(), second.data_dir()).unwrap();
    second.assert_start_fails(&["data directory", "locked"]);
    assert_eq!(first.client().send(&orders, b"after"), Ok(1));
}

#[test]
fn an_unwritable_data_directory_stops_the_start() {
    let mut server = Server::new();
    if rustix::process::geteuid().is_root() {
        // In a user namespace that maps nobody, permissions hold for root too.
        let Some(unprivileged) = if_permitted(&["unshare", "--user"]) else { return };
        server.wrapper = unprivileged;
    }
    let path = server.data_dir();
    fs::create_dir(&path).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o555)).unwrap();
    server.assert_start_fails(&[path.to_str().unwrap(), "Permission denied"]);
}

#[test]
fn a_file_in_place_of_the_data_directory_stops_the_start() {
    let mut server = Server::new();
    let path = server.data_dir();
    fs::write(&path, "notes").unwrap();
    server.assert_start_fails(&["data directory", path.to_str().unwrap()]);
    assert_eq!(fs::read_to_string(path).unwrap(), "notes");
}

#[test]
fn a_store_of_a_newer_format_stops_the_start() {
    let mut server = Server::new().started();
    assert!(server.stop(Signal::TERM).success());
    let mut newer = Vec::new();
    for path in server.files(FileKind::Identity) {
        // Magic, checksum of the rest, length and version: the part that no release changes.
        newer = fs::read(&path).unwrap();
        newer[12..14].copy_from_slice(&999_u16.to_be_bytes());
        let checksum = crc32fast::hash(&newer[8..]);
        newer[4..8].copy_from_slice(&checksum.to_be_bytes());
        fs::write(path, &newer).unwrap();
    }
    server.assert_start_fails(&["format 999", "newer"]);
    assert_eq!(fs::read(server.files(FileKind::Identity).last().unwrap()).unwrap(), newer);
}

#[test]
fn without_io_uring_the_default_starts_and_asking_for_it_fails() {
    // A filter cannot be taken off again, so it gets a thread of its own.
    let confined = std::thread::spawn(|| {
        refuse_io_uring();
        for engine in [Engine::TOKIO_URING, Engine::SMOL_URING, Engine::GLOMMIO] {
            Server::on(engine, 1).assert_start_fails(&["io_uring", "not permitted"]);
        }
        let server = Server::new().started();
        assert!(server.banner().contains("io_uring is refused"), "{}", server.banner());
        let (mut client, orders) = (server.client(), queue("orders", 0));
        assert_eq!(client.send(&orders, b"all the same"), Ok(0));
        assert_eq!(client.read(&orders, 0), [b"all the same"]);
    });
    confined.join().unwrap();
}

#[test]
fn listening_beyond_loopback_takes_consent() {
    // In a network of its own, nobody can reach the broker that does start.
    let Some(isolated) = if_permitted(&["unshare", "--map-root-user", "--net"]) else { return };
    let mut server = Server::new().with(&["--listen=0.0.0.0"]);
    server.wrapper = isolated;
    server.assert_start_fails(&["0.0.0.0", "--admin-secret-file", "--allow-anonymous"]);
    assert!(!server.data_dir().exists());

    let server = server.with(&["--allow-anonymous"]).started();
    assert!(server.banner().contains(&format!("0.0.0.0:{}", server.ports.broker.port())));
}

/// Does to this thread and its children what Docker's default profile does.
pub(crate) fn refuse_io_uring() {
    refuse(libc::SYS_io_uring_setup);
}

/// Makes a system call fail for this thread and its children.
pub(crate) fn refuse(call: i64) {
    let calls = [(call, Vec::new())].into();
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, refuse, architecture).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}
