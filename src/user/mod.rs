//! `gantry user`: who may use the broker, and for what.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::builder::BoolishValueParser;
use comfy_table::{Table, presets};
use gantry_core::access::{
    Account, Actions, Intent, Pattern, Revoke, Rule, Secret, UserEdit, parse_source,
};
use gantry_core::wire::body::to_json;
use gantry_core::wire::code::request;

use crate::name_servers::NameServers;
use crate::secret;

mod plain_acl;

const EXAMPLES: &str = "\
Examples:
  export GANTRY_SECRET_FILE=admin.secret
  gantry user add billing > billing.secret
  gantry user allow billing sub Topic:orders 'Group:billing-*'
  gantry user allow billing pub Topic:invoices --from 10.0.0.0/8
  gantry user import conf/plain_acl.yml";

/// The command line of `gantry user`.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, mut_args = |option| option.global(true))]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    name_servers: NameServers,
}

#[derive(Debug, clap::Subcommand)]
enum Verb {
    /// Show every user's rules
    List,
    /// Make a user, who may do nothing yet
    Add {
        #[command(flatten)]
        user: NewSecret,
        /// Make an administrator, who may do everything
        #[arg(long)]
        admin: bool,
    },
    /// Give a user a new secret. The old one stops working at once
    Secret(NewSecret),
    /// Make a user an administrator or not, or lock it out for now
    #[command(group(clap::ArgGroup::new("change").required(true).multiple(true)))]
    Set {
        /// The user
        name: String,
        /// Whether it may do everything
        #[arg(long, group = "change", value_name = "BOOL", value_parser = BoolishValueParser::new())]
        admin: Option<bool>,
        /// Whether it may do anything
        #[arg(long, group = "change", value_name = "BOOL", value_parser = BoolishValueParser::new())]
        enabled: Option<bool>,
    },
    /// Let a user do something
    Allow(Rules),
    /// Forbid something that a wider pattern allows
    Deny(Rules),
    /// Drop a user's rules for some patterns
    Revoke {
        /// The user
        name: String,
        /// The patterns, as `gantry user list` shows them
        #[arg(required = true)]
        patterns: Vec<Pattern>,
    },
    /// Delete a user
    Remove {
        /// The user
        name: String,
    },
    /// Take over the accounts of RocketMQ 4's plain_acl.yml: all of them, or none
    Import {
        /// The file
        file: PathBuf,
        /// Only show what would be done, which needs no broker
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Debug, clap::Args)]
struct NewSecret {
    /// The user, which clients call the access key
    name: String,
    /// A file with its secret, or - for standard input. Otherwise one is made, and printed once
    #[arg(long, value_name = "FILE")]
    new_secret_file: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
struct Rules {
    /// The user
    name: String,
    /// Any of pub, sub, create, update, delete, get and list, joined by commas; or all
    actions: Actions,
    /// Topic:NAME, Group:NAME, Cluster:NAME or *. A name that ends in * is a prefix
    #[arg(required = true)]
    patterns: Vec<Pattern>,
    /// Only for clients at these addresses or networks, joined by commas
    #[arg(long, value_name = "NETWORKS", value_delimiter = ',', value_parser = parse_source)]
    from: Vec<gantry_core::access::Source>,
}

/// Asks the broker for the change or the list.
pub(crate) fn run(Args { verb, name_servers: servers }: Args) -> anyhow::Result<()> {
    let update = |name| UserEdit::new(Intent::Update, name);
    let edit = match verb {
        Verb::List => return print(&table(&accounts(&servers)?)),
        Verb::Add { user, admin } => return user.apply(Intent::Create, Some(admin), &servers),
        Verb::Secret(user) => return user.apply(Intent::Update, None, &servers),
        Verb::Import { file, dry_run } => {
            return import(&plain_acl::read(&file)?, dry_run, &servers);
        }
        Verb::Set { name, admin, enabled } => {
            UserEdit { is_admin: admin, is_enabled: enabled, ..update(name) }
        }
        Verb::Allow(rules) => rules.into_edit(false),
        Verb::Deny(rules) => rules.into_edit(true),
        // A slip of the finger must not look like a door that was closed.
        Verb::Revoke { name, patterns } => {
            let rules = account(&name, &servers)?.rules;
            if let Some(stray) = patterns.iter().find(|it| rules.iter().all(|r| r.pattern != **it))
            {
                bail!("the user {name:?} has no rule for {stray}; `gantry user list` shows them");
            }
            UserEdit { revoke: patterns.into_iter().map(Revoke::Pattern).collect(), ..update(name) }
        }
        Verb::Remove { name } => UserEdit::new(Intent::Delete, &*account(&name, &servers)?.name),
    };
    change(&[edit], &servers)
}

impl NewSecret {
    fn apply(
        self,
        intent: Intent,
        is_admin: Option<bool>,
        servers: &NameServers,
    ) -> anyhow::Result<()> {
        let secret: Secret =
            self.new_secret_file.as_deref().map_or_else(secret::random, secret::read)?;
        let edit = UserEdit::new(intent, self.name);
        change(&[UserEdit { secret: Some(secret.clone()), is_admin, ..edit }], servers)?;
        if self.new_secret_file.is_some() { Ok(()) } else { print(&secret.expose()) }
    }
}

impl Rules {
    fn into_edit(self, denies: bool) -> UserEdit {
        let Self { name, actions, patterns, from } = self;
        let rule = |pattern| Rule { pattern, actions, denies, sources: from.clone() };
        let add = patterns.into_iter().map(rule).collect();
        UserEdit { add, ..UserEdit::new(Intent::Update, name) }
    }
}

fn import(file: &plain_acl::Import, dry_run: bool, servers: &NameServers) -> anyhow::Result<()> {
    file.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    if dry_run {
        return file.edits.iter().try_for_each(|edit| print(edit));
    }
    change(&file.edits, servers)?;
    let names: Vec<_> = file.edits.iter().map(|edit| &*edit.name).collect();
    print(&format_args!("Imported {}", names.join(", ")))
}

fn table(accounts: &[Account]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(["USER", "ROLE", "RULES"]);
    for Account { name, is_admin, is_enabled, rules } in accounts {
        let role = match (is_enabled, is_admin) {
            (false, _) => "disabled",
            (true, true) => "administrator",
            (true, false) => "user",
        };
        let rules: Vec<_> = rules.iter().map(ToString::to_string).collect();
        table.add_row([&name.escape_debug().to_string(), role, &rules.join("\n")]);
    }
    table.trim_fmt()
}

fn print(text: &dyn std::fmt::Display) -> anyhow::Result<()> {
    writeln!(io::stdout(), "{text}").context("cannot write to standard output")
}

fn change(edits: &[UserEdit], servers: &NameServers) -> anyhow::Result<()> {
    let body = to_json(&edits);
    servers.call_broker(request::EDIT_USERS, |frame| frame.end_with(&body)).map(drop)
}

fn account(name: &str, servers: &NameServers) -> anyhow::Result<Account> {
    let found = accounts(servers)?.into_iter().find(|account| *account.name == *name);
    found.with_context(|| format!("there is no user {name:?}"))
}

fn accounts(servers: &NameServers) -> anyhow::Result<Vec<Account>> {
    let reply = servers.call_broker(request::ACCOUNTS, |frame| frame.end())?;
    serde_json::from_slice(reply.body()?).context("the broker's list of users is malformed")
}
