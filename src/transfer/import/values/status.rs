//! A status: some products give an HTTP status, and others a state.

use crate::link::{RedirectStatus, quoted};
use crate::transfer::import::format::Format;
use crate::transfer::import::row::{Losses, mark_given};
use crate::transfer::import::values::cells::count;
use crate::wire::api::{Line, LinkField};

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Redirect(RedirectStatus),
    Open,
    Closed,
}

impl Status {
    pub fn parse(text: &str, format: Format, losses: &mut Losses) -> Result<Self, String> {
        match (count(text), text.to_lowercase().as_str()) {
            (Ok(303), _) => {
                losses.push("the status 303 (302 is used)");
                Ok(Self::Redirect(RedirectStatus::Found))
            }
            // Bitly's archived and hidden links still redirect.
            (_, "archived" | "hidden") if format == Format::Bitly => Ok(Self::Open),
            (Ok(0 | 400..=499), _)
            | (_, "deleted" | "disabled" | "inactive" | "deactivated" | "blocked" | "banned" | "paused")
            | (_, "expired" | "draft" | "archived" | "hidden") => {
                losses.push("a state other than active (imported as disabled)");
                Ok(Self::Closed)
            }
            (Ok(1), _) | (_, "active" | "enabled" | "live" | "published") => Ok(Self::Open),
            (Ok(number), _) => Ok(Self::Redirect(RedirectStatus::try_from(number as i64)?)),
            (_, "permanent") => Ok(Self::Redirect(RedirectStatus::Moved)),
            (_, "temporary") => Ok(Self::Redirect(RedirectStatus::Found)),
            _ => Err(format!(
                "the status {} is not known; if the column means something else, give --column ignore=NAME",
                quoted(text)
            )),
        }
    }

    pub fn apply(self, link: &mut Line) {
        match self {
            Self::Redirect(status) => {
                link.redirect_status = link.redirect_status.or(Some(status));
                mark_given(link, LinkField::RedirectStatus);
            }
            Self::Open | Self::Closed => {
                link.disabled |= self == Self::Closed;
                mark_given(link, LinkField::Disabled);
            }
        }
    }
}
