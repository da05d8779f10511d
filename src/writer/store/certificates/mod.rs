//! Automatic certificates and the secrets of session tickets.

pub mod accounts;
pub mod distribution;
pub mod hosts;
pub mod orders;
