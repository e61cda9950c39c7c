//! Values as people type them.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroU16;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use gantry_core::Config;
use gantry_core::config::Advertise;

/// A number of bytes, such as `20GiB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Size(pub(super) u64);

impl Size {
    pub(super) fn within(
        range: RangeInclusive<u64>,
    ) -> impl Fn(&str) -> Result<Self, String> + Clone {
        move |text| match text.trim().parse() {
            Ok(ByteSize(bytes)) if range.contains(&bytes) => Ok(Self(bytes)),
            Ok(ByteSize(0)) => Err("it must be more than zero".into()),
            Ok(_) => Err(format!("it must be {} to {}", Self(*range.start()), Self(*range.end()))),
            Err(_) => Err("expected a size such as 512KiB, 4MiB or 20GiB".into()),
        }
    }
}

impl Display for Size {
    /// Exact, so that a default reads back as itself.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_whole(f, self.0.into(), &[(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")], "B")
    }
}

/// A length of time above zero, such as `72h`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span(pub(super) Duration);

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        gantry_core::config::parse_duration(text).map(Self)
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_whole(f, self.0.as_millis(), &[(3_600_000, "h"), (60_000, "min"), (1000, "s")], "ms")
    }
}

/// Lengths of time separated by spaces, such as `1s 5s 1m`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Spans(pub(super) Vec<Duration>);

impl FromStr for Spans {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let words =
            text.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty());
        words.map(gantry_core::config::parse_duration).collect::<Result<_, _>>().map(Self)
    }
}

impl Display for Spans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self.0.iter().map(|span| Span(*span).to_string()).collect::<Vec<_>>().join(" "),
        )
    }
}

/// Writes `amount` in the first unit that divides it.
fn write_whole(
    f: &mut fmt::Formatter<'_>,
    amount: u128,
    units: &[(u128, &str)],
    smallest: &str,
) -> fmt::Result {
    let whole = units.iter().find(|(size, _)| amount.is_multiple_of(*size));
    let (size, unit) = whole.copied().unwrap_or((1, smallest));
    write!(f, "{}{unit}", amount / size)
}

/// A host and perhaps a port, such as `mq.example.com`, `10.0.0.5:10911` or `[fd00::5]:10911`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Endpoint {
    host: String,
    port: Option<u16>,
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if let Ok(ip) = text.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
            return Ok(Self { host: ip.to_string(), port: None });
        }
        let (host, port) =
            text.rsplit_once(':').map_or((text, None), |(host, port)| (host, Some(port)));
        let host = match text.parse::<SocketAddr>() {
            Ok(address) => address.ip().to_string(),
            Err(_) if is_host_name(host) && !text.contains('/') => host.to_owned(),
            Err(_) => return Err("expected a host name or address, then perhaps :PORT"),
        };
        let port = port.map(str::parse::<NonZeroU16>).transpose();
        Ok(Self { host, port: port.map_err(|_| "the port must be 1 to 65535")?.map(u16::from) })
    }
}

fn is_host_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl Endpoint {
    /// As `HOST:PORT`, the same however it was typed.
    pub(crate) fn with_port(&self, unless_given: u16) -> String {
        let port = self.port.unwrap_or(unless_given);
        match self.host.parse() {
            Ok(ip) => SocketAddr::new(ip, port).to_string(),
            Err(_) => format!("{}:{port}", self.host.to_lowercase()),
        }
    }
    /// Looks the host up, preferring IPv4, which every client can read in a message id.
    pub(super) fn resolve(&self, broker_port: u16) -> anyhow::Result<Advertise> {
        let (host, port) = (self.host.clone(), self.port.unwrap_or(broker_port));
        ensure!(port != 0, "--advertise needs a port when --broker-port is 0");
        let unknown = || format!("cannot find the address of {host}, which --advertise names");
        let addresses = (&*host, port).to_socket_addrs().with_context(unknown)?;
        let ip = addresses.min_by_key(SocketAddr::is_ipv6).with_context(unknown)?.ip();
        ensure!(
            !ip.is_unspecified(),
            "clients cannot connect to {ip}; give --advertise the address on which they reach this machine"
        );
        Ok(Advertise { host, ip, port })
    }
}

/// A cluster's or a broker's name. Both follow the same rule, which is the core's.
pub(super) fn name(text: &str) -> Result<String, &'static str> {
    let config = Config { broker_name: text.trim().into(), ..Config::default() };
    config.validate().map_err(|_| "expected 1 to 100 letters, digits, _, - or .")?;
    Ok(config.broker_name)
}

/// Takes any of `choices` as it is displayed, in either letter case.
pub(super) fn one_of<T: Display + Copy, const N: usize>(
    choices: [T; N],
) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| {
        let named = |choice: &T| choice.to_string().eq_ignore_ascii_case(text.trim());
        let expected = || format!("expected {}", choices.map(|it| it.to_string()).join(" or "));
        choices.into_iter().find(named).ok_or_else(expected)
    }
}

/// Host names, joined by commas.
pub(super) fn host_names(text: &str) -> Result<Vec<String>, String> {
    let names = text.split([',', ' ']).map(str::trim).filter(|name| !name.is_empty());
    let check = |name: &str| match is_host_name(name) {
        true => Ok(name.into()),
        false => Err(format!("{name:?} is not a host's name alone, such as mq.example.com")),
    };
    names.map(check).collect()
}
