//! The formats that `carom import` reads.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    /// Carom's own JSON Lines or CSV
    Carom,
    /// Bitly's CSV export, or JSON responses from its API
    Bitly,
    /// A CSV export of YOURLS
    Yourls,
    /// Shlink's CSV export, or JSON responses from its API
    Shlink,
    /// JSON responses from Kutt's API, or a CSV of its database
    Kutt,
    /// Dub's CSV export, or JSON responses from its API
    Dub,
    /// The CSV of Firebase Dynamic Links
    Firebase,
    /// The JSON Lines of Tailscale's golink
    Golink,
    /// The CSV or JSON of the WordPress Redirection plug-in
    Redirection,
    /// The CSV of Cloudflare's Bulk Redirects
    Cloudflare,
    /// An nginx `map` block, or a file that a map includes
    Nginx,
    /// An HAProxy map file
    Haproxy,
    /// Apache's `Redirect` and `RedirectMatch` directives, as in `.htaccess`
    #[value(alias = "htaccess")]
    Apache,
    /// A text file for Apache's `RewriteMap`: a path and a target on each line
    Rewritemap,
    /// Netlify's `_redirects` file
    Netlify,
    /// Any table with a header, separated by commas, semicolons or tabs
    #[value(alias = "tsv")]
    Csv,
    /// Any JSON objects with recognisable field names, such as `code` and `url`
    Json,
    /// Two columns: the old path and the new URL
    Pairs,
    /// A URL on each line, each of which gets a new code
    Urls,
}
