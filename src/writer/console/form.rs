//! The controls of a form. Whatever shows an error takes the focus, which also scrolls it into view.

use maud::{Markup, html};

use super::fields::{Fields, ZONE_FIELD};
use super::times::Zone;
use super::wording::{explain, explain_cause};
use crate::link::readable_host;
use crate::wire::Problem;

const STATUSES: [(&str, &str); 4] = [
    ("302", "302: temporary"),
    ("301", "301: permanent"),
    ("307", "307: temporary, keeps a POST"),
    ("308", "308: permanent, keeps a POST"),
];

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
        self.input(name, html! { (label) }, kind, hint, None)
    }

    /// A text field for which the browser suggests these values.
    pub fn field_suggesting(&self, name: &str, label: &str, hint: &str, suggestions: &[String]) -> Markup {
        let list_id = format!("{name}-suggestions");
        html! {
            (self.input(name, html! { (label) }, "text", hint, Some(&list_id)))
            datalist id=(list_id) { @for value in suggestions { option value=(value) {} } }
        }
    }

    /// A date and time. The form carries `zone`, so `Fields::time` reads what the person saw, even if the browser's
    /// zone has changed since.
    pub fn time_field(&self, name: &str, label: &str, zone: &Zone) -> Markup {
        html! {
            (self.input(name, html! { (label) " " span.zone { "(" (zone.name()) ")" } }, "datetime-local", "", None))
            input type="hidden" name=(ZONE_FIELD) value=(zone.name());
        }
    }

    fn input(&self, name: &str, label: Markup, kind: &str, hint: &str, list_id: Option<&str>) -> Markup {
        let (error, error_id) = (self.error(name), format!("{name}-error"));
        let offer =
            error.filter(|error| error.contains("with https://")).and_then(|_| with_https(self.values.get(name)?));
        let value = offer.as_ref().or(self.values.0.get(name)).filter(|_| kind != "password");
        html! {
            div.field {
                label for=(name) { (label) }
                input id=(name) name=(name) type=(kind) value=[value]
                    placeholder=(hint) list=[list_id] autocapitalize="off" spellcheck="false"
                    aria-invalid=[error.map(|_| "true")] aria-describedby=[error.map(|_| &error_id)] autofocus[error.is_some()];
                @if let Some(url) = &offer {
                    p.error id=(error_id) role="alert" { "Did you mean " (url) "? It is filled in: press Enter to use it." }
                } @else {
                    (self.field_error(name))
                }
            }
        }
    }

    pub fn text_area(&self, name: &str, label: &str, hint: &str) -> Markup {
        let (text, error) = (self.values.get(name).unwrap_or_default(), self.error(name));
        html! {
            div.field {
                label for=(name) { (label) }
                textarea id=(name) name=(name) rows=((text.lines().count() + 1).clamp(3, 15)) placeholder=(hint) wrap="off"
                    autocapitalize="off" spellcheck="false" aria-invalid=[error.map(|_| "true")]
                    aria-describedby=[error.map(|_| format!("{name}-error"))] autofocus[error.is_some()] { (text) }
                (self.field_error(name))
            }
        }
    }

    /// The message under a field, if that field is wrong.
    pub fn field_error(&self, name: &str) -> Markup {
        html! {
            @if let Some((problem, cause)) = self.problem.zip(self.error(name)) {
                p.error id={ (name) "-error" } role="alert" { (explain_cause(problem, cause)) }
            }
        }
    }

    /// A list to choose from. `other_error` shows what is wrong with it.
    pub fn choice(&self, name: &str, label: &str, options: &[&str]) -> Markup {
        self.labelled_choice(name, label, &Vec::from_iter(options.iter().map(|&option| (option, option))))
    }

    /// Each option is a value and the text that stands for it.
    pub fn labelled_choice(&self, name: &str, label: &str, options: &[(&str, &str)]) -> Markup {
        html! {
            div.field {
                label for=(name) { (label) }
                select id=(name) name=(name) {
                    @for &(value, text) in options { option value=(value) selected[self.values.get(name) == Some(value)] { (text) } }
                }
            }
        }
    }

    /// One of these short domains. `unchosen` is the text of a first option, which chooses none.
    pub fn domain_choice(&self, label: &str, unchosen: Option<&str>, hosts: &[String]) -> Markup {
        let names = Vec::from_iter(hosts.iter().map(|host| readable_host(host)));
        let named = hosts.iter().zip(&names).map(|(host, name)| (host.as_str(), name.as_str()));
        self.labelled_choice("domain", label, &Vec::from_iter(unchosen.map(|text| ("", text)).into_iter().chain(named)))
    }

    /// A redirect's status. `status_help` explains them.
    pub fn status_choice(&self, name: &str, label: &str) -> Markup {
        self.labelled_choice(name, label, &STATUSES)
    }

    pub fn checkbox(&self, name: &str, label: &str) -> Markup {
        html! { label.check { input type="checkbox" name=(name) checked[self.values.get(name).is_some()]; (label) } }
    }

    /// The problem, unless one of these fields shows it.
    pub fn other_error(&self, shown: &[&str]) -> Markup {
        let problem = self.problem.filter(|_| shown.iter().all(|name| self.error(name).is_none()));
        html! { @if let Some(problem) = problem { (alert(problem)) } }
    }
}

/// A problem that belongs to no field.
pub fn alert(problem: &Problem) -> Markup {
    html! { p.error.alert role="alert" tabindex="-1" autofocus { (explain(problem)) } }
}

pub fn status_help() -> Markup {
    html! {
        p.help {
            "302 suits most links: every click is counted, and an edit reaches everyone. 301 tells search engines that "
            "the move is permanent, but browsers may remember it, and then skip the count and miss your edits. "
            "307 and 308 are the same two for programs that send data, which is passed on unchanged."
        }
    }
}

/// `https://example.com/page` for `example.com/page`. `None` if the text does not begin with a host.
fn with_https(typed: &str) -> Option<String> {
    let completed = format!("https://{}", typed.trim_start_matches("//"));
    let url = url::Url::parse(&completed).ok()?;
    let has_host = url.host_str()?.contains('.') && url.username().is_empty();
    (has_host && !typed.split('?').next()?.contains("://")).then_some(completed)
}
