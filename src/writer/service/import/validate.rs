//! Getting lines ready to be stored: parsing and validating them, and creating their domains and owners.

use std::collections::HashMap;

use sha2::{Digest, Sha256};
use tokio::task::block_in_place;

use super::domains::import_domain;
use super::merge::{ValidatedLine, not_imported};
use crate::link::{Code, Schemes, quoted};
use crate::wire::api::{
    IMPORT_ROW_BYTES_MAX, ImportMode, ImportOutcome, Imported, Line, LinkChange, REQUEST_PASSWORDS_MAX,
};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::model::{LinkContent, OwnerId, StoredLink};
use crate::writer::service::auth::Caller;
use crate::writer::service::auth::keys::owner_name;
use crate::writer::service::domains::DomainService;
use crate::writer::service::json::parse_object;
use crate::writer::service::links::{HashPool, LinkValidator, RedirectChain};
use crate::writer::service::settings::SettingsSnapshot;
use crate::writer::store::Store;

/// Validates the lines of one request, and remembers the domains and owners that earlier lines have created.
pub struct LineValidator<'a> {
    pub store: &'a Store,
    pub domains: &'a DomainService,
    pub schemes: &'a Schemes,
    pub passwords: &'a HashPool,
    pub passwords_hashed: usize,
    /// The name that this installation puts in its own exports.
    pub origin: &'a str,
    pub caller: &'a Caller,
    pub mode: ImportMode,
    pub snapshot: SettingsSnapshot,
    /// The domain of a line that names none, if the key is limited to one.
    pub own_host: Option<String>,
    pub owners: HashMap<String, OwnerId>,
}

/// Lines that are stored together. A line that is yet to be stored has the result `Created` until then.
#[derive(Default)]
pub struct ImportBatch {
    pub results: Vec<Imported>,
    pub with_codes: Vec<ValidatedLine>,
    pub without_codes: Vec<ValidatedLine>,
    /// The indexes of a user's lines that had clicks or a time of creation.
    pub with_history: Vec<usize>,
}

/// Replaces the line's password, if it has one, with its hash.
pub async fn hash_password(
    pool: &HashPool,
    origin: &str,
    caller: &Caller,
    line: &mut Line,
) -> Result<(), ServiceError> {
    let Some(password) = line.password.take() else { return Ok(()) };
    if line.password_hash.is_some() {
        return Err(ServiceError::field("password", "give either password or password_hash"));
    }

    // The salt is the link's own but not random, so that importing the line again changes nothing.
    let link = serde_json::json!([origin, line.domain, line.short_code, line.long_url]);
    let salt = *Sha256::digest(link.to_string()).first_chunk().expect("SHA-256 has 32 bytes");
    line.password_hash = Some(pool.hash(caller, password, salt).await?);
    Ok(())
}

/// Takes out what would let a user forge reports, or pass a new link off as an old one. Returns whether there was any.
fn take_history(line: &mut Line) -> bool {
    // Used clicks can only close a link sooner, so they stay.
    line.clicks_used = line.clicks_used.or(line.max_clicks.and(line.click_count));
    line.generated = false;
    let (clicks, created_at) = (line.click_count.take(), line.created_at.take());
    clicks.is_some_and(|clicks| clicks > 0) || created_at.is_some()
}

impl LineValidator<'_> {
    /// Parsing and validating take milliseconds, so other requests are moved off this thread meanwhile.
    pub async fn validate(&mut self, lines: &[&[u8]]) -> Result<ImportBatch, ServiceError> {
        let lines: Vec<Result<Line, ServiceError>> =
            block_in_place(|| lines.iter().map(|json| self.parse(json)).collect());
        let (mut batch, mut links) = (ImportBatch::default(), Vec::new());
        for (index, line) in lines.into_iter().enumerate() {
            let outcome = match line {
                Ok(Line { register: Some(_), .. }) if !self.caller.is_admin() => {
                    Err(ServiceError::forbidden("register: only an admin can register a domain"))
                }
                Ok(Line { register: Some(domain), deleted, .. }) => {
                    // A domain applies only to the lines after it, so validate the earlier lines first.
                    self.check_all(std::mem::take(&mut links), &mut batch)?;
                    import_domain(self.domains, self.caller, &mut self.snapshot, domain, deleted, self.mode).await
                }
                Ok(Line { edge: Some(_), .. }) => Ok(ImportOutcome::Unchanged),
                Ok(mut line) => match self.prepare(&mut line).await {
                    Ok(owner) => {
                        if !self.caller.is_admin() && take_history(&mut line) {
                            batch.with_history.push(index);
                        }
                        links.push((index, line, owner));
                        Ok(ImportOutcome::Created)
                    }
                    Err(error) => Err(error),
                },
                Err(error) => Err(error),
            };
            batch.results.push(outcome.map(Imported::from).or_else(refuse)?);
        }
        block_in_place(|| self.check_all(links, &mut batch)).map(|()| batch)
    }

    fn parse(&self, json: &[u8]) -> Result<Line, ServiceError> {
        if json.len() > IMPORT_ROW_BYTES_MAX {
            return Err(ServiceError::invalid(format!("it is longer than {} KiB", IMPORT_ROW_BYTES_MAX / 1024)));
        }
        let mut line: Line = parse_object(json)?;
        if self.mode.overwrite {
            // A client may send the lines of an edge's table without the last one, which names the edge. Such lines are
            // recognised by their fields, and by creates being paused for an edge that is ahead.
            if self.snapshot.check_not_paused().is_err() && line.could_be_from_table() {
                line.complete_from_table();
            }
            line.keep_absent_fields(json);
        }
        Ok(line)
    }

    fn check_all(
        &self,
        links: Vec<(usize, Line, Option<OwnerId>)>,
        batch: &mut ImportBatch,
    ) -> Result<(), ServiceError> {
        for (index, line, owner) in links {
            let lines = if line.short_code.is_some() { &mut batch.with_codes } else { &mut batch.without_codes };
            match self.check(line, owner, index) {
                Ok(validated) => lines.push(validated),
                Err(error) => batch.results[index] = refuse(error)?,
            }
        }
        Ok(())
    }

    /// Replaces the line's password with its hash, and returns its owner.
    async fn prepare(&mut self, line: &mut Line) -> Result<Option<OwnerId>, ServiceError> {
        // In our own export, no domain means the default one.
        if line.domain.is_none() && line.origin.as_deref() != Some(self.origin) {
            line.domain.clone_from(&self.own_host);
        }
        if line.password.is_some() {
            self.passwords_hashed += 1;
            if self.passwords_hashed > REQUEST_PASSWORDS_MAX {
                let why = format!("a request may have at most {REQUEST_PASSWORDS_MAX} passwords; send this line again");
                return Err(ServiceError::field("password", why));
            }
        }
        hash_password(self.passwords, self.origin, self.caller, line).await?;
        self.owner(line.owner.as_deref()).await
    }

    async fn owner(&mut self, name: Option<&str>) -> Result<Option<OwnerId>, ServiceError> {
        let Self { store, mode, caller, owners: known, .. } = self;
        let Some(given) = name else { return Ok(None) };
        if !caller.is_admin() {
            // The map then holds only the user's own name, which is read once.
            if let Some(key) = caller.key().filter(|_| known.is_empty()) {
                known.extend(store.keys(Some(key.id)).await?.pop().map(|stored| (stored.owner, key.grant.owner)));
            }
            let why = format!("owner: {} is not you, and only an admin can import for someone else", quoted(given));
            return known.get(given).map(|&own| Some(own)).ok_or_else(|| ServiceError::forbidden(why));
        }
        if !known.contains_key(given) {
            let name = owner_name(given)?;
            let owner = if mode.dry_run {
                store.owner(&name).await?.unwrap_or(OwnerId(-1))
            } else {
                store.ensure_owner(&name).await?
            };
            known.insert(given.into(), owner);
        }
        Ok(Some(known[given]))
    }

    fn check(&self, line: Line, owner: Option<OwnerId>, index: usize) -> Result<ValidatedLine, ServiceError> {
        let Self { schemes, caller, snapshot, .. } = self;
        let validator = LinkValidator { snapshot, schemes, caller };
        // The links of a removed domain are imported too, in case the domain is added again.
        let removed = line
            .domain
            .as_deref()
            .and_then(|host| snapshot.find(&host.parse().ok()?))
            .filter(|found| found.domain.removed && caller.is_admin());
        let domain =
            removed.map_or_else(|| snapshot.open_domain(line.domain.as_deref()), |found| Ok(found.domain.id))?;

        let code = Code::parse(line.short_code.as_deref().unwrap_or("generated"))
            .map_err(|cause| ServiceError::field("short_code", cause))?;
        if line.deleted && line.short_code.is_none() {
            return Err(ServiceError::field("short_code", "the code is missing, and a deleted link needs one"));
        }
        let is_closed = line.deleted || line.disabled;
        if line.long_url.is_none() && !(is_closed && line.short_code.is_some()) {
            return Err(ServiceError::field("long_url", "the destination is missing"));
        }
        let imported_clicks = line.click_count.unwrap_or(0);
        if imported_clicks >= 1 << 53 {
            return Err(ServiceError::field("click_count", "the count is too large"));
        }

        let clicks_used = line.clicks_used.or(line.max_clicks.and(line.click_count)).unwrap_or(0);
        if clicks_used >= 1 << 53 {
            return Err(ServiceError::field("clicks_used", "the count is too large"));
        }

        let blank = validator.blank(!line.generated && line.short_code.is_some());
        let mut content = LinkContent {
            owner: owner.unwrap_or(blank.owner),
            created_at: line.created_at.unwrap_or(blank.created_at),
            ..blank
        };
        let options = line.options();
        content.options.forward_path = options.forward_path;
        if !line.deleted {
            let change = LinkChange {
                long_url: line.long_url,
                title: Some(line.title),
                tags: line.tags,
                password: line.password.map(Some),
                ..LinkChange::of_options(options.into())
            };
            validator.apply(validator.check(change)?, &mut content)?;
        }

        let keep = line.keep.unwrap_or_default();
        let options_change = Line::options_change(&keep, content.options.clone());

        // An export may hold a link on a CA's challenge path. It can never redirect, so it is imported as disabled.
        let is_ca_challenge = Code::is_ca_challenge(code.as_str().as_bytes());
        let may_loop = RedirectChain::of(&content, snapshot, caller.origin.request_host.as_ref()).is_some();
        let content = LinkContent {
            disabled: line.disabled || is_ca_challenge,
            locked: line.disabled && line.locked,
            deleted: line.deleted,
            imported_clicks,
            clicks_used,
            ..content
        };
        // An export does not say who disabled a link, so no later import may take it for its own doing.
        let is_edited = line.disabled && line.origin.is_some();
        Ok(ValidatedLine {
            index,
            may_loop,
            link: StoredLink { is_edited, ..StoredLink::new(domain, code, content) },
            has_created_at: line.created_at.is_some(),
            options_change,
            keep,
            locks: line.locked,
            has_owner: owner.is_some(),
            has_clicks_used: line.clicks_used.is_some(),
            has_foreign_clicks: line.click_count.is_some() && line.origin.as_deref() != Some(self.origin),
        })
    }
}

/// An error in a line refuses only that line. An error on our side fails the whole request.
fn refuse(error: ServiceError) -> Result<Imported, ServiceError> {
    if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::RateLimited { .. }) {
        Err(error)
    } else {
        Ok(not_imported(ImportOutcome::Refused, error.message))
    }
}
