//! OpenSM's QoS policy: which service level, and which limits, a path gets from the SA.

mod digest;
mod parser;
mod ranges;
mod tokens;
mod ulps;
mod values;

use std::collections::BTreeSet;
use std::sync::Arc;

use mad_wire::{Mtu, PKey, PortNum, Rate};
use rsm_text::{Diagnostic, Source};

pub use self::ranges::Ranges;
use crate::report::Report;
use crate::{Policy, Qos};

/// A parsed qos-policy.conf. For each path query the SA looks for the first rule that matches, and applies its level.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QosPolicy {
    /// Rules refer to them by position. A line of `qos-ulps` that names GUIDs has a group of its own.
    pub groups: Vec<PortGroup>,
    /// The first that matches decides. Those of `qos-ulps` come last, wherever that section stands.
    pub rules: Vec<QosRule>,
    /// For a query that no rule matches.
    pub default: Arc<QosLevel>,
}

impl QosPolicy {
    /// Whether a port group is made of this partition's members, so that their levels depend on who they are.
    pub fn has_group_of(&self, name: &str, pkey: PKey) -> bool {
        self.groups.iter().any(|group| group.pkeys.contains(pkey.base().0.into()) || group.partitions.contains(name))
    }
}

/// A port is in the group if any field takes it in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortGroup {
    pub guids: Ranges,
    /// Each is a node's name and the number of its port.
    pub port_names: BTreeSet<(String, PortNum)>,
    /// The members of these partitions, full or limited.
    pub pkeys: Ranges,
    /// The same by name.
    pub partitions: BTreeSet<String>,
    pub has_cas: bool,
    pub has_switches: bool,
    pub has_routers: bool,
    /// The master's own port.
    pub has_manager: bool,
}

/// The SL and the limits that a matching path gets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QosLevel {
    /// The levels of `qos-ulps` have none.
    pub name: Option<String>,
    pub sl: u8,
    pub mtu_limit: Option<Mtu>,
    pub rate_limit: Option<Rate>,
    /// It takes the place of the subnet's timeout.
    pub packet_life: Option<u8>,
    /// The partitions that its paths may be in. If there are none, any will do.
    pub pkeys: Ranges,
}

/// A query has to meet every field that is not empty. It does not meet one whose component it leaves out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QosRule {
    /// Where the rule starts in its file.
    pub line: usize,
    /// Positions in [`QosPolicy::groups`]. The port has to be in one of these groups.
    pub sources: Vec<usize>,
    pub destinations: Vec<usize>,
    pub service_ids: Ranges,
    pub classes: Ranges,
    /// Without the full-member bit.
    pub pkeys: Ranges,
    pub level: Arc<QosLevel>,
}

/// There is no policy in a file that has only comments. It is checked against the `partitions` and the QoS `tables`.
pub(crate) fn read(
    source: &Source,
    partitions: &Policy,
    tables: Option<&Qos>,
    report: &mut Report,
) -> Option<QosPolicy> {
    match parser::parse(source, partitions, tables, report) {
        Ok(policy) => policy,
        Err(error) => {
            report.at(source, source.span_of(error.place), Diagnostic::error(error.message).help(error.help));
            None
        }
    }
}

/// The first error in a file. What follows a misplaced keyword cannot be read with any confidence.
struct ParseError<'a> {
    /// A slice of the file's text.
    place: &'a str,
    message: String,
    help: String,
}

impl<'a> ParseError<'a> {
    fn new(place: &'a str, message: impl Into<String>, help: impl Into<String>) -> ParseError<'a> {
        ParseError { place, message: message.into(), help: help.into() }
    }
}

type ParseResult<'a, T> = Result<T, ParseError<'a>>;
