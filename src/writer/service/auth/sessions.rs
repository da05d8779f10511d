//! Console sessions, and the one-time sign-in links that begin them.

use std::sync::Arc;
use std::time::Duration;

use super::keys::{KeyService, generate, hash};
use crate::config::{ManagementHost, Secret};
use crate::wire::api::LoginLink;
use crate::writer::error::ServiceError;
use crate::writer::model::ActiveKey;
use crate::writer::service::settings::SettingsCache;
use crate::writer::store::{Store, StoreError};

pub const SESSION_LIFETIME: Duration = Duration::from_secs(14 * 24 * 3600);
const LOGIN_LINK_LIFETIME: Duration = Duration::from_secs(15 * 60);

/// Begins, looks up and ends sessions. The database holds only the hash of each secret.
pub struct SessionService {
    store: Store,
    settings: Arc<SettingsCache>,
    keys: Arc<KeyService>,
    management_host: ManagementHost,
}

impl SessionService {
    pub fn new(
        store: Store,
        settings: Arc<SettingsCache>,
        keys: Arc<KeyService>,
        management_host: ManagementHost,
    ) -> Self {
        Self { store, settings, keys, management_host }
    }

    pub async fn begin(&self, key: &ActiveKey) -> Result<Secret, ServiceError> {
        let secret = generate();
        self.store.add_session(&hash(secret.reveal()), key.id, false, SESSION_LIFETIME).await?;
        Ok(secret)
    }

    /// The key that a session acts as, or `None` if the session is unknown or has ended.
    pub async fn look_up(&self, secret: &str) -> Result<Option<ActiveKey>, StoreError> {
        Ok(self.store.session_key(&hash(secret)).await?.inspect(|key| self.keys.note_use(key, None)))
    }

    /// The name of the key's owner, for saying who is signed in.
    pub async fn owner_name(&self, key: &ActiveKey) -> Result<String, ServiceError> {
        Ok(self.store.names_of_owners(&[key.grant.owner]).await?.into_values().next().unwrap_or_default())
    }

    pub async fn end(&self, secret: &str) -> Result<(), ServiceError> {
        Ok(self.store.end_session(&hash(secret)).await?)
    }

    /// Exchanges a sign-in link for a session with this secret. It also succeeds if the link has just been exchanged
    /// for the same session, as happens when the form is sent twice.
    pub async fn redeem_login_link(&self, link: &str, session: &Secret) -> Result<(), ServiceError> {
        let session = hash(session.reveal());
        self.store.turn_link_into_session(&hash(link), &session, SESSION_LIFETIME).await?;
        if !self.store.has_session_for(&session, SESSION_LIFETIME - LOGIN_LINK_LIFETIME).await? {
            return Err(ServiceError::forbidden("that sign-in link has been used, or has expired"));
        }
        Ok(())
    }

    pub async fn login_link(&self, key: &ActiveKey) -> Result<LoginLink, ServiceError> {
        let (secret, mut url) = (generate(), self.settings.get().public_url.url().clone());
        match &self.management_host {
            ManagementHost::Any => {}
            ManagementHost::Only(host) => url.set_host(Some(host.as_str())).expect("it is a host"),
            ManagementHost::None => {
                return Err(ServiceError::conflict("there is no console, because --management-host is `none`"));
            }
        }
        self.store.add_session(&hash(secret.reveal()), key.id, true, LOGIN_LINK_LIFETIME).await?;
        Ok(LoginLink { url: format!("{}/-/sign-in?once={}", url.origin().ascii_serialization(), secret.reveal()) })
    }
}
