//! What a change would do.

use mad_wire::{Lid, PKey};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Bandwidth, Note, Port};

/// A preview: the routes that the master would make, and all else that it would change.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub switches: usize,
    pub hosts: usize,
    #[serde(default)]
    pub routers: usize,
    /// Both ends of each cable that is taken away.
    pub without: Vec<Vec<Port>>,
    /// Only in the preview of a drain.
    #[serde(default)]
    pub drain: Option<Drain>,
    /// `adopted` for tables that were found on the switches.
    pub engine: String,
    pub reason: String,
    /// The hosts' ports that would be outside the largest part of the fabric.
    pub cut_off: Vec<Port>,
    pub manager_cut_off: bool,
    /// The switches whose tables would have to change, and that do not answer or have refused a Set. If they keep their
    /// old tables, hosts that are not in `cut_off` may lose traffic too.
    #[serde(default)]
    pub failing_switches: Vec<Port>,
    /// From a switch with hosts to a host. `None` where the switches hold no tables yet.
    pub routes_moved: Option<usize>,
    pub routes: usize,
    /// Whether the master would go on to move routes once the fabric is quiet, to improve them.
    #[serde(default)]
    pub routes_improved_later: bool,
    /// Blocks of forwarding tables that would be written.
    pub blocks_written: usize,
    pub switches_written: usize,
    /// `None` where there are no routes yet.
    pub before: Option<Grade>,
    pub after: Grade,
    /// The engines that were named, and whose routes could deadlock.
    pub credit_loops: Vec<CreditLoop>,
    /// All that would change besides the routes. `None` where no manager has set the fabric up yet.
    #[serde(default)]
    pub changes: Option<Changes>,
    /// The manager's own settings that a reload would change, by their names in rsm.toml.
    #[serde(default)]
    pub manager_settings: Vec<String>,
    /// Only where another manager has set the fabric up.
    pub takeover: Option<Takeover>,
    /// The settings of the configuration that OpenSM would act on and rsm runs without.
    #[serde(default)]
    pub lost_settings: Vec<String>,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Grade {
    #[serde(flatten)]
    pub bandwidth: Bandwidth,
    pub busiest_link: Option<BusiestLink>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct BusiestLink {
    /// In the order of travel.
    pub ports: Vec<Port>,
    /// From host to host.
    pub routes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CreditLoop {
    pub engine: String,
    /// The ports that packets leave by, each waiting for the next.
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Drain {
    /// The switch, the cable or the range of ports. Safe to print.
    #[serde(default)]
    pub name: String,
    /// Both ends of each cable.
    pub ports: Vec<Port>,
    /// Whether some traffic has no other way, and would stay on the cable.
    pub still_used: bool,
}

/// A subject stays as it is only if no list has it, `not_compared` included.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Changes {
    #[schema(inline)]
    pub lids: Vec<Change<Lid>>,
    /// Whole tables, by index. Those of switch ports are among them.
    #[schema(inline)]
    pub pkeys: Vec<Change<Vec<PKey>>>,
    pub settings: Vec<SettingChange>,
    pub not_compared: Vec<NotCompared>,
}

/// A kind of setting that a preview compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Routes,
    Lids,
    Lmc,
    Pkeys,
    Prefix,
    /// The SM's SL, and the SL-to-VL and VL arbitration tables.
    Sls,
    /// The SL that the SA gives paths, by their partition or by the QoS policy.
    PathSls,
    Mtus,
    Vls,
    MKey,
    /// Multicast groups.
    Groups,
    Other,
}

impl Subject {
    /// The subjects that ports and switches hold. The others are the SA's.
    pub const OF_DEVICES: [Subject; 10] = [
        Subject::Routes,
        Subject::Lids,
        Subject::Lmc,
        Subject::Pkeys,
        Subject::Prefix,
        Subject::Sls,
        Subject::Mtus,
        Subject::Vls,
        Subject::MKey,
        Subject::Other,
    ];
}

/// One setting, with all the ports on which it would change in the same way.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SettingChange {
    pub subject: Subject,
    /// Such as `NeighborMTU`.
    pub setting: String,
    /// Keys and tables have no values here.
    pub before: Option<String>,
    pub after: Option<String>,
    /// It is empty for a setting of the SA, such as the SL of a group.
    pub ports: Vec<Port>,
}

/// Something that could not be read, and so may change.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NotCompared {
    pub subjects: Vec<Subject>,
    pub reason: String,
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Takeover {
    /// Why the live tables would not be kept.
    pub tables_refused: Option<String>,
    #[schema(inline)]
    pub lids: Vec<Change<Lid>>,
    /// The whole tables of end ports, by index.
    #[schema(inline)]
    pub pkeys: Vec<Change<Vec<PKey>>>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Change<T> {
    #[serde(flatten)]
    pub port: Port,
    pub before: T,
    pub after: T,
}
