//! What every reader produces: a row of the file, with the links that it makes.

use strum::VariantArray;

use super::matcher::{DISABLED_RANK, Matcher, Route};
use super::source;
use crate::wire::api::{Line, LinkField};

/// Listed with a row's losses so that its line is named, although the whole row is imported.
pub const RULES_ONLY: &str =
    "no destination for visitors whom no rule matches (they are answered as for an unknown code)";

/// The most links that one row may make.
pub const ROW_LINKS_MAX: usize = 100;

pub(super) const PREFIX_LOSS: &str = "a prefix that does not add the rest of the path to its target's path, as when \
                                      all of a folder leads to one page (only the exact path is imported; the paths \
                                      below it no longer redirect)";
pub const PLACEHOLDER_LOSS: &str = "a refused row below a prefix (unless its path has a link already, it answers 410, so \
                                    that the prefix does not take it)";

/// A row's links, or why it has none.
pub(super) type Links = Result<Vec<Line>, String>;
/// The features of a row that Carom does not support, each described for the report.
pub(super) type Losses = Vec<&'static str>;
pub(super) type Sink<'a> = &'a mut dyn FnMut(Row) -> anyhow::Result<()>;

/// One record of a file.
#[derive(Debug)]
pub struct Row {
    pub line: u64,
    /// The row's text in the file, or enough of it for the user to find the row.
    pub text: String,
    /// Its links, or why it has none.
    pub links: Links,
    /// Some products keep a domain's front page among their links.
    pub front_page: Option<FrontPage>,
    /// The row's features that Carom does not support.
    pub losses: Losses,
    pub matcher: Matcher,
    /// The other rows that went into this row's link.
    pub merged: Vec<Row>,
}

#[derive(Debug)]
pub struct FrontPage {
    pub domain: Option<String>,
    pub url: String,
}

impl Row {
    /// `read` may note losses even if it fails.
    pub(super) fn new(line: u64, text: String, read: impl FnOnce(&mut Losses) -> Links) -> Self {
        Self::with_matcher(line, text, |losses, _| read(losses))
    }

    /// `read` may also set the matcher, even if it fails.
    pub(super) fn with_matcher(line: u64, text: String, read: impl FnOnce(&mut Losses, &mut Matcher) -> Links) -> Self {
        let (mut losses, mut matcher) = (Vec::new(), Matcher::Code);
        let links = read(&mut losses, &mut matcher);
        Self { line, text, links, front_page: None, losses, matcher, merged: Vec::new() }
    }

    /// For a row whose requests all went to `winner` on the old server.
    pub(super) fn leave_out_as_unreached(&mut self, route: &Route, winner: &str) {
        if route.rank == Some(DISABLED_RANK) {
            self.links = Ok(Vec::new());
            self.losses = vec!["a disabled redirect whose path an active one covers (left out)"];
        } else if self.links.is_ok() {
            self.links = Err(format!("{winner} comes first and takes all of this row's requests"));
            self.losses.clear();
        }
    }

    pub(super) fn too_long(line: u64, start: String) -> Self {
        Self::new(line, start, |_| Err(source::too_long()))
    }
}

pub(super) fn unsupported(what: &'static str, losses: &mut Losses) -> Links {
    losses.push(what);
    Err(format!("Carom cannot import {what}"))
}

/// A link with no field given by the file yet. A value that is set without `mark_given`, such as a format's
/// usual status, applies to a new link and overwrites nothing.
pub(super) fn blank_link() -> Line {
    Line { keep: Some(LinkField::VARIANTS.to_vec()), ..Line::default() }
}

/// Notes that the file gives the field, so that an overwrite sets it.
pub(super) fn mark_given(link: &mut Line, field: LinkField) {
    if let Some(keep) = &mut link.keep {
        keep.retain(|kept| *kept != field);
    }
}

pub(super) fn forward_path(link: &mut Line) {
    link.forward_path = true;
    mark_given(link, LinkField::ForwardPath);
}

pub(super) fn is_given(link: &Line, field: LinkField) -> bool {
    link.keep.as_ref().is_none_or(|keep| !keep.contains(&field))
}
