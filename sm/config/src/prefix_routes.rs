//! OpenSM's prefix routes: the router that a path to another subnet leads to.

use mad_wire::Guid;
use rsm_text::{Diagnostic, Source, count};

use crate::report::{Report, quoted};
use crate::value::{self, without_comment};

/// Each query for another subnet goes through them in turn.
const MOST: usize = 10_000;

/// The first route that has a destination's prefix decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrefixRoute {
    /// `None` stands for every prefix.
    pub prefix: Option<u64>,
    /// A router's port GUID. `None` stands for whichever router comes first.
    pub router: Option<Guid>,
}

/// OpenSM passes over a line that it cannot read, and so does this.
pub(crate) fn read(source: &Source, report: &mut Report) -> Vec<PrefixRoute> {
    let mut routes = Vec::new();
    for (_, line) in source.lines() {
        let mut words = value::items(without_comment(line));
        let Some(first) = words.next() else { continue };
        if routes.len() == MOST {
            let error = Diagnostic::error(format!("there are more than {}", count(MOST, "prefix route")));
            report.at(source, source.span_of(first), error.help("write `*` for the prefixes that share a router"));
            break;
        }
        let second = words.next();
        let (place, fault) = match (pattern(first), second.map(|word| (word, pattern(word)))) {
            (Some(prefix), Some((_, Some(router)))) => {
                routes.push(PrefixRoute { prefix, router: router.map(Guid) });
                continue;
            }
            (None, _) => (first, "is no subnet prefix"),
            (_, Some((word, None))) => (word, "is no GUID"),
            (_, None) => (first, "has no router after it"),
        };
        let warning = Diagnostic::warning(format!("{} {fault}, so this line is passed over", quoted(place)));
        let help = "write a prefix and a router's port GUID in hex, or `*` for any: 0xfec0000000000002 0x2c903000e0b72";
        report.at(source, source.span_of(place), warning.help(help));
    }
    routes
}

/// A number in hex, with or without `0x`. `*` and 0 match anything, and give `Some(None)`.
fn pattern(word: &str) -> Option<Option<u64>> {
    let number = match word {
        "*" => 0,
        _ if word.contains(':') => value::guid(word)?.0,
        _ => u64::from_str_radix(value::hex_digits(word).unwrap_or(word), 16).ok()?,
    };
    Some(if number == 0 { None } else { Some(number) })
}
