//! A line of Netlify's `_redirects`: a path, any parameters, a target, a status and any conditions. The first line
//! that matches decides.

use crate::link::{Conditions, QueryValue, RedirectStatus};
use crate::transfer::import::format::Format;
use crate::transfer::import::matcher::{Matcher, Pattern, Reach, Route, query_conditions};
use crate::transfer::import::options::ReadOptions;
use crate::transfer::import::row::{Links, Losses, PREFIX_LOSS, forward_path, unsupported};
use crate::transfer::import::values::cells::is_url;
use crate::transfer::import::values::paths::{link_at, route};
use crate::transfer::import::values::status::Status;

/// The words of a line, by their role.
struct Parts<'a> {
    from: &'a str,
    parameters: &'a [&'a str],
    to: &'a str,
    status: Option<&'a str>,
    conditions: &'a [&'a str],
}

impl<'a> Parts<'a> {
    fn of(words: &'a [&'a str]) -> Option<Self> {
        let (from, rest) = words.split_first()?;
        let is_parameter = |word: &&&str| word.contains('=') && !word.starts_with('/') && !is_url(word);
        let (parameters, rest) = rest.split_at(rest.iter().take_while(is_parameter).count());
        let (to, rest) = rest.split_first()?;
        // A `!` only says that the rule beats a file of the same name.
        let status = rest.first().filter(|word| !word.contains('=')).map(|word| word.trim_end_matches('!'));
        Some(Self { from, parameters, to, status, conditions: &rest[usize::from(status.is_some())..] })
    }
}

pub fn rule(words: &[&str], line: u64, options: &ReadOptions, losses: &mut Losses, matcher: &mut Matcher) -> Links {
    let parts = Parts::of(words).ok_or("expected a path and a destination")?;
    if parts.from.contains('?') {
        return Err("Netlify never matches a path with a `?`; give the query as a word of its own, as in \
                    `/index.php page=faq /faq`"
            .into());
    }

    // A trailing splat matches the path before it too.
    let (path, reach) = parts.from.strip_suffix("/*").map_or((parts.from, Reach::Exact), |path| (path, Reach::Prefix));
    if path.contains('*') || path.contains("/:") {
        *matcher = Matcher::Pattern(pattern(&parts, line)?);
        return unsupported("a placeholder, or a splat that is not a whole last segment", losses);
    }
    let mut route = Route { reach, allows_other_parameters: true, rank: Some(line), ..route(path, false)? };
    let are_known = read_conditions(&parts, &mut route.conditions);
    *matcher = Matcher::Route(route.clone());

    let status = parts.status.unwrap_or("301");
    if !are_known? {
        return unsupported("a condition other than a query, a country or a language", losses);
    }
    if !status.starts_with('3') {
        return unsupported("a rewrite or an error page", losses);
    }

    let mut link = link_at(&route)?;
    let (target_path, after_path) = parts.to.split_at(parts.to.find(['?', '#']).unwrap_or(parts.to.len()));
    let base = target_path.strip_suffix(":splat").filter(|base| reach == Reach::Prefix && base.ends_with('/'));
    let target = format!("{}{after_path}", base.unwrap_or(target_path));
    let mut placeholders = parts.parameters.iter().filter_map(|word| word.split_once('=')).map(|(_, value)| value);
    if reach == Reach::Prefix && target.contains(":splat")
        || placeholders.any(|name| name.starts_with(':') && target.contains(name))
    {
        return unsupported("a destination with a placeholder", losses);
    }
    link.long_url = Some(options.resolve(path, &target)?);
    if base.is_some() {
        forward_path(&mut link);
    } else if reach == Reach::Prefix {
        losses.push(PREFIX_LOSS);
    }

    match parts.status {
        None => link.redirect_status = Some(RedirectStatus::Moved),
        Some(status) => Status::parse(status, Format::Netlify, losses)?.apply(&mut link),
    }
    // Netlify passes the query on in a 301 or 302, unless the rule matches on it or the target has its own.
    link.forward_query = matches!(status, "301" | "302") && parts.parameters.is_empty() && !target.contains('?');
    Ok(vec![link])
}

/// Adds the conditions that Carom has, and says whether those were all.
fn read_conditions(parts: &Parts, conditions: &mut Conditions) -> Result<bool, String> {
    *conditions = query_conditions(&parts.parameters.join("&"))?;
    for value in conditions.query.values_mut() {
        if value.values().iter().any(|text| text.starts_with(':')) {
            *value = QueryValue::Any;
        }
    }

    let mut are_known = true;
    for word in parts.conditions {
        let (name, values) = word.split_once('=').unwrap_or((word, ""));
        let values = values.split(',');
        match name.to_ascii_lowercase().as_str() {
            "country" => conditions.country = values.map(str::parse).collect::<Result<_, _>>()?,
            "language" => conditions.language = values.map(str::parse).collect::<Result<_, _>>()?,
            _ => are_known = false,
        }
    }
    Ok(are_known)
}

fn pattern(parts: &Parts, line: u64) -> Result<Pattern, String> {
    let Route { domain, code, .. } = route(parts.from, false)?;
    let mut regex = String::from("^");
    for segment in code.split('/') {
        regex.push('/');
        if segment.starts_with(':') {
            regex.push_str("[^/]+");
        } else {
            regex.push_str(&regex::escape(segment).replace(r"\*", ".*"));
        }
    }
    regex.push('$');

    let is_conditional = !parts.parameters.is_empty() || !parts.conditions.is_empty();
    Ok(Pattern { domain, regex, rank: line, is_conditional })
}
