//! A link's password and click limit in the console's forms.

use maud::{Markup, html};

use super::fields::Fields;
use super::merge::{Merge, Setting, original_values};
use super::request::ConsoleRequest;
use super::widgets::{Form, number};
use crate::wire::Problem;
use crate::wire::api::{Link, LinkChange, NewLink};

/// The value of `action` with which the form of `section` is sent.
pub const ACTION: &str = "guard";
const SETTINGS: [Setting; 1] = [("max_clicks", "the click limit")];

/// `autocomplete` keeps a browser from filling in the key that it has saved for signing in.
pub fn fields(form: &Form, password_hint: &str) -> Markup {
    let error = form.error("password");
    html! {
        div.field {
            label for="password" { "Password" }
            input #password name="password" type="password" autocomplete="new-password" placeholder=(password_hint)
                aria-invalid=[error.map(|_| "true")] aria-describedby=[error.map(|_| "password-error")] autofocus[error.is_some()];
            @if error.is_some() { (form.field_error("password")) }
            @else if form.problem.is_some() && password(form.values).is_some() {
                p.error { "Enter the password again, or it will not be set." }
            }
        }
        (form.field("max_clicks", "Click limit", "number", "none"))
    }
}

/// Spaces are a part of a password, so it is not trimmed as other fields are.
fn password(form: &Fields) -> Option<String> {
    form.0.get("password").filter(|password| !password.is_empty()).cloned()
}

fn max_clicks(form: &Fields) -> Result<Option<u64>, Problem> {
    form.parsed("max_clicks", "a whole number")
}

/// A new link with the form's guards, for filling in the other fields.
pub fn new_link(form: &Fields) -> Result<NewLink, Problem> {
    Ok(NewLink { password: password(form), max_clicks: max_clicks(form)?, ..NewLink::default() })
}

fn as_form(link: &Link) -> Fields {
    Fields::filled([("max_clicks", link.max_clicks.map(|limit| limit.to_string()))])
}

/// `problem` is shown only if this section's form was sent.
pub fn section(request: &ConsoleRequest, link: &Link, problem: Option<&Problem>) -> Markup {
    let stored = as_form(link);
    let problem = problem.filter(|_| request.form.get("action") == Some(ACTION));
    let form = Form { values: if problem.is_some() { &request.form } else { &stored }, problem };

    html! {
        section.card #guard {
            h2 { "Password and click limit" }
            p.muted {
                @if link.has_password { "Visitors must enter a password. " } @else { "There is no password. " }
                @match link.max_clicks {
                    Some(limit) => { (number(link.clicks_used.unwrap_or(0))) " of " (number(limit)) " clicks are used." }
                    None => { "The clicks so far would count towards a limit." }
                }
            }
            form method="post" data-keep="guard" {
                (original_values(&SETTINGS, &stored))
                div.grid { (fields(&form, if link.has_password { "unchanged" } else { "none" })) }
                @if link.has_password { (form.checkbox("remove_password", "Remove the password")) }
                (form.other_error(&["password", "max_clicks"]))
                button name="action" value=(ACTION) { "Save" }
            }
        }
    }
}

/// What the form of `section` changes.
pub fn change(form: &Fields, link: &Link) -> Result<LinkChange, Problem> {
    let merge = Merge::new(&SETTINGS, form, form, &as_form(link));
    merge.check_conflicts()?;

    let password = match (password(form), form.get("remove_password")) {
        (Some(_), Some(_)) => return Err(Problem::field("password", "either enter a new password or remove it")),
        (None, Some(_)) => Some(None),
        (new, None) => new.map(Some),
    };
    let max_clicks = merge.is_edited("max_clicks").then(|| max_clicks(form)).transpose()?;
    Ok(LinkChange { password, max_clicks, ..LinkChange::default() })
}
