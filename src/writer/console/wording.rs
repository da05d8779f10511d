//! Turning the services' messages, which are written for the API, into sentences for people.

use maud::{Markup, html};

use super::advisory;
use crate::wire::Problem;
use crate::writer::model::Threat;

/// What the console calls each field of the API. Any other name only loses its underscores.
const FIELDS: &[(&str, &str)] = &[
    ("long_url", "destination"),
    ("custom_alias", "alias"),
    ("expires_at", "expiry"),
    ("starts_at", "start"),
    ("redirect_status", "status"),
    ("max_clicks", "click limit"),
    ("expired_url", "destination after the expiry"),
    ("forward_path", "option to answer the paths below the link"),
    ("forward_query", "option to pass the query string on"),
    ("root_url", "front page’s URL"),
    ("not_found_url", "URL for unknown codes"),
    ("keep_path", "option to keep the path"),
];

/// Advice that only a program or a command could follow, and what to say in its place.
const PHRASES: &[(&str, &str)] = &[
    (
        "to keep the path, set not_found_url to an http or https URL with no query or fragment",
        "to keep the path, enter a URL under “Unknown codes go to”. It must begin with http or https, and have no ? or #",
    ),
    ("pass --no-max-clicks, or null in the API", "empty the field"),
    ("pass --no-password, or null in the API", "tick “Remove the password”"),
    ("pass the next_cursor of the previous page", "this page’s address is incomplete; start from the first page"),
    ("the URL has no scheme; begin it with https://", "the address must begin with https:// or http://"),
    ("the URL is empty", "enter a URL"),
    ("an admin can add it with `carom domains add`", "an admin can add it under Domains"),
    ("only a link with forward_path answers the paths below it", "this link does not answer the paths below it"),
    ("turn off the prefix's forward_path", "stop the prefix from answering the paths below it"),
    ("only a caller with a key can make a prefix", "only someone who has signed in can make a prefix"),
    ("an admin should run `carom edges`", "an admin should look under Edges"),
    ("send no more than that in one request", "make fewer at once"),
    ("clicks counted with --totals-only", "clicks of which only a total was kept"),
    ("this request needs", "this needs"),
];

/// What people call a field, in lower case.
pub fn field_name(name: &str) -> String {
    FIELDS.iter().find(|(field, _)| *field == name).map_or_else(|| name.replace('_', " "), |(_, words)| (*words).into())
}

/// A problem that is not shown beside a field.
pub fn explain(problem: &Problem) -> Markup {
    let is_field = |name: &str| name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    match problem.detail.split_once(": ").filter(|(name, _)| is_field(name)) {
        // These are tick boxes, whose messages say what they are about.
        Some(("keep_path" | "ignore_case" | "forward_path" | "cursor", cause)) => explain_cause(problem, cause),
        Some((name, cause)) => html! { "Check the " (field_name(name)) ". " (explain_cause(problem, cause)) },
        None => explain_cause(problem, &problem.detail),
    }
}

/// `cause` is the problem's detail without the name of its field.
pub fn explain_cause(problem: &Problem, cause: &str) -> Markup {
    let wait = match problem.retry_after_seconds {
        Some(seconds @ 2..) => format!("try again in {seconds} seconds"),
        _ => "try again in a moment".into(),
    };
    sentence(&cause.replace("wait as long as Retry-After says", &wait))
}

/// A message with a capital letter, a full stop, and none of the API's names. Quoted text is someone's own, and stays.
pub fn sentence(message: &str) -> Markup {
    if Threat::ALL.into_iter().any(|threat| threat.advisory() == message) {
        return advisory::linked(message);
    }

    let mut text = String::new();
    for (index, piece) in message.split_inclusive(['"', '“', '”']).enumerate() {
        text += &if index % 2 == 0 { in_plain_words(piece) } else { piece.into() };
    }
    if !text.ends_with(['.', '?', '!', '/']) {
        text.push('.');
    }

    // A message may also begin with a host or a URL, whose case must stay.
    let first_word = text.split([' ', ',']).next().unwrap_or_default();
    if first_word.bytes().all(|byte| byte.is_ascii_lowercase()) {
        text = capitalized(&text);
    }
    html! { (text) }
}

fn in_plain_words(text: &str) -> String {
    let mut text = text.to_owned();
    for (phrase, replacement) in PHRASES {
        text = text.replace(phrase, replacement);
    }

    while text.matches('`').count() >= 2 {
        text = text.replacen('`', "“", 1).replacen('`', "”", 1);
    }

    let mut plain = String::new();
    for word in text.split_inclusive(' ') {
        let name = word.trim_end_matches([' ', ',', ';', ':', '.']);
        match FIELDS.iter().find(|(field, _)| *field == name) {
            Some((_, words)) => plain += &format!("the {words}{}", &word[name.len()..]),
            None => plain += word,
        }
    }
    plain
}

pub fn capitalized(text: &str) -> String {
    let mut chars = text.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_apis_names_become_words_and_a_persons_text_stays() {
        for (message, expected) in [
            ("the start must be before expires_at", "The start must be before the expiry."),
            ("“long_url” is already taken", "“long_url” is already taken."),
            ("shop.example is blocked", "shop.example is blocked."),
            ("the scheme `data` is never allowed", "The scheme “data” is never allowed."),
        ] {
            assert_eq!(sentence(message).0, expected);
        }
    }
}
