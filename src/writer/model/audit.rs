//! Who made a change, and what the audit log keeps of it.

use serde::Serialize;
use serde_json::Value;

use super::key::{KeyId, OwnerId};
use super::link::{LinkContent, LinkId};
use crate::link::LinkOptions;
use crate::link::time::Time;
use crate::wire::api::{AuditAction, AuditActor, AuditSubject, AuditValues, HIDDEN_CREDENTIALS};

/// Who makes a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    Key(KeyId),
    /// The bearer of the link's manage token.
    ManageToken,
    Anonymous,
    /// A command that works directly on the database, such as `carom keys --database-url`.
    Command,
    /// A background job, with a name for people to read, such as "blocklist sweep".
    Job(&'static str),
}

impl Actor {
    pub const RECOVERY: Self = Self::Job("recovery after a restore");
}

/// An entry as the database has it.
pub struct StoredEntry {
    pub id: i64,
    pub time: Time,
    pub actor: AuditActor,
    pub subject: AuditSubject,
    /// Set if the subject is a link, and `name` otherwise.
    pub link: Option<LinkId>,
    pub name: Option<String>,
    pub owner: Option<OwnerId>,
    /// Set if the change handed the link to `owner`.
    pub previous_owner: Option<OwnerId>,
    pub change: AuditChange,
}

/// The fields that a change altered. No URL in them has credentials.
#[derive(Debug, PartialEq)]
pub struct AuditChange {
    pub action: AuditAction,
    pub before: Option<AuditValues>,
    pub after: Option<AuditValues>,
}

impl AuditChange {
    /// Compares two JSON objects, which must hold no secret. `None` stands for a subject that does not exist.
    pub fn between(before: Option<Value>, after: Option<Value>) -> Self {
        let action = match (&before, &after) {
            (None, Some(_)) => AuditAction::Created,
            (Some(_), None) => AuditAction::Deleted,
            _ => AuditAction::Updated,
        };
        let (old, new) = (before.unwrap_or_default(), after.unwrap_or_default());

        let mut diff = Diff::default();
        for name in [&old, &new].into_iter().filter_map(Value::as_object).flat_map(AuditValues::keys) {
            diff.field(name, &old[name], &new[name]);
        }
        Self {
            action,
            before: (action != AuditAction::Created).then_some(diff.before),
            after: (action != AuditAction::Deleted).then_some(diff.after),
        }
    }

    /// The fields of a new link that are not at their defaults.
    pub fn of_new_link(link: &LinkContent) -> Self {
        let blank = LinkContent {
            long_url: None,
            options: LinkOptions::default(),
            title: None,
            tags: Vec::new(),
            disabled: false,
            locked: false,
            blocked: false,
            warned: false,
            ..*link
        };
        Self { action: AuditAction::Created, before: None, after: Some(Diff::of_links(&blank, link).after) }
    }

    /// The owner is left out, because the log has columns for it.
    pub fn of_link(before: &LinkContent, after: &LinkContent) -> Self {
        if after.is_erased() && !before.is_erased() {
            return Self { action: AuditAction::Erased, before: None, after: None };
        }

        let mut diff = Diff::of_links(before, after);
        let action = match (before.deleted, after.deleted) {
            (false, true) => AuditAction::Deleted,
            (true, false) => AuditAction::Restored,
            _ => AuditAction::Updated,
        };
        // The entry says where the link led, so that people can tell which link it was.
        let destination = |link: &LinkContent| redact(link.long_url.clone().into());
        match action {
            AuditAction::Deleted => diff.before.insert("long_url".into(), destination(before)),
            AuditAction::Restored => diff.after.insert("long_url".into(), destination(after)),
            _ => None,
        };
        Self { action, before: Some(diff.before), after: Some(diff.after) }
    }

    pub fn is_empty(&self) -> bool {
        self.action == AuditAction::Updated && self.after.as_ref().is_none_or(AuditValues::is_empty)
    }
}

#[derive(Default)]
struct Diff {
    before: AuditValues,
    after: AuditValues,
}

impl Diff {
    fn field<T: PartialEq + Serialize>(&mut self, name: &str, before: &T, after: &T) {
        if before != after {
            let value = |value| redact(serde_json::to_value::<&T>(value).expect("a field is plain data"));
            self.before.insert(name.into(), value(before));
            self.after.insert(name.into(), value(after));
        }
    }

    fn of_links(before: &LinkContent, after: &LinkContent) -> Self {
        let mut diff = Self::default();
        diff.field("long_url", &before.long_url, &after.long_url);
        diff.field("title", &before.title, &after.title);
        diff.field("tags", &before.tags, &after.tags);
        diff.field("created_at", &before.created_at, &after.created_at);
        diff.field("disabled", &before.disabled, &after.disabled);
        diff.field("locked", &(before.locked && before.disabled), &(after.locked && after.disabled));
        diff.field("blocked", &before.blocked, &after.blocked);
        diff.field("has_warning_page", &before.warned, &after.warned);
        diff.field("deleted", &before.deleted, &after.deleted);

        // The pattern names every option, so a new one is not overlooked.
        let LinkOptions {
            redirect_status,
            forward_query,
            starts_at,
            expires_at,
            rules,
            split,
            forward_path,
            expired_url,
            password_hash,
            max_clicks,
        } = &after.options;
        let old = &before.options;
        diff.field("redirect_status", &old.redirect_status, redirect_status);
        diff.field("forward_query", &old.forward_query, forward_query);
        diff.field("starts_at", &old.starts_at, starts_at);
        diff.field("expires_at", &old.expires_at, expires_at);
        diff.field("rules", &old.rules, rules);
        diff.field("split", &old.split, split);
        diff.field("forward_path", &old.forward_path, forward_path);
        diff.field("expired_url", &old.expired_url, expired_url);
        diff.field("max_clicks", &old.max_clicks, max_clicks);
        diff.field("has_password", &old.password_hash.is_some(), &password_hash.is_some());
        if old.password_hash.is_some() && password_hash.is_some() && old.password_hash != *password_hash {
            diff.after.insert("password_changed".into(), true.into());
        }
        diff
    }
}

/// Hides the user name and password, if the text is a URL that has them.
pub fn without_credentials(text: String) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text };
    let authority = rest.split(['/', '?', '#', ' ']).next().unwrap_or_default();
    match authority.rfind('@') {
        Some(at) => format!("{scheme}://{HIDDEN_CREDENTIALS}{}", &rest[at + 1..]),
        None => text,
    }
}

fn redact(value: Value) -> Value {
    match value {
        Value::String(text) => without_credentials(text).into(),
        Value::Array(items) => items.into_iter().map(redact).collect(),
        Value::Object(fields) => fields.into_iter().map(|(name, value)| (name, redact(value))).collect(),
        other => other,
    }
}
