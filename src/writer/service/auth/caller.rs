//! Who is calling, from where, and which links they may touch.

use std::net::IpAddr;

use super::tokens::ManageToken;
use crate::link::{DomainId, PublicUrl};
use crate::wire::api::Role;
use crate::writer::error::ServiceError;
use crate::writer::model::{ActiveKey, Actor, LinkContent, Maker, OwnerId, StoredLink};
use crate::writer::service::settings::{SettingsCache, SettingsSnapshot};

#[derive(Clone, Debug)]
pub struct RequestOrigin {
    pub address: IpAddr,
    /// The host that the client asked for.
    pub request_host: Option<PublicUrl>,
}

#[derive(Clone, Debug)]
pub enum Identity {
    Key(ActiveKey),
    /// The bearer of a manage token. Its signature is valid, but it has not yet been compared with the stored link.
    Token(ManageToken),
    Anonymous,
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub identity: Identity,
    pub origin: RequestOrigin,
}

impl Caller {
    pub fn key(&self) -> Option<&ActiveKey> {
        if let Identity::Key(holder) = &self.identity { Some(holder) } else { None }
    }

    pub fn is_admin(&self) -> bool {
        self.key().is_some_and(|key| key.grant.role == Role::Admin)
    }

    pub fn owner(&self) -> OwnerId {
        self.key().map_or(OwnerId::ANONYMOUS, |key| key.grant.owner)
    }

    pub fn actor(&self) -> Actor {
        match &self.identity {
            Identity::Key(key) => Actor::Key(key.id),
            Identity::Token(_) => Actor::ManageToken,
            Identity::Anonymous => Actor::Anonymous,
        }
    }

    pub fn is_reader(&self) -> bool {
        self.key().is_some_and(|key| key.grant.role == Role::Reader)
    }

    /// Whether the link is live and open to the caller. `Access` decides whether they may change it or only read it.
    pub fn may_manage(&self, link: &StoredLink) -> bool {
        !link.content.deleted && self.may_manage_even_deleted(link)
    }

    pub fn may_manage_even_deleted(&self, link: &StoredLink) -> bool {
        match &self.identity {
            Identity::Key(key) => self.is_admin() || key.grant.owner == link.content.owner,
            Identity::Token(token) => token.is_for(link),
            Identity::Anonymous => false,
        }
    }

    /// Marks a link as deleted. An admin who deletes someone else's link also locks it, so its owner cannot restore it.
    pub fn delete(&self, link: &mut LinkContent) {
        link.deleted = true;
        link.locked |= self.is_admin() && link.owner != self.owner();
        // A link without a destination has nothing to restore.
        if link.is_erased() {
            link.erase();
        }
    }

    /// The only domains on which the caller's key may create links, if it is limited.
    pub fn domains(&self) -> Option<&[DomainId]> {
        self.key()?.grant.domains.as_deref()
    }

    /// The host that the caller means by naming none, if its key is limited to one domain other than the default.
    pub async fn own_host(&self, settings: &SettingsCache) -> Result<Option<String>, ServiceError> {
        let Some(&[domain]) = self.domains() else { return Ok(None) };
        let mut snapshot = settings.get();
        if !snapshot.knows(domain) {
            snapshot = settings.refresh().await?;
        }
        Ok(snapshot.host(domain).map(Into::into))
    }

    /// Fails if an admin has blocked `maker`, which stands for this caller.
    pub fn check_not_blocked(&self, maker: Maker, snapshot: &SettingsSnapshot) -> Result<(), ServiceError> {
        if !snapshot.blocklist.covers_maker(maker) {
            return Ok(());
        }
        let whose = if self.key().is_some() { "this key" } else { "your network" };
        Err(ServiceError::forbidden(format!("an admin has blocked new links from {whose}")))
    }

    /// Fails unless the caller may create links on the domain. Without a key, only the default domain is allowed.
    pub fn check_domain(&self, domain: DomainId, snapshot: &SettingsSnapshot) -> Result<(), ServiceError> {
        match self.key().map_or(Some(&[DomainId::DEFAULT][..]), |key| key.grant.domains.as_deref()) {
            Some(allowed) if !allowed.contains(&domain) => {
                let hosts: Vec<&str> = allowed.iter().map(|&id| snapshot.host(id).unwrap_or("default")).collect();
                Err(ServiceError::forbidden(format!("domain: you may make links only on: {}", hosts.join(", "))))
            }
            _ => Ok(()),
        }
    }
}
