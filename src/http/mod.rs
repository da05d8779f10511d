//! HTTP/1.1 as a state machine: bytes in, requests and bytes out. No I/O and no clock.

mod decoder;
mod forwarded;
mod head;
mod limits;
pub mod proxy_protocol;
pub mod public_page;
mod rejection;
pub mod response;
#[cfg(test)]
mod tests;

pub use decoder::{Decoder, Event};
pub use forwarded::{client_address, is_trusted};
pub use head::{Method, RequestHead, VisitorHeaders};
pub use limits::{BODY_BYTES_MAX, HEAD_BYTES_MAX, HEADERS_MAX};
pub use rejection::Rejection;
