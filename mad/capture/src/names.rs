//! Replacing node descriptions, and keeping their shape.
//!
//! rsm infers servers and rails from descriptions such as `gpu07 mlx5_1`. So a word that makers and drivers give every
//! site stays, and any other word is replaced, by the same word wherever it appears. Within a word, each run of letters
//! and each number is replaced by its rank among its like, so that names which belong together still look so.

use std::collections::{BTreeMap, BTreeSet};

/// A description with one of these is from the factory.
const MAKERS: [&str; 4] = ["Mellanox Technologies", "NVIDIA ", "QLogic ", "Intel "];
/// The runs of letters in the words of such descriptions.
const FACTORY: [&str; 22] = [
    "Mellanox",
    "Technologies",
    "NVIDIA",
    "QLogic",
    "Intel",
    "Aggregation",
    "Node",
    "MT",
    "ConnectX",
    "ConnectIB",
    "BlueField",
    "Quantum",
    "SwitchIB",
    "SwitchX",
    "Switch",
    "IB",
    "Infiniscale",
    "InfiniScale",
    "Infiniband",
    "III",
    "IV",
    "HCA",
];
/// The runs of letters in the names that drivers and udev give adapters.
const DEVICES: [&str; 14] =
    ["mlx", "bond", "ib", "HCA", "mthca", "qib", "hfi", "ibp", "ibs", "ibP", "ibo", "p", "s", "f"];
/// Those in the model of a managed switch, as in `MF0;leaf01:MQM8700/U1`.
const MODELS: [&str; 14] = ["MQM", "QM", "Q", "MSB", "SB", "MSX", "SX", "MCS", "CS", "IS", "RA", "U", "L", "S"];
/// The names of a host that has not been given one.
const PLACEHOLDERS: [&str; 3] = ["localhost", "localhost.localdomain", "(none)"];
/// NodeDescription has so many bytes.
const LONGEST: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Letters,
    Digits,
    Punctuation,
}

fn kind_of(c: char) -> Kind {
    match c {
        '0'..='9' => Kind::Digits,
        _ if c.is_ascii_punctuation() => Kind::Punctuation,
        _ => Kind::Letters,
    }
}

/// Each run of one kind of character, with the part of the word before it.
fn runs(word: &str) -> Vec<(Kind, &str, &str)> {
    let mut runs = Vec::new();
    let mut start = 0;
    while let Some(kind) = word[start..].chars().next().map(kind_of) {
        let end = word[start..].find(|c| kind_of(c) != kind).map_or(word.len(), |length| start + length);
        runs.push((kind, &word[start..end], &word[..start]));
        start = end;
    }
    runs
}

/// Whether the word has letters, all of them from `stock`, and no number so long that it could be a serial.
fn is_made_of(word: &str, stock: &[&str]) -> bool {
    let is_stock = |&(kind, run, _): &(Kind, &str, &str)| match kind {
        Kind::Letters => stock.contains(&run),
        Kind::Digits => run.len() <= 5,
        Kind::Punctuation => !run.contains(['.', ':']),
    };
    word.contains(char::is_alphabetic) && runs(word).iter().all(is_stock)
}

/// As in `mlx5_bond_0`, `ibP1p2s0f0` and `HCA-1`, and with no room for an address or a place.
fn is_device(word: &str) -> bool {
    let joints: String = word.chars().filter(char::is_ascii_punctuation).collect();
    let is_joined_so = matches!(joints.as_str(), "" | "_" | "__") || joints == "-" && word.starts_with("HCA-");
    is_joined_so && !word.starts_with(['p', 's', 'f']) && runs(word).len() <= 8 && is_made_of(word, &DEVICES)
}

/// A piece of a description.
enum Part<'a> {
    /// Every site has it, so it stays.
    Stock(&'a str),
    /// It is the site's own, so it is replaced.
    Own(&'a str),
}

fn parts(description: &str) -> Vec<Part<'_>> {
    let is_from_factory = MAKERS.iter().any(|maker| description.contains(maker));
    let mut parts = Vec::new();
    for (position, word) in description.split_whitespace().enumerate() {
        if position > 0 {
            parts.push(Part::Stock(" "));
        }
        let is_stock = match position {
            _ if is_from_factory && (word == "-" || is_made_of(word, &FACTORY)) => true,
            0 => PLACEHOLDERS.contains(&word),
            _ => is_device(word),
        };
        match word.strip_prefix("MF0;").and_then(|rest| rest.rsplit_once(':')) {
            Some((name, model)) => {
                let model = if is_made_of(model, &MODELS) { Part::Stock(model) } else { Part::Own(model) };
                parts.extend([Part::Stock("MF0;"), Part::Own(name), Part::Stock(":"), model]);
            }
            None if is_stock => parts.push(Part::Stock(word)),
            None => parts.push(Part::Own(word)),
        }
    }
    parts
}

/// Runs of letters in alphabetical order, all of one length, and none of them among `taken`.
fn codes(taken: &BTreeSet<&str>) -> impl Iterator<Item = String> {
    // As many as are needed may be taken.
    let width = (taken.len() * 2).max(1).ilog(26) + 1;
    let code = move |number: usize| {
        let letters = (0..width).rev().map(|place| char::from(b'a' + (number / 26usize.pow(place) % 26) as u8));
        std::iter::once('x').chain(letters).collect::<String>()
    };
    (0..).map(code).filter(|code| !taken.contains(code.as_str()))
}

/// Orders numbers of any length by their value.
fn by_value(digits: &str) -> (usize, &str, &str) {
    let value = digits.trim_start_matches('0');
    (value.len(), value, digits)
}

/// The new form of each of a site's words, and a short one for a description that would not fit.
pub(crate) struct Names(BTreeMap<String, (String, String)>);

impl Names {
    pub fn new(descriptions: &[String]) -> Names {
        let mut words = BTreeSet::new();
        for part in descriptions.iter().flat_map(|description| parts(description)) {
            if let Part::Own(word) = part {
                words.insert(word);
            }
        }
        // A word with no letters, such as an address, gets some in front, so that it cannot come out as it was.
        let mut letters = BTreeSet::from([""]);
        let mut numbers = BTreeMap::<&str, BTreeSet<_>>::new();
        for (kind, run, before) in words.iter().flat_map(|word| runs(word)) {
            match kind {
                Kind::Letters => {
                    letters.insert(run);
                }
                Kind::Digits => {
                    numbers.entry(before).or_default().insert(by_value(run));
                }
                Kind::Punctuation => {}
            }
        }
        let new_letters: BTreeMap<&str, String> = letters.iter().copied().zip(codes(&letters)).collect();
        let mut ranks = BTreeMap::new();
        for (before, numbers) in numbers {
            ranks.extend(numbers.into_iter().zip(1usize..).map(|((.., digits), rank)| ((before, digits), rank)));
        }
        let mut names = BTreeMap::new();
        for (word, number) in words.into_iter().zip(1usize..) {
            let has_letters = word.chars().any(|c| kind_of(c) == Kind::Letters);
            let mut new = if has_letters { String::new() } else { new_letters[""].clone() };
            for (kind, run, before) in runs(word) {
                match kind {
                    Kind::Letters => new += &new_letters[run],
                    Kind::Digits => new += &format!("{:01$}", ranks[&(before, run)], run.len()),
                    Kind::Punctuation => new += run,
                }
            }
            names.insert(word.to_owned(), (new, format!("{}x{number}", new_letters[""])));
        }
        Names(names)
    }

    /// For one of the descriptions that [`Names::new`] was given.
    pub fn replace(&self, description: &str) -> String {
        /// Room is left for an adapter's name, so that all the adapters of a server get the same form.
        const LONGEST_WORD: usize = LONGEST - 16;
        let mut new = String::new();
        for part in parts(description) {
            new += match part {
                Part::Stock(word) => word,
                Part::Own(word) => match self.0.get(word) {
                    Some((shaped, _)) if shaped.len() <= LONGEST_WORD => shaped.as_str(),
                    Some((_, short)) => short.as_str(),
                    None => "",
                },
            };
        }
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replaced(descriptions: &[&str]) -> Vec<String> {
        let names = Names::new(&descriptions.iter().map(|&text| text.to_owned()).collect::<Vec<_>>());
        descriptions.iter().map(|description| names.replace(description)).collect()
    }

    #[test]
    fn servers_rails_and_order_are_kept() {
        let old =
            ["gpu-0412 mlx5_0", "gpu-0412 mlx5_10", "gpu-0097 mlx5_0", "login2 HCA-1", "MF0;rack9-leaf:MQM8700/U1"];
        let new = ["xb-0002 mlx5_0", "xb-0002 mlx5_10", "xb-0001 mlx5_0", "xd1 HCA-1", "MF0;xe1-xc:MQM8700/U1"];
        assert_eq!(replaced(&old), new);
    }

    #[test]
    fn what_every_site_has_stays() {
        let stock = [
            "MT4123 ConnectX6 Mellanox Technologies",
            "Mellanox Technologies Aggregation Node",
            "Quantum-2 Mellanox Technologies",
            "SwitchX - Mellanox Technologies",
            "localhost mlx5_bond_0",
            "",
        ];
        assert_eq!(replaced(&stock), stock);
    }

    #[test]
    fn nothing_of_the_site_stays_wherever_it_stands() {
        let long =
            ["a-b-c-d-e-f-g-h-i-j-k-l-m-n-o-p-q-r-s-t-u1 mlx5_0", "a-b-c-d-e-f-g-h-i-j-k-l-m-n-o-p-q-r-s-t-u2 mlx5_0"];
        let old = [
            "10.1.1.1 ib0",
            "Node1 mlx5_0",
            "acme Mellanox Technologies",
            "xb MT2041X12345",
            "MF0;sw:acme/U1",
            "zürich",
        ];
        let new = replaced(&[&old[..], &long].concat());
        let own = ["10.1.1.1", "Node1", "acme", "xb", "MT2041X12345", "sw", "zürich"];
        let words: Vec<_> = new.iter().flat_map(|name| name.split([' ', ';', ':', '/'])).collect();
        assert!(own.iter().all(|word| !words.contains(word)), "{new:?}");
        for (name, own) in [("node1 ib0:10.20.30.40", "10.20"), ("n ib0-10-20-30", "10-20"), ("gpu1 s12p3", "s12")] {
            assert!(!replaced(&[name])[0].contains(own), "{name}");
        }
        assert!(new[6] != new[7] && new[6].ends_with(" mlx5_0") && new[6].len() <= LONGEST, "{new:?}");
    }
}
