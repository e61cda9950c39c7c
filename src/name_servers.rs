//! How client commands are told where to connect.

use anyhow::anyhow;
use gantry_core::client::{Address, Error};

/// The `-n` option.
#[derive(Debug, clap::Args)]
pub(crate) struct NameServers {
    /// The name server, or several separated by ";"
    #[arg(
        short = 'n',
        long = "namesrv",
        value_name = "HOST:PORT",
        env = "NAMESRV_ADDR",
        default_value = "127.0.0.1:9876",
        value_parser = parse
    )]
    // The full path keeps clap from taking this for a repeated option.
    pub(crate) addresses: std::vec::Vec<Address>,
}

fn parse(list: &str) -> Result<Vec<Address>, String> {
    let named = list.split([';', ',']).map(str::trim).filter(|address| !address.is_empty());
    let addresses = named.map(|address| match address.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0) => {
            Ok(address.into())
        }
        _ => Err(format!("{address:?} is not HOST:PORT, as in 127.0.0.1:9876")),
    });
    match addresses.collect::<Result<Vec<_>, _>>()? {
        none if none.is_empty() => Err("it names no server".into()),
        addresses => Ok(addresses),
    }
}

fn is_host(host: &str) -> bool {
    !host.is_empty() && host.chars().all(|it| it.is_ascii_alphanumeric() || "-_.:[]%".contains(it))
}

impl NameServers {
    /// The error, with what to do about it where that is plain.
    pub(crate) fn explain(&self, error: Error) -> anyhow::Error {
        match &error {
            Error::Unreachable { address, .. } if self.addresses.contains(address) => {
                anyhow!("{error}; start `gantry serve`, or name another server with -n HOST:PORT")
            }
            _ => error.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_write_them() {
        let expected: Vec<Address> = vec!["mq-1:9876".into(), "[::1]:9877".into()];
        for list in ["mq-1:9876;[::1]:9877", " mq-1:9876 , [::1]:9877;\r\n"] {
            assert_eq!(parse(list).unwrap(), expected);
        }
        for list in ["", ";", "mq-1", "mq-1:", ":9876", "mq-1:0", "mq-1:99999", "http://mq-1:9876"]
        {
            assert!(parse(list).is_err(), "{list:?}");
        }
    }
}
