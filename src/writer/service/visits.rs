//! Deciding on a visit to a link that has a password, a click limit or a warning page, or to a link's preview.

use std::sync::Arc;

use tokio::task::block_in_place;

use super::auth::RateLimits;
use super::events::UrlSealer;
use super::links::HashPool;
use super::previews::{find_visited, preview_of};
use super::settings::{SettingsCache, SettingsSnapshot};
use crate::admission::{Admission, CallerId, Concurrency, Permit, Work};
use crate::clicks::is_person;
use crate::link::time::Time;
use crate::link::{Code, DomainId, PASSWORD_BYTES_MAX, PasswordHash};
use crate::routing::{Chosen, Visit, destination_for};
use crate::wire::api::LinkState;
use crate::wire::visit::{Intent, VisitAnswer, VisitRequest};
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::model::{LinkId, StoredLink};
use crate::writer::store::{Store, StoreError};

/// Half of the connections that visits share. More would only wait for the link's row, and keep other links waiting.
const QUERIES_PER_LINK: Concurrency = Concurrency { small_creates: 0, others: 2 };

pub struct VisitService {
    store: Store,
    settings: Arc<SettingsCache>,
    limits: Arc<RateLimits>,
    links: Admission,
    passwords: HashPool,
    sealer: Arc<UrlSealer>,
}

/// After a restore, the database may lack a password or used clicks that only the edges know of.
fn awaiting_recovery() -> ServiceError {
    ServiceError::unavailable("an edge has changes that the database lacks; an admin should run `carom edges`")
}

impl VisitService {
    pub fn new(store: Store, settings: Arc<SettingsCache>, limits: Arc<RateLimits>, sealer: Arc<UrlSealer>) -> Self {
        let links = Admission::new(QUERIES_PER_LINK, QUERIES_PER_LINK);
        Self { store, settings, limits, links, passwords: HashPool::default(), sealer }
    }

    pub async fn decide(&self, visit: VisitRequest) -> Result<VisitAnswer, ServiceError> {
        let snapshot = self.settings.get_with_domains([visit.domain.as_deref()]).await?;
        snapshot.check_not_paused().map_err(|_| awaiting_recovery())?;
        let domain = snapshot.domain_of_links(visit.domain.as_deref())?;
        if let Some(code) = &visit.previewed_code
            && let Some(answer) = self.preview(&snapshot, domain, code, &visit).await?
        {
            return Ok(answer);
        }
        let id = (domain, Code::parse(&visit.code).map_err(|cause| ServiceError::field("code", cause))?);

        let link = self.read(&id, &visit).await?;
        if let Some(answer) = answer_if_closed(&link) {
            return Ok(answer);
        }

        let options = &link.content.options;
        let refusal = match (&visit.intent, &options.password_hash) {
            (Intent::Look | Intent::Open, _) if link.content.warned => {
                Some(VisitAnswer::Warn(preview_of(&snapshot, &link)))
            }
            // The warning's form has no field for the password.
            (Intent::Submit { password }, Some(_)) if link.content.warned && password.is_empty() => {
                Some(ask_for_password(&snapshot, &id, &visit))
            }
            (Intent::Submit { password }, Some(hash)) => self.check_password(&id, &visit, password, hash).await?,
            (_, Some(_)) => Some(ask_for_password(&snapshot, &id, &visit)),
            // The edge asked for another reason, or has yet to learn that the guard has been removed.
            (_, None) if options.max_clicks.is_none() => None,
            (Intent::Look, None) => Some(VisitAnswer::AskToContinue),
            (Intent::Open, None) if !block_in_place(|| is_person(&visit.user_agent)) => {
                Some(VisitAnswer::AskToContinue)
            }
            (Intent::Open | Intent::Submit { .. }, None) => None,
        };
        if let Some(refusal) = refusal {
            return Ok(refusal);
        }

        // This comes first, so that a path which the link refuses uses no click.
        let Some(Chosen { location, destination }) = destination(&link, &visit) else {
            return Ok(VisitAnswer::NoDestination);
        };
        if options.max_clicks.is_some() {
            let _turn = self.wait_for_turn(&id).await?;
            if !self.store.use_click(&id).await? {
                return Ok(expired(&link));
            }
        }

        // A 307 would send the password on to the destination.
        let status = if matches!(visit.intent, Intent::Submit { .. }) { 303 } else { options.redirect_status.number() };
        Ok(VisitAnswer::Admitted { sealed_location: self.sealer.seal(&location), location, status, destination })
    }

    /// `None` if no link has the code, and the prefix above it should answer.
    async fn preview(
        &self,
        snapshot: &SettingsSnapshot,
        domain: DomainId,
        code: &str,
        visit: &VisitRequest,
    ) -> Result<Option<VisitAnswer>, ServiceError> {
        let charged = self.limits.charge_anonymous_request(visit.address).await;
        if let Err(ServiceError { kind: ErrorKind::RateLimited { retry_after_seconds }, .. }) = charged {
            return Ok(Some(VisitAnswer::TooManyPreviews { retry_after_seconds }));
        }

        let Some(link) = find_visited(&self.store, snapshot, domain, code).await? else {
            return Ok(visit.extra_path.is_none().then_some(VisitAnswer::NoDestination));
        };
        Ok(Some(match answer_if_closed(&link) {
            None | Some(VisitAnswer::Expired { .. }) => VisitAnswer::Preview(preview_of(snapshot, &link)),
            Some(answer) => answer,
        }))
    }

    async fn wait_for_turn(&self, (domain, code): &LinkId) -> Result<Permit, ServiceError> {
        let link = CallerId::link(*domain, code.as_str().as_bytes());
        let turn = self.links.admit(link, Work::Other { body_bytes: 0 }).await;
        turn.map_err(|_| ServiceError::unavailable("the link has too many visitors at once"))
    }

    /// Fails if the database has an older version of the link than the edge has.
    async fn read(&self, id: &LinkId, visit: &VisitRequest) -> Result<StoredLink, ServiceError> {
        let _turn = self.wait_for_turn(id).await?;
        match self.store.visited_link(id).await? {
            Some((link, changed_at)) if visit.changed_at_ms <= Some(changed_at.unix_ms() as u64) => Ok(link),
            _ => Err(awaiting_recovery()),
        }
    }

    /// `None` if the password is right.
    async fn check_password(
        &self,
        id: &LinkId,
        visit: &VisitRequest,
        password: &str,
        hash: &PasswordHash,
    ) -> Result<Option<VisitAnswer>, ServiceError> {
        if password.is_empty() || password.len() > PASSWORD_BYTES_MAX {
            return Ok(Some(VisitAnswer::WrongPassword));
        }

        // An attempt is charged before the check, so that guesses sent at once cannot pass the limit. An address has
        // one attempt in progress, so a crowd behind it that knows the password never runs out.
        let checking = async {
            let turn = self.passwords.wait_for_turn(CallerId::anonymous(visit.address)).await?;
            self.limits.charge_password_attempt(id, visit.address).await?;
            let (password, hash) = (password.to_owned(), hash.clone());
            self.passwords.run(turn, move || hash.matches(&password)).await
        };
        match checking.await {
            Ok(true) => {
                self.limits.refund_password_attempt(id, visit.address);
                Ok(None)
            }
            Ok(false) => Ok(Some(VisitAnswer::WrongPassword)),
            Err(ServiceError { kind: ErrorKind::RateLimited { retry_after_seconds }, .. }) => {
                Ok(Some(VisitAnswer::TooManyAttempts { retry_after_seconds }))
            }
            Err(error) => Err(error),
        }
    }

    /// Puts the used clicks of a batch of links into the feed, so that recovery after a restore finds them on the edges.
    /// Returns whether more links may be left.
    pub async fn publish_used_clicks(&self) -> Result<bool, StoreError> {
        self.store.publish_used_clicks().await
    }
}

fn answer_if_closed(link: &StoredLink) -> Option<VisitAnswer> {
    match link.content.state(Time::now()) {
        LinkState::Active => None,
        LinkState::Scheduled => Some(VisitAnswer::NotFound),
        LinkState::Expired => Some(expired(link)),
        LinkState::Disabled | LinkState::Blocked | LinkState::DomainRemoved | LinkState::Deleted => {
            Some(VisitAnswer::Gone)
        }
    }
}

/// A suspected link is gone, or letting it expire would be a way round its warning.
fn expired(link: &StoredLink) -> VisitAnswer {
    let expired_url = link.content.options.expired_url.clone().filter(|_| !link.content.warned);
    expired_url.map_or(VisitAnswer::Gone, |location| VisitAnswer::Expired { location })
}

fn ask_for_password(snapshot: &SettingsSnapshot, (domain, code): &LinkId, visit: &VisitRequest) -> VisitAnswer {
    if !(visit.could_use_tls && snapshot.public_url.is_https()) {
        return VisitAnswer::AskForPassword;
    }

    let mut location = snapshot.short_url(*domain, code);
    if let Some(path) = &visit.extra_path {
        location = format!("{location}/{path}");
    }
    if !visit.query.is_empty() {
        location = format!("{location}?{}", visit.query);
    }
    VisitAnswer::UseHttps { location }
}

fn destination(link: &StoredLink, visit: &VisitRequest) -> Option<Chosen> {
    let visitor = Visit {
        user_agent: visit.user_agent.as_bytes(),
        accept_language: visit.accept_language.as_bytes(),
        country: visit.country,
        query: visit.query.as_bytes(),
        extra_path: visit.extra_path.as_deref().map(str::as_bytes),
    };
    destination_for(link.content.long_url.as_deref()?, &link.content.options, &visitor)
}
