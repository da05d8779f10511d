//! Creating links.

use std::sync::Arc;

use tokio::task::block_in_place;

use super::group_commit::{CreateBatch, GroupCommitter};
use super::idempotency::{CreateResult, IdempotencyKey, ResponseReplayer, destinations_of, to_bulk_result};
use super::passwords::HashPool;
use super::validate::LinkValidator;
use crate::link::{DomainId, Schemes};
use crate::wire::api::{BulkResult, Link, NewLink};
use crate::writer::error::ServiceError;
use crate::writer::service::abuse::Screener;
use crate::writer::service::auth::{Caller, RateLimits, TokenSigner};
use crate::writer::service::settings::SettingsCache;

const INLINE_LINKS_MAX: usize = 16;

/// A result for each link of a request, in order.
enum Created {
    Now(Vec<CreateResult>),
    /// By an earlier request with the same idempotency key.
    Earlier(Vec<BulkResult>),
}

/// Validates, screens and stores new links.
pub struct LinkCreator {
    settings: Arc<SettingsCache>,
    schemes: Arc<Schemes>,
    limits: Arc<RateLimits>,
    screener: Arc<Screener>,
    committer: Arc<GroupCommitter>,
    replayer: ResponseReplayer,
    signer: TokenSigner,
    passwords: Arc<HashPool>,
}

impl LinkCreator {
    #[expect(clippy::too_many_arguments, reason = "each is a service that it calls")]
    pub fn new(
        settings: Arc<SettingsCache>,
        schemes: Arc<Schemes>,
        limits: Arc<RateLimits>,
        screener: Arc<Screener>,
        committer: Arc<GroupCommitter>,
        replayer: ResponseReplayer,
        signer: TokenSigner,
        passwords: Arc<HashPool>,
    ) -> Self {
        Self { settings, schemes, limits, screener, committer, replayer, signer, passwords }
    }

    async fn create(
        &self,
        caller: &Caller,
        mut links: Vec<Result<NewLink, ServiceError>>,
        mut idempotency: Option<IdempotencyKey>,
    ) -> Result<Created, ServiceError> {
        // This comes before the rate limit and validation: a retry was charged the first time, and must get the same
        // response whatever has changed since.
        let (mut destinations, mut is_charged) = (Vec::new(), false);
        if let Some(key) = &mut idempotency {
            if links.iter().flatten().any(|new| new.password.is_some()) {
                // Only a retry gets this slow hash for free.
                if !self.replayer.has_response(key).await? {
                    self.limits.charge_links(caller, links.len()).await?;
                    is_charged = true;
                }
                self.passwords.slow_digest(caller, key).await?;
            }
            destinations = links.iter().map(|new| new.as_ref().map(destinations_of).unwrap_or_default()).collect();
            if let Some(results) = self.replayer.replay(caller, key, &destinations).await? {
                return Ok(Created::Earlier(results));
            }
        }

        if let Some(host) = caller.own_host(&self.settings).await? {
            for new in links.iter_mut().flatten() {
                new.domain.get_or_insert_with(|| host.clone());
            }
        }
        let snapshot = self
            .settings
            .get_with_domains(links.iter().flatten().map(|new| new.domain.as_deref()).collect::<Vec<_>>())
            .await?;
        snapshot.check_not_paused()?;
        let maker = self.limits.maker_of(caller);
        caller.check_not_blocked(maker, &snapshot)?;
        if !is_charged {
            self.limits.charge_links(caller, links.len()).await?;
        }
        self.passwords.hash_all(caller, &mut links).await?;

        // Validating many links takes milliseconds, so other requests are moved off this thread meanwhile.
        let is_large = links.len() > INLINE_LINKS_MAX;
        let validator = LinkValidator { snapshot: &snapshot, schemes: &self.schemes, caller };
        let check_all = || links.into_iter().map(|new| validator.draft(new?)).collect();
        let mut items: Vec<_> = if is_large { block_in_place(check_all) } else { check_all() };
        for draft in items.iter_mut().flatten() {
            draft.content.maker = Some(maker);
        }
        let urls = Vec::from_iter(items.iter().flatten().map(|draft| Vec::from_iter(draft.content.destinations())));
        let verdicts = self.screener.screen(caller, &urls).await?;
        for (item, verdict) in items.iter_mut().filter(|item| item.is_ok()).zip(verdicts) {
            if let Err(error) = verdict {
                *item = Err(error);
            }
        }

        let batch = CreateBatch { idempotency: idempotency.clone(), ..CreateBatch::of(caller, items) };
        let results = if caller.is_admin() {
            self.committer.create_replacing_erased(batch).await?
        } else {
            self.committer.create_unless_stored(batch).await?
        };
        if let Some(results) = results {
            return Ok(Created::Now(results));
        }

        // Another request with the same idempotency key was committed first.
        let key = idempotency.expect("only a request with an idempotency key has a stored response");
        let expired = || {
            ServiceError::unavailable(
                "Idempotency-Key: the response that was stored for this key has just expired; try again",
            )
        };
        self.replayer.replay(caller, &key, &destinations).await?.map(Created::Earlier).ok_or_else(expired)
    }

    /// An anonymous caller's link comes with a manage token.
    pub async fn create_one(
        &self,
        caller: &Caller,
        new: NewLink,
        idempotency: Option<IdempotencyKey>,
    ) -> Result<Link, ServiceError> {
        let mut link = match self.create(caller, vec![Ok(new)], idempotency).await? {
            Created::Now(mut results) => results.remove(0)?,
            Created::Earlier(mut results) => match results.remove(0) {
                BulkResult::Link(link) => *link,
                BulkResult::Problem(_) => unreachable!("a response is stored only if it created a link"),
            },
        };

        if caller.key().is_none() {
            link.manage_token = Some(self.signer.sign(DomainId::DEFAULT, &link.short_code, link.created_at));
        }
        Ok(link)
    }

    /// Returns a result for each link, in order. A link that is an error already is reported in its place.
    pub async fn create_many(
        &self,
        caller: &Caller,
        links: Vec<Result<NewLink, ServiceError>>,
        idempotency: Option<IdempotencyKey>,
    ) -> Result<Vec<BulkResult>, ServiceError> {
        Ok(match self.create(caller, links, idempotency).await? {
            Created::Now(results) => results.into_iter().map(to_bulk_result).collect(),
            Created::Earlier(results) => results,
        })
    }
}
