//! Reading and editing links.

use std::sync::Arc;

use super::edits::{Edit, Editor};
use super::etag::{ETag, IfMatch};
use super::passwords::HashPool;
use super::qr::QrImage;
use super::route::{LinkBelow, candidates, route_of};
use super::validate::LinkValidator;
use super::{prefixes, qr};
use crate::link::{Code, Destination, Schemes, quoted};
use crate::wire::api::{Link, LinkChange, QrQuery, Route, RouteQuery};
use crate::writer::error::ServiceError;
use crate::writer::model::{LinkContent, LinkId, StoredLink};
use crate::writer::service::abuse::Screener;
use crate::writer::service::auth::{Caller, Identity, RateLimits};
use crate::writer::service::settings::{SettingsCache, SettingsSnapshot};
use crate::writer::store::Store;

pub(super) fn unknown(code: &str) -> ServiceError {
    ServiceError::not_found(format!("there is no link with the code {}", quoted(code)))
}

/// Acts on existing links, for callers who may manage them.
pub struct LinkService {
    pub(super) store: Store,
    settings: Arc<SettingsCache>,
    pub(super) schemes: Arc<Schemes>,
    pub(super) limits: Arc<RateLimits>,
    pub(super) screener: Arc<Screener>,
    passwords: Arc<HashPool>,
}

impl LinkService {
    pub fn new(
        store: Store,
        settings: Arc<SettingsCache>,
        schemes: Arc<Schemes>,
        limits: Arc<RateLimits>,
        screener: Arc<Screener>,
        passwords: Arc<HashPool>,
    ) -> Self {
        Self { store, settings, schemes, limits, screener, passwords }
    }

    /// The id that the caller means. The link need not exist.
    pub async fn locate(
        &self,
        caller: &Caller,
        domain: Option<&str>,
        code: &str,
    ) -> Result<(Arc<SettingsSnapshot>, LinkId), ServiceError> {
        let own_host = caller.own_host(&self.settings).await?;
        let domain = domain.or(own_host.as_deref());
        let snapshot = self.settings.get_with_domains([domain]).await?;
        let id = (snapshot.domain_of_links(domain)?, Code::parse(code).map_err(|_| unknown(code))?);
        match &caller.identity {
            Identity::Token(token) if (token.domain, &token.code) != (id.0, &id.1) => Err(unknown(code)),
            _ => Ok((snapshot, id)),
        }
    }

    /// Someone else's link is reported as not found, so that nobody can learn which codes exist.
    pub async fn find(
        &self,
        caller: &Caller,
        domain: Option<&str>,
        code: &str,
    ) -> Result<(Arc<SettingsSnapshot>, StoredLink), ServiceError> {
        let (snapshot, link) = self.find_even_deleted(caller, domain, code).await?;
        if !link.content.deleted {
            return Ok((snapshot, link));
        }
        let mut error = unknown(code);
        if let Some(time) = link.restorable_until() {
            error.message += &format!("; it was deleted, and can be restored until {time:.0}");
        }
        Err(error)
    }

    /// Like `find`, but the link may be deleted or erased.
    pub async fn find_even_deleted(
        &self,
        caller: &Caller,
        domain: Option<&str>,
        code: &str,
    ) -> Result<(Arc<SettingsSnapshot>, StoredLink), ServiceError> {
        let (snapshot, id) = self.locate(caller, domain, code).await?;
        let link = self.store.links(&[id]).await?.pop().filter(|link| caller.may_manage_even_deleted(link));
        Ok((snapshot, link.ok_or_else(|| unknown(code))?))
    }

    pub async fn read(
        &self,
        caller: &Caller,
        domain: Option<&str>,
        code: &str,
        condition: &IfMatch,
    ) -> Result<(Link, ETag), ServiceError> {
        let (snapshot, link) = self.find(caller, domain, code).await?;
        condition.check(&link.content)?;

        let tag = ETag::of(&link.content);
        Ok((snapshot.to_api_link(self.store.with_clicks(link).await?), tag))
    }

    /// The name of the owner of a live or a deleted link.
    pub async fn owner_name(&self, caller: &Caller, domain: Option<&str>, code: &str) -> Result<String, ServiceError> {
        let (_, link) = self.find_even_deleted(caller, domain, code).await?;
        Ok(self.store.names_of_owners(&[link.content.owner]).await?.into_values().next().unwrap_or_default())
    }

    /// What a visitor would get from the link, or from a path below it.
    pub async fn route(&self, caller: &Caller, code: &str, visit: &RouteQuery) -> Result<Route, ServiceError> {
        let (snapshot, link) = self.find(caller, visit.domain.as_deref(), code).await?;
        let below = match &visit.path {
            Some(path) => self.link_below(caller, &snapshot, &link, path).await?,
            None => None,
        };
        route_of(&snapshot.to_api_link(link), below.as_ref(), visit)
    }

    /// The link that answers `path` in place of `above`, among those that the caller may manage.
    async fn link_below(
        &self,
        caller: &Caller,
        snapshot: &SettingsSnapshot,
        above: &StoredLink,
        path: &str,
    ) -> Result<Option<LinkBelow>, ServiceError> {
        let candidates = candidates(&above.code, path, snapshot.ignores_case(above.domain));
        let ids = Vec::from_iter(candidates.iter().map(|candidate| (above.domain, candidate.code.clone())));
        let stored = self.store.links(&ids).await?;

        for candidate in candidates {
            let Some(link) = stored.iter().find(|link| link.code == candidate.code).cloned() else { continue };
            if (candidate.is_exact || link.content.options.forward_path) && caller.may_manage_even_deleted(&link) {
                let (is_deleted, link) = (link.content.deleted, snapshot.to_api_link(link));
                return Ok(Some(LinkBelow { link, is_exact: candidate.is_exact, is_deleted }));
            }
        }
        Ok(None)
    }

    /// The link's short URL as a QR code.
    pub async fn qr_code(&self, caller: &Caller, code: &str, query: &QrQuery) -> Result<QrImage, ServiceError> {
        let (snapshot, link) = self.find(caller, query.domain.as_deref(), code).await?;
        let link = snapshot.to_api_link(link);
        qr::draw(&link.short_url, &link.short_code, query)
    }

    /// A destination in the form in which it would be stored, or `None` if it is invalid.
    pub fn normalize_destination(&self, given: &str) -> Option<String> {
        Destination::parse(given, &self.schemes).ok().map(|url| url.as_str().into())
    }

    pub async fn edit(
        &self,
        caller: &Caller,
        domain: Option<&str>,
        code: &str,
        mut change: LinkChange,
        condition: &IfMatch,
    ) -> Result<(Link, ETag), ServiceError> {
        let (snapshot, link) = self.find(caller, domain, code).await?;
        condition.check(&link.content)?;
        self.limits.charge_links(caller, 1).await?;
        self.check_prefix_before_lock(caller, &link, &change).await?;
        if let Some(Some(password)) = change.password.take_if(|password| password.is_some()) {
            change.password_hash = Some(Some(self.passwords.hash(caller, password, rand::random()).await?));
        }

        let validator = LinkValidator { snapshot: &snapshot, schemes: &self.schemes, caller };
        let change = validator.check_edit(change, &link.content)?;
        let urls = change.destinations();
        let urls = Vec::from_iter(urls.iter().map(|(field, url)| (*field, url.as_str())));
        for verdict in self.screener.screen(caller, &[urls]).await? {
            verdict?;
        }

        // The clicks are counted first, so that nothing can fail once the edit has been made.
        let link = self.store.with_clicks(link).await?;
        let link = self.rewrite(caller, link, condition, |content| validator.apply(change, content)).await?;
        let tag = ETag::of(&link.content);
        Ok((snapshot.to_api_link(link), tag))
    }

    async fn check_prefix_before_lock(
        &self,
        caller: &Caller,
        link: &StoredLink,
        change: &LinkChange,
    ) -> Result<(), ServiceError> {
        // A caller without a key is refused a prefix anyway.
        if caller.key().is_none() || !change.forward_path.unwrap_or(link.content.options.forward_path) {
            return Ok(());
        }

        let mut edited = link.clone();
        edited.content.options.forward_path = true;
        edited.content.disabled = change.disabled.unwrap_or(link.content.disabled);
        if prefixes::needs_prefix_check(Some(&link.content), &edited) {
            prefixes::check_edit_before_lock(&self.store, &edited).await?;
        }
        Ok(())
    }

    /// Reads the link again under the feed's lock, so that edits that race do not undo each other.
    pub(super) async fn rewrite(
        &self,
        caller: &Caller,
        seen: StoredLink,
        condition: &IfMatch,
        edit: impl FnOnce(&mut LinkContent) -> Result<(), ServiceError>,
    ) -> Result<StoredLink, ServiceError> {
        let mut transaction = self.store.begin_change().await?;
        let mut link = transaction
            .links(&[seen.id()])
            .await?
            .pop()
            .filter(|link| caller.may_manage_even_deleted(link) && (seen.content.deleted || !link.content.deleted))
            .ok_or_else(|| unknown(seen.code.as_str()))?;
        condition.check(&link.content)?;
        let before = link.content.clone();
        edit(&mut link.content)?;
        link.clicks = seen.clicks;
        link.count_clicks_as_used(before.options.max_clicks.is_some());
        let (snapshot, edit) = (self.settings.get(), Edit { before, link: link.clone() });
        Editor::new(&snapshot, caller).store(&mut transaction, &[edit]).await?.remove(0)?;
        transaction.commit().await?;
        Ok(link)
    }
}
