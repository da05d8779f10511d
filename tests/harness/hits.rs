//! Dated clicks, sent as hits from a CDN's log.

use super::{Api, Value, json};

/// The traits of a visitor, by a number.
pub fn visitor(number: usize) -> String {
    let country = ["DE", "FR", "JP"][number % 3];
    format!("{country}\tphone\tChrome\tAndroid\tsite{}.example", number % 7)
}

/// A hit on the default domain, at a Unix time. Empty `traits` are a bot's.
pub fn hit(code: &str, at: i64, traits: &str) -> Value {
    json!({"mark": 0, "host": "", "code": code, "at": at, "traits": traits})
}

impl Api {
    /// The caller must be an admin.
    #[track_caller]
    pub fn send_hits(&self, hits: &[Value]) {
        for hits in hits.chunks(5000) {
            let counted = self.post("cdn-hits", json!({"id": rand::random::<u64>().to_string(), "hits": hits}));
            assert_eq!(counted.is(200).json()["counted"], hits.len());
        }
    }
}
