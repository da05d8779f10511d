//! The state that every handler and middleware receives.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::authenticate::Authenticator;
use crate::admission::Admission;
use crate::config::CommonSettings;
use crate::link::PublicUrl;
use crate::telemetry::trace::Tracer;
use crate::writer::metrics::Metrics;
use crate::writer::service::Services;

pub struct App {
    pub services: Arc<Services>,
    pub authenticator: Authenticator,
    pub admission: Arc<Admission>,
    pub config: CommonSettings,
    pub public_url: PublicUrl,
    pub has_yourls_api: bool,
    pub metrics: Metrics,
    pub tracer: Tracer,
    /// Set by SIGTERM. The writer still serves, but tells edges and load balancers to go elsewhere.
    pub is_draining: AtomicBool,
}

pub type State = axum::extract::State<Arc<App>>;
