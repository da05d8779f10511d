//! Turning a list's pages in both directions.
//!
//! A cursor only leads onwards. So the query keeps a trail: the cursors of the pages before this one.

use maud::{Markup, html};

use super::fields::url_with_query;
use super::request::ConsoleRequest;

/// Someone who goes back further than the trail reaches arrives at the first page.
const TRAIL_BYTES_MAX: usize = 1000;
const SEPARATOR: &str = " ";

/// The names of the query's parameters for one list.
pub struct Pager {
    pub cursor: &'static str,
    pub trail: &'static str,
}

/// For a page's only list, or its first.
pub const PAGER: Pager = Pager { cursor: "cursor", trail: "trail" };

impl Pager {
    /// The page that is reached through `cursors`, with the rest of this request's query.
    fn url(&self, request: &ConsoleRequest, cursors: &[&str]) -> String {
        let mut earlier = &cursors[..cursors.len().saturating_sub(1)];
        while earlier.iter().map(|cursor| cursor.len() + SEPARATOR.len()).sum::<usize>() > TRAIL_BYTES_MAX {
            earlier = &earlier[1..];
        }
        let trail = earlier.join(SEPARATOR);

        let given = request.query.0.iter().map(|(name, value)| (name.as_str(), Some(value.as_str())));
        let kept = given.filter(|(name, _)| *name != self.cursor && *name != self.trail);
        let position =
            [(self.cursor, cursors.last().copied()), (self.trail, (!trail.is_empty()).then_some(trail.as_str()))];
        url_with_query(request.parts.uri.path(), kept.chain(position))
    }

    /// Empty if the list has only one page.
    pub fn links(&self, request: &ConsoleRequest, next_cursor: Option<&str>) -> Markup {
        let cursor = request.query.get(self.cursor);
        let trail = request.query.get(self.trail).filter(|trail| trail.len() <= TRAIL_BYTES_MAX);
        let trail = Vec::from_iter(trail.into_iter().flat_map(|trail| trail.split(SEPARATOR)));
        html! {
            @if cursor.or(next_cursor).is_some() {
                nav.pager aria-label="Pages" {
                    @if !trail.is_empty() { a.button.quiet href=(self.url(request, &[])) { "First" } }
                    @if cursor.is_some() { a.button.quiet rel="prev" href=(self.url(request, &trail)) { "Previous" } }
                    @if let Some(next) = next_cursor {
                        a.button.quiet rel="next" href=(self.url(request, &[&trail[..], cursor.as_slice(), &[next]].concat())) { "Next" }
                    }
                }
            }
        }
    }
}
