//! Where a connection is in its current request.

use serde::{Deserialize, Serialize};

use crate::edge::shared::fetch::Source;
use crate::http::response::Persistence;

/// What a parked request waits for. It is a part of `ConnectionSnapshot`, whose layout must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    Feed,
    Writer,
    /// Never saved: a snapshot has `Feed` in its place.
    #[serde(skip)]
    Fetch(Source),
    /// A writer's decision on a visit. Never saved either.
    #[serde(skip)]
    Visit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Between requests, or reading a request's head.
    Head,
    /// Reading a body, which is kept whole only if the request is for the writer. Otherwise just enough is kept for
    /// the form of a link with a password.
    Body { keep: bool },
    /// The request has to wait, and the loop has not parked it yet.
    MustWait(Wait),
    /// The request is parked. The fields say how to write its response.
    Waiting { persistence: Persistence, with_body: bool },
    /// No more requests are read. `linger` is set if some input was left unhandled: closing at once would then reset
    /// the socket, and the client could lose the last response.
    Closing { linger: bool },
}
