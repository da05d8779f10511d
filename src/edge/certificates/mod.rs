//! Getting certificates, ticket secrets and the default host from the writers, on an edge that has a TLS listener.

mod disk;
mod follower;
mod status;

pub use follower::CertificateFollower;
pub use status::CertificateStatus;
