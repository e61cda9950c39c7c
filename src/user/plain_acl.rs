//! Reading RocketMQ 4's `plain_acl.yml`.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use gantry_core::access::plain::PlainAccount;
use gantry_core::access::{Revoke, UserEdit};
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct PlainAcl {
    global_white_remote_addresses: Option<Vec<Option<String>>>,
    accounts: Option<Vec<PlainAccount>>,
    /// The broker adds it when it writes the file.
    #[serde(rename = "dataVersion")]
    _data_version: Option<IgnoredAny>,
}

/// What a file comes to.
#[derive(Debug)]
pub(super) struct Import {
    /// Each makes its user just what the file says, whatever it was before.
    pub(super) edits: Vec<UserEdit>,
    /// What the file allows and Gantry will not.
    pub(super) warnings: Vec<String>,
}

pub(super) fn read(path: &Path) -> anyhow::Result<Import> {
    let import = || {
        let text = String::from_utf8(crate::small_file::read(path)?)?;
        parse(text.trim_start_matches('\u{feff}'))
    };
    import().with_context(|| format!("cannot import {}", path.display()))
}

fn parse(text: &str) -> anyhow::Result<Import> {
    let file: Option<PlainAcl> = serde_norway::from_str(text).map_err(|it| without_values(&it))?;
    let (addresses, accounts) =
        file.map(|it| (it.global_white_remote_addresses, it.accounts)).unwrap_or_default();
    let mut import = Import { edits: Vec::new(), warnings: Vec::new() };
    for address in addresses.into_iter().flatten().flatten() {
        import
            .warnings
            .push(format!("clients at {address:?} will need credentials like any other"));
    }
    for account in accounts.unwrap_or_default() {
        let name = account.access_key.trim();
        if import.edits.iter().any(|edit| edit.name == name) {
            bail!("the account {name:?} is there twice");
        }
        let problem = |problem: &str| anyhow!("account {name:?}: {problem}");
        let edit = account.to_edit().map_err(|it| problem(&it))?;
        edit.secret.as_ref().ok_or(problem("it has no secretKey"))?.check().map_err(problem)?;
        let is_admin = Some(account.admin.unwrap_or(false));
        import.edits.push(UserEdit { is_admin, revoke: vec![Revoke::All], ..edit });
        if let Some(address) = account.white_remote_address.filter(|it| !it.trim().is_empty()) {
            import.warnings.push(format!("{name:?} will need its secret also at {address:?}"));
        }
    }
    ensure!(!import.edits.is_empty(), "it has no accounts");
    Ok(import)
}

/// A line with a typing error can put its secret into a key or a value, which the parser quotes.
fn without_values(error: &serde_norway::Error) -> anyhow::Error {
    let text = error.to_string();
    let line = error.location().map(|at| format!("line {}: ", at.line())).unwrap_or_default();
    let quotes = ["unknown field", "invalid type", "invalid value"];
    match (quotes.into_iter().find(|kind| text.contains(kind)), text.rsplit_once(", expected ")) {
        (Some(kind), Some((_, expected))) => {
            anyhow!("{line}{kind}, expected {}", expected.split(" at line ").next().unwrap_or(""))
        }
        (Some(kind), None) => anyhow!("{line}{kind}"),
        (None, _) => anyhow!("{}", text.escape_debug()),
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    const FILE: &str = "\
globalWhiteRemoteAddresses:
  - 10.1.*
accounts:
  - accessKey: billing
    secretKey: 00123456
    whiteRemoteAddress:
    defaultGroupPerm: SUB
    topicPerms:
      - orders=SUB
";

    #[test]
    fn a_secret_of_digits_stays_as_it_is_written() {
        let import = parse(FILE).unwrap();
        assert_eq!(import.edits[0].secret.as_ref().unwrap().expose(), "00123456");
        assert_eq!(
            import.edits[0].to_string(),
            "put the user \"billing\"; set its secret; administrator: false; revoke all; \
             allow Sub on Topic:orders; deny Pub on Topic:orders; allow Sub on Group:*"
        );
        assert_eq!(import.warnings.len(), 1);
    }

    #[test]
    fn a_mistake_is_named_and_no_secret_is_shown() {
        for (from, to, complaint) in [
            ("secretKey: 00123456", "secretKey 00123456: x", "unknown field"),
            ("whiteRemoteAddress:", "admin: s00123456", "line 6: invalid type"),
            ("secretKey: 00123456", "secretKey:", "no secretKey"),
            ("orders=SUB", "orders=sub", "not DENY, PUB, SUB"),
            ("orders=SUB", "orders*=SUB", "never matches"),
            ("orders=SUB", "orders", "not a name, ="),
            (FILE, "# nothing", "no accounts"),
        ] {
            let error = parse(&FILE.replace(from, to)).unwrap_err().to_string();
            assert!(error.contains(complaint) && !error.contains("123456"), "{error}");
        }
    }
}
