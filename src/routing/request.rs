//! Reading the language and the query of a request, as rules compare them. Nothing here allocates.

/// Rules see only this many of a query's parameters, which bounds the work for one request.
const PARAMETERS_MAX: usize = 64;
/// Of those, a rule sees this many that have the same name. Each is compared with all of the rule's values.
const REPEATS_MAX: usize = 4;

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
    /// Of the decoded names, so that a rule's name is not compared with each of them byte by byte.
    name_hashes: [u32; PARAMETERS_MAX],
    len: usize,
}

impl<'a> Parameters<'a> {
    pub fn of(query: &'a [u8]) -> Self {
        let (mut pairs, mut name_hashes, mut len) = ([(&[][..], &[][..]); PARAMETERS_MAX], [0; PARAMETERS_MAX], 0);
        for text in query.split(|&byte| byte == b'&').take(PARAMETERS_MAX) {
            let mut parts = text.splitn(2, |&byte| byte == b'=');
            pairs[len] = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
            name_hashes[len] = hash_of(form_decoded(pairs[len].0));
            len += 1;
        }
        Self { pairs, name_hashes, len }
    }

    /// The encoded values of the first parameters that have this name.
    pub fn values(&self, name: &[u8]) -> impl Iterator<Item = &'a [u8]> {
        let hash = hash_of(name.iter().copied());
        let places = (0..self.len).filter(move |&place| self.name_hashes[place] == hash).take(REPEATS_MAX);
        places.map(|place| self.pairs[place]).filter(move |(given, _)| decodes_to(given, name)).map(|(_, value)| value)
    }
}

/// It need not resist collisions: a visitor who makes them only hides their own parameters.
fn hash_of(bytes: impl Iterator<Item = u8>) -> u32 {
    bytes.fold(0, |hash, byte| hash.wrapping_mul(257).wrapping_add(byte.into()))
}

/// Whether a name or a value from a query is `text`, once it is decoded.
pub(super) fn decodes_to(encoded: &[u8], text: &[u8]) -> bool {
    form_decoded(encoded).eq(text.iter().copied())
}

fn form_decoded(encoded: &[u8]) -> impl Iterator<Item = u8> {
    percent_decoded(encoded.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }))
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
