//! Rewording the import's messages, which name the options of `carom import`, to name the form's fields.

/// Where one phrase has another in it, the longer comes first.
const PHRASES: &[(&str, &str)] = &[
    ("name its encoding, as in --encoding windows-1252", "name its encoding under “Encoding”, as in windows-1252"),
    ("say which with --date-order dmy, mdy or ymd", "say which under “Order of dates”"),
    ("it is on with --base-url", "it is on under “Site of relative destinations”"),
    (
        "give --format, or say which columns are which, as in --column code=Slug --column url=Target",
        "choose a “Format”, or say which are which under “Columns”, as in code=Slug, url=Target",
    ),
    ("name it, as in --column ", "name it under “Columns”, as in "),
    ("out with --column ignore=", "out with ignore="),
    ("is with --column FIELD=", "is under “Columns”, with FIELD="),
    ("give --column ignore=NAME", "enter ignore=NAME under “Columns”"),
    ("pass --column plain-password=NAME", "enter plain-password=NAME under “Columns”"),
    ("--overwrite replaces it", "to replace it, tick “Overwrite”"),
    (
        "set that with `carom domains edit HOST --root-url URL --not-found-url URL --keep-path`",
        "an admin can set that under Domains, with “Front page goes to”, “Unknown codes go to” and the option to keep the path",
    ),
    ("with `carom domains edit HOST --root-url URL`", "under Domains, as an admin, with “Front page goes to”"),
    ("with `carom domains edit HOST --not-found-url URL`", "under Domains, as an admin, with “Unknown codes go to”"),
    (
        "`carom domains edit HOST --ignore-case`",
        "Under Domains, the admin’s option “Ignore upper and lower case in codes”",
    ),
];

pub fn in_form_terms(message: &str) -> String {
    PHRASES.iter().fold(message.into(), |text: String, (phrase, replacement)| text.replace(phrase, replacement))
}
