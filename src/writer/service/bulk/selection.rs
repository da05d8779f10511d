//! Turning a caller's filter into the list of links that it selects.

use tokio::time::Instant;

use super::link_batch::refusal_detail;
use crate::link::labels::{self, TAG_BYTES_MAX};
use crate::link::{Code, DomainId, Host, bare_host, quoted, split_short_url};
use crate::wire::api::{
    BULK_CODES_MAX, BULK_MATCHED_MAX, BULK_UNMATCHED_CODES_MAX, BulkAction, BulkFilter, BulkLeftOut,
};
use crate::writer::error::ServiceError;
use crate::writer::model::{LinkId, OwnerId, Selection};
use crate::writer::service::auth::Caller;
use crate::writer::service::auth::keys::owner_name;
use crate::writer::service::settings::SettingsSnapshot;
use crate::writer::store::{Store, WINDOW_LINKS, Window};

/// The owner whose jobs the caller may see. `None` for an admin, who may see anyone's.
pub fn job_owner(caller: &Caller) -> Option<OwnerId> {
    (!caller.is_admin()).then(|| caller.owner())
}

/// An owner that exists. A misspelt name must not select nothing, or be handed links.
pub async fn named_owner(store: &Store, field: &'static str, name: &str) -> Result<OwnerId, ServiceError> {
    let unknown = || ServiceError::field(field, format!("nobody is named {}", quoted(name)));
    store.owner(&owner_name(name)?).await?.ok_or_else(unknown)
}

/// A host, and its port if the text has one.
pub fn host_and_port(field: &'static str, text: &str) -> Result<(Host, Option<u16>), ServiceError> {
    let text = text.trim();
    let host = text.parse().map_err(|cause| ServiceError::field(field, cause))?;
    let port = text[bare_host(text.as_bytes()).len()..].split_once(':').map(|(_, port)| port.parse());
    let port = port.transpose().map_err(|_| ServiceError::field(field, "the port is not valid"))?;
    Ok((host, port))
}

pub struct Selector<'a> {
    pub store: &'a Store,
    pub snapshot: &'a SettingsSnapshot,
    pub caller: &'a Caller,
    pub filter: &'a BulkFilter,
}

impl Selector<'_> {
    pub async fn resolve(&self, deleted: bool) -> Result<Selection, ServiceError> {
        let filter = self.filter;
        let owner = match filter.owner.as_deref() {
            // As in a single edit, an admin who names a link need not name its owner.
            None if self.caller.is_admin() && (filter.codes.is_some() || filter.job.is_some()) => None,
            None => Some(self.caller.owner()),
            Some(_) if !self.caller.is_admin() => {
                return Err(ServiceError::forbidden("owner: only an admin can select another owner's links"));
            }
            Some("*") => None,
            Some(name) => Some(named_owner(self.store, "owner", name).await?),
        };
        let narrowing = BulkFilter { owner: filter.owner.clone().filter(|_| owner.is_some()), ..filter.clone() };
        if narrowing == BulkFilter::default() {
            let why = "say which links, by tag, domain, destination_host or codes; to select every link, pass all";
            return Err(ServiceError::field("filter", why));
        }

        let tag = |given: &String| {
            let tag = labels::line(given, TAG_BYTES_MAX).and_then(|tag| tag.ok_or("the tag is empty".into()));
            tag.map_err(|cause| ServiceError::field("tag", cause))
        };
        let destination_host = |given: &String| match host_and_port("destination_host", given)? {
            (host, None) => Ok(host.to_string()),
            _ => Err(ServiceError::field("destination_host", "a filter takes a host without a port")),
        };
        // As in a single edit, a key reaches its owner's links beyond its own domains only by naming them.
        let domains = match &filter.domain {
            Some(name) => Some(vec![self.snapshot.domain_of_links(Some(name))?]),
            None if filter.codes.is_some() || filter.job.is_some() => None,
            None => self.caller.domains().map(Vec::from),
        };
        Ok(Selection {
            owner,
            domains,
            tag: filter.tag.as_ref().map(tag).transpose()?,
            destination_host: filter.destination_host.as_ref().map(destination_host).transpose()?,
            deleted,
        })
    }

    /// The `seq` of each link that matches, ascending, and what the filter leaves out.
    pub async fn select(
        &self,
        selection: &Selection,
        is_handover: bool,
        deadline: Instant,
    ) -> Result<(Vec<i64>, BulkLeftOut), ServiceError> {
        let named = self.named(selection).await?;
        let listed = self.listed(named.as_deref()).await?;
        let found = self.find(selection, listed.as_deref(), deadline).await?;

        let mut left_out = BulkLeftOut::default();
        for (code, seq) in self.filter.codes.iter().flatten().zip(named.into_iter().flatten()) {
            if seq.is_none_or(|seq| found.binary_search(&seq).is_err()) {
                left_out.code_count += 1;
                if left_out.codes.len() < BULK_UNMATCHED_CODES_MAX {
                    left_out.codes.push(refusal_detail(code));
                }
            }
        }
        // A deleted link is erased 30 days after its last change, so handing it over would put that off.
        if is_handover {
            let deleted = Selection { deleted: true, ..selection.clone() };
            left_out.deleted_links = self.find(&deleted, listed.as_deref(), deadline).await?.len() as u64;
        }
        Ok((found, left_out))
    }

    async fn find(
        &self,
        selection: &Selection,
        listed: Option<&[i64]>,
        deadline: Instant,
    ) -> Result<Vec<i64>, ServiceError> {
        let check_bounds = |found: &[i64]| {
            let why = if found.len() > BULK_MATCHED_MAX {
                format!("more than {BULK_MATCHED_MAX} links match; narrow the filter")
            } else if Instant::now() > deadline {
                "there are too many links to look through in one request; select them by owner, or by codes".into()
            } else {
                return Ok(());
            };
            Err(ServiceError::field("filter", why))
        };

        let mut found = Vec::new();
        if let Some(listed) = listed {
            for window in listed.chunks(WINDOW_LINKS) {
                found.extend(self.store.select_links(selection, Window::Among(window)).await?);
                check_bounds(&found)?;
            }
        } else {
            let mut unread = 0..self.store.last_seq().await?;
            while !unread.is_empty() {
                let until = self.store.window_end(selection, unread.clone()).await?;
                found.extend(self.store.select_links(selection, Window::Range { after: unread.start, until }).await?);
                unread.start = until;
                check_bounds(&found)?;
            }
        }
        found.sort_unstable();
        Ok(found)
    }

    /// The links that `codes` and `job` allow, or `None` if the filter has neither.
    async fn listed(&self, named: Option<&[Option<i64>]>) -> Result<Option<Vec<i64>>, ServiceError> {
        let mut listed = None;
        if let Some(id) = self.filter.job {
            let job = self.store.job(id, job_owner(self.caller)).await?.filter(|job| job.action != BulkAction::Import);
            job.ok_or_else(|| {
                ServiceError::field("job", format!("you have no edit, delete or restore with the id {id}"))
            })?;
            let mut seqs = self.store.changed_by_job(id).await?;
            seqs.sort_unstable();
            listed = Some(seqs);
        }

        let Some(named) = named else { return Ok(listed) };
        let mut seqs = Vec::from_iter(named.iter().flatten().copied());
        seqs.retain(|seq| listed.as_ref().is_none_or(|listed| listed.binary_search(seq).is_ok()));
        seqs.sort_unstable();
        seqs.dedup();
        Ok(Some(seqs))
    }

    /// For each of the filter's `codes`, the `seq` of the link that has it, whoever owns that.
    async fn named(&self, selection: &Selection) -> Result<Option<Vec<Option<i64>>>, ServiceError> {
        let Some(codes) = &self.filter.codes else { return Ok(None) };
        if codes.len() > BULK_CODES_MAX {
            return Err(ServiceError::field("codes", format!("a filter takes at most {BULK_CODES_MAX} codes")));
        }
        let domain = match selection.domains.as_deref().or(self.caller.domains()) {
            Some(&[only]) => only,
            _ => DomainId::DEFAULT,
        };
        let ids: Vec<LinkId> = codes.iter().map(|code| self.id_of(code, domain)).collect::<Result<_, _>>()?;
        let seqs = self.store.seqs_of(&ids).await?;
        Ok(Some(ids.iter().map(|id| seqs.get(id).copied()).collect()))
    }

    /// No code has `://`, so text that has it is a short URL.
    fn id_of(&self, given: &str, domain: DomainId) -> Result<LinkId, ServiceError> {
        let invalid = |cause: String| ServiceError::field("codes", format!("{}: {cause}", quoted(given)));
        let (domain, code) = if given.contains("://") {
            let (host, code) = split_short_url(given);
            let found = host.and_then(|host| self.snapshot.find(&host));
            (found.ok_or_else(|| invalid("this is not a short URL of this server".into()))?.domain.id, code)
        } else {
            (domain, given.into())
        };
        Ok((domain, Code::parse(&code).map_err(|cause| invalid(cause.to_string()))?))
    }
}
