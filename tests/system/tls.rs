//! TLS beside cleartext, instead of it, and between nodes.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use gantry_core::client::Reply;
use gantry_core::wire::Record;
use gantry_runtime::tls::{Trust, client_config};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::commands::{complaint, run};
use crate::harness::client::{frame, pull, send, subscription};
use crate::harness::{Engine, PATIENCE, Server, queue, scratch, wait_for};

const NODES: [&str; 3] = ["127.0.7.1", "127.0.7.2", "127.0.7.3"];

type Stream = StreamOwned<ClientConnection, TcpStream>;

fn connect(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn connect_securely(address: SocketAddr) -> Stream {
    let mut config = ClientConfig::clone(&client_config(Trust::Anyone, None).unwrap());
    config.alpn_protocols = vec![b"h2".to_vec()];
    let tls = ClientConnection::new(config.into(), address.ip().into()).unwrap();
    StreamOwned::new(tls, connect(address))
}

fn receive(stream: &mut Stream) -> Reply {
    let mut bytes = vec![0; 4];
    stream.read_exact(&mut bytes).unwrap();
    bytes.resize(4 + u32::from_be_bytes(bytes[..].try_into().unwrap()) as usize, 0);
    stream.read_exact(&mut bytes[4..]).unwrap();
    Reply::new(bytes.into())
}

/// Writes a new authority to `NAME.ca`, and a certificate from it to `NAME.pem` and `NAME.key`.
/// Returns those paths without their endings.
fn issue(directory: &Path, name: &str) -> String {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let hosts: Vec<_> = NODES.into_iter().chain(["127.0.0.1"]).map(String::from).collect();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(hosts).unwrap().signed_by(&key, &authority).unwrap();
    let stem = directory.join(name).display().to_string();
    let files = [("ca", authority.pem()), ("pem", certificate.pem()), ("key", key.serialize_pem())];
    files.iter().for_each(|(end, pem)| fs::write(format!("{stem}.{end}"), pem).unwrap());
    stem
}

fn with_certificate(server: Server, stem: &str) -> Server {
    server.with(&[&format!("--tls-cert={stem}.pem"), &format!("--tls-key={stem}.key")])
}

#[test]
fn large_messages_reach_a_late_reader_whole_on_every_runtime() {
    let orders = queue("orders", 0);
    let body: Vec<u8> = (0..1_000_003_u32).map(|at| (at % 251) as u8).collect();
    for engine in [Engine::TOKIO_URING, Engine::SMOL_THREADS, Engine::GLOMMIO] {
        let server = Server::on(engine, 2).started();
        let mut stream = connect_securely(server.ports.broker);
        stream.write_all(&frame(send(&orders, &body), 1)).unwrap();
        assert_eq!(receive(&mut stream).receipt().unwrap().offset, 0);
        assert_eq!(stream.conn.alpn_protocol(), Some(&b"h2"[..]));

        // More than the sockets hold, so that the broker's writes have to wait.
        for opaque in 2..22 {
            stream
                .write_all(&frame(pull(&orders, 0, &subscription(&orders, "*")), opaque))
                .unwrap();
        }
        assert_eq!(server.client().read(&orders, 0), [&body[..]]);
        for _ in 2..22 {
            let records = receive(&mut stream).pulled().unwrap().records;
            assert!(Record::parse(&mut &records[..]).unwrap().body == body);
        }
    }
}

#[test]
fn certificates_are_checked_and_follow_their_files() {
    let directory = scratch();
    let own = issue(directory.path(), "own");
    let server = with_certificate(Server::new(), &own).with(&["--require-tls"]).started();
    assert!(complaint(&server, "send orders x").contains("--tls-ca"));
    let old = format!("{own}.old");
    fs::copy(format!("{own}.ca"), &old).unwrap();
    run(&server, &format!("send orders x --tls-ca {old}"));
    let mut lasting = connect_securely(server.ports.broker);
    lasting.flush().unwrap();

    fs::write(format!("{own}.key"), "half written").unwrap();
    wait_for("a complaint", || server.log().contains("keeping the old").then_some(()));
    run(&server, &format!("send orders x --tls-ca {old}"));
    issue(directory.path(), "own");
    wait_for("the reload", || server.log().contains("reloaded").then_some(()));
    run(&server, &format!("send orders x --tls-ca {own}.ca"));
    assert!(complaint(&server, &format!("send orders x --tls-ca {old}")).contains("certificate"));
    lasting.write_all(&frame(send(&queue("orders", 0), b"x"), 1)).unwrap();
    receive(&mut lasting).receipt().unwrap();
}

#[test]
fn files_that_cannot_be_used_stop_the_start() {
    let directory = scratch();
    let (own, other) = (issue(directory.path(), "own"), issue(directory.path(), "other"));
    for (certificate, key, problem) in [
        (format!("{own}.pem"), format!("{other}.key"), "KeyMismatch"),
        (format!("{own}.key"), format!("{own}.key"), "no certificate"),
        (format!("{own}.pem"), format!("{own}.pem"), "no unencrypted private key"),
        (format!("{own}.gone"), format!("{own}.key"), "No such file"),
    ] {
        let flags = [format!("--tls-cert={certificate}"), format!("--tls-key={key}")];
        let mut server = Server::new().with(&[&flags[0], &flags[1]]);
        server.try_start().unwrap_err();
        assert!(server.log().contains(problem) && !server.log().contains("BEGIN"));
    }
}

#[test]
fn a_stalled_handshake_is_closed_while_others_are_served() {
    let server = Server::new().with(&["--require-tls"]).started();
    let (mut silent, mut stalled) = (connect(server.ports.broker), connect(server.ports.broker));
    stalled.write_all(&[0x16, 3, 1, 0x10, 0]).unwrap();
    let mut garbled = connect(server.ports.name_server);
    garbled.write_all(&[0x16; 8192]).unwrap();
    run(&server, "send orders x --tls-insecure");
    assert_eq!([&mut silent, &mut stalled].map(|it| it.read(&mut [0]).unwrap()), [0, 0]);
    assert!(server.log().contains("handshake has stalled"));
}

#[test]
fn a_cluster_with_client_certificates_and_users_serves_only_its_own() {
    let directory = scratch();
    let (own, other) = (issue(directory.path(), "own"), issue(directory.path(), "other"));
    let first = Server::new();
    let nodes = NODES.map(|ip| {
        let mut node = with_certificate(Server::on(Engine::TOKIO_THREADS, 1), &own).with(&[
            &format!("--listen={ip}"),
            &format!("--cluster={}", NODES.join(",")),
            &format!("--tls-client-ca={own}.ca"),
            &format!("--admin-secret-file={own}.secret"),
        ]);
        let at = |port: SocketAddr| SocketAddr::new(ip.parse().unwrap(), port.port());
        (node.ports.name_server, node.ports.broker) =
            (at(first.ports.name_server), at(first.ports.broker));
        node.spawn();
        wait_for("the secret", || fs::read(format!("{own}.secret")).ok()?.pop());
        node
    });
    let tls = |stem| format!("--tls-ca {own}.ca --client-cert {stem}.pem --client-key {stem}.key");
    let admin = format!("{} --secret-file {own}.secret", tls(&own));
    wait_for("the nodes", || nodes.iter().all(|it| it.banner().contains("Ready")).then_some(()));
    run(&nodes[0], &format!("cluster status --wait 60s {admin}"));
    fs::write(format!("{own}.alice"), run(&nodes[1], &format!("user add alice {admin}"))).unwrap();
    run(&nodes[2], &format!("user allow alice pub Topic:orders {admin}"));

    let alice = format!("--access-key alice --secret-file {own}.alice");
    for node in &nodes {
        run(node, &format!("send orders x {} {alice}", tls(&own)));
        assert!(
            complaint(node, &format!("send payroll x {} {alice}", tls(&own))).contains("lacks")
        );
    }
    complaint(&nodes[0], &format!("send orders x {} {alice}", tls(&other)));
    complaint(&nodes[0], &format!("send orders x --tls-ca {own}.ca {alice}"));
    run(&nodes[0], &format!("bench --duration 300ms --warm-up 1ms {admin}"));
}
