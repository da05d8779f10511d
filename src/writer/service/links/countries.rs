//! Warning of a country rule that can never match.

use crate::config::CommonSettings;
use crate::link::Rule;
use crate::wire::api::Link;
use crate::writer::store::Store;

const WARNING: &str = "a rule with a country will match nobody, because no edge knows its visitors' countries; start \
                       the edges with --geoip, or with --cdn and --trusted-proxy";

/// Knows whether any edge can tell a visitor's country.
pub struct CountrySources {
    store: Store,
    /// `carom serve` gives its edge and its writer the same settings.
    is_configured_here: bool,
}

impl CountrySources {
    pub fn new(store: Store, settings: &CommonSettings) -> Self {
        Self { store, is_configured_here: settings.knows_countries() }
    }

    pub fn are_needed_by(rules: &[Rule]) -> bool {
        rules.iter().any(|rule| !rule.conditions.country.is_empty())
    }

    /// The warning, if there is no source. The links are stored by now, so a failure to ask is not an error.
    pub async fn warning(&self) -> Option<String> {
        let has_source = self.is_configured_here || self.store.edges_know_countries().await.unwrap_or(true);
        (!has_source).then(|| WARNING.into())
    }

    /// Sets the warning of each link that needs it.
    pub async fn warn(&self, mut links: Vec<&mut Link>) {
        links.retain(|link| Self::are_needed_by(&link.rules));
        if !links.is_empty() {
            let warning = self.warning().await;
            for link in links {
                link.warning = link.warning.take().or(warning.clone());
            }
        }
    }
}
