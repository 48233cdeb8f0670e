//! Sending the difference between a plan and what the devices hold, and checking each reply.
//!
//! Each kind of table that the manager programs has a file here that implements [`Table`], and an entry in [`TABLES`].
//! Applying, previewing, reporting and forgetting all go through that list.

mod congestion;
mod fdr10;
mod lft;
mod lft_writer;
mod link_rates;
mod mft;
mod pkey;
mod port_info;
mod programmer;
mod qos;
mod switch_info;

use mad_wire::smp::PortState;
use mad_wire::{Guid, Lid, Mad, Mtu, PKey};

pub(crate) use lft_writer::{BlockTag, LftWriter};
pub(crate) use link_rates::links_past_their_limits;
pub use pkey::ReadPKeys;
pub(crate) use programmer::{JobEnd, JobTag, PortProgrammer};
pub use qos::has_qos_tables;

use crate::fabric::{Fabric, Located, Node, OptionalSetting, PortId};
use crate::plan::Plan;
use crate::smp::{Failure, Fault};

/// In the order in which a port gets them. A link goes Active by its PortInfo, so what follows that cannot keep it
/// down.
const TABLES: &[&dyn Table] = &[
    &switch_info::SwitchInfoTable,
    &pkey::PKeyTable,
    &qos::QosTables,
    &port_info::PortInfoTable,
    &link_rates::LinkRatesTable,
    &fdr10::Fdr10Table,
    &congestion::CongestionTables,
    &lft::Lft,
    &mft::Mft,
];

/// What is held, and what is wanted.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub fabric: &'a Fabric,
    pub plan: &'a Plan,
}

/// One kind of table, as each port holds it. The tables of a whole switch belong to its port 0.
trait Table: Sync {
    /// The next thing to send, to bring the port's table in line with the plan.
    fn next_step(&self, context: Context, port: Located, routes: Routes) -> Step;

    /// Whether the port may carry traffic with the table as it is. A table that keeps tenants apart says no until it is
    /// in place. For the others, a refusal is only reported.
    fn allows_traffic(&self, _context: Context, _port: Located) -> bool {
        true
    }

    /// Whether it is the whole switch's, and so is kept up even if port 0 is blocked.
    fn is_of_whole_node(&self) -> bool {
        false
    }

    /// Whether its MADs are no SMPs. They are routed by LID over Active links, so they wait until all else is done. A
    /// device may lack their agent, so silence is no fault of the node's.
    fn is_routed_by_lid(&self) -> bool {
        false
    }

    /// What reads the table from a device, where a preview needs that.
    fn read(&self, _context: Context, _port: Located) -> Option<Box<dyn Job>> {
        None
    }

    /// Adds what following the plan would change on this port.
    fn preview(&self, context: Context, port: Located, changes: &mut Vec<Change>);

    /// Drops what can no longer be relied on.
    fn forget(&self, node: &mut Node, id: PortId, doubt: Doubt);
}

/// Whether the routes to a port are on the switches, and the SA knows of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Routes {
    InPlace,
    NotYet,
}

/// What a table needs next on one port.
enum Step {
    /// The table is as planned, or waits for something else on this cable.
    Nothing,
    /// What is left to do would make a host start sending.
    AwaitRoutes,
    Send(Box<dyn Job>),
}

/// MADs for one port that are sent together, and judged together.
pub trait Job: Send {
    /// For messages, such as "Set of its P_Key table".
    fn name(&self) -> &'static str;

    /// Gives the MADs, of which there is at least one.
    fn start(&mut self, fabric: &mut Fabric, id: PortId) -> Vec<Mad>;

    /// Enters the replies, which are in the order of the requests and may be refusals. An error blocks the port.
    fn finish(&self, fabric: &mut Fabric, id: PortId, replies: &[Mad]) -> Result<(), Fault>;

    /// Some SMP got no reply, or the link changed meanwhile. The port may hold what it did before, or what was sent.
    fn abandon(&self, _fabric: &mut Fabric, _id: PortId) {}

    /// Takes the place of [`Job::abandon`] and of a fault, where a MAD that is routed by LID got no reply.
    fn on_silence(&self, _fabric: &mut Fabric, _id: PortId) {}

    /// Whether a fault of this job makes the whole node unfit, and not only its port.
    fn concerns_whole_node(&self) -> bool {
        false
    }
}

/// The fault of a job whose replies include a refusal.
fn require_success(job: &dyn Job, replies: &[Mad]) -> Result<(), Fault> {
    match replies.iter().find(|reply| reply.status() != mad_wire::Status::OK) {
        Some(refusal) => Err(Fault::Failed { request: job.name(), failure: Failure::Refused(refusal.clone()) }),
        None => Ok(()),
    }
}

/// Why what is known of a port's tables may be out of date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    /// Its link went down, so the device at either end may have been reset or replaced.
    LinkLost,
    /// Its switch has lost what was programmed.
    Reset,
    /// Nothing is taken on trust. What is known stays the best that there is, until it has been checked.
    HeavySweep,
    /// The settings are new, so the port may take what it refused before.
    NewConfiguration,
}

/// Has every table drop what this doubt makes unreliable, so that it is read or written again.
pub(crate) fn forget_port(fabric: &mut Fabric, id: PortId, doubt: Doubt) {
    if let Some(node) = fabric.node_mut(id.node) {
        for table in TABLES {
            table.forget(node, id, doubt);
        }
    }
}

pub(crate) fn forget_node(fabric: &mut Fabric, guid: Guid, doubt: Doubt) {
    let ports: Vec<PortId> = fabric.node(guid).iter().flat_map(|node| node.ports()).map(|(id, _)| id).collect();
    for id in ports {
        forget_port(fabric, id, doubt);
    }
}

/// Something that following a plan would change on one port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Lid {
        before: Lid,
        after: Lid,
    },
    Lmc {
        before: u8,
        after: u8,
    },
    Prefix {
        before: u64,
        after: u64,
    },
    /// The LID at which the port finds the manager and the SA.
    SmLid {
        before: Lid,
        after: Lid,
    },
    /// The SL by which the port reaches the SA.
    SmSl {
        before: u8,
        after: u8,
    },
    Mtu {
        before: Mtu,
        after: Mtu,
    },
    /// In codes of OperationalVLs.
    Vls {
        before: u8,
        after: u8,
    },
    /// The same for a link in use, which keeps its VLs until it next comes up.
    VlsAtNextLinkUp {
        before: u8,
        after: u8,
    },
    State {
        before: PortState,
        after: PortState,
    },
    /// The highest LID that the switch forwards.
    LftTop {
        before: Lid,
        after: Lid,
    },
    /// Its values are secret.
    MKey,
    MKeyLease {
        before: u16,
        after: u16,
    },
    MKeyProtection {
        before: u8,
        after: u8,
    },
    /// Any other optional setting.
    Setting(OptionalSetting),
    /// The same, with its values in words.
    Value {
        setting: OptionalSetting,
        before: String,
        after: String,
    },
    /// The setting could not be read, and so may change.
    Unread(OptionalSetting),
    /// Whole tables, by index. `before` is `None` where the table has not been read.
    PKeys {
        before: Option<Vec<PKey>>,
        after: Vec<PKey>,
    },
    /// The port is not known to hold the planned SL-to-VL and VL arbitration tables.
    QosTables,
    /// So many blocks of the switch's forwarding table would be written.
    LftBlocks(usize),
}

/// All that following the plan would change, port by port.
pub fn preview(context: Context) -> Vec<(PortId, Change)> {
    let mut all = Vec::new();
    let mut changes = Vec::new();
    for port @ (id, ..) in context.fabric.ports() {
        for table in TABLES {
            table.preview(context, port, &mut changes);
        }
        all.extend(changes.drain(..).map(|change| (id, change)));
    }
    all
}

/// Drops what ports have refused, as the master does when it takes up a new configuration and tries them again.
/// It gives the ports that had refused something.
pub fn forget_refusals(fabric: &mut Fabric) -> Vec<PortId> {
    let refusing: Vec<PortId> =
        fabric.ports().filter(|(_, _, port)| !port.refused.is_empty()).map(|(id, ..)| id).collect();
    for &id in &refusing {
        forget_port(fabric, id, Doubt::NewConfiguration);
    }
    refusing
}

/// The jobs that read those of a port's tables which discovery does not, so that a preview can compare them.
pub fn reads(context: Context, port: Located) -> Vec<Box<dyn Job>> {
    TABLES.iter().filter_map(|table| table.read(context, port)).collect()
}
