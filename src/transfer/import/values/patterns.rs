//! Regular expressions that say no more than a path or a prefix does.

use crate::transfer::import::matcher::Reach;

pub const DOT_LOSS: &str = "a `.` in a pattern, which stood for any character (it matches only a dot)";

/// A pattern and its target, as a path and a destination.
#[derive(Debug, PartialEq)]
pub struct SimplePattern {
    pub path: String,
    pub reach: Reach,
    /// Without the reference to the rest of the path.
    pub target: String,
    /// The target ended with the rest of the path.
    pub forwards_path: bool,
    /// The path has a dot that was not escaped.
    pub has_loose_dot: bool,
}

/// `target` is empty for a rule that does not redirect.
pub fn simplify(pattern: &str, target: &str) -> Option<SimplePattern> {
    let Literal { text: path, rest, has_loose_dot } = literal(pattern.strip_prefix('^')?);
    let is_folder = path.ends_with('/');
    let reach = match rest {
        "$" => Reach::Exact,
        "/?$" if !is_folder => Reach::Exact,
        "(/.*)?$" | "(/.*|)$" | "($|/.*)" if !is_folder => Reach::Prefix,
        "" | ".*" | ".*$" | "(.*)" | "(.*)$" if is_folder => Reach::Below,
        _ => return None,
    };

    let base = match reach {
        Reach::Prefix => target.strip_suffix("$1"),
        Reach::Below if rest.starts_with('(') => target.strip_suffix("$1").filter(|base| base.ends_with('/')),
        _ => None,
    };
    // After a `?` or a `#`, the rest of the path would not be in the destination's path.
    let base = base.filter(|base| !base.is_empty() && !base.contains(['?', '#']));
    let target = base.unwrap_or(target);
    if !path.starts_with('/') || target.contains(['$', '\\']) {
        return None;
    }
    Some(SimplePattern { path, reach, target: target.into(), forwards_path: base.is_some(), has_loose_dot })
}

/// The text with which every path that the pattern matches begins. It is empty if that is not plain to see.
pub fn literal_start(pattern: &str) -> String {
    let Some(anchored) = pattern.strip_prefix('^') else { return String::new() };

    // An alternative outside all brackets has a start of its own.
    let (mut depth, mut chars) = (0, anchored.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' => drop(chars.next()),
            '(' => depth += 1,
            ')' => depth -= 1,
            '|' if depth <= 0 => return String::new(),
            _ => {}
        }
    }
    literal(anchored).text
}

struct Literal<'a> {
    text: String,
    rest: &'a str,
    has_loose_dot: bool,
}

/// Splits a pattern before its first character that is special or has a quantifier.
fn literal(pattern: &str) -> Literal<'_> {
    let mut found = Literal { text: String::new(), rest: pattern, has_loose_dot: false };
    loop {
        let mut chars = found.rest.chars();
        let c = match chars.next() {
            Some('\\') => chars.next().filter(char::is_ascii_punctuation),
            other => other.filter(|&c| !"^$|?*+()[]{}".contains(c)),
        };
        let Some(c) = c.filter(|_| !chars.as_str().starts_with(['?', '*', '+', '{'])) else { return found };
        found.has_loose_dot |= found.rest.starts_with('.');
        found.text.push(c);
        found.rest = chars.as_str();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pattern_that_is_a_path_or_a_prefix_is_simplified() {
        let simple = |pattern, target| {
            simplify(pattern, target).map(|found| (found.path, found.reach, found.target, found.forwards_path))
        };
        assert_eq!(simple(r"^/a\.html$", "/b"), Some(("/a.html".into(), Reach::Exact, "/b".into(), false)));
        assert_eq!(simple("^/a/?$", "/b"), Some(("/a".into(), Reach::Exact, "/b".into(), false)));
        assert_eq!(simple("^/a(/.*)?$", "/b$1"), Some(("/a".into(), Reach::Prefix, "/b".into(), true)));
        assert_eq!(simple("^/a/(.*)$", "/b/$1"), Some(("/a/".into(), Reach::Below, "/b/".into(), true)));
        assert_eq!(simple("^/a/.*", "/b"), Some(("/a/".into(), Reach::Below, "/b".into(), false)));

        for (pattern, target) in [
            ("/a$", "/b"),
            ("^/a", "/b"),
            ("^/ab?$", "/b"),
            (r"^/a\d$", "/b"),
            ("^/a(.*)$", "/b$1"),
            ("^/a/(.*)$", "/b$1"),
            ("^/a/(.*)$", "/b/$1.html"),
            ("^/a/(.*)$", "/b?page=/$1"),
            ("^/a$|^/c$", "/b"),
            ("^/a$", "/b$0"),
        ] {
            assert_eq!(simple(pattern, target), None, "{pattern} {target}");
        }
    }

    #[test]
    fn a_literal_start_is_common_to_every_match() {
        let starts = [r"^/a/(\d+|x)$", "^/ab?", "^/a|/b", "/a/b"].map(literal_start);
        assert_eq!(starts, ["/a/", "/a", "", ""]);
    }
}
