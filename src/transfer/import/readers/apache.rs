//! The `Redirect` directives of an Apache configuration or `.htaccess` file. The first that matches decides.

use std::sync::LazyLock;

use anyhow::ensure;
use regex::Regex;

use crate::transfer::import::format::Format;
use crate::transfer::import::matcher::{Matcher, Pattern, Reach, Route};
use crate::transfer::import::options::ReadOptions;
use crate::transfer::import::row::{Links, Losses, PREFIX_LOSS, Row, Sink, forward_path, unsupported};
use crate::transfer::import::source::{Source, too_long};
use crate::transfer::import::values::paths::{link_at, route};
use crate::transfer::import::values::patterns::{DOT_LOSS, SimplePattern, simplify};
use crate::transfer::import::values::status::Status;
use crate::wire::api::IMPORT_ROW_BYTES_MAX;

static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""[^"]*"|'[^']*'|\S+"#).expect("the pattern is valid"));
static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
    let redirect = r#"redirect(temp|permanent|match)?\s+(["'/^(]\S*|\d{3}|temp|permanent|seeother|gone)\s+["'/^(\w\\]"#;
    Regex::new(&format!(r"(?i)^({redirect}|rewriteengine\s+on$)")).expect("the pattern is valid")
});

pub fn is_directive(line: &str) -> bool {
    DIRECTIVE.is_match(line)
}

fn unquote(word: &str) -> &str {
    ['"', '\''].into_iter().find_map(|quote| word.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(word)
}

pub fn read(source: &Source, options: &ReadOptions, sink: Sink) -> anyhow::Result<Vec<String>> {
    // For each open section, whether its directives apply to every request.
    let mut sections: Vec<bool> = Vec::new();
    let (mut text, mut first_line) = (String::new(), 0);
    let mut has_rewrite_rules = false;
    // The first line that limits who can make some of the requests.
    let mut partial_limit_line = None;
    for line in source.lines()? {
        let line = line?;
        if text.is_empty() {
            first_line = line.number;
        }
        text.push_str(&line.text);
        let fits = !line.is_truncated && text.len() <= IMPORT_ROW_BYTES_MAX;
        ensure!(fits, "{}, line {first_line}: {}", source.name, too_long());
        if text.ends_with('\\') {
            text.pop();
            continue;
        }

        let text = std::mem::take(&mut text);
        let words: Vec<&str> = WORD.find_iter(&text).map(|word| unquote(word.as_str())).collect();
        let Some((name, arguments)) = words.split_first() else { continue };
        let name = name.to_ascii_lowercase();
        let is_unconditional = sections.last() != Some(&false);
        match name.as_str() {
            _ if name.starts_with("</") => drop(sections.pop()),
            "<ifmodule" => sections.push(is_unconditional && !text.contains('!')),
            "<requireall>" | "<requireany>" | "<requirenone>" => sections.push(is_unconditional),
            "<limit" | "<limitexcept" => {
                let names_get = arguments.iter().any(|method| method.trim_end_matches('>') == "GET");
                sections.push(is_unconditional && names_get == (name == "<limit"));
            }
            _ if name.starts_with('<') => sections.push(false),
            "require" | "deny" if !arguments.join(" ").eq_ignore_ascii_case("all granted") => {
                ensure!(
                    !is_unconditional,
                    "nothing was imported, because line {first_line} of {} limits who can follow its redirects; \
                     remove that line to make them public",
                    source.name
                );
                partial_limit_line.get_or_insert(first_line);
            }
            "redirect" | "redirecttemp" | "redirectpermanent" | "redirectmatch" => {
                let directive = Directive { name: &name, arguments, line: first_line, is_unconditional };
                sink(Row::with_matcher(first_line, text.trim().into(), |losses, matcher| {
                    directive.links(options, losses, matcher)
                }))?;
            }
            "rewriterule" => {
                has_rewrite_rules = true;
                sink(Row::new(first_line, text.trim().into(), |losses| unsupported("a `RewriteRule`", losses)))?;
            }
            "rewritemap" => {
                let why = "a `RewriteMap` is not followed; import its text file on its own";
                sink(Row::new(first_line, text.trim().into(), |_| Err(why.into())))?;
            }
            _ => {}
        }
    }

    let note = "Apache tries every RewriteRule before any Redirect. That order is not kept: where both match a path, \
                the imported Redirect now answers it.";
    let mut notes = Vec::from_iter(has_rewrite_rules.then(|| note.into()));
    if let Some(line) = partial_limit_line {
        notes.push(format!(
            "Warning: line {line} limits who can make some requests. No such limit is carried over, so anyone can \
             follow the imported redirects."
        ));
    }
    Ok(notes)
}

struct Directive<'a> {
    /// In lower case.
    name: &'a str,
    arguments: &'a [&'a str],
    line: u64,
    is_unconditional: bool,
}

impl Directive<'_> {
    fn links(&self, options: &ReadOptions, losses: &mut Losses, matcher: &mut Matcher) -> Links {
        let (status, arguments) = self.status();
        let (source, target) = match *arguments {
            [source] => (source, ""),
            [source, target] => (source, target),
            _ => return Err("expected an optional status, a path and a destination".into()),
        };

        let is_conditional = !self.is_unconditional;
        let found =
            if self.name == "redirectmatch" { simplify_match(source, target) } else { Some(prefix(source, target)) };
        let Some(found) = found else {
            *matcher =
                Matcher::Pattern(Pattern { domain: None, regex: source.into(), rank: self.line, is_conditional });
            return unsupported("a pattern", losses);
        };
        if found.path.contains('?') {
            return Err("Apache's Redirect never matches a query; to make the row a rule, import it as CSV".into());
        }
        if !found.path.starts_with('/') {
            return Err("expected an optional status, a path that begins with a slash, and a destination".into());
        }

        let rank = Some(self.line);
        let route = Route { reach: found.reach, allows_other_parameters: true, rank, ..route(&found.path, false)? };
        *matcher = Matcher::Route(route.clone());
        if is_conditional {
            return unsupported("a directive inside a section such as <If>", losses);
        }

        let mut link = link_at(&route)?;
        if let Some(status) = status {
            Status::parse(status, Format::Apache, losses)?.apply(&mut link);
        }
        if link.disabled {
            return Ok(vec![link]);
        }
        if found.target.is_empty() {
            return Err("the directive has no destination".into());
        }

        link.long_url = Some(options.absolute(&found.target)?);
        // Apache passes the query on, unless the target has its own.
        link.forward_query = !found.target.contains('?');
        if found.forwards_path {
            forward_path(&mut link);
        } else if found.reach != Reach::Exact || self.name != "redirectmatch" {
            losses.push(PREFIX_LOSS);
        }
        losses.extend(found.has_loose_dot.then_some(DOT_LOSS));
        Ok(vec![link])
    }

    /// The status as a number, if one is given, and the other arguments.
    fn status(&self) -> (Option<&str>, &[&str]) {
        let (word, rest) = match (self.name, self.arguments) {
            ("redirecttemp", arguments) => ("temp", arguments),
            ("redirectpermanent", arguments) => ("permanent", arguments),
            (_, [first, rest @ ..]) => (*first, rest),
            (_, []) => return (None, &[]),
        };
        match word.to_ascii_lowercase().as_str() {
            "permanent" => (Some("301"), rest),
            "temp" => (Some("302"), rest),
            "seeother" => (Some("303"), rest),
            "gone" => (Some("410"), rest),
            _ if word.starts_with(|c: char| c.is_ascii_digit()) => (Some(word), rest),
            _ => (None, self.arguments),
        }
    }
}

/// `Redirect` appends the rest of the path to the target's text, even after a query or with no slash between them. That
/// gives addresses that nobody meant, so such a directive is taken to be for its exact path.
fn prefix(path: &str, target: &str) -> SimplePattern {
    let lacks_slash = path.ends_with('/') && !target.ends_with('/') && !target.is_empty();
    let forwards_path = !target.contains(['?', '#']) && !lacks_slash;
    let reach = match forwards_path {
        // A rule for the whole site comes before all that follow it, however it joins their paths.
        _ if path == "/" => Reach::Prefix,
        false => Reach::Exact,
        true if path.ends_with('/') => Reach::Below,
        true => Reach::Prefix,
    };
    SimplePattern { path: path.into(), reach, target: target.into(), forwards_path, has_loose_dot: false }
}

/// `RedirectMatch` escapes the target's path, even if that has escapes already.
fn simplify_match(pattern: &str, target: &str) -> Option<SimplePattern> {
    let (path, rest) = target.split_at(target.find(['?', '#']).unwrap_or(target.len()));
    simplify(pattern, &format!("{}{rest}", path.replace('%', "%25")))
}
