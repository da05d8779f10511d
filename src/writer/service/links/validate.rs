//! Validating a link before it is stored, whether it is created, edited or imported. No I/O.

use crate::link::labels::TITLE_BYTES_MAX;
use crate::link::time::Time;
use crate::link::{
    Code, Destination, LinkOptions, NO_DESTINATION, Rule, Schemes, Variant, check_rules, check_split, labels,
};
use crate::wire::api::{LinkChange, NewLink};
use crate::writer::error::ServiceError;
use crate::writer::model::{CodeSpec, LinkContent, LinkDraft, Maker};
use crate::writer::service::auth::Caller;
use crate::writer::service::settings::SettingsSnapshot;

const GENERATED_LEN_MAX: usize = 16;

#[derive(Clone, Copy)]
pub struct LinkValidator<'a> {
    pub snapshot: &'a SettingsSnapshot,
    pub schemes: &'a Schemes,
    pub caller: &'a Caller,
}

impl LinkValidator<'_> {
    pub fn draft(&self, new: NewLink) -> Result<LinkDraft, ServiceError> {
        let options = new.options();
        let code = match (new.custom_alias, new.code_length.map(usize::try_from)) {
            (Some(alias), None) => CodeSpec::Alias(self.alias(&alias)?),
            (Some(_), Some(_)) => {
                return Err(ServiceError::field(
                    "code_length",
                    "this applies only to generated codes; give either code_length or custom_alias",
                ));
            }
            (None, None) => CodeSpec::Generated { len: Code::GENERATED_LEN },
            (None, Some(Ok(len @ Code::GENERATED_LEN..=GENERATED_LEN_MAX))) => CodeSpec::Generated { len },
            (None, Some(_)) => return Err(ServiceError::field("code_length", "the length must be from 7 to 16")),
        };
        let domain = self.snapshot.open_domain(new.domain.as_deref())?;
        self.caller.check_domain(domain, self.snapshot)?;
        let mut content = self.blank(matches!(code, CodeSpec::Alias(_)));
        if options.has_expired(content.created_at) {
            return Err(ServiceError::field("expires_at", "the time is in the past"));
        }
        let change = LinkChange {
            long_url: Some(new.long_url),
            title: Some(new.title),
            tags: new.tags,
            password: new.password.map(Some),
            ..LinkChange::of_options(options.into())
        };
        self.apply(self.check(change)?, &mut content)?;
        // Anonymous callers share an owner, so none of them has a link of their own to reuse.
        let may_reuse = self.caller.key().is_some();
        // Whoever asks for a link with a limit needs all of its clicks.
        let reuse = new.reuse == Some(true) && may_reuse && !content.options.is_guarded();
        Ok(LinkDraft { domain, code, content, reuse })
    }

    pub fn alias(&self, given: &str) -> Result<Code, ServiceError> {
        let alias = Code::parse_alias(given).map_err(|cause| ServiceError::field("custom_alias", cause))?;
        if alias.is_well_known() && !self.caller.is_admin() {
            let why = "paths under .well-known/ speak for the whole domain, so only an admin can make one a link";
            return Err(ServiceError::forbidden(format!("custom_alias: {why}")));
        }
        Ok(alias)
    }

    /// A new link of the caller's, with nothing set.
    pub fn blank(&self, is_alias: bool) -> LinkContent {
        LinkContent {
            owner: self.caller.owner(),
            maker: self.caller.key().map(|key| Maker::of_key(key.id)),
            is_alias,
            long_url: None,
            options: LinkOptions::default(),
            created_at: Time::now(),
            title: None,
            tags: Vec::new(),
            disabled: false,
            locked: false,
            blocked: false,
            warned: false,
            deleted: false,
            imported_clicks: 0,
            clicks_used: 0,
        }
    }

    /// Checks each field on its own, and gives it the form in which it is stored.
    pub fn check(&self, change: LinkChange) -> Result<ValidatedChange, ServiceError> {
        let title = |title: Option<String>| {
            labels::line(&title.unwrap_or_default(), TITLE_BYTES_MAX)
                .map_err(|cause| ServiceError::field("title", cause))
        };
        if change.password.as_ref().is_some_and(Option::is_some) {
            return Err(ServiceError::field("password", "a password cannot be set here"));
        }
        let expired_url = |url: Option<String>| url.map(|url| self.destination("expired_url", &url, true)).transpose();
        Ok(ValidatedChange(LinkChange {
            rules: change.rules.map(|rules| self.rules(rules)).transpose()?,
            split: change.split.map(|split| self.split(split)).transpose()?,
            expired_url: change.expired_url.map(expired_url).transpose()?,
            long_url: change.long_url.map(|given| self.destination_or_none("long_url", &given)).transpose()?,
            title: change.title.map(title).transpose()?,
            tags: change
                .tags
                .map(|tags| labels::tags(&tags).map_err(|cause| ServiceError::field("tags", cause)))
                .transpose()?,
            ..change
        }))
    }

    /// Like `check`. An unchanged destination is not validated again, so a block on it does not prevent other changes.
    pub fn check_edit(&self, change: LinkChange, link: &LinkContent) -> Result<ValidatedChange, ServiceError> {
        self.check(LinkChange {
            long_url: change.long_url.filter(|new| Some(new) != link.long_url.as_ref()),
            rules: change.rules.filter(|new| *new != link.options.rules),
            split: change.split.filter(|new| *new != link.options.split),
            expired_url: change.expired_url.filter(|new| *new != link.options.expired_url),
            ..change
        })
    }

    fn destination_or_none(&self, field: &'static str, given: &str) -> Result<String, ServiceError> {
        if given == NO_DESTINATION { Ok(given.into()) } else { self.destination(field, given, true) }
    }

    fn rules(&self, mut rules: Vec<Rule>) -> Result<Vec<Rule>, ServiceError> {
        check_rules(&rules).map_err(|cause| ServiceError::field("rules", cause))?;
        for (number, rule) in (1..).zip(&mut rules) {
            rule.url = self.destination_or_none("rules", &rule.url).map_err(|error| in_item(error, "rule", number))?;
        }
        Ok(rules)
    }

    fn split(&self, mut split: Vec<Variant>) -> Result<Vec<Variant>, ServiceError> {
        check_split(&split).map_err(|cause| ServiceError::field("split", cause))?;
        for (number, variant) in (1..).zip(&mut split) {
            variant.url =
                self.destination("split", &variant.url, true).map_err(|error| in_item(error, "destination", number))?;
        }
        Ok(split)
    }

    pub fn apply(&self, ValidatedChange(change): ValidatedChange, link: &mut LinkContent) -> Result<(), ServiceError> {
        let (is_admin, options) = (self.caller.is_admin(), change.options());
        if options.forward_path == Some(true) && !link.options.forward_path && self.caller.key().is_none() {
            return Err(ServiceError::forbidden("forward_path: only a caller with a key can make a prefix"));
        }

        let blocked_before = link.blocked.then(|| link.clone());
        link.long_url = change.long_url.or(link.long_url.take());
        link.options.apply(options);
        if blocked_before.is_some_and(|before| !before.destinations().eq(link.destinations())) {
            // Otherwise a phisher could point a link that is already in people's inboxes at a new host.
            if !is_admin {
                return Err(ServiceError::forbidden("the link is blocked, so only an admin can change where it leads"));
            }
            link.blocked = self.snapshot.blocklist.covers_link(link);
        }

        if let Some(disabled) = change.disabled {
            if link.locked && !is_admin && !disabled {
                return Err(ServiceError::forbidden("an admin has disabled the link, so only an admin can enable it"));
            }
            // A link that was recovered from an edge while it was disabled has lost its destination.
            if !disabled && link.long_url.is_none() {
                return Err(ServiceError::field("long_url", "the link has no destination, so give one to enable it"));
            }
            // An admin who disables someone else's link also locks it.
            let is_admin_override = is_admin && link.owner != self.caller.owner();
            link.locked = disabled && (link.locked || is_admin_override);
            link.disabled = disabled;
        }
        match change.locked {
            None => {}
            Some(_) if !is_admin => return Err(ServiceError::forbidden("only an admin can lock or unlock a link")),
            Some(true) if change.disabled == Some(false) => {
                return Err(ServiceError::field("locked", "a locked link is disabled, so it cannot also be enabled"));
            }
            Some(locked) => (link.locked, link.disabled) = (locked, link.disabled || locked),
        }
        link.title = change.title.unwrap_or(link.title.take());
        link.tags = change.tags.unwrap_or(std::mem::take(&mut link.tags));
        if link.options.expires_before_start() {
            return Err(ServiceError::field("starts_at", "the start must be before expires_at"));
        }
        link.options.check(link.long_url.as_deref()).map_err(|error| ServiceError::field(error.field, error.cause))
    }

    /// Brings back a deleted link. It must then pass the checks for loops and prefixes, as any edited link must.
    pub fn restore(&self, link: &mut LinkContent) -> Result<(), ServiceError> {
        if !link.deleted {
            return Err(ServiceError::conflict("the link is not deleted"));
        }
        if link.is_erased() {
            return Err(ServiceError::not_found("the link has been erased, so it cannot be restored"));
        }
        // A link that is disabled as well comes back disabled, with its lock.
        if link.locked && !link.disabled && !self.caller.is_admin() {
            return Err(ServiceError::forbidden("an admin has deleted the link, so only an admin can restore it"));
        }
        for (field, url) in link.destinations() {
            if let Some(reason) = url.parse().ok().and_then(|url| self.snapshot.blocklist.block_reason(&url)) {
                return Err(ServiceError::field(field, reason));
            }
        }

        (link.deleted, link.locked) = (false, link.locked && link.disabled);
        Ok(())
    }

    /// Validates a URL, and returns it as it will be served. `is_for_link` is false for a domain's front page or
    /// not-found URL.
    pub fn destination(&self, field: &'static str, given: &str, is_for_link: bool) -> Result<String, ServiceError> {
        let destination = Destination::parse(given, self.schemes).map_err(|cause| ServiceError::field(field, cause))?;
        let url = destination.url();
        // A key holder's link may lead to our own hosts. `loops` checks that when the link is stored.
        let may_be_ours = is_for_link && self.caller.key().is_some();
        if !may_be_ours && self.snapshot.may_redirect(url, self.caller.origin.request_host.as_ref(), is_for_link) {
            let why = "the URL is one of this server's own short links, which could make a loop; give the page that it leads to";
            return Err(ServiceError::redirect_loop(field, why));
        }
        if self.caller.key().is_none() && (!url.username().is_empty() || url.password().is_some()) {
            let why = "the URL has credentials before its host, which can disguise where it leads; remove them";
            return Err(ServiceError::field(field, why));
        }
        if let Some(reason) = self.snapshot.blocklist.block_reason(url) {
            return Err(ServiceError::field(field, reason));
        }
        Ok(destination.as_str().into())
    }
}

/// Makes the error of a list's field say which item it is about.
fn in_item(mut error: ServiceError, item: &str, number: usize) -> ServiceError {
    error.message = error.message.replacen(": ", &format!(": {item} {number}: "), 1);
    error
}

/// A change whose fields have each been validated.
pub struct ValidatedChange(LinkChange);

impl ValidatedChange {
    /// The URLs that the change sets, each with the name of its field.
    pub fn destinations(&self) -> Vec<(&'static str, String)> {
        let mut options = LinkOptions::default();
        options.apply(self.0.options());
        let urls = self.0.long_url.as_deref().map(|url| ("long_url", url)).into_iter().chain(options.urls());
        urls.filter(|(_, url)| *url != NO_DESTINATION).map(|(field, url)| (field, url.into())).collect()
    }
}
