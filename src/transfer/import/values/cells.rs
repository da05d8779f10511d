//! The ways in which people and programs spell one value.

use unicode_normalization::UnicodeNormalization;

use crate::link::quoted;

pub fn is_url(text: &str) -> bool {
    text.split_once(':').is_some_and(|(scheme, rest)| {
        let scheme = scheme.to_ascii_lowercase();
        rest.starts_with("//") && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())
            || ["mailto", "tel", "sms"].contains(&scheme.as_str())
    })
}

/// A whole number, with or without separators of thousands and a fraction of zero.
pub fn count(text: &str) -> Result<u64, String> {
    let text: &str = &text.nfkc().collect::<String>();
    // A spreadsheet's 4.12E+02 is exact only if it shows every digit.
    if let Some((digits, exponent)) = text.split_once(['e', 'E'])
        && let (digits, Ok(exponent)) = (digits.replace(['.', ','], ""), exponent.parse::<usize>())
        && let Some((whole, zeros)) = digits.split_at_checked(exponent.saturating_add(1))
        && zeros.bytes().all(|digit| digit == b'0')
        && text.find(['.', ',']).is_none_or(|point| point == 1)
    {
        return count(whole);
    }
    let whole = [".00", ",00", ".0", ",0"].iter().find_map(|zeros| text.strip_suffix(zeros)).unwrap_or(text);
    let groups: Vec<&str> = whole.split([',', '.', '\'', '’', ' ', '_']).collect();
    // Groups of two are how lakhs and crores are written.
    let is_grouped = groups.len() == 1
        || groups[groups.len() - 1].len() == 3 && groups[1..].iter().all(|group| matches!(group.len(), 2 | 3));
    groups
        .concat()
        .parse()
        .ok()
        .filter(|_| is_grouped && !groups[0].is_empty())
        .ok_or_else(|| format!("{} is not a whole number", quoted(text)))
}

pub fn flag(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "1" | "on" | "x" | "wahr" | "vrai" => Ok(true),
        "false" | "f" | "no" | "n" | "0" | "off" | "" | "falsch" | "faux" => Ok(false),
        // A spreadsheet may write 1 as 1.0.
        _ => match count(text) {
            Ok(number @ (0 | 1)) => Ok(number == 1),
            _ => Err(format!("{} is neither true nor false", quoted(text))),
        },
    }
}

/// Whether a cell says that there is nothing, in a column that may have a flag, a time, a number or a list.
pub fn is_unset(text: &str) -> bool {
    flag(text) == Ok(false)
        || matches!(text.to_lowercase().as_str(), "{}" | "[]" | "never" | "unlimited")
        || text.starts_with("0000-00-00")
}

/// Whether a cell stands in for a value that is not known.
pub fn is_placeholder(text: &str) -> bool {
    // The last is how Go writes a time that was never set.
    matches!(text.to_lowercase().as_str(), "n/a" | "#n/a" | "na" | "-" | "?" | "unknown" | "0001-01-01t00:00:00z")
}

/// A JSON list, or URLs with any separator between them.
pub fn list_of_urls(text: &str) -> Vec<String> {
    serde_json::from_str(text).unwrap_or_else(|_| {
        text.split([',', ';', '|', ' ', '\n']).filter(|url| !url.is_empty()).map(String::from).collect()
    })
}

/// A JSON list, or words between bars, or else between commas or semicolons.
pub fn list(text: &str, only_bars: bool) -> Vec<String> {
    let separators: &[char] = if only_bars || text.contains('|') { &['|'] } else { &[',', ';'] };
    let items: Vec<String> =
        serde_json::from_str(text).unwrap_or_else(|_| text.split(separators).map(String::from).collect());
    items.iter().map(|item| item.trim()).filter(|item| !item.is_empty()).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_read_in_any_grouping_and_never_rounded() {
        for text in [
            "1250",
            "1,250",
            "1.250",
            "1 250",
            "1'250",
            "1\u{202f}250",
            "1250.0",
            "１２５０",
            "1.250E+03",
            "1,250.00",
            "1.250,00",
        ] {
            assert_eq!(count(text), Ok(1250), "{text}");
        }
        assert_eq!(count("12,50,000"), Ok(1_250_000));
        for text in ["12.5", "1,25", "-3", "1.2K", "1.25E+03", ",250"] {
            assert!(count(text).is_err(), "{text}");
        }
    }
}
