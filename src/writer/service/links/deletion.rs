//! Deleting, restoring and erasing one link.

use super::etag::{ETag, IfMatch};
use super::manage::{LinkService, unknown};
use super::prefixes;
use super::validate::LinkValidator;
use crate::wire::api::Link;
use crate::writer::error::{ErrorKind, ServiceError};
use crate::writer::model::LinkContent;
use crate::writer::service::auth::Caller;

impl LinkService {
    pub async fn delete(
        &self,
        caller: &Caller,
        domain: Option<&str>,
        code: &str,
        condition: &IfMatch,
    ) -> Result<(), ServiceError> {
        let (_, link) = self.find(caller, domain, code).await?;
        condition.check(&link.content)?;
        let delete = |content: &mut LinkContent| {
            caller.delete(content);
            Ok(())
        };
        self.rewrite(caller, link, condition, delete).await.map(drop)
    }

    /// Leaves only a tombstone of a live or a deleted link.
    pub async fn erase(
        &self,
        caller: &Caller,
        domain: Option<&str>,
        code: &str,
        condition: &IfMatch,
    ) -> Result<(), ServiceError> {
        let (_, link) = self.find_even_deleted(caller, domain, code).await?;
        if link.content.is_erased() {
            return Err(unknown(code));
        }
        condition.check(&link.content)?;
        let erase = |content: &mut LinkContent| {
            // Erasure would also wipe the history and the reports that show why the admin acted.
            if content.locked && !caller.is_admin() {
                return Err(ServiceError::forbidden(
                    "an admin has locked or deleted the link, so only an admin can erase it at once",
                ));
            }
            content.erase();
            Ok(())
        };
        self.rewrite(caller, link, condition, erase).await.map(drop)
    }

    pub async fn restore(
        &self,
        caller: &Caller,
        domain: Option<&str>,
        code: &str,
    ) -> Result<(Link, ETag), ServiceError> {
        let (snapshot, link) = self.find_even_deleted(caller, domain, code).await?;
        let validator = LinkValidator { snapshot: &snapshot, schemes: &self.schemes, caller };
        let mut restored = link.clone();
        validator.restore(&mut restored.content)?;
        self.limits.charge_links(caller, 1).await?;

        if restored.content.options.forward_path {
            prefixes::check_edit_before_lock(&self.store, &restored).await?;
        }
        let urls = Vec::from_iter(restored.content.destinations());
        for verdict in self.screener.screen(caller, &[urls]).await? {
            verdict?;
        }

        let link = self.store.with_clicks(link).await?;
        let link = self.rewrite(caller, link, &IfMatch::Any, |content| validator.restore(content)).await?;
        let tag = ETag::of(&link.content);
        Ok((snapshot.to_api_link(link), tag))
    }

    /// `None` unless the link is deleted and can be restored.
    pub async fn read_deleted(
        &self,
        caller: &Caller,
        domain: Option<&str>,
        code: &str,
    ) -> Result<Option<Link>, ServiceError> {
        let (snapshot, link) = self.find_even_deleted(caller, domain, code).await?;
        if link.restorable_until().is_none() {
            return Ok(None);
        }
        Ok(Some(snapshot.to_api_link(self.store.with_clicks(link).await?)))
    }

    /// Whether the code is that of an erased link which the caller could manage.
    pub async fn is_erased(&self, caller: &Caller, domain: Option<&str>, code: &str) -> Result<bool, ServiceError> {
        match self.find_even_deleted(caller, domain, code).await {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(false),
            found => found.map(|(_, link)| link.content.is_erased()),
        }
    }

    /// Whether the link is deleted, and was one that the caller could manage.
    pub async fn was_deleted(&self, caller: &Caller, domain: Option<&str>, code: &str) -> Result<bool, ServiceError> {
        match self.find_even_deleted(caller, domain, code).await {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(false),
            found => found.map(|(_, link)| link.content.deleted),
        }
    }
}
