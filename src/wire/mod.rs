//! What is sent or stored in a versioned format: records, the feed, batches of clicks and the API's types. No I/O.

pub mod api;
pub mod clicks;
mod cursor;
pub mod event;
pub mod event_spool;
pub mod feed;
pub mod fetch;
mod guard;
mod problem;
mod provenance;
pub mod record;
mod role;
pub mod routing;
pub mod tls;
pub mod visit;

pub use cursor::{Cursor, FeedHead};
pub use guard::Guard;
pub use problem::Problem;
pub use provenance::Provenance;
pub use record::Record;

/// The endpoints that edges use. They lie outside `/api/v1/`, so an edge never forwards to them.
pub const FEED_PATH: &str = "/edge/v1/feed";
pub const ALIVE_PATH: &str = "/edge/v1/alive";
pub const CLICKS_PATH: &str = "/edge/v1/clicks";
pub const TLS_PATH: &str = "/edge/v1/tls";
/// Tells `carom serve` whether one of its own keys is still valid. It answers only on a Unix socket.
pub const KEY_CHECK_PATH: &str = "/edge/v1/key";

/// The edge's key, on a forwarded request. It makes the writer trust `CLIENT_HEADER` and `HOST_HEADER`, and grants
/// nothing else.
pub const EDGE_KEY_HEADER: &str = "carom-edge-key";
/// Set on the responses of a writer that is about to stop, so that edges switch writers before it closes connections.
pub const LEAVING_HEADER: &str = "carom-leaving";
/// The address from which the edge received a request.
pub const CLIENT_HEADER: &str = "carom-client";
/// The host that the client asked for.
pub const HOST_HEADER: &str = "carom-host";
/// Set on a forwarded request that reached the edge over a network without TLS, and not from a trusted proxy.
pub const EXPOSED_HEADER: &str = "carom-exposed";

/// Followed by a token, this is where a CA checks that Carom serves a host (RFC 8555, section 8.3).
pub const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";

/// A token is base64url, of at least 128 bits.
pub fn is_challenge_token(token: &[u8]) -> bool {
    (22..=255).contains(&token.len()) && token.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
}

/// Whether a path belongs to the API. Every other path that an edge forwards is a page of the console, or a CA's
/// challenge.
#[inline]
pub fn is_api_path(path: &[u8]) -> bool {
    path.starts_with(b"/api/v1/") || path == b"/yourls-api.php"
}
