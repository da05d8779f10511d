//! Automatic certificates: which hosts get them, when they are ordered, and how they reach the edges.

mod distribution;
mod hosts;
mod issuer;
mod schedule;

pub use distribution::TlsDistribution;
pub use hosts::CertificateService;
pub use issuer::CertificateIssuer;
