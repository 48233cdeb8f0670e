//! Single values as people write them. An error says what to write instead, and never repeats the value, which may be a
//! key.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use mad_wire::{Gid, Guid, Mtu, PKey, Rate};

/// A value, or the help for the user who wrote it wrongly.
pub(crate) type Parsed<T> = Result<T, String>;

/// Also drops the invisible space that pasting leaves behind.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{200b}')
}

/// A line without its comment.
pub(crate) fn without_comment(line: &str) -> &str {
    line.split_once('#').map_or(line, |(code, _)| code)
}

pub(crate) fn hex_digits(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}

pub(crate) fn is_octal(text: &str) -> bool {
    text.len() > 1 && text.starts_with('0') && hex_digits(text).is_none()
}

/// As C reads it, since OpenSM does: `0x` means hexadecimal and a leading `0` octal.
pub(crate) fn integer(text: &str) -> Option<u64> {
    let (digits, radix) = match hex_digits(text) {
        Some(digits) => (digits, 16),
        None if is_octal(text) => (text, 8),
        None => (text, 10),
    };
    if digits.starts_with('+') { None } else { u64::from_str_radix(digits, radix).ok() }
}

pub(crate) fn number<T: TryFrom<u64>>(text: &str, range: RangeInclusive<u64>) -> Parsed<T> {
    let value = integer(text).filter(|value| range.contains(value)).and_then(|value| T::try_from(value).ok());
    value.ok_or_else(|| format!("write a number from {} to {}", range.start(), range.end()))
}

pub(crate) fn boolean(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("write true or false".into()),
    }
}

pub(crate) fn duration(text: &str, range: RangeInclusive<Duration>) -> Parsed<Duration> {
    let value = text.to_lowercase().parse::<SignedDuration>().ok().and_then(|value| Duration::try_from(value).ok());
    let value = value.ok_or("write a time with its unit, such as \"250ms\", \"10s\" or \"5m\"")?;
    if range.contains(&value) {
        Ok(value)
    } else {
        Err(format!("keep it from {:?} to {:?}", range.start(), range.end()))
    }
}

/// A length of time that may have days and weeks, such as `12h`, `1d 6h` or `2 weeks`.
pub fn long_duration(text: &str) -> Option<Duration> {
    let span: Span = text.trim().to_lowercase().parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// `None` for `off` or zero.
pub(crate) fn duration_or_off(text: &str, range: RangeInclusive<Duration>) -> Parsed<Option<Duration>> {
    if boolean(text) == Ok(false) || duration(text, Duration::ZERO..=Duration::ZERO).is_ok() {
        return Ok(None);
    }
    duration(text, range).map(Some)
}

/// The exponent of a lifetime of 4.096 us times a power of two: given as such, or as a time, which is rounded up.
pub(crate) fn lifetime(text: &str) -> Parsed<u8> {
    let from_time = || {
        let time = duration(text, Duration::ZERO..=Duration::MAX).ok()?;
        (0..=31).find(|exponent| 4096 << exponent >= time.as_nanos())
    };
    let exponent = number(text, 0..=31).ok().or_else(from_time);
    exponent.ok_or_else(|| "write a time such as \"250ms\", or its exponent from 0 to 31".into())
}

/// In bytes, also as IPoIB shows it or as `4K`.
pub(crate) fn mtu(text: &str) -> Parsed<Mtu> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[digits.len()..].to_ascii_lowercase().as_str() {
        "" | "b" | "bytes" => Some(1),
        "k" | "kb" | "kib" => Some(1024),
        _ => None,
    };
    let bytes = trim(digits).parse::<u32>().ok().zip(unit).and_then(|(count, unit)| count.checked_mul(unit));
    bytes.and_then(Mtu::from_bytes).ok_or_else(|| "write 256, 512, 1024, 2048 or 4096, InfiniBand's largest".into())
}

/// In Gb/s, with or without the unit.
pub(crate) fn rate(text: &str) -> Parsed<Rate> {
    let lower = text.to_ascii_lowercase();
    let digits = ["gb/s", "gbit/s", "gbps", "gb", "g"].iter().find_map(|unit| lower.strip_suffix(unit));
    let mbps = trim(digits.unwrap_or(&lower)).parse::<f64>().ok().map(|gbps| gbps * 1000.0);
    let rate = Rate::all().find(|rate| rate.mbps().map(f64::from) == mbps);
    rate.ok_or_else(|| "write a link's rate in Gb/s, such as 10, 40, 56, 100, 200 or 400".into())
}

/// As a PathRecord has it.
pub(crate) fn rate_code(text: &str) -> Parsed<Rate> {
    let rate = Rate::all().find(|rate| integer(text) == Some(rate.0.into()));
    rate.ok_or_else(|| {
        "write a rate's code from 2 to 24, such as 3 for 10 Gb/s, 7 for 40, 16 for 100 or 17 for 200".into()
    })
}

/// Without the full-member bit.
pub(crate) fn pkey(text: &str) -> Parsed<PKey> {
    let pkey = number(text, 0..=0xffff).ok().map(PKey).filter(|pkey| pkey.is_valid());
    pkey.map(PKey::base).ok_or_else(|| "write 0x0001 to 0x7fff, with or without the top bit 0x8000".into())
}

/// In hexadecimal or decimal, or as sysfs prints it.
pub(crate) fn guid(text: &str) -> Option<Guid> {
    let decimal = !text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit());
    let guid = if decimal || hex_digits(text).is_some() { integer(text).map(Guid) } else { text.parse().ok() };
    guid.filter(|guid| guid.0 != 0)
}

pub(crate) fn mgid(text: &str) -> Parsed<Gid> {
    let mgid = text.parse().ok().filter(|gid: &Gid| gid.is_multicast());
    mgid.ok_or_else(|| "write a multicast GID, such as ff12:401b::1".into())
}

/// The items of a list with commas or spaces between them.
pub(crate) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}
