//! Text for terminals and logs.

use std::borrow::Cow;

/// Control characters drive a terminal, and the others here reorder or break the line that they stand in.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{061c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Untrusted text, such as a node's description, with each character that could do harm spelt out.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe.into()
}

/// `1 switch`, `3,456 hosts`.
pub fn count(number: usize, noun: &str) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    let ending = if number == 1 {
        ""
    } else if noun.ends_with("ch") || noun.ends_with('s') {
        "es"
    } else {
        "s"
    };
    format!("{} {noun}{ending}", groups.join(","))
}

/// `16 adapters`, or `16 adapters, 1 router` where there is one. A server may have many adapters.
pub fn hosts_and_routers(hosts: usize, routers: usize) -> String {
    let hosts = count(hosts, "adapter");
    if routers == 0 { hosts } else { format!("{hosts}, {}", count(routers, "router")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_are_spelt_out() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), r"a\u{1b}[2J\n\u{202e}é");
    }

    #[test]
    fn counts_read_as_english() {
        assert_eq!(
            [count(1, "switch"), count(0, "switch"), count(11664, "host")],
            ["1 switch", "0 switches", "11,664 hosts"]
        );
    }
}
