//! RocketMQ 4's account, as `plain_acl.yml` and that generation of `mqadmin` give it.

use serde::{Deserialize, Serialize};

use super::{Account, Action, Actions, Intent, Kind, Pattern, Revoke, Rule, Secret, UserEdit};
use crate::operation::Quoted;

const USES: [Action; 2] = [Action::Pub, Action::Sub];

/// Members are named as in the file. What is `None` is left as it is.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(missing_docs, reason = "members mirror the file")]
pub struct PlainAccount {
    pub access_key: String,
    #[serde(skip_serializing)]
    pub secret_key: Option<Secret>,
    /// Addresses that RocketMQ lets in with no signature, which Gantry never does.
    pub white_remote_address: Option<String>,
    pub admin: Option<bool>,
    pub default_topic_perm: Option<String>,
    pub default_group_perm: Option<String>,
    /// Each as `name=PUB|SUB`.
    pub topic_perms: Option<Vec<String>>,
    pub group_perms: Option<Vec<String>>,
}

impl PlainAccount {
    /// The edit that makes a user say the same.
    pub fn to_edit(&self) -> Result<UserEdit, String> {
        let mut edit = UserEdit::new(Intent::Put, self.access_key.trim());
        edit.secret = self.secret_key.clone().filter(|secret| !secret.expose().is_empty());
        edit.is_admin = self.admin;
        let kinds = [
            (Kind::Topic, &self.default_topic_perm, &self.topic_perms),
            (Kind::Group, &self.default_group_perm, &self.group_perms),
        ];
        for (kind, default, named) in kinds {
            let rule = |pattern: &Pattern, actions, denies| Rule {
                pattern: pattern.clone(),
                actions,
                denies,
                sources: Vec::new(),
            };
            if let Some(default) = default.as_deref().filter(|it| !it.trim().is_empty()) {
                edit.revoke.push(Revoke::Pattern(Pattern::every(kind)));
                edit.add.push(rule(&Pattern::every(kind), parse_perm(default)?, false));
            }
            edit.revoke.extend(named.as_ref().map(|_| Revoke::Named(kind)));
            for entry in named.iter().flatten().filter(|entry| !entry.trim().is_empty()) {
                let malformed = || format!("{} is not a name, = and a permission", Quoted(entry));
                let (name, perm) = entry.split_once('=').ok_or_else(malformed)?;
                let pattern: Pattern = format!("{kind}:{name}").parse().map_err(|_| malformed())?;
                if pattern.is_prefix {
                    return Err(format!(
                        "{} has a *, which RocketMQ 4 never matches",
                        Quoted(entry)
                    ));
                }
                // An entry takes the default's place, so what it leaves out is denied.
                let allowed = parse_perm(perm)?;
                let denied = Actions::from_iter(USES).without(allowed);
                edit.add.extend([rule(&pattern, allowed, false), rule(&pattern, denied, true)]);
            }
        }
        edit.add.retain(|rule| !rule.actions.is_empty());
        Ok(edit)
    }

    /// As much of an account as this form has room for.
    pub(crate) fn of(account: &Account) -> Self {
        let perm = |pattern: &Pattern| {
            let allows = |action: &Action| {
                let mut rules = account.rules.iter().filter(|rule| rule.pattern == *pattern);
                rules.any(|rule| !rule.denies && rule.actions.contains(*action))
            };
            let allowed: Actions = USES.into_iter().filter(allows).collect();
            let words = allowed.to_string().to_uppercase().replace(',', "|");
            if allowed.is_empty() { "DENY".into() } else { words }
        };
        let named = |kind| {
            let patterns = account.rules.iter().map(|rule| &rule.pattern);
            let entries =
                patterns.filter(|it| it.kind == Some(kind) && !it.name.is_empty()).map(|it| {
                    format!("{}{}={}", it.name, if it.is_prefix { "*" } else { "" }, perm(it))
                });
            Some(entries.collect::<crate::Set<_>>().into_iter().collect())
        };
        Self {
            access_key: account.name.to_string(),
            admin: Some(account.is_admin),
            default_topic_perm: Some(perm(&Pattern::every(Kind::Topic))),
            default_group_perm: Some(perm(&Pattern::every(Kind::Group))),
            topic_perms: named(Kind::Topic),
            group_perms: named(Kind::Group),
            ..Self::default()
        }
    }
}

/// RocketMQ takes any other spelling for `DENY`, so to read `pub` as `PUB` would open a door.
fn parse_perm(text: &str) -> Result<Actions, String> {
    let actions: &[Action] = match text.trim() {
        "DENY" => &[],
        "PUB" => &[Action::Pub],
        "SUB" => &[Action::Sub],
        "PUB|SUB" | "SUB|PUB" => &USES,
        other => return Err(format!("{} is not DENY, PUB, SUB or PUB|SUB", Quoted(other))),
    };
    Ok(actions.iter().copied().collect())
}
