//! What makes a finding the same one from one examination to the next, while its figures and its severity change.

use std::collections::BTreeMap;
use std::hash::Hasher;

use mad_wire::PortNum;
use rustc_hash::FxHasher;

use super::{End, Finding, Kind, Severity};

impl Kind {
    /// As in JSON, such as `slow_link`.
    pub fn name(self) -> String {
        serde_json::to_value(self).ok().and_then(|name| name.as_str().map(String::from)).unwrap_or_default()
    }
}

/// What a finding is about.
enum Place<'a> {
    Node(&'a End),
    /// Its ends, the lower one first.
    Cable(&'a End, Option<&'a End>),
    Subnet,
}

impl Finding {
    /// Whether one finding stands for all the ports that have this trouble, so that they come and go under it.
    fn is_gathered(&self) -> bool {
        use Kind::*;
        match self.kind {
            NoManager | TwoMasters | WrongSmLid | OutOfLids | Unrouted | MixedMtu | LinkSettings | Virtualization
            | AdaptiveRouting | RefusedSetting | LidNotHonored | MixedFirmware | NoCounters | SaturatedCounter
            | UnnamedAdapters => true,
            Partition => self.severity == Severity::Note,
            PastErrors => self.ports.len() > 2,
            _ => false,
        }
    }

    fn place(&self) -> Place<'_> {
        match &self.ports[..] {
            [] => Place::Subnet,
            _ if self.is_gathered() => Place::Subnet,
            [first, ..]
                if first.port == PortNum::MANAGEMENT
                    || matches!(self.kind, Kind::UnevenUplinks | Kind::MissingRail | Kind::CrossedRails) =>
            {
                Place::Node(first)
            }
            [only] => Place::Cable(only, None),
            [a, b, ..] if a.id() <= b.id() => Place::Cable(a, Some(b)),
            [a, b, ..] => Place::Cable(b, Some(a)),
        }
    }

    fn key(&self) -> String {
        let kind = self.kind.name();
        match self.place() {
            Place::Node(end) => format!("{kind}:{}", end.guid),
            Place::Cable(end, _) => format!("{kind}:{}/{}", end.guid, end.port),
            // The advice tells the rules of one kind apart. The message would not do, since its figures change.
            Place::Subnet => {
                let mut hasher = FxHasher::default();
                hasher.write(self.action.as_bytes());
                format!("{kind}:{:08x}", hasher.finish() as u32)
            }
        }
    }

    /// The switch or the cable that it is about, safe to print. It is empty if it is about many, or none.
    pub fn subject(&self) -> String {
        match self.place() {
            Place::Node(end) => end.name(),
            Place::Cable(near, Some(far)) => format!("{near} <-> {far}"),
            Place::Cable(near, None) => near.to_string(),
            Place::Subnet => String::new(),
        }
    }
}

/// A key for each finding, such as `slow_link:0x0002c90300000007/3`. No two are equal.
pub fn keys(findings: &[Finding]) -> Vec<String> {
    let mut seen = BTreeMap::<String, usize>::new();
    let mut keys = Vec::new();
    for key in findings.iter().map(Finding::key) {
        let times = seen.entry(key.clone()).or_default();
        *times += 1;
        keys.push(if *times == 1 { key } else { format!("{key}#{times}") });
    }
    keys
}
