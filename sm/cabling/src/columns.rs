//! What each column of a plan holds, by the many names that installers give them.

use rsm_text::nearest;

use crate::sheet::Row;

/// The words for the two ends of a cable.
const SIDES: [&[&str]; 2] = [
    &["from", "source", "src", "start", "local", "near", "origin", "a", "aend", "enda", "aside", "sidea", "1"],
    &[
        "to",
        "destination",
        "dest",
        "dst",
        "end",
        "remote",
        "far",
        "target",
        "peer",
        "b",
        "bend",
        "endb",
        "bside",
        "sideb",
        "z",
        "zend",
        "endz",
        "zside",
        "sidez",
        "2",
    ],
];
const NODE: &[&str] = &[
    "",
    "device",
    "node",
    "host",
    "name",
    "switch",
    "server",
    "devicename",
    "nodename",
    "hostname",
    "switchname",
    "servername",
    "equipment",
    "system",
    "dev",
];
const PORT: &[&str] = &["port", "interface", "portnumber", "portnum", "portno", "portname", "hcaport", "if", "intf"];
const ADAPTER: &[&str] = &["hca", "adapter", "nic"];
const RACK: &[&str] = &["rack", "cabinet", "location", "devicelocation", "rackname", "rackid"];
const LABEL: &[&str] = &["label", "cablelabel", "cableid", "cable", "cablenumber", "cableno", "cablename", "tag", "id"];
const SPEED: &[&str] = &["speed", "rate", "linkspeed", "bandwidth", "linkrate"];
const NETWORK: &[&str] = &["protocol", "linktype", "network", "type", "fabric"];
/// The names that are suggested for a misspelt one.
const SUGGESTED: [&str; 7] = ["from", "from_port", "to", "to_port", "label", "speed", "rack"];

/// The columns about one end.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Side {
    pub node: Option<usize>,
    pub adapter: Option<usize>,
    pub port: Option<usize>,
    pub rack: Option<usize>,
    pub label: Option<usize>,
}

/// Which column of a sheet holds what. [`Columns::of`] works that out from the header.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Columns {
    pub sides: [Side; 2],
    pub speed: Option<usize>,
    /// May say that a row is no InfiniBand cable.
    pub network: Option<usize>,
    /// The headings that mean nothing here.
    pub unknown: Vec<String>,
}

/// A heading without its case, punctuation and any unit in brackets.
fn plain(heading: &str) -> String {
    let heading =
        heading.split_once('(').filter(|(_, unit)| unit.contains(['/', 'G'])).map_or(heading, |(name, _)| name);
    heading.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The end that a heading such as `srcport` or `portb` is about, if the rest of it is one of `words`.
fn side_of(heading: &str, words: &[&str]) -> Option<usize> {
    let is_rest = |rest: Option<&str>| rest.is_some_and(|rest| words.contains(&rest));
    let names = |side: &&str| {
        let is_number = heading.bytes().all(|byte| byte.is_ascii_digit());
        !is_number && (is_rest(heading.strip_prefix(side)) || is_rest(heading.strip_suffix(side)))
    };
    SIDES.iter().position(|sides| sides.iter().any(names))
}

type Field = fn(&mut Side) -> &mut Option<usize>;
const FIELDS: [(&[&str], Field); 5] = [
    (NODE, |side| &mut side.node),
    (PORT, |side| &mut side.port),
    (ADAPTER, |side| &mut side.adapter),
    (RACK, |side| &mut side.rack),
    (LABEL, |side| &mut side.label),
];

impl Columns {
    pub fn of(header: &Row) -> Columns {
        let mut columns = Columns::default();
        let mut sideless = Vec::new();
        for (index, text) in header.cells.iter().enumerate().filter(|(_, text)| !text.is_empty()) {
            let heading = plain(text);
            let sided = FIELDS.iter().find_map(|(words, field)| Some((side_of(&heading, words)?, field)));
            let place = match sided {
                Some((side, field)) => field(&mut columns.sides[side]),
                None if SPEED.contains(&&*heading) => &mut columns.speed,
                None if NETWORK.contains(&&*heading) => &mut columns.network,
                None => {
                    sideless.push((index, heading));
                    continue;
                }
            };
            if place.is_none() {
                *place = Some(index);
            } else {
                columns.unknown.push(text.clone());
            }
        }
        columns.assign_sideless(header, sideless);
        columns
    }

    /// Gives an end to each heading that names none, which `sideless` has with its column. With `Name, Port, Name,
    /// Port`, the first of each is about the first end.
    fn assign_sideless(&mut self, header: &Row, mut sideless: Vec<(usize, String)>) {
        for (words, field) in FIELDS {
            let mut found: Vec<_> =
                sideless.extract_if(.., |(_, it)| !it.is_empty() && words.contains(&&**it)).collect();
            if words == LABEL {
                // Of several headings for a label, the earliest in the list wins, so `Label` goes before `ID`.
                found.sort_by_key(|(_, heading)| LABEL.iter().position(|word| word == heading));
                let best = found.first().map(|(_, heading)| heading.clone());
                sideless.extend(found.extract_if(.., |(_, heading)| Some(&*heading) != best.as_ref()));
            }
            for (index, heading) in found {
                // A lone `Port` or `HCA` belongs to the node that it follows.
                let follows_second = words != RACK && words != LABEL && self.follows_second(index);
                let free = (usize::from(follows_second)..2).find(|&side| field(&mut self.sides[side]).is_none());
                match free {
                    Some(side) => *field(&mut self.sides[side]) = Some(index),
                    None => sideless.push((index, heading)),
                }
            }
        }
        self.unknown.extend(sideless.into_iter().map(|(index, _)| header.cells[index].clone()));
    }

    /// Whether the nearest node column before this one is that of the second end, and the two node columns are not side
    /// by side.
    fn follows_second(&self, index: usize) -> bool {
        let [first, second] = self.sides.map(|side| side.node.filter(|&node| node < index));
        second > first && self.sides[0].node.zip(self.sides[1].node).is_some_and(|(a, b)| a.abs_diff(b) > 1)
    }

    /// The columns that a plan needs and this one lacks. Ports may be left out only at both ends, for `leaf01/7`.
    pub fn lacking(&self) -> Vec<&'static str> {
        let [from, to] = self.sides;
        let has_port = |side: Side| side.port.is_some() || side.adapter.is_some();
        let has_misspelt_port = self.misspelt().any(|(_, name)| name.ends_with("port"));
        let needs_ports = has_port(from) || has_port(to) || has_misspelt_port;
        let mut lacking = Vec::new();
        for (side, node, port) in [(from, "from", "from_port"), (to, "to", "to_port")] {
            if side.node.is_none() {
                lacking.push(node);
            }
            if needs_ports && !has_port(side) {
                lacking.push(port);
            }
        }
        lacking
    }

    /// How many of the columns about nodes and ports it has.
    pub fn score(&self) -> usize {
        self.sides.iter().flat_map(|side| [side.node, side.port.or(side.adapter)]).flatten().count()
    }

    /// The unknown headings that look like a typo for a column that is not there, each with that column's name.
    pub fn misspelt(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.unknown.iter().filter_map(|heading| Some((heading.as_str(), self.meant_by(heading)?)))
    }

    fn meant_by(&self, heading: &str) -> Option<&'static str> {
        let [from, to] = self.sides;
        let has = [from.node, from.port, to.node, to.port, from.label.or(to.label), self.speed, from.rack.or(to.rack)];
        let heading = plain(heading);
        let joined = |side: usize, words: &[&str]| -> Vec<String> {
            SIDES[side].iter().flat_map(|side| words.iter().map(move |word| format!("{side}{word}"))).collect()
        };
        let mut spellings = Vec::new();
        for (index, name) in SUGGESTED.into_iter().enumerate().filter(|(index, _)| has[*index].is_none()) {
            let known = match name {
                "from" | "to" => joined(index / 2, &NODE[..4]),
                "from_port" | "to_port" => joined(index / 2, &PORT[..2]),
                _ => vec![name.to_owned()],
            };
            spellings.extend(known.into_iter().filter(|it| it.len() > 1).map(|spelling| (spelling, name)));
        }
        let best = nearest(&heading, spellings.iter().map(|(spelling, _)| spelling.as_str()))?;
        spellings.iter().find(|(spelling, _)| spelling == best).map(|(_, name)| *name)
    }
}
