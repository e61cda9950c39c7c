//! Free loopback ports that stay free while a broker restarts.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

/// Below the range from which the kernel gives ports to outgoing connections.
const RANGE: std::ops::Range<u16> = 20_000..32_000;
const BLOCK: u16 = 8;

/// The ports of one broker.
pub(crate) struct Ports {
    pub(crate) name_server: SocketAddr,
    pub(crate) vip: SocketAddr,
    pub(crate) broker: SocketAddr,
    pub(crate) grpc: SocketAddr,
    /// The first port of the block, which tells tests in any process that the block is taken.
    _claim: Option<TcpListener>,
}

impl Ports {
    pub(crate) fn claim() -> Self {
        let claim = |first: u16| {
            let address = |index| SocketAddr::from((Ipv4Addr::LOCALHOST, first + index));
            let _claim = Some(TcpListener::bind(address(0)).ok()?);
            let ports = Self {
                name_server: address(1),
                vip: address(2),
                broker: address(4),
                grpc: address(3),
                _claim,
            };
            let idle = |port| TcpListener::bind(port).is_ok();
            [ports.name_server, ports.vip, ports.broker, ports.grpc]
                .into_iter()
                .all(idle)
                .then_some(ports)
        };
        RANGE.step_by(BLOCK.into()).find_map(claim).expect("no block of ports is free")
    }

    /// The default ports, or ones this far above them, on an address that the caller has claimed.
    pub(crate) fn usual(ip: Ipv4Addr, above: u16) -> Self {
        let at = |port: u16| SocketAddr::from((ip, port + above));
        Self {
            name_server: at(9876),
            vip: at(10909),
            broker: at(10911),
            grpc: at(8081),
            _claim: None,
        }
    }
}
