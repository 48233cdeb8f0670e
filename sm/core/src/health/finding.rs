//! A finding, and the helpers that put its message in words.

use std::fmt::{self, Display};
use std::time::Duration;

use mad_wire::{Guid, PortNum};
use rsm_text::{Severity, count, hostlist, node_label, printable};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::fabric::{Fabric, PortId};

/// Within one severity, findings come in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = FindingKind)]
pub enum Kind {
    NoManager,
    TwoMasters,
    SaNotServing,
    WrongSmLid,
    OutOfLids,
    DuplicateGuid,
    DuplicateLid,
    Unrouted,
    CreditLoop,
    FailingNode,
    SilentPort,
    NotActive,
    Flapping,
    LinkErrors,
    BitErrors,
    MissingCable,
    SwappedCable,
    MissingServer,
    MissingRail,
    CrossedRails,
    UnknownName,
    SlowLink,
    AutoDrain,
    SwitchTemperature,
    CableTemperature,
    OpticalPower,
    Fan,
    Discards,
    Congestion,
    Partition,
    NewAdapter,
    LeftBehind,
    PolicyConflict,
    PolicyInDoubt,
    PolicyBehind,
    RefusedJoin,
    RefusedConfiguration,
    LostSetting,
    DumpFiles,
    QosPolicyDiffers,
    MixedMtu,
    LinkSettings,
    UnevenUplinks,
    CrowdedRoutes,
    NewCable,
    ForeignManager,
    Virtualization,
    AdaptiveRouting,
    RefusedSetting,
    Planes,
    LacksMKey,
    LidNotHonored,
    MixedFirmware,
    DuplicateName,
    UnnamedAdapters,
    NoCounters,
    SaturatedCounter,
    PastErrors,
    OutOfService,
    NoStandby,
    NotChecked,
    /// A later version wrote the report.
    #[serde(other)]
    Unknown,
}

/// A port, with its node's whole description. Both names are untrusted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[schema(as = FindingPort)]
pub struct End {
    pub node: String,
    pub guid: Guid,
    pub port: PortNum,
    /// The node's entry in the node name map.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The name would not find this node alone, so its label has the GUID too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ambiguous: bool,
}

impl End {
    pub fn of(fabric: &Fabric, id: PortId) -> End {
        let (description, name) = fabric.node(id.node).map_or(("", ""), |node| (&node.description, &node.name));
        End::new(id, description, name, fabric.is_ambiguous(id.node))
    }

    pub fn new(id: PortId, description: &str, name: &str, ambiguous: bool) -> End {
        let name = (name != description).then(|| name.into());
        End { node: description.into(), guid: id.node, port: id.port, name, ambiguous }
    }

    pub fn id(&self) -> PortId {
        PortId::new(self.guid, self.port)
    }

    /// Safe to print.
    pub fn name(&self) -> String {
        node_label(self.name.as_ref().unwrap_or(&self.node), self.guid, self.ambiguous)
    }
}

/// `leaf01/7`, safe to print.
impl Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.name(), self.port)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    /// What is wrong, with the evidence. Safe to print.
    pub message: String,
    pub action: String,
    /// Both ends of each cable concerned.
    pub ports: Vec<End>,
}

impl Finding {
    /// Adds an effect of the same cause.
    pub(super) fn also(&mut self, effect: &str) {
        self.message = format!("{}; {effect}", self.message);
    }
}

pub(super) fn sort(findings: &mut [Finding]) {
    findings.sort_by_key(|finding| (finding.severity, finding.kind));
}

/// Lists the first few names, as in `a, b, c, d and 4 more`.
pub fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 4;
    let more = names.len().saturating_sub(SHOWN);
    let mut shown: Vec<String> = names.take(SHOWN).collect();
    let last = if more > 0 { format!("{more} more") } else { shown.pop().unwrap_or_default() };
    if shown.is_empty() { last } else { format!("{} and {last}", shown.join(", ")) }
}

/// `gpu[01-16]`, or the first few of names that make no short list. Safe to print.
pub(super) fn servers<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const LONGEST: usize = 160;
    let names: Vec<&str> = names.into_iter().collect();
    let list = hostlist::compress(names.iter().copied());
    let list = if list.len() <= LONGEST { list } else { some_of(names.into_iter().map(String::from)) };
    printable(&list).into_owned()
}

/// A length of time in words, such as `40 seconds` or `5 minutes`.
pub(super) fn span(time: Duration) -> String {
    let seconds = time.as_secs_f64();
    let (length, unit) = match time.as_secs() {
        ..120 => (1.0, "second"),
        120..7200 => (60.0, "minute"),
        7200..172_800 => (3600.0, "hour"),
        _ => (86_400.0, "day"),
    };
    count((seconds / length).round().max(1.0) as usize, unit)
}
