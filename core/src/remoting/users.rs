//! Managing users: the requests of `gantry user`, and of RocketMQ 4's and 5's tools. No reply is
//! made from anything but an [`Account`], which has no secret.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::exchange::{Exchange, Handled};
use crate::access::plain::PlainAccount;
use crate::access::{Account, Intent, Revoke, Rule, Secret, UserEdit, parse_source};
use crate::operation::{Edit, Quoted, Refusal};
use crate::wire::FrameWriter;
use crate::wire::body::to_json;
use crate::wire::code::{reply, request};

const NO_WHITE_ADDRESSES: &str =
    "no address is let in without a signature; give its clients a user, and leave the address out";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UserInfo {
    password: Option<Secret>,
    user_type: Option<String>,
    user_status: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AclInfo {
    subject: Option<String>,
    policies: Vec<PolicyInfo>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PolicyInfo {
    policy_type: Option<String>,
    entries: Vec<EntryInfo>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct EntryInfo {
    resource: String,
    actions: Vec<String>,
    source_ips: Option<Vec<String>>,
    decision: String,
}

impl Exchange<'_> {
    pub(super) fn edit_users(&mut self) -> Handled {
        self.change_users(self.secret_body()?)
    }

    pub(super) fn show_accounts(&mut self) -> Handled {
        let json = to_json(&self.accounts().collect::<Vec<_>>());
        self.succeed(&json)
    }

    pub(super) fn put_plain_account(&mut self) -> Handled {
        let text = |key| self.frame.text(key).ok().map(String::from);
        let list = |key| text(key).map(|list| list.split(',').map(String::from).collect());
        if text("whiteRemoteAddress").is_some_and(|address| !address.trim().is_empty()) {
            return Err(Refusal::Unsupported(NO_WHITE_ADDRESSES.into()).into());
        }
        let account = PlainAccount {
            access_key: self.frame.text("accessKey")?.into(),
            secret_key: text("secretKey").map(Secret::from),
            white_remote_address: None,
            admin: self.frame.field("admin").map(|flag| flag.is_true()),
            default_topic_perm: text("defaultTopicPerm"),
            default_group_perm: text("defaultGroupPerm"),
            topic_perms: list("topicPerms"),
            group_perms: list("groupPerms"),
        };
        self.change_users(vec![account.to_edit().map_err(Refusal::Invalid)?])
    }

    pub(super) fn delete_plain_account(&mut self) -> Handled {
        self.change_users(vec![UserEdit::new(Intent::Delete, self.frame.text("accessKey")?)])
    }

    pub(super) fn show_plain_accounts(&mut self) -> Handled {
        let accounts: Vec<_> = self.accounts().map(PlainAccount::of).collect();
        self.succeed(&to_json(&json!({ "globalWhiteAddrs": [], "plainAccessConfigs": accounts })))
    }

    pub(super) fn show_accounts_version(&mut self) -> Handled {
        let version =
            json!({ "counter": self.cx.catalog.version(), "timestamp": self.cx.now.wall_ms });
        let (connection, head) = (&mut *self.connection, self.frame.head);
        if !head.is_oneway() {
            FrameWriter::new(connection.outbox.buffer(), head.reply(reply::SUCCESS))
                .text("version", version.to_string())
                .text("allAclFileVersion", json!({ "catalog": version }).to_string())
                .text("brokerName", self.cx.broker_name(connection.broker))
                .text("brokerAddr", connection.store_host.to_string())
                .text("clusterName", &self.cx.config.cluster_name)
                .end();
        }
        Ok(())
    }

    pub(super) fn put_white_addresses(&mut self) -> Handled {
        Err(Refusal::Unsupported(NO_WHITE_ADDRESSES.into()).into())
    }

    pub(super) fn put_user(&mut self) -> Handled {
        let UserInfo { password, user_type, user_status } = self.secret_body()?;
        let creates = self.frame.head.code == request::CREATE_USER;
        let intent = if creates { Intent::Create } else { Intent::Update };
        self.change_users(vec![UserEdit {
            secret: password.filter(|secret| !secret.expose().is_empty()),
            is_admin: either(user_type.as_deref(), "Super", "Normal")?,
            is_enabled: either(user_status.as_deref(), "enable", "disable")?,
            ..UserEdit::new(intent, self.frame.text("username")?)
        }])
    }

    pub(super) fn delete_user(&mut self) -> Handled {
        self.change_users(vec![UserEdit::new(Intent::Delete, self.frame.text("username")?)])
    }

    pub(super) fn show_users(&mut self) -> Handled {
        let info = |account: &Account| {
            json!({
                "username": account.name,
                "userType": if account.is_admin { "Super" } else { "Normal" },
                "userStatus": if account.is_enabled { "enable" } else { "disable" },
            })
        };
        let json = if self.frame.head.code == request::USER {
            to_json(&info(self.account(&self.frame.text("username")?)?))
        } else {
            let filter = self.frame.text("filter").unwrap_or_default();
            let shown = self.accounts().filter(|account| account.name.contains(&*filter));
            to_json(&shown.map(info).collect::<Vec<_>>())
        };
        self.succeed(&json)
    }

    /// An entry takes the place of all rules with its pattern.
    pub(super) fn put_acl(&mut self) -> Handled {
        let mut edit = UserEdit::new(Intent::Update, user_in(&self.frame.text("subject")?)?);
        for PolicyInfo { policy_type, entries } in self.body::<AclInfo>()?.policies {
            check_policy_type(policy_type.as_deref())?;
            for entry in entries {
                let rule = entry.to_rule()?;
                edit.revoke.push(Revoke::Pattern(rule.pattern.clone()));
                edit.add.push(rule);
            }
        }
        self.change_users(vec![edit])
    }

    pub(super) fn delete_acl(&mut self) -> Handled {
        check_policy_type(self.frame.text("policyType").ok().as_deref())?;
        let mut edit = UserEdit::new(Intent::Update, user_in(&self.frame.text("subject")?)?);
        edit.revoke.push(match self.frame.text("resource").unwrap_or_default().trim() {
            "" => Revoke::All,
            pattern => Revoke::Pattern(pattern.parse().map_err(Refusal::Invalid)?),
        });
        self.change_users(vec![edit])
    }

    pub(super) fn show_acls(&mut self) -> Handled {
        let filter = |key| self.frame.text(key).unwrap_or_default();
        let (subjects, resources) = (filter("subjectFilter"), filter("resourceFilter"));
        let info = |account: &Account| {
            let entries = account.rules.iter().map(EntryInfo::of);
            let entries = entries.filter(|entry| entry.resource.contains(&*resources)).collect();
            let policies = vec![PolicyInfo { policy_type: Some("Custom".into()), entries }];
            AclInfo { subject: Some(format!("User:{}", account.name)), policies }
        };
        let json = if self.frame.head.code == request::ACL {
            to_json(&info(self.account(user_in(&self.frame.text("subject")?)?)?))
        } else {
            let is_shown = |acl: &AclInfo| {
                acl.subject.as_ref().is_some_and(|subject| subject.contains(&*subjects))
                    && !acl.policies[0].entries.is_empty()
            };
            to_json(&self.accounts().map(info).filter(is_shown).collect::<Vec<_>>())
        };
        self.succeed(&json)
    }

    fn change_users(&mut self, edits: Vec<UserEdit>) -> Handled {
        edits.iter().for_each(|edit| self.connection.principal.audit(edit));
        self.edit(Edit::Users(edits))
    }

    fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.cx.catalog.users().values().map(|user| &user.account)
    }

    fn account(&self, name: &str) -> Result<&Account, Refusal> {
        let user = self.cx.catalog.users().get(name).map(|user| &user.account);
        user.ok_or_else(|| Refusal::Invalid(format!("there is no user {}", Quoted(name))))
    }

    /// The parser's own complaint could quote a secret.
    fn secret_body<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        serde_json::from_slice(self.frame.body).map_err(|error| {
            Refusal::Invalid(format!("the request's body is malformed at byte {}", error.column()))
        })
    }
}

impl EntryInfo {
    fn of(rule: &Rule) -> Self {
        Self {
            resource: rule.pattern.to_string(),
            actions: rule.actions.to_string().split(',').map(String::from).collect(),
            source_ips: Some(rule.sources.iter().map(ToString::to_string).collect()),
            decision: if rule.denies { "Deny" } else { "Allow" }.into(),
        }
    }

    fn to_rule(&self) -> Result<Rule, Refusal> {
        let sources = self.source_ips.iter().flatten().filter(|source| !source.trim().is_empty());
        let sources = sources.map(|source| parse_source(source)).collect::<Result<_, _>>();
        Ok(Rule {
            pattern: self.resource.parse().map_err(Refusal::Invalid)?,
            actions: self.actions.join(",").parse().map_err(Refusal::Invalid)?,
            denies: either(Some(&self.decision), "Deny", "Allow")?
                .ok_or(Refusal::Invalid("an entry needs a decision".into()))?,
            sources: sources.map_err(Refusal::Invalid)?,
        })
    }
}

fn user_in(subject: &str) -> Result<&str, Refusal> {
    match subject.split_once(':') {
        Some((kind, name)) if kind.eq_ignore_ascii_case("user") => Ok(name),
        _ => Err(Refusal::Invalid(format!("the subject {} is not User:NAME", Quoted(subject)))),
    }
}

fn check_policy_type(policy_type: Option<&str>) -> Result<(), Refusal> {
    if either(policy_type, "Default", "Custom")? == Some(true) {
        let advice = "there are no default policies; a rule for Topic:* or Group:* does the same";
        return Err(Refusal::Unsupported(advice.into()));
    }
    Ok(())
}

/// Which of two words was given, if any was.
fn either(word: Option<&str>, yes: &str, no: &str) -> Result<Option<bool>, Refusal> {
    match word.unwrap_or_default().trim() {
        "" => Ok(None),
        word if word.eq_ignore_ascii_case(yes) => Ok(Some(true)),
        word if word.eq_ignore_ascii_case(no) => Ok(Some(false)),
        word => Err(Refusal::Invalid(format!("{} is neither {yes} nor {no}", Quoted(word)))),
    }
}
