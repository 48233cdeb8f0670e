//! What the master tells the log and `rsmctl events` about the fabric.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use mad_wire::Guid;
use mad_wire::smp::trap;
use rsm_text::{Severity, count};

use super::damping::Reason;
use super::traps::Alarm;
use crate::fabric::PortId;
use crate::plan::RoutingNote;

/// The most events of one kind for one sweep. Beyond that they are counted.
const LISTED: usize = 40;

/// Something that has happened to the fabric, or that the master has done to it.
///
/// A `name` or `label` is what something was called at the time, and is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FabricEvent {
    LinkDown {
        ends: [PortId; 2],
        label: String,
    },
    LinkUp {
        ends: [PortId; 2],
        label: String,
    },
    NodeFound {
        guid: Guid,
        name: String,
    },
    NodeGone {
        guid: Guid,
        name: String,
    },
    SwitchReset {
        guid: Guid,
        name: String,
    },
    /// So many further events of one kind were not listed. `ports` are those that they concern.
    More {
        kind: BulkKind,
        count: usize,
        ports: Vec<PortId>,
    },
    LinkHeld {
        ends: Vec<PortId>,
        label: String,
        reason: Reason,
        steady_for: Duration,
    },
    LinkReleased {
        ends: Vec<PortId>,
        label: String,
    },
    /// `sender` is that of the packet whose key was refused.
    Alarm {
        alarm: Alarm,
        ports: Vec<PortId>,
        reporter: String,
        sender: Option<String>,
    },
    Routing(RoutingNote),
    RoutesImproved {
        steps: usize,
        /// No further step was found. Otherwise something has put an end to the improvement.
        is_finished: bool,
    },
    AdaptiveRoutingEnds {
        switches: usize,
        example: String,
    },
    PrefixChanges {
        before: u64,
        after: u64,
    },
    /// No prefix is configured, and the one in use is not the default.
    PrefixKept {
        prefix: u64,
        default: u64,
    },
}

/// The kinds of event of which one fault can cause thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BulkKind {
    LinkDown,
    NodeGone,
    LinkUp,
    NodeFound,
    SwitchReset,
}

impl BulkKind {
    fn event_kind(self) -> &'static str {
        match self {
            BulkKind::LinkDown => "link_down",
            BulkKind::NodeGone => "node_gone",
            BulkKind::LinkUp => "link_up",
            BulkKind::NodeFound => "node_new",
            BulkKind::SwitchReset => "switch_reset",
        }
    }

    fn verb(self) -> &'static str {
        match self {
            BulkKind::LinkDown => "link down",
            BulkKind::NodeGone => "gone",
            BulkKind::LinkUp => "link up",
            BulkKind::NodeFound => "found",
            BulkKind::SwitchReset => "to be programmed again",
        }
    }

    fn noun(self) -> &'static str {
        match self {
            BulkKind::LinkDown | BulkKind::LinkUp => "more link",
            BulkKind::NodeGone | BulkKind::NodeFound => "more node",
            BulkKind::SwitchReset => "more switch",
        }
    }
}

/// Keeps one sweep's events from flooding the log. The first few of each [`BulkKind`] are listed, and the rest are
/// counted.
///
/// For each kind it holds how many events there were, and the ports of those that were not listed.
#[derive(Default)]
pub struct BulkEvents(BTreeMap<BulkKind, (usize, Vec<PortId>)>);

impl BulkEvents {
    /// Counts an event, and says whether it is to be listed.
    pub fn admit(&mut self, event: &FabricEvent) -> bool {
        let Some(kind) = event.bulk_kind() else { return true };
        let (count, ports) = self.0.entry(kind).or_default();
        *count += 1;
        if *count > LISTED {
            ports.extend(event.ports());
        }
        *count <= LISTED
    }

    /// One event for each kind, for those that were not admitted.
    pub fn unlisted(self) -> impl Iterator<Item = FabricEvent> {
        let too_many = self.0.into_iter().filter(|(_, (count, _))| *count > LISTED);
        too_many.map(|(kind, (count, ports))| FabricEvent::More { kind, count: count - LISTED, ports })
    }
}

impl FabricEvent {
    /// Those that it concerns. Port 0 stands for a whole node.
    pub fn ports(&self) -> Vec<PortId> {
        match self {
            FabricEvent::LinkDown { ends, .. } | FabricEvent::LinkUp { ends, .. } => ends.to_vec(),
            FabricEvent::LinkHeld { ends, .. } | FabricEvent::LinkReleased { ends, .. } => ends.clone(),
            FabricEvent::More { ports, .. } | FabricEvent::Alarm { ports, .. } => ports.clone(),
            FabricEvent::NodeFound { guid, .. }
            | FabricEvent::NodeGone { guid, .. }
            | FabricEvent::SwitchReset { guid, .. } => vec![PortId::whole(*guid)],
            FabricEvent::Routing(_)
            | FabricEvent::RoutesImproved { .. }
            | FabricEvent::AdaptiveRoutingEnds { .. }
            | FabricEvent::PrefixChanges { .. }
            | FabricEvent::PrefixKept { .. } => Vec::new(),
        }
    }

    pub(super) fn bulk_kind(&self) -> Option<BulkKind> {
        match self {
            FabricEvent::LinkDown { .. } => Some(BulkKind::LinkDown),
            FabricEvent::LinkUp { .. } => Some(BulkKind::LinkUp),
            FabricEvent::NodeFound { .. } => Some(BulkKind::NodeFound),
            FabricEvent::NodeGone { .. } => Some(BulkKind::NodeGone),
            FabricEvent::SwitchReset { .. } => Some(BulkKind::SwitchReset),
            FabricEvent::More { kind, .. } => Some(*kind),
            _ => None,
        }
    }

    /// Scripts match on these strings, so they do not change.
    pub fn kind(&self) -> &'static str {
        match (self, self.bulk_kind()) {
            (_, Some(kind)) => kind.event_kind(),
            (FabricEvent::LinkHeld { .. }, _) => "link_held",
            (FabricEvent::LinkReleased { .. }, _) => "link_released",
            (FabricEvent::Alarm { .. }, _) => "trap",
            (FabricEvent::PrefixChanges { .. } | FabricEvent::PrefixKept { .. }, _) => "prefix",
            _ => "routing",
        }
    }

    pub fn severity(&self) -> Severity {
        match (self, self.bulk_kind()) {
            (_, Some(BulkKind::LinkUp | BulkKind::NodeFound)) | (FabricEvent::LinkReleased { .. }, _) => Severity::Note,
            (FabricEvent::Routing(RoutingNote::Rejected(_)), _) => Severity::Warning,
            (FabricEvent::Routing(_) | FabricEvent::RoutesImproved { .. }, _) => Severity::Note,
            _ => Severity::Warning,
        }
    }
}

impl fmt::Display for FabricEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = self.bulk_kind().map_or("", BulkKind::verb);
        match self {
            FabricEvent::LinkDown { label, .. } | FabricEvent::LinkUp { label, .. } => write!(f, "{verb}: {label}"),
            FabricEvent::NodeFound { name, .. }
            | FabricEvent::NodeGone { name, .. }
            | FabricEvent::SwitchReset { name, .. } => write!(f, "{verb}: {name}"),
            FabricEvent::More { kind, count: more, .. } => write!(f, "{verb}: {}", count(*more, kind.noun())),
            FabricEvent::LinkHeld { label, reason, steady_for, .. } => {
                write!(f, "{label} {reason}: held out of routing until it is steady for {} s", steady_for.as_secs())
            }
            FabricEvent::LinkReleased { label, .. } => write!(f, "{label} has been steady, and is used again"),
            FabricEvent::Alarm { alarm, reporter, sender, .. } => {
                write!(f, "{reporter} reports {} (trap {})", meaning(alarm.number), alarm.number)?;
                match (alarm.violation, sender) {
                    (Some(packet), Some(sender)) if alarm.number == trap::BAD_P_KEY => {
                        write!(f, ": P_Key {:#06x}, from {sender}", packet.key as u16)
                    }
                    (Some(packet), Some(sender)) => write!(f, ": Q_Key {:#010x}, from {sender}", packet.key),
                    _ => Ok(()),
                }
            }
            FabricEvent::Routing(note) => note.fmt(f),
            FabricEvent::PrefixChanges { before, after } => {
                write!(f, "the subnet prefix changes from {before:#018x} to {after:#018x}, and with it every GID")
            }
            FabricEvent::PrefixKept { prefix, default } => write!(
                f,
                "the subnet prefix {prefix:#018x} is kept, since none is configured. Configure it, or a start after \
                 all ports were reset will use {default:#018x}"
            ),
            FabricEvent::RoutesImproved { steps, is_finished } => {
                let ending = if *is_finished { "" } else { ", and was interrupted" };
                write!(f, "improved the routes in {}{ending}", count(*steps, "step"))
            }
            FabricEvent::AdaptiveRoutingEnds { switches, example } => {
                let switches = count(*switches, "switch");
                write!(
                    f,
                    "static routes replace adaptive routing on {switches}, such as {example}. Bandwidth may fall under load"
                )
            }
        }
    }
}

fn meaning(trap_number: u16) -> &'static str {
    match trap_number {
        trap::LINK_INTEGRITY => "too many physical errors on a link",
        trap::BUFFER_OVERRUN => "too many buffer overruns on a link",
        trap::FLOW_CONTROL_WATCHDOG => "a link that gets no flow control updates",
        trap::BAD_M_KEY => "an SMP with a wrong M_Key",
        trap::BAD_P_KEY | trap::BAD_P_KEY_AT_SWITCH => "a packet from outside its partitions",
        trap::BAD_Q_KEY => "a packet with a wrong Q_Key",
        _ => "something that rsm does not know",
    }
}
