//! Times as links hold them: whole milliseconds, from 1970 to 9999.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::quoted;

pub const HOUR_MS: i64 = 3_600_000;
pub const DAY_MS: i64 = 24 * HOUR_MS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Time(Timestamp);

const FORMS: &str = "an RFC 3339 time with a zone, such as 2030-01-31T12:00:00Z, or Unix seconds";

impl Time {
    pub fn now() -> Self {
        Self::new(Timestamp::now()).expect("the clock is past 1970")
    }

    pub fn new(time: Timestamp) -> Result<Self, String> {
        Self::from_unix_ms(time.as_millisecond())
    }

    pub fn from_unix_ms(ms: i64) -> Result<Self, String> {
        match Timestamp::from_millisecond(ms) {
            Ok(time) if ms >= 0 => Ok(Self(time)),
            _ => Err(format!("the time is not between 1970 and 9999; give {FORMS} (not milliseconds)")),
        }
    }

    fn from_unix_seconds(seconds: f64) -> Result<Self, String> {
        Self::from_unix_ms((seconds * 1000.0).round() as i64)
    }

    pub fn unix_ms(self) -> i64 {
        self.0.as_millisecond()
    }

    pub fn timestamp(self) -> Timestamp {
        self.0
    }
}

impl std::str::FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(seconds) = text.parse::<u64>() {
            return Self::from_unix_seconds(seconds as f64);
        }
        match text.parse() {
            Ok(time) => Self::new(time),
            Err(_) if text.rsplit_once(' ').is_some_and(|(a, b)| format!("{a}+{b}").parse::<Timestamp>().is_ok()) => {
                Err(format!("{} has a space in place of its zone's +; in a URL's query, write + as %2B", quoted(text)))
            }
            Err(_) => Err(format!("{} is not {FORMS}", quoted(text))),
        }
    }
}

impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Given {
            Seconds(f64),
            Text(String),
        }
        match Given::deserialize(deserializer) {
            Ok(Given::Seconds(seconds)) => Self::from_unix_seconds(seconds),
            Ok(Given::Text(text)) => text.parse(),
            Err(_) => Err(format!("expected {FORMS}")),
        }
        .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Result<String, String> {
        serde_json::from_str::<Time>(json).map(|time| time.to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn every_form_is_written_back_in_utc() {
        for json in ["1893456000", "\"1893456000\"", "\"2030-01-01T02:00:00+02:00\"", "\"2030-01-01T00:00:00.0004Z\""] {
            assert_eq!(read(json).unwrap(), "2030-01-01T00:00:00Z", "{json}");
        }
    }

    #[test]
    fn ambiguous_times_are_refused() {
        assert!(read("1893456000000").unwrap_err().contains("not milliseconds"));
        assert!(read("\"2030-01-01T00:00:00\"").unwrap_err().contains("zone"));
        assert!(read("-5").unwrap_err().contains("1970"));
        assert!(read("true").unwrap_err().contains("RFC 3339"));
    }
}
