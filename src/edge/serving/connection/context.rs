//! What all of a core's connections share.

use std::sync::Arc;

use rustls::ServerConfig;

use crate::edge::serving::buffers::Buffers;
use crate::edge::serving::handler::Handler;
use crate::edge::shared::stats::CoreStats;
use crate::edge::shared::{RunState, Shared};

pub struct Context {
    pub handler: Handler,
    pub buffers: Buffers,
    pub stats: Arc<CoreStats>,
    /// Responses to visitors in this turn of the loop.
    pub responded: u64,
    /// On a monotonic clock.
    pub now_ms: u64,
    pub run_state: RunState,
    pub tls: Arc<ServerConfig>,
}

impl Context {
    pub fn new(shared: Arc<Shared>, core: usize) -> Self {
        let stats = shared.cores[core].stats.clone();
        let tls = shared.tls.config();
        let mut handler = Handler::new(shared, core);
        handler.set_time(crate::link::time::Time::now().unix_ms());
        Self { handler, stats, responded: 0, buffers: Buffers::default(), now_ms: 0, run_state: RunState::Serving, tls }
    }
}
