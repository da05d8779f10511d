//! API keys and their owners.

use crate::link::DomainId;
use crate::link::time::Time;
use crate::wire::api::Role;

/// Links belong to an owner and not to a key, so that a key can be replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct OwnerId(pub i64);

impl OwnerId {
    pub const ANONYMOUS: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyId(pub i64);

/// What a key may do.
#[derive(Clone, Debug)]
pub struct Grant {
    pub role: Role,
    pub owner: OwnerId,
    pub rate: Option<u32>,
    pub quota: Option<u32>,
    pub domains: Option<Vec<DomainId>>,
    pub expires_at: Option<Time>,
}

/// A key that exists and has neither expired nor been revoked, without its secret.
#[derive(Clone, Debug)]
pub struct ActiveKey {
    pub id: KeyId,
    pub grant: Grant,
    pub last_used_at: Option<Time>,
}
