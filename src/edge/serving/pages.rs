//! The edge's fixed answers, prepared once.

use crate::http::response::Prepared;

pub struct Pages {
    pub home: Prepared,
    pub favicon: Prepared,
    pub not_found: Prepared,
    pub not_allowed: Prepared,
    pub gone: Prepared,
    pub unconfirmed: Prepared,
}

impl Default for Pages {
    fn default() -> Self {
        const DAY: (&str, &str) = ("Cache-Control", "public, max-age=86400");
        Self {
            home: page(
                200,
                None,
                "Short links",
                "This address serves short links. Check that you have the whole link.",
            ),

            favicon: Prepared::new(204, &[DAY], ""),
            not_found: page(
                404,
                None,
                "Link not found",
                "There is no link here. Check it for typing mistakes; capitals matter.",
            ),
            not_allowed: page(
                405,
                Some(("Allow", "GET, HEAD")),
                "Method not allowed",
                "This link can only be opened, with GET or HEAD.",
            ),
            gone: page(410, None, "Link no longer available", "This link has expired or has been removed."),
            unconfirmed: page(
                503,
                Some(("Retry-After", "1")),
                "Try again in a moment",
                "This link cannot be looked up right now.",
            ),
        }
    }
}

fn page(status: u16, extra: Option<(&str, &str)>, title: &str, text: &str) -> Prepared {
    let fields: Vec<_> = [("Content-Type", "text/html; charset=utf-8"), ("Cache-Control", "no-store")]
        .into_iter()
        .chain(extra)
        .collect();
    let html = format!(
        "<!doctype html><html lang=en><meta name=viewport content=\"width=device-width\"><title>{title}</title>\
         <style>html{{color-scheme:light dark;font:15px/1.5 system-ui,sans-serif;padding:1em;\
         background:light-dark(#f4f6f5,#0f1413);color:light-dark(#15201d,#e8eeec)}}\
         body{{max-width:22rem;margin:18vh auto;padding:2rem;border-radius:.85rem;\
         border:1px solid light-dark(#dde3e1,#2c3634);background:light-dark(#fff,#181f1e)}}\
         h1{{margin:0;font-size:1.45rem;letter-spacing:-.02em}}p{{margin-bottom:0;color:light-dark(#5b6965,#97a5a1)}}</style>\
         <h1>{title}</h1><p>{text}</p></html>\n"
    );
    Prepared::new(status, &fields, html)
}
