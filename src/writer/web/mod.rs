//! What the API and the console share: listeners, middleware, extractors and the state that handlers receive.

pub mod admission;
pub mod authenticate;
pub mod callers;
pub mod extract;
pub mod form;
pub mod https_only;
pub mod listen;
pub mod management_host;
pub mod observe;
mod problem;
pub mod state;
