//! `gantry store`: checking, backing up and restoring a data directory.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use gantry_client::now;
use gantry_core::disk::{DiskOp, DiskReply, DiskResult, FileKind};
use gantry_core::{Audit, Auditee};
use gantry_runtime::disk::{Directory, failure, list};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

const EXAMPLES: &str = "\
The broker may keep running during verify and backup. Exit status 1 means damage or another failure.

Examples:
  gantry store verify --data-dir /var/lib/gantry
  gantry store backup /mnt/backups/monday --data-dir /var/lib/gantry
  gantry store restore /mnt/backups/monday --data-dir /var/lib/gantry";

/// The command line of `gantry store`.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
    /// The broker's data directory
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        env = "GANTRY_DATA_DIR",
        default_value = "gantry-data"
    )]
    data_dir: PathBuf,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Verb {
    /// Read every stored record, and name the files that are damaged
    Verify,
    /// Copy the store as it is at one moment, checking all of it
    Backup {
        /// A new or empty directory
        to: PathBuf,
    },
    /// Copy a backup into a new or empty data directory, checking all of it
    Restore {
        /// What `gantry store backup` made
        from: PathBuf,
    },
}

/// A store that is only read, and not locked.
struct Store<'a> {
    path: &'a Path,
    copy: Option<Directory>,
    progress: ProgressBar,
}

/// Does what is asked, and says what it found.
pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let (path, to, done) = match &args.verb {
        Verb::Verify => (&args.data_dir, None, "Verified"),
        Verb::Backup { to } => (&args.data_dir, Some(to), "Backed up"),
        Verb::Restore { from } => (from, Some(&args.data_dir), "Restored"),
    };
    let files = list(path).with_context(|| format!("cannot read {}", path.display()))?;
    let is_store = files.iter().any(|(file, _)| file.kind == FileKind::Identity);
    ensure!(is_store, "{} holds no store, or a backup that was not finished", path.display());
    let segments =
        files.iter().filter(|(file, _)| matches!(file.kind, FileKind::Log | FileKind::Kept));
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let progress = ProgressBar::new(segments.map(|(_, len)| len).sum()).with_style(style);
    let mut store = Store { path, copy: to.map(|to| empty_directory(to)).transpose()?, progress };
    let audit = Audit::of(&mut store);
    store.progress.finish_and_clear();
    let audit = audit?;
    print(&audit, done, args.json).ok();
    let unusable = to.map(|to| format!(", so {} is unfinished and cannot be opened", to.display()));
    ensure!(
        audit.damage.is_empty(),
        "{} is damaged{}",
        path.display(),
        unusable.unwrap_or_default()
    );
    Ok(())
}

fn empty_directory(path: &Path) -> anyhow::Result<Directory> {
    let directory = Directory::open(path, 8)?;
    ensure!(
        list(path)?.is_empty(),
        "{} already has a store's files; move them away first",
        path.display()
    );
    Ok(directory)
}

fn print(audit: &Audit, done: &str, as_json: bool) -> io::Result<()> {
    let Audit { shards, segments, bytes, newest_ms, damage } = audit;
    let mut out = io::stdout().lock();
    let newest = newest_ms.map(|ms| UNIX_EPOCH + Duration::from_millis(ms.max(0) as u64));
    let newest = newest.map(|time| humantime::format_rfc3339_millis(time).to_string());
    if as_json {
        let damage = damage
            .iter()
            .map(|(file, problem)| json!({ "file": file.to_string(), "problem": problem }));
        let damage: Vec<_> = damage.collect();
        let report = json!({ "shards": shards, "segments": segments, "bytes": bytes, "newest": newest, "damage": damage });
        return writeln!(out, "{report}");
    }
    damage.iter().try_for_each(|(file, problem)| writeln!(out, "{file} {problem}"))?;
    let done = if damage.is_empty() { done } else { "Intact:" };
    let up_to = newest.map(|time| format!(", up to {time}")).unwrap_or_default();
    writeln!(out, "{done} {} in {segments} segments of {shards} shards{up_to}", ByteSize(*bytes))
}

impl Auditee for Store<'_> {
    fn read(&mut self, op: &DiskOp) -> DiskResult {
        let &DiskOp::Read { file, offset, len } = op else {
            return list(self.path).map(DiskReply::Files).map_err(failure);
        };
        let opened = File::open(self.path.join(file.to_string())).map_err(failure)?;
        let (mut bytes, mut filled) = (vec![0; len], 0);
        while let more @ 1.. =
            opened.read_at(&mut bytes[filled..], offset + filled as u64).map_err(failure)?
        {
            filled += more;
        }
        bytes.truncate(filled);
        self.progress.inc(filled as u64);
        Ok(DiskReply::Data(bytes.into()))
    }

    fn wants_copy(&self) -> bool {
        self.copy.is_some()
    }

    fn write(&mut self, op: &DiskOp) -> DiskResult {
        self.copy.as_ref().expect("a copy is wanted").perform(op)
    }

    fn moment_ms(&mut self) -> i64 {
        let moment_ms = now().wall_ms;
        thread::sleep(Duration::from_millis(2));
        moment_ms
    }
}
