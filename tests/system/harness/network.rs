//! Hosts in network namespaces of their own, joined by a bridge and by nothing else.

use std::fs::File;
use std::io::Read;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::if_permitted;

/// While it lives, the thread that made it is a host on it, as are the threads and processes that
/// this one starts.
pub(crate) struct Network {
    hosts: u8,
    home: File,
    own: Namespace,
}

/// Another host on a [`Network`].
pub(crate) struct Host {
    pub(crate) ip: Ipv4Addr,
    namespace: Namespace,
}

/// A process that does nothing but keep a namespace. It ends with its input, so also with the test.
struct Namespace(Child);

impl Network {
    /// `None` if this user may not make one.
    pub(crate) fn enter() -> Option<Self> {
        if_permitted(&["unshare", "--net"])?;
        let (home, own) = (File::open("/proc/thread-self/ns/net").unwrap(), Namespace::new());
        enter(&File::open(own.path()).unwrap());
        own.run("ip link add bridge0 type bridge");
        own.bring_up("bridge0", address(254));
        Some(Self { hosts: 0, home, own })
    }

    pub(crate) fn add_host(&mut self) -> Host {
        self.hosts += 1;
        let (number, namespace) = (self.hosts, Namespace::new());
        let (ip, pid) = (address(number), namespace.0.id());
        self.own.run(&format!(
            "ip link add port{number} up master bridge0 type veth peer name eth0 netns {pid}"
        ));
        namespace.bring_up("eth0", ip);
        namespace.run("nft add table ip faults");
        for hook in ["input", "output"] {
            namespace.run(&format!(
                "nft add chain ip faults {hook} {{ type filter hook {hook} priority 0 ; }}"
            ));
        }
        Host { ip, namespace }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        enter(&self.home);
    }
}

impl Host {
    /// The words that make a command run on this host.
    pub(crate) fn wrapper(&self) -> Vec<String> {
        vec!["nsenter".into(), format!("--net={}", self.namespace.path())]
    }

    /// Loses the packets that come from `other`.
    pub(crate) fn stop_hearing(&self, other: &Self) {
        self.lose("input", &format!("ip saddr {}", other.ip));
    }

    /// Loses the packets for one port of other hosts. What those dial here goes on working.
    pub(crate) fn stop_dialling(&self, port: u16) {
        self.lose("output", &format!("tcp dport {port}"));
    }

    /// Loses every packet, like a machine without power.
    pub(crate) fn fall_silent(&self) {
        self.lose("input", "iifname eth0");
        self.lose("output", "oifname eth0");
    }

    pub(crate) fn heal(&self) {
        self.namespace.run("nft flush table ip faults");
    }

    fn lose(&self, hook: &str, packets: &str) {
        self.namespace.run(&format!("nft add rule ip faults {hook} {packets} drop"));
    }
}

impl Namespace {
    fn new() -> Self {
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", "echo; exec cat"]);
        let mut this = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        // Until it speaks, it may still be in our namespace.
        this.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        this
    }

    fn path(&self) -> String {
        format!("/proc/{}/ns/net", self.0.id())
    }

    fn bring_up(&self, device: &str, ip: Ipv4Addr) {
        self.run("ip link set lo up");
        self.run(&format!("ip address add {ip}/24 dev {device}"));
        self.run(&format!("ip link set {device} up"));
    }

    fn run(&self, words: &str) {
        let mut command = Command::new("nsenter");
        let status = command.arg(format!("--net={}", self.path())).args(words.split(' ')).status();
        assert!(status.unwrap().success(), "`{words}` failed");
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // Waiting closes its input.
        self.0.wait().ok();
    }
}

fn enter(namespace: &File) {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}

/// From a range that is reserved for examples.
fn address(host: u8) -> Ipv4Addr {
    Ipv4Addr::new(198, 51, 100, host)
}
