//! The prefixes above a path. In Carom the longest match wins, but on some servers the first one does.

use std::io;

use crate::transfer::DiskMap;
use crate::transfer::import::matcher::{Reach, Route};
use crate::transfer::import::row::Row;

/// What the map holds about a prefix.
#[derive(Clone, Copy)]
enum Fact {
    /// The lowest rank among its rows for every visitor.
    RankForAll,
    /// The lowest rank among its rows with conditions.
    RankForSome,
    /// One of its links has `forward_path`.
    Forwards,
}

pub struct Prefixes(DiskMap);

fn key(fact: Fact, domain: Option<&str>, code: &str) -> Vec<u8> {
    format!("{} {}/{code}", fact as u8, domain.unwrap_or_default()).into_bytes()
}

impl Prefixes {
    pub fn new(rows: u64) -> io::Result<Self> {
        DiskMap::new(2 * rows).map(Self)
    }

    pub fn add(&mut self, route: &Route) -> io::Result<()> {
        let Some(rank) = route.rank.filter(|_| route.reach != Reach::Exact) else { return Ok(()) };
        let fact = if route.is_conditional() { Fact::RankForSome } else { Fact::RankForAll };
        let key = key(fact, route.domain.as_deref(), &route.code);
        self.0.update(&key, |lowest| lowest.unwrap_or(rank).min(rank)).map(drop)
    }

    /// Whether an earlier prefix took all of the row's requests. The row is then left out, so that it still does.
    pub fn overrides(&self, route: &Route, row: &mut Row) -> io::Result<bool> {
        let Some(rank) = route.rank else { return Ok(false) };
        if let Some(prefix) = self.find_above(route, Fact::RankForAll, |earlier| earlier < rank)? {
            row.leave_out_as_unreached(route, &format!("the rule for /{prefix} and the paths below it"));
            return Ok(true);
        }
        if row.links.is_ok() && self.find_above(route, Fact::RankForSome, |earlier| earlier < rank)?.is_some() {
            row.losses.push("an earlier prefix for some visitors (the order is not kept: the longer path wins)");
        }
        Ok(false)
    }

    pub fn note_forwarding(&mut self, route: &Route, row: &Row) -> io::Result<()> {
        if route.reach != Reach::Exact && row.links.iter().flatten().any(|link| link.forward_path && !link.disabled) {
            self.0.update(&key(Fact::Forwards, route.domain.as_deref(), &route.code), |_| 1)?;
        }
        Ok(())
    }

    /// Whether another link would redirect the route's path if that had no link of its own.
    pub fn is_forwarded(&self, route: &Route) -> io::Result<bool> {
        Ok(self.find_above(route, Fact::Forwards, |_| true)?.is_some())
    }

    /// The shortest prefix above the route's path whose `fact` passes `test`. A row with no host is for every host.
    fn find_above<'a>(&self, route: &'a Route, fact: Fact, test: impl Fn(u64) -> bool) -> io::Result<Option<&'a str>> {
        let ends = std::iter::once(0).chain(route.code.match_indices('/').map(|(index, _)| index));
        for prefix in ends.take_while(|&end| end <= crate::link::CODE_BYTES_MAX).map(|end| &route.code[..end]) {
            for domain in route.domain.as_deref().map(Some).into_iter().chain([None]) {
                if self.0.get(&key(fact, domain, prefix))?.is_some_and(&test) {
                    return Ok(Some(prefix));
                }
            }
        }
        Ok(None)
    }
}
