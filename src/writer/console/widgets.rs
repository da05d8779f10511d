//! The form controls and small pieces of markup that the pages share.

use maud::{Markup, html};
use rand::distr::{Alphanumeric, SampleString};

use super::fields::{Fields, NONCE_CHARS, NONCE_FIELD};
use crate::link::time::Time;
use crate::wire::Problem;

/// A form as it was typed, and what was wrong with it.
pub struct Form<'a> {
    pub values: &'a Fields,
    pub problem: Option<&'a Problem>,
}

impl Form<'_> {
    /// A problem with one field begins with that field's name.
    pub fn error(&self, name: &str) -> Option<&str> {
        self.problem?.detail.strip_prefix(name)?.strip_prefix(": ")
    }

    pub fn field(&self, name: &str, label: &str, kind: &str, hint: &str) -> Markup {
        self.input(name, label, kind, hint, None)
    }

    /// A text field for which the browser suggests these values.
    pub fn field_suggesting(&self, name: &str, label: &str, hint: &str, suggestions: &[String]) -> Markup {
        let list_id = format!("{name}-suggestions");
        html! {
            (self.input(name, label, "text", hint, Some(&list_id)))
            datalist id=(list_id) { @for value in suggestions { option value=(value) {} } }
        }
    }

    fn input(&self, name: &str, label: &str, kind: &str, hint: &str, list_id: Option<&str>) -> Markup {
        let (error, error_id) = (self.error(name), format!("{name}-error"));
        html! {
            div.field {
                label for=(name) { (label) }
                input id=(name) name=(name) type=(kind) value=[self.values.0.get(name).filter(|_| kind != "password")]
                    placeholder=(hint) list=[list_id] autocapitalize="off" spellcheck="false"
                    aria-invalid=[error.map(|_| "true")] aria-describedby=[error.map(|_| &error_id)] autofocus[error.is_some()];
                @if let Some(error) = error { p.error.sentence id=(error_id) { (super::advisory::linked(error)) } }
            }
        }
    }

    pub fn choice(&self, name: &str, label: &str, options: &[&str]) -> Markup {
        html! {
            div.field {
                label for=(name) { (label) }
                select id=(name) name=(name) {
                    @for &option in options { option selected[self.values.get(name) == Some(option)] { (option) } }
                }
            }
        }
    }

    pub fn checkbox(&self, name: &str, label: &str) -> Markup {
        html! { label.check { input type="checkbox" name=(name) checked[self.values.get(name).is_some()]; (label) } }
    }

    /// The problem, unless one of these fields shows it.
    pub fn other_error(&self, shown: &[&str]) -> Markup {
        let problem = self.problem.filter(|_| shown.iter().all(|name| self.error(name).is_none()));
        html! { @if let Some(problem) = problem { p.error.sentence role="alert" { (problem.detail) } } }
    }
}

/// For a form that makes something, so that sending it twice makes only one. See `ConsoleRequest::submission`.
pub fn nonce() -> Markup {
    html! { input type="hidden" name=(NONCE_FIELD) value=(Alphanumeric.sample_string(&mut rand::rng(), NONCE_CHARS)); }
}

/// A button that asks again before it does something that cannot be undone.
pub fn confirm_button(label: &str, warning: &str, action: &str, subject: &str) -> Markup {
    html! {
        details.confirm {
            summary.button.quiet { (label) }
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

pub fn table<const COLUMNS: usize>(headings: [&str; COLUMNS], rows: impl Iterator<Item = [Markup; COLUMNS]>) -> Markup {
    html! {
        table {
            thead { tr { @for heading in headings { th { (heading) } } } }
            tbody { @for row in rows { tr { @for (cell, heading) in row.into_iter().zip(headings) { td data-label=(heading) { (cell) } } } } }
        }
    }
}

pub fn cell(value: Option<impl maud::Render>) -> Markup {
    value.map_or_else(|| html! { span.muted { "–" } }, |value| value.render())
}

pub fn empty_state(title: &str, advice: &str) -> Markup {
    html! { div.empty { strong { (title) } p { (advice) } } }
}

pub fn day(time: Time) -> String {
    time.timestamp().strftime("%-d %b %Y").to_string()
}

pub fn number(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

pub fn without_scheme(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, rest)| rest)
}
