//! Changes to users, in terms that `gantry user` and both generations of `mqadmin` map to.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ADMINISTRATOR, Access, Account, Kind, Pattern, Rule, Secret, User, Users};
use crate::operation::{Quoted, Refusal};

const MAX_USERS: usize = 10_000;
/// Each request walks its user's rules.
const MAX_RULES: usize = 1000;
const MAX_SOURCES: usize = 64;
const MAX_NAME_BYTES: usize = 128;

/// A change to one user. What is `None` stays as it is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UserEdit {
    /// The user.
    pub name: String,
    /// Whether the user must exist, and will.
    pub intent: Intent,
    /// Required for a new user.
    pub secret: Option<Secret>,
    /// False for a new user unless given.
    pub is_admin: Option<bool>,
    /// True for a new user unless given.
    pub is_enabled: Option<bool>,
    /// The rules to drop, before any are added.
    pub revoke: Vec<Revoke>,
    /// The rules to add. Each takes its actions out of an opposite one with its pattern and sources.
    pub add: Vec<Rule>,
}

/// What a [`UserEdit`] expects to find.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Intent {
    /// No such user, or just what the edit makes: tools repeat a request for each broker name.
    Create,
    /// The user.
    Update,
    /// Either.
    Put,
    /// Either, and leaves no user.
    Delete,
}

/// Which of a user's rules to drop.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Revoke {
    /// Every rule.
    All,
    /// Those with just this pattern.
    Pattern(Pattern),
    /// Those that name a topic, or a group, in full.
    Named(Kind),
}

/// A user's new state, as it is logged. `None` once deleted.
pub(crate) type UserChange = (Arc<str>, Option<Arc<User>>);

/// What the edits change, if every one of them can be made.
pub(crate) fn changes_for(
    edits: &[UserEdit],
    before: &Users,
    access: &Access,
) -> Result<Vec<UserChange>, Refusal> {
    let mut after = before.clone();
    for edit in edits {
        let refusal = |problem| Refusal::Invalid(format!("user {}: {problem}", Quoted(&edit.name)));
        if edit.name == ADMINISTRATOR && access.admin_secret.is_some() {
            return Err(refusal("it is defined by --admin-secret-file".into()));
        }
        match edit.apply(after.get(&*edit.name).map(Arc::as_ref)).map_err(refusal)? {
            Some(user) => after.insert(user.account.name.clone(), Arc::new(user)),
            None => after.remove(&*edit.name),
        };
    }
    if after.len() > MAX_USERS {
        return Err(Refusal::Invalid(format!("there can be at most {MAX_USERS} users")));
    }
    let administers = |user: &Arc<User>| user.account.is_admin && user.account.is_enabled;
    // Deleting the last user is refused too, since that would open the broker to all.
    if access.admin_secret.is_none()
        && !access.allow_anonymous
        && after != *before
        && !after.values().any(administers)
    {
        return Err(Refusal::Invalid(
            "that would leave the broker without an administrator; add one first, or start the \
             broker with --admin-secret-file"
                .into(),
        ));
    }
    let changed = after.iter().filter(|(name, user)| before.get(*name) != Some(*user));
    let mut changes: Vec<_> = changed.map(|(name, it)| (name.clone(), Some(it.clone()))).collect();
    // Should a crash keep only the first few, nobody is locked out.
    changes.sort_by_key(|(_, user)| !user.as_ref().is_some_and(administers));
    let deleted = before.keys().filter(|name| !after.contains_key(*name));
    changes.extend(deleted.map(|name| (name.clone(), None)));
    Ok(changes)
}

impl UserEdit {
    /// An edit that changes nothing else.
    pub fn new(intent: Intent, name: impl Into<String>) -> Self {
        let (name, revoke, add) = (name.into(), Vec::new(), Vec::new());
        Self { name, intent, secret: None, is_admin: None, is_enabled: None, revoke, add }
    }

    fn apply(&self, current: Option<&User>) -> Result<Option<User>, String> {
        let mut user = match (self.intent, current) {
            (Intent::Delete, _) => return Ok(None),
            (_, Some(user)) => user.clone(),
            (Intent::Update, None) => return Err("there is no such user".into()),
            (_, None) => self.new_user()?,
        };
        user.secret = self.secret.clone().unwrap_or(user.secret);
        user.secret.check()?;
        let account = &mut user.account;
        account.is_admin = self.is_admin.unwrap_or(account.is_admin);
        account.is_enabled = self.is_enabled.unwrap_or(account.is_enabled);
        if self.revoke.len().max(self.add.len()) > 2 * MAX_RULES {
            return Err(format!("a user has at most {MAX_RULES} rules"));
        }
        account.rules.retain(|rule| !self.revoke.iter().any(|revoke| revoke.drops(rule)));
        self.add.iter().for_each(|rule| merge(&mut account.rules, rule));
        if account.rules.len() > MAX_RULES {
            return Err(format!("a user has at most {MAX_RULES} rules"));
        }
        if account.rules.iter().any(|rule| rule.sources.len() > MAX_SOURCES) {
            return Err(format!("a rule has at most {MAX_SOURCES} source addresses"));
        }
        if self.intent == Intent::Create && current.is_some_and(|current| *current != user) {
            return Err("it exists already".into());
        }
        Ok(Some(user))
    }

    fn new_user(&self) -> Result<User, String> {
        // gRPC's header has no room for a slash, a comma or a space, nor HTTP's for a colon.
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.@%|+".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&self.name.len()) || !self.name.bytes().all(plain) {
            return Err(format!("a name must be 1 to {MAX_NAME_BYTES} letters, digits or _-.@%|+"));
        }
        let name = self.name.as_str().into();
        Ok(User {
            account: Account { name, is_admin: false, is_enabled: true, rules: Vec::new() },
            secret: self.secret.clone().ok_or("a new user needs a secret")?,
        })
    }
}

/// What the audit log says, which is all but the secret.
impl fmt::Display for UserEdit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} the user {}", self.intent, Quoted(&self.name))?;
        self.secret.as_ref().map_or(Ok(()), |_| f.write_str("; set its secret"))?;
        self.is_admin.map_or(Ok(()), |flag| write!(f, "; administrator: {flag}"))?;
        self.is_enabled.map_or(Ok(()), |flag| write!(f, "; enabled: {flag}"))?;
        self.revoke.iter().take(MAX_RULES).try_for_each(|revoke| match revoke {
            Revoke::All => f.write_str("; revoke all"),
            Revoke::Pattern(pattern) => write!(f, "; revoke {pattern}"),
            Revoke::Named(kind) => write!(f, "; revoke each named {kind}"),
        })?;
        self.add.iter().take(MAX_RULES).try_for_each(|rule| write!(f, "; {rule}"))
    }
}

impl Revoke {
    fn drops(&self, Rule { pattern, .. }: &Rule) -> bool {
        match self {
            Self::All => true,
            Self::Pattern(revoked) => revoked == pattern,
            Self::Named(kind) => pattern.kind == Some(*kind) && !pattern.is_prefix,
        }
    }
}

fn merge(rules: &mut Vec<Rule>, new: &Rule) {
    let mut is_merged = false;
    for rule in rules.iter_mut().filter(|it| it.pattern == new.pattern && it.sources == new.sources)
    {
        if rule.denies == new.denies {
            (rule.actions, is_merged) = (rule.actions.with(new.actions), true);
        } else {
            rule.actions = rule.actions.without(new.actions);
        }
    }
    rules.extend((!is_merged).then(|| new.clone()));
    rules.retain(|rule| !rule.actions.is_empty());
}
