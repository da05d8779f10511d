//! Which callers may use which operations.

use super::caller::{Caller, Identity};
use crate::wire::api::Role;
use crate::writer::error::{ErrorKind, ServiceError};

/// The callers that an operation is open to.
#[derive(Clone, Copy, Debug)]
pub enum Access {
    Admin,
    Edge,
    /// An admin or user key.
    Member,
    /// A member, or an anonymous caller if `--anonymous` is on.
    Creator,
    /// A member, or the bearer of a link's manage token.
    Manager,
    /// A member or a reader key. The operation must change nothing.
    Reader,
    /// A reader, a member, or the bearer of a link's manage token. The operation must change nothing.
    LinkReader,
}

pub struct AccessPolicy {
    pub allows_anonymous: bool,
}

impl AccessPolicy {
    pub fn check(&self, caller: &Caller, access: Access) -> Result<(), ServiceError> {
        let is_allowed = match (&caller.identity, access) {
            (Identity::Key(key), Access::Admin) => key.grant.role == Role::Admin,
            (Identity::Key(key), Access::Edge) => key.grant.role == Role::Edge,
            (Identity::Key(key), Access::Reader | Access::LinkReader) => key.grant.role != Role::Edge,
            (Identity::Key(key), _) => matches!(key.grant.role, Role::Admin | Role::User),
            (Identity::Anonymous, Access::Creator) => self.allows_anonymous,
            (Identity::Token(_), Access::Manager | Access::LinkReader) => true,
            _ => false,
        };
        if is_allowed {
            return Ok(());
        }

        let needed = match access {
            Access::Admin => "an admin key",
            Access::Edge => "an edge key",
            Access::Member | Access::Creator | Access::Manager => "an admin or user key",
            Access::Reader | Access::LinkReader => "an admin, user or reader key",
        };
        Err(match &caller.identity {
            Identity::Anonymous => missing_key(),
            Identity::Token(_) => ServiceError::forbidden(format!(
                "this request needs {needed}, and a manage token opens only its own link"
            )),
            Identity::Key(key) => ServiceError::forbidden(format!(
                "this request needs {needed}, and this key has the {} role",
                key.grant.role
            )),
        })
    }
}

pub fn missing_key() -> ServiceError {
    ServiceError::new(ErrorKind::Unauthenticated, "this request needs a key; send `Authorization: Bearer KEY`")
}
