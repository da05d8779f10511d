//! Selects links by domain and code, with a condition that Citus sends only to the shards of those codes.

use crate::link::DomainId;
use crate::writer::model::LinkId;
use crate::writer::store::postgres::Param;

/// An SQL condition whose parameters, `$1` to `$4`, are [`IdSet::params`]. With `domain_id = ANY`, Postgres would search
/// the index for every pair of a code and a domain.
pub const IS_IN_ID_SET: &str = "code = ANY ($1) AND domain_id BETWEEN $2 AND $3
    AND ($2 = $3 OR domain_id::text || '/' || code = ANY ($4))";

pub struct IdSet<'a> {
    codes: Vec<&'a str>,
    lowest_domain: i32,
    highest_domain: i32,
    /// Each id as `DOMAIN/CODE`. It is empty if all are on one domain.
    pairs: Vec<String>,
}

impl<'a> IdSet<'a> {
    pub fn new(ids: impl Iterator<Item = (DomainId, &'a str)> + Clone) -> Self {
        let domains = ids.clone().map(|(domain, _)| domain.0 as i32);
        let (lowest_domain, highest_domain) = (domains.clone().min().unwrap_or(0), domains.max().unwrap_or(0));

        let mut pairs = Vec::new();
        if lowest_domain != highest_domain {
            pairs.extend(ids.clone().map(|(domain, code)| format!("{}/{code}", domain.0)));
        }
        Self { codes: ids.map(|(_, code)| code).collect(), lowest_domain, highest_domain, pairs }
    }

    pub fn of(ids: &'a [LinkId]) -> Self {
        Self::new(ids.iter().map(|(domain, code)| (*domain, code.as_str())))
    }

    pub fn params(&self) -> [&dyn Param; 4] {
        [&self.codes, &self.lowest_domain, &self.highest_domain, &self.pairs]
    }
}
