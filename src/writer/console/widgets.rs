//! The small pieces of markup that the pages share.

use maud::{Markup, html};
use rand::distr::{Alphanumeric, SampleString};

use super::fields::{NONCE_CHARS, NONCE_FIELD};
pub use super::form::{Form, alert, status_help};
use crate::link::readable_url;

/// A table's cell may break inside a word if it has a longer word than this, and is kept narrow.
const WORD_CHARS_MAX: usize = 20;
const SHORT_CELL_CHARS_MAX: usize = 60;

/// For a form that makes something, so that sending it twice makes only one. See `ConsoleRequest::submission`.
pub fn nonce() -> Markup {
    html! { input type="hidden" name=(NONCE_FIELD) value=(Alphanumeric.sample_string(&mut rand::rng(), NONCE_CHARS)); }
}

/// A button that asks again before it acts. The question pushes the page aside, and the button turns into Cancel.
pub fn confirm_button(label: &str, warning: &str, action: &str, subject: &str) -> Markup {
    html! {
        details.confirm {
            summary.button.quiet { span.when-closed { (label) } span.when-open { "Cancel" } }
            form method="post" {
                input type="hidden" name="subject" value=(subject);
                p { (warning) }
                button.danger name="action" value=(action) { "Yes, " (label.to_lowercase()) }
            }
        }
    }
}

pub fn copy_button(text: &str) -> Markup {
    html! { button type="button" data-copy=(text) aria-live="polite" { "Copy" } }
}

/// Whether a cell's text would squeeze the other columns.
fn is_long(cell: &Markup) -> bool {
    let texts = || cell.0.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text));
    texts().map(str::len).sum::<usize>() > SHORT_CELL_CHARS_MAX
        || texts().flat_map(str::split_whitespace).any(|word| word.chars().count() > WORD_CHARS_MAX)
}

/// A column with an empty heading is for buttons. On a phone each row becomes a list of labelled values.
pub fn table<const COLUMNS: usize>(headings: [&str; COLUMNS], rows: impl Iterator<Item = [Markup; COLUMNS]>) -> Markup {
    html! {
        table.records {
            thead { tr { @for heading in headings { th { @if heading.is_empty() { span.offscreen { "Actions" } } (heading) } } } }
            tbody {
                @for row in rows {
                    tr {
                        @for (cell, heading) in row.into_iter().zip(headings) {
                            td.long[!heading.is_empty() && is_long(&cell)] data-label=(heading) { div { (cell) } }
                        }
                    }
                }
            }
        }
    }
}

pub fn cell(value: Option<impl maud::Render>) -> Markup {
    value.map_or_else(|| html! { span.muted { "–" } }, |value| value.render())
}

pub fn empty_state(title: &str, advice: &str) -> Markup {
    html! { div.empty { strong { (title) } p { (advice) } } }
}

pub fn number(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

pub fn without_scheme(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, rest)| rest)
}

/// A stored URL or host as people read it. Each part is isolated, so a right-to-left one cannot reorder the others.
pub fn url_text(url: &str) -> Markup {
    const SEPARATORS: [char; 2] = ['/', '.'];

    let readable = readable_url(url);
    html! {
        bdi dir="ltr" {
            @for part in readable.split_inclusive(SEPARATORS) {
                @let name = part.trim_end_matches(SEPARATORS);
                @if name.is_ascii() { (part) } @else { bdi { (name) } (part[name.len()..]) }
            }
        }
    }
}
