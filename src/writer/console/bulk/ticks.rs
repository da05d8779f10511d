//! The tick boxes in the list of links, and the buttons that act on the ticked links.

use maud::{Markup, html};

use crate::link::readable_url;
use crate::wire::api::Link;
use crate::writer::console::fields::{Fields, url_with_query};
use crate::writer::console::request::ConsoleRequest;
use crate::writer::console::widgets::without_scheme;

const FORM_ID: &str = "ticked";
/// A form's fields are read into a map, so each box has a name of its own, which begins with this.
const BOX_PREFIX: &str = "tick:";
/// Marks the list's form, in which no ticks must never mean no filter.
pub const FROM_LIST_FIELD: &str = "from_list";

/// The short URL that a field stands for, as people read it, if the field is a tick box.
pub fn ticked_url(field: &str) -> Option<String> {
    field.strip_prefix(BOX_PREFIX).map(readable_url)
}

pub fn ticked_urls(form: &Fields) -> Vec<String> {
    form.0.keys().filter_map(|name| ticked_url(name)).collect()
}

pub fn tick_box(request: &ConsoleRequest, link: &Link) -> Markup {
    html! {
        @if request.may_edit() {
            input.tick type="checkbox" form=(FORM_ID) name={ (BOX_PREFIX) (link.short_url) }
                aria-label={ "Select " (without_scheme(&readable_url(&link.short_url))) };
        }
    }
}

/// The job's page leads back to `list_url`.
pub fn ticked_actions(request: &ConsoleRequest, list_url: &str) -> Markup {
    let are_deleted = request.query.get("state") == Some("deleted");
    let target = url_with_query("/-/bulk", [("back", list_url.split_once('?').map(|(_, query)| query))]);
    let by_filter =
        url_with_query("/-/bulk", ["search", "tag", "owner", "state"].map(|name| (name, request.query.get(name))));
    html! {
        @if request.may_edit() {
            form.actions.ticked id=(FORM_ID) method="post" action=(target) {
                input type="hidden" name=(FROM_LIST_FIELD) value="1";
                label.check { input type="checkbox" data-tick-all; "All on this page" }
                @if are_deleted {
                    button.quiet name="action" value="restore" { "Restore selected" }
                } @else {
                    button.quiet { "Edit selected" }
                    button.quiet name="action" value="delete" { "Delete selected" }
                }
                a href=(by_filter) { @if are_deleted { "Restore many by filter" } @else { "Change many by filter" } }
            }
        }
    }
}
