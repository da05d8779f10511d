//! The frame of the pages that visitors get on any domain. They load nothing and need no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::response::PAGE_STYLE;

/// A phone zooms in on a field whose text is under 16 pixels.
const CONTENT_STYLE: &str = "input,select,textarea,button,.button{box-sizing:border-box;width:100%;min-height:2.9rem;\
    margin-top:.5rem;font:inherit;font-size:16px;border-radius:.55rem}\
    input,select,textarea{padding:.5rem .7rem;border:1px solid #8a9692;background:Canvas}label{display:block;margin-top:1rem}\
    button,.button{display:grid;place-items:center;margin-top:1rem;border:0;background:#0b7a63;color:#fff;\
    font-weight:600;text-decoration:none}button.quiet{background:none;color:inherit;border:1px solid #8a9692}\
    a{color:light-dark(#0b6b57,#5fd4b8)}ul{padding:0;list-style:none}li{margin-top:.7rem}strong{display:block}\
    li,p{overflow-wrap:anywhere}p[role=alert]{color:light-dark(#b3261e,#ff8a80)}";

/// It has no `form-action`, which browsers would also apply to the redirect that answers a form.
pub const CONTENT_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'";

pub fn document(title: &str, content: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta name="robots" content="noindex";
            title { (title) }
            style { (PreEscaped(PAGE_STYLE)) (PreEscaped(CONTENT_STYLE)) }
            main { h1 { (title) } (content) }
        }
    };
    page.into_string()
}
