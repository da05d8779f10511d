//! Reading the language and the query of a request, as rules compare them. Nothing here allocates.

/// Rules see only this many of a query's parameters, which bounds the work for one request.
const PARAMETERS_MAX: usize = 64;

/// The language with the highest weight in an `Accept-Language` header, and the first of several such.
pub fn first_language(header: &[u8]) -> Option<&[u8]> {
    let (mut best, mut best_weight) = (None, 0.0);
    for item in header.split(|&byte| byte == b',') {
        let mut parts = item.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
        let Some(language) = parts.next().filter(|language| !language.is_empty()) else { continue };
        let weight = match parts.next() {
            Some([b'q' | b'Q', b'=', digits @ ..]) => {
                str::from_utf8(digits).ok().and_then(|digits| digits.parse::<f32>().ok()).unwrap_or(0.0)
            }
            _ => 1.0,
        };

        if weight >= 1.0 {
            return Some(language);
        }
        if weight > best_weight {
            (best, best_weight) = (Some(language), weight);
        }
    }
    best
}

/// Whether `language` is `wanted`, or a variety of it: `de-AT` is one of `de`, and `del` is not.
pub(super) fn is_variety_of(language: &[u8], wanted: &[u8]) -> bool {
    let Some((start, rest)) = language.split_at_checked(wanted.len()) else { return false };
    // Some apps write `pt_BR`.
    let is_same = |(&given, wanted): (&u8, &u8)| given.eq_ignore_ascii_case(wanted) || (given, *wanted) == (b'_', b'-');
    start.iter().zip(wanted).all(is_same) && matches!(rest.first(), None | Some(b'-' | b'_'))
}

/// A query's names and values, which are still encoded.
pub(super) struct Parameters<'a> {
    pairs: [(&'a [u8], &'a [u8]); PARAMETERS_MAX],
    len: usize,
}

impl<'a> Parameters<'a> {
    pub fn of(query: &'a [u8]) -> Self {
        let mut parameters = Self { pairs: [(&[], &[]); PARAMETERS_MAX], len: 0 };
        for (pair, text) in parameters.pairs.iter_mut().zip(query.split(|&byte| byte == b'&')) {
            let mut parts = text.splitn(2, |&byte| byte == b'=');
            *pair = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
            parameters.len += 1;
        }
        parameters
    }

    /// The encoded value of each parameter that has this name.
    pub fn values(&self, name: &[u8]) -> impl Iterator<Item = &'a [u8]> {
        self.pairs[..self.len].iter().filter(move |(given, _)| decodes_to(given, name)).map(|(_, value)| *value)
    }
}

/// Whether a name or a value from a query is `text`, once it is decoded as a form's would be.
pub(super) fn decodes_to(encoded: &[u8], text: &[u8]) -> bool {
    percent_decoded(encoded.iter().map(|&byte| if byte == b'+' { b' ' } else { byte })).eq(text.iter().copied())
}

/// Unlike the `percent_encoding` crate's decoder, this one reads an iterator, such as its own output.
pub(super) fn percent_decoded(mut bytes: impl Iterator<Item = u8> + Clone) -> impl Iterator<Item = u8> + Clone {
    std::iter::from_fn(move || {
        let byte = bytes.next()?;
        if byte == b'%' {
            let mut ahead = bytes.clone();
            let mut digit = || char::from(ahead.next()?).to_digit(16);
            if let (Some(high), Some(low)) = (digit(), digit()) {
                bytes = ahead;
                return Some((high * 16 + low) as u8);
            }
        }
        Some(byte)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_choice_is_the_language_with_the_highest_weight() {
        for (header, first) in [
            ("de-AT,de;q=0.9,en;q=0.8", Some("de-AT")),
            ("en;q=0.5, fr ; q=0.8, de;q=0.8", Some("fr")),
            ("en;q=0.9, de", Some("de")),
            (",en;q=x,de;q=0.001", Some("de")),
            ("en;q=0", None),
            ("", None),
        ] {
            assert_eq!(first_language(header.as_bytes()), first.map(str::as_bytes), "{header}");
        }
    }

    #[test]
    fn a_language_matches_its_varieties_and_nothing_broader() {
        for (language, wanted, is_match) in
            [("DE-at", "de", true), ("pt_br", "pt-BR", true), ("del", "de", false), ("pt", "pt-BR", false)]
        {
            assert_eq!(is_variety_of(language.as_bytes(), wanted.as_bytes()), is_match, "{language} {wanted}");
        }
    }
}
