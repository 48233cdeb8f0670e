//! OpenSM's files that name switch ports for routing: hop weights, and ports whose load is ignored.

use std::collections::{BTreeMap, BTreeSet};

use mad_wire::{Guid, PortNum};
use rsm_text::{Diagnostic, Source};

use crate::guid_files::{lines, not_a_guid};
use crate::report::Report;
use crate::value::{self, without_comment};

/// Each line's switch, and the `N` numbers after it, none of which is 0. `example` shows a good line.
fn numbered<const N: usize>(source: &Source, example: &str, report: &mut Report) -> Vec<(Guid, [u8; N])> {
    let mut entries = Vec::new();
    for (word, guid, rest) in lines(source) {
        if report.has_too_many_errors() {
            break;
        }
        let Some(guid) = guid else {
            report.at(source, source.span_of(word), not_a_guid(word));
            continue;
        };
        // OpenSM reads no further than the numbers that it needs.
        let numbers = value::items(without_comment(rest)).take(N).map(|text| value::number::<u8>(text, 1..=255).ok());
        match numbers.collect::<Option<Vec<u8>>>().and_then(|numbers| <[u8; N]>::try_from(numbers).ok()) {
            Some(numbers) => entries.push((guid, numbers)),
            None => {
                // OpenSM passes over such a line too, and applies the others.
                let warning =
                    Diagnostic::warning("this line is passed over: a number is missing, or is not from 1 to 255");
                report.at(source, source.span_of(word), warning.help(format!("write {example}")));
            }
        }
    }
    if entries.is_empty() && !report.failed() && lines(source).next().is_some() {
        report.add(Diagnostic::error(format!("every line of {} is passed over", source.name)));
    }
    entries
}

/// The last line for a port decides.
pub(crate) fn hop_weights(source: &Source, report: &mut Report) -> BTreeMap<(Guid, PortNum), u8> {
    let example = "the switch's GUID, its port and the weight, as in `0x0002c903000e0b70 19 10`";
    numbered(source, example, report)
        .into_iter()
        .map(|(guid, [port, weight])| ((guid, PortNum(port)), weight))
        .collect()
}

pub(crate) fn ignored_ports(source: &Source, report: &mut Report) -> BTreeSet<(Guid, PortNum)> {
    let example = "the switch's GUID and its port, as in `0x0002c903000e0b70 19`";
    numbered(source, example, report).into_iter().map(|(guid, [port])| (guid, PortNum(port))).collect()
}
