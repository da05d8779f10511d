//! Creating, reading, editing and deleting links, for whichever front end asks.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::Writer;
use super::caller::{Caller, Identity};
use super::commit::{Idempotency, Order};
use super::rules::Rules;
use super::site::Site;
use super::store::{Content, LinkId, StoredLink};
use crate::link::{Code, DomainId};
use crate::protocol::Problem;
use crate::protocol::api::{BulkResult, Link, LinkChange, NewLink};

impl Idempotency {
    /// A key belongs to an owner, or to an anonymous caller's address.
    pub fn new(caller: &Caller, key: &[u8], request: &[&[u8]]) -> Self {
        let scope = caller
            .key()
            .map_or_else(|| format!("at {}\n", caller.origin.address), |key| format!("by {}\n", key.grant.owner.0));
        Self {
            id: Sha256::new_with_prefix(scope).chain_update(key).finalize().into(),
            request_sha256: Sha256::digest(request.join(&b'\n')).into(),
        }
    }
}

fn unknown(code: &str) -> Problem {
    Problem::new(404, format!("there is no link with the code {code:.300?}"))
}

impl Writer {
    pub(super) fn rules<'a>(&'a self, site: &'a Site, caller: &'a Caller) -> Rules<'a> {
        Rules { site, schemes: &self.schemes, caller }
    }

    /// A result for each link, in order.
    pub(super) async fn create(
        &self,
        caller: &Caller,
        links: Vec<Result<NewLink, Problem>>,
        idempotency: Option<Idempotency>,
    ) -> Result<Vec<BulkResult>, Problem> {
        let site =
            self.site.knowing(links.iter().flatten().map(|new| new.domain.as_deref()).collect::<Vec<_>>()).await?;
        // A retry has been paid for already, and must get its answer whatever has happened since.
        let is_retry = if let Some(key) = &idempotency { self.store.has_answer(&key.id).await? } else { false };
        let mut items: Vec<_> = links.into_iter().map(|new| self.rules(&site, caller).draft(new?)).collect();
        if !is_retry {
            site.check_not_paused()?;
            self.limits.charge_links(caller, items.len())?;
            let urls: Vec<&str> =
                items.iter().flatten().filter_map(|draft| draft.content.long_url.as_deref()).collect();
            let verdicts = self.screen(caller, &urls).await?;
            for (item, verdict) in items.iter_mut().filter(|item| item.is_ok()).zip(verdicts) {
                verdict.unwrap_or_else(|problem| *item = Err(problem));
            }
            if items.iter().all(Result::is_err) {
                return Ok(items.into_iter().filter_map(Result::err).map(BulkResult::Problem).collect());
            }
        }
        let quota_key = caller.key().filter(|key| key.grant.quota.is_some()).map(|key| key.id);
        self.committer.create(Order { items, quota_key, idempotency }).await
    }

    pub(super) async fn create_one(
        &self,
        caller: &Caller,
        new: NewLink,
        idempotency: Option<Idempotency>,
    ) -> Result<Link, Problem> {
        match self.create(caller, vec![Ok(new)], idempotency).await?.remove(0) {
            BulkResult::Problem(problem) => Err(problem),
            BulkResult::Link(link) if caller.key().is_some() => Ok(*link),
            BulkResult::Link(link) => Ok(Link {
                manage_token: Some(self.signer.sign(DomainId::DEFAULT, &link.short_code, link.created_at)),
                ..*link
            }),
        }
    }

    async fn locate(&self, caller: &Caller, domain: Option<&str>, code: &str) -> Result<(Arc<Site>, LinkId), Problem> {
        let site = self.site.knowing([domain]).await?;
        let id = (site.domain(domain)?.domain.id, Code::parse(code).map_err(|_| unknown(code))?);
        match &caller.identity {
            Identity::Token(token) if (token.domain, &token.code) != (id.0, &id.1) => Err(unknown(code)),
            _ => Ok((site, id)),
        }
    }

    /// Someone else's link is unknown, so that nobody learns which codes exist.
    pub(super) async fn find(
        &self,
        caller: &Caller,
        domain: Option<&str>,
        code: &str,
    ) -> Result<(Arc<Site>, StoredLink), Problem> {
        let (site, id) = self.locate(caller, domain, code).await?;
        Ok((
            site,
            self.store.links(&[id]).await?.pop().filter(|link| caller.may_manage(link)).ok_or_else(|| unknown(code))?,
        ))
    }

    pub(super) async fn edit(
        &self,
        caller: &Caller,
        domain: Option<&str>,
        code: &str,
        change: LinkChange,
    ) -> Result<Link, Problem> {
        let (site, link) = self.find(caller, domain, code).await?;
        let rules = self.rules(&site, caller);
        // Sending a link's own destination back with other changes is no new use of it.
        let change = rules.check(LinkChange {
            long_url: change.long_url.filter(|new| Some(new) != link.content.long_url.as_ref()),
            ..change
        })?;
        self.limits.charge_links(caller, 1)?;
        self.screen(caller, change.long_url().as_slice()).await?.into_iter().try_for_each(|verdict| verdict)?;
        Ok(site.show(self.rewrite(caller, link, |content| rules.apply(change, content)).await?))
    }

    pub(super) async fn delete(&self, caller: &Caller, domain: Option<&str>, code: &str) -> Result<(), Problem> {
        let (_, link) = self.find(caller, domain, code).await?;
        let delete = |content: &mut Content| {
            content.deleted = true;
            Ok(())
        };
        self.rewrite(caller, link, delete).await.map(drop)
    }

    /// Reads the link again under the feed's lock, so that edits that race do not undo each other.
    async fn rewrite(
        &self,
        caller: &Caller,
        seen: StoredLink,
        edit: impl FnOnce(&mut Content) -> Result<(), Problem>,
    ) -> Result<StoredLink, Problem> {
        let mut change = self.store.begin_change().await?;
        let mut link = change
            .links(&[seen.id()])
            .await?
            .pop()
            .filter(|link| caller.may_manage(link))
            .ok_or_else(|| unknown(seen.code.as_str()))?;
        edit(&mut link.content)?;
        change.update_links(&[&link]).await?;
        change.commit().await?;
        Ok(link)
    }
}
