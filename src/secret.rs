//! Secrets in files, which keeps them out of the process list and the shell's history.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, anyhow};
use gantry_core::access::Secret;

/// More than any secret, so that a path given by mistake is not read to its end.
const MAX_FILE_BYTES: u64 = 4096;

/// The file's one line. `-` is standard input.
pub(crate) fn read(path: &Path) -> anyhow::Result<Secret> {
    let text = if path == "-" {
        io::read_to_string(io::stdin().take(MAX_FILE_BYTES))
    } else {
        warn_unless_private(path);
        File::open(path).and_then(|file| io::read_to_string(file.take(MAX_FILE_BYTES)))
    };
    let text = text.with_context(|| format!("cannot read the secret in {}", path.display()))?;
    let secret = Secret::from(text.trim_start_matches('\u{feff}').trim());
    secret.check().map_err(|problem| anyhow!("cannot use {}: {problem}", path.display()))?;
    Ok(secret)
}

/// Reads the file, which first gets a random secret if it does not exist.
pub(crate) fn read_or_make(path: &Path) -> anyhow::Result<Secret> {
    if path != "-" && !path.exists() {
        let secret = random()?;
        let make = || {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
            writeln!(file, "{}", secret.expose())?;
            file.sync_all()?;
            File::open(std::path::absolute(path)?.with_file_name(""))?.sync_all()
        };
        make().with_context(|| format!("cannot write a secret to {}", path.display()))?;
        tracing::info!("wrote a new secret to {}", path.display());
    }
    read(path)
}

pub(crate) fn random() -> anyhow::Result<Secret> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(io::Error::other)?;
    Ok(format!("{:032x}", u128::from_le_bytes(random)).into())
}

/// Only a warning, since container platforms mount secrets readable by all.
pub(crate) fn warn_unless_private(path: &Path) {
    if fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o077 != 0) {
        tracing::warn!("{} is open to other users; chmod 600 makes it private", path.display());
    }
}
