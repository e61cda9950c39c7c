//! How client commands are told where to connect.

use std::time::Duration;

use anyhow::anyhow;
use gantry_client::{Driver, block_on, now};
use gantry_core::client::{Address, CallEvent, Caller, Error, Reply};
use gantry_core::wire::FrameWriter;

/// Longer than a node waits for a leader.
const CALL_TIMEOUT: Duration = Duration::from_secs(8);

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

pub(crate) fn parse(list: &str) -> Result<Vec<Address>, String> {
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
    /// Makes one request of the first name server that answers, and fails unless it succeeds.
    pub(crate) fn call(&self, code: i32, write: impl Fn(FrameWriter)) -> anyhow::Result<Reply> {
        let mut driver = Driver::new(Caller::default());
        let mut failure = None;
        for address in &self.addresses {
            driver.machine.call(now(), address, CALL_TIMEOUT, (), (code, &write));
            let result = block_on(async {
                loop {
                    if let CallEvent::Answered { result, .. } = driver.next_event().await {
                        return anyhow::Ok(result);
                    }
                }
            })?;
            match result {
                Ok(reply) => return Ok(reply.success().map(|()| reply)?),
                Err(error) => failure = Some(error),
            }
        }
        Err(self.explain(failure.expect("there is an address")))
    }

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
