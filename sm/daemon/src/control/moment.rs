//! Times as people write them, to `rsmctl` and to the HTTP API.

use jiff::Timestamp;
use sm_api::Moment;

/// A time of day needs its zone, since rsm prints UTC and its users live in another.
pub fn moment(text: &str) -> Result<Moment, String> {
    let ago = sm_config::long_duration(text.trim().trim_end_matches(" ago")).map(Moment::Ago);
    let at = || text.trim().parse::<Timestamp>().ok().map(|time| Moment::At(time.as_millisecond()));
    let help = "write a length of time such as 30m, 12h or 7d, or a time with its zone such as 2026-03-01T22:00Z or \
                2026-03-01T23:00+01:00";
    ago.or_else(at).ok_or_else(|| help.into())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn times_are_read_as_people_write_them_and_none_is_guessed() {
        for (text, seconds) in [("12h", 43_200), ("1d 6H", 108_000), ("2 weeks", 1_209_600), ("90 min ago", 5400)] {
            assert_eq!(moment(text), Ok(Moment::Ago(Duration::from_secs(seconds))), "{text}");
        }
        for text in ["1970-01-01T01:00Z", "1970-01-01 02:00+01:00", "1970-01-01T01:00:00.000Z"] {
            assert_eq!(moment(text), Ok(Moment::At(3_600_000)), "{text}");
        }
        for text in ["", "12", "-1h", "1 month", "22:00", "2026-03-01", "2026-03-01 22:00", "yesterday"] {
            assert!(moment(text).is_err(), "{text}");
        }
    }
}
