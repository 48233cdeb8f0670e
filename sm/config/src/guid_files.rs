//! OpenSM's files with a GUID at the start of each line.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use mad_wire::{Guid, Key, Lid};
use rsm_text::{Diagnostic, Source};

use crate::report::{Report, quoted};
use crate::value::{self, trim, without_comment};
use crate::{FILE_LIMIT, Subnet};

/// For each line that is more than a comment: its first word, the GUID if that is one, and the rest.
pub(crate) fn lines(source: &Source) -> impl Iterator<Item = (&str, Option<Guid>, &str)> {
    source.lines().map(|(_, line)| trim(line)).filter(|line| !without_comment(line).is_empty()).map(|line| {
        let (word, rest) = line.split_at(line.find(|c: char| c.is_whitespace() || c == '#').unwrap_or(line.len()));
        (word, value::guid(word), trim(rest))
    })
}

pub(crate) fn not_a_guid(word: &str) -> Diagnostic {
    Diagnostic::error(format!("{} is not a GUID", quoted(word)))
        .help("start each line with one GUID, such as 0x0002c903000e0b72, or with `#`")
}

/// A list of roots or of hosts, in the order of the file.
pub(crate) fn guid_list(source: &Source, report: &mut Report) -> Vec<Guid> {
    let mut guids = Vec::new();
    for (word, guid, rest) in lines(source) {
        match guid {
            _ if report.has_too_many_errors() => break,
            None => report.at(source, source.span_of(word), not_a_guid(word)),
            Some(_) if value::hex_digits(rest).is_some() => {
                let error = Diagnostic::error("a second GUID on this line").help("write one on each line");
                report.at(source, source.span_of(rest), error);
            }
            Some(guid) => guids.push(guid),
        }
    }
    guids
}

/// As in the stock tools, the first name for a GUID stands.
pub(crate) fn node_names(source: &Source, report: &mut Report) -> BTreeMap<Guid, String> {
    let mut names = BTreeMap::new();
    for (word, guid, rest) in lines(source) {
        let quotes = ['"', '\u{201c}', '\u{201d}'];
        let name =
            trim(rest.strip_prefix(quotes).and_then(|rest| rest.split(quotes).next()).unwrap_or(without_comment(rest)));
        let problem = match guid {
            _ if report.has_too_many_errors() => break,
            None => not_a_guid(word),
            Some(_) if name.is_empty() => {
                Diagnostic::warning("this GUID has no name").help("write it after, in quotes")
            }
            Some(guid) => {
                let first_name = names.entry(guid).or_insert_with(|| name.to_owned());
                if first_name == name {
                    continue;
                }
                Diagnostic::warning(format!("a second name for {guid}")).help("the first one is used")
            }
        };
        report.at(source, source.span_of(word), problem);
    }
    names
}

/// A cache is only a hint, so a damaged line is passed over with a warning.
fn parse_cache<T>(
    source: &Source,
    what: &str,
    mut parse: impl FnMut(&str) -> Option<T>,
) -> (BTreeMap<Guid, T>, Vec<Diagnostic>) {
    let mut entries = BTreeMap::new();
    let mut report = Report::default();
    for (word, guid, rest) in lines(source) {
        let guid = guid.filter(|guid| !entries.contains_key(guid));
        match guid.and_then(|guid| Some((guid, parse(trim(without_comment(rest)))?))) {
            Some((guid, entry)) => {
                entries.insert(guid, entry);
            }
            None => {
                let warning = Diagnostic::warning(format!("this line is passed over: it is not a new GUID and {what}"));
                report.at_unquoted(source, source.span_of(word), warning);
            }
        }
    }
    (entries, report.into_list())
}

/// OpenSM's `guid2lid`: each port's base LID. No two ports get the same one.
pub fn parse_guid2lid(source: &Source) -> (BTreeMap<Guid, Lid>, Vec<Diagnostic>) {
    let mut taken = HashSet::new();
    parse_cache(source, "a free range of unicast LIDs", |rest| {
        let lids = value::items(rest).map(|lid| value::number(lid, 1..=Lid::MAX_UNICAST.0.into()).ok().map(Lid));
        match lids.collect::<Option<Vec<_>>>()?[..] {
            [first, last] if first <= last && taken.insert(first) => Some(first),
            _ => None,
        }
    })
}

/// OpenSM's `guid2mkey`: the M_Key that each port was last given.
pub fn parse_guid2mkey(source: &Source) -> (BTreeMap<Guid, Key>, Vec<Diagnostic>) {
    parse_cache(source, "its M_Key", |rest| value::integer(rest).map(Key))
}

/// The folder in which OpenSM keeps `guid2lid` and `guid2mkey`.
pub fn opensm_cache() -> PathBuf {
    std::env::var_os("OSM_CACHE_DIR").map_or("/var/cache/opensm".into(), PathBuf::from)
}

/// The LIDs that `honor_guid2lid` asks for, as the file is now, and its warnings.
pub fn honored_lids(subnet: &Subnet) -> (BTreeMap<Guid, Lid>, Vec<Diagnostic>) {
    if !subnet.honor_guid2lid {
        return Default::default();
    }
    let cause = if subnet.reassign_lids {
        "`reassign_lids` is set".to_owned()
    } else {
        match Source::read(&opensm_cache().join("guid2lid"), FILE_LIMIT) {
            Ok(source) => return parse_guid2lid(&source),
            Err(error) => error.to_string(),
        }
    };
    (BTreeMap::new(), vec![Diagnostic::warning(format!("guid2lid is not followed: {cause}"))])
}
