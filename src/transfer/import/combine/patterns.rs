//! The patterns that were refused, but came before other rows on the old server and took some of their requests.

use regex::Regex;

use crate::link::{Code, CodeError};
use crate::transfer::import::matcher::{Matcher, Pattern, Route};
use crate::transfer::import::row::Row;
use crate::transfer::import::values::patterns::literal_start;

/// Each row is compared with each pattern.
const PATTERNS_MAX: usize = 200;
const PATTERN_BYTES_MAX: usize = 4096;

const ORDER_LOSS: &str = "an earlier pattern that may match some of the same requests (the order is not kept)";
const PREFIX_LOSS: &str = "an earlier pattern for the same folder (only the exact path is imported; remove the \
                           pattern's row to import the prefix)";

struct CompiledPattern {
    pattern: Pattern,
    line: u64,
    regex: Option<Regex>,
    /// What every matching path begins with.
    start: String,
}

#[derive(Default)]
pub struct Patterns {
    compiled: Vec<CompiledPattern>,
    /// The lowest rank among the patterns that there was no room for.
    unchecked_rank: Option<u64>,
}

impl Patterns {
    pub fn add(&mut self, pattern: Pattern, line: u64) {
        if self.compiled.len() < PATTERNS_MAX && pattern.regex.len() <= PATTERN_BYTES_MAX {
            let (regex, start) = (pattern.compile(), literal_start(&pattern.regex));
            self.compiled.push(CompiledPattern { pattern, line, regex, start });
        } else {
            self.unchecked_rank = Some(self.unchecked_rank.unwrap_or(pattern.rank).min(pattern.rank));
        }
    }

    /// Whether an earlier pattern took the row's path, in which case the row is left out. If a pattern took some of
    /// the paths below, the row's link stops forwarding them.
    pub fn overrides(&self, route: &Route, row: &mut Row) -> bool {
        let (Some(rank), Matcher::Route(_), Ok([link])) = (route.rank, &row.matcher, row.links.as_deref_mut()) else {
            return false;
        };
        // The server refuses such a code, and matching takes time in proportion to its length.
        if matches!(Code::parse(&route.code), Err(CodeError::TooLong)) {
            return false;
        }
        let (path, folder) = (format!("/{}", route.code), format!("/{}/", route.code));
        row.losses.extend(self.unchecked_rank.filter(|&unchecked| unchecked < rank).map(|_| ORDER_LOSS));

        for CompiledPattern { pattern, line, regex, start } in &self.compiled {
            if pattern.rank >= rank || pattern.domain.is_some() && pattern.domain != route.domain {
                continue;
            }
            let is_match = regex.as_ref().map(|regex| regex.is_match(&path));
            if is_match == Some(true) && !pattern.is_conditional {
                row.leave_out_as_unreached(route, &format!("the pattern on line {line}"));
                return true;
            }

            let may_overlap = folder.starts_with(start);
            let names_folder = start.starts_with(&folder) || may_overlap && start.len() > 1 && start.ends_with('/');
            if link.forward_path && names_folder {
                link.forward_path = false;
                row.losses.push(PREFIX_LOSS);
            } else if may_overlap && (link.forward_path || is_match != Some(false)) {
                row.losses.push(ORDER_LOSS);
            }
        }
        false
    }
}
