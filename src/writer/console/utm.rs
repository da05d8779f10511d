//! The UTM builder: fields that add campaign parameters to a destination.

use maud::{Markup, html};
use url::form_urlencoded;

use super::fields::Fields;
use super::widgets::Form;
use crate::wire::Problem;

/// Each parameter's name, label and example.
const PARAMETERS: [(&str, &str, &str); 5] = [
    ("utm_source", "Source", "newsletter"),
    ("utm_medium", "Medium", "email"),
    ("utm_campaign", "Campaign", "autumn-sale"),
    ("utm_term", "Term", "running shoes"),
    ("utm_content", "Content", "top-banner"),
];

fn given(form: &Fields) -> Vec<(&'static str, &str)> {
    PARAMETERS.iter().filter_map(|&(name, ..)| Some((name, form.get(name)?))).collect()
}

pub fn fields(form: &Form) -> Markup {
    html! {
        details #utm open[!given(form.values).is_empty()] {
            summary { "UTM parameters" }
            div.grid.compact { @for (name, label, example) in PARAMETERS { (form.field(name, label, "text", example)) } }
            p.help { "They are added to the URL, so that the destination’s own analytics can tell where visitors came from." }
        }
    }
}

/// `url` with the form's parameters in place of any of the same name. The rest keeps its spelling.
pub fn added_to(url: &str, form: &Fields) -> Result<String, Problem> {
    let given = given(form);
    if given.is_empty() || url.is_empty() {
        return Ok(url.into());
    }
    if url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "mailto" | "tel" | "sms")) {
        return Err(Problem::field("long_url", "this is not a web address, so empty the UTM fields"));
    }

    let (address, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
    let (page, query) = address.split_once('?').unwrap_or((address, ""));
    let is_replaced = |pair: &str| given.iter().any(|(name, _)| pair.split('=').next() == Some(*name));
    let kept = Vec::from_iter(query.split('&').filter(|pair| !pair.is_empty() && !is_replaced(pair))).join("&");

    let query = form_urlencoded::Serializer::for_suffix(kept, 0).extend_pairs(&given).finish();
    Ok(format!("{page}?{query}{fragment}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_replace_their_namesakes_and_the_rest_keeps_its_spelling() {
        let form = Fields::parse(b"utm_source=a%26b&utm_term=");
        let added = |url| added_to(url, &form).ok();
        assert_eq!(added("https://a.example").unwrap(), "https://a.example?utm_source=a%26b");
        assert_eq!(
            added("https://a.example/?utm_source=old&x=%7e+&utm_term=t#/p?q").unwrap(),
            "https://a.example/?x=%7e+&utm_term=t&utm_source=a%26b#/p?q"
        );
        assert_eq!(added("mailto:a@a.example"), None);
    }
}
