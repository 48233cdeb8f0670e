//! A twin: a simulated subnet that starts as a capture found a real one.
//!
//! What the simulator models, such as PortInfo and the tables, is taken from the capture and then behaves as on any
//! simulated device. What is left of the capture is [replayed](replay): other attributes, refusals and silences.

mod gaps;
mod replay;
mod restore;

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use mad_capture::{Capture, End, FileError, LARGEST_FILE, Question};
use mad_wire::congestion::CongestionInfo;
use mad_wire::pma::{ClassPortInfo, capability};
use mad_wire::smp::{MlnxExtPortInfo, NodeDescription, NodeInfo, NodeType, PortInfo, SwitchInfo};
use mad_wire::{Class, Guid, Lid, LinkSpeed, LinkWidth, Mad, PortNum};
use rsm_text::Diagnostic;
use rustc_hash::{FxHashMap, FxHashSet};

use self::gaps::Gaps;
pub(crate) use self::replay::Replayed;
use crate::blueprint::{MOST_NODES, MOST_PORTS};
use crate::device::recording::Recording;
use crate::{Blueprint, Cable, Device, EndPort, NodeSpec, Pma, PortRef, Sim};

/// What becomes of the subnet managers that the capture found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Managers {
    /// They answer SMInfo as they did, and do nothing else.
    Present,
    /// As before a takeover.
    Stopped,
}

/// A capture that is ready to be simulated. [`Twin::start`] makes the [`Sim`].
pub struct Twin {
    blueprint: Blueprint,
    /// For the first nodes of the blueprint. Those after them stand in for devices that did not say who they are.
    recordings: Vec<Recording>,
    origin: PortRef,
    taken: String,
    gaps: Gaps,
}

impl Twin {
    /// `None` if `path` is no file that could be meant as a capture. A pipe is left unread, for the reader of topologies.
    pub fn load(path: &Path) -> Result<Option<Twin>, Diagnostic> {
        let Some(size) = path.metadata().ok().filter(|there| there.is_file()).map(|there| there.len()) else {
            return Ok(None);
        };
        let mut start = Vec::new();
        let peek = |mut file: File| file.by_ref().take(64).read_to_end(&mut start).and(file.rewind()).map(|()| file);
        let Ok(file) = File::open(path).and_then(peek) else { return Ok(None) };
        if !mad_capture::is_capture(&start) {
            return Ok(None);
        }
        let capture = if size > LARGEST_FILE { Err(FileError::TooLarge) } else { Capture::read(file) };
        let refusal = |error: FileError| {
            let help = match error {
                FileError::NotACapture => "if it is a compressed topology file, unpack it first",
                FileError::Version(_) => "use the rsm that took it, or a later one",
                FileError::TooLarge | FileError::Io(_) => "check that it is the right file",
                _ => "copy it again as a binary file, or take another with `rsmctl capture`",
            };
            Diagnostic::error(format!("{} {error}", path.display())).help(help)
        };
        let unusable = |cause| Diagnostic::error(format!("{} makes no fabric: {cause}", path.display()));
        Twin::new(capture.map_err(refusal)?).map(Some).map_err(unusable)
    }

    /// The error is the cause.
    pub fn new(capture: Capture) -> Result<Twin, String> {
        let mut gaps = Gaps::of(&capture);
        let mut blueprint = Blueprint::default();
        let mut recordings = Vec::new();
        for device in capture.devices {
            let recording = Recording::new(device.readings);
            if let Some(spec) = node_spec(device.guid, &recording) {
                blueprint.nodes.push(spec);
                recordings.push(recording);
            }
        }
        let index: FxHashMap<Guid, usize> = blueprint.nodes.iter().map(|node| node.guid).zip(0..).collect();
        let mut cabled = FxHashSet::default();
        for ends in capture.cables {
            let [Some(&a), Some(&b)] = ends.map(|(guid, _)| index.get(&guid)) else { continue };
            let mut rates = Vec::new();
            for (node, (guid, port)) in [a, b].into_iter().zip(ends) {
                if !(1..=blueprint.nodes[node].ports).contains(&port.0) || !cabled.insert((guid, port)) {
                    return Err(format!("{guid} has no free port {port} for its cable"));
                }
                rates.extend(rate_of(&blueprint.nodes[node], &recordings[node], port));
            }
            // Only an adapter's end, or only a switch's, may show an extended speed.
            let (speed, width) = rates.into_iter().max_by_key(|rate| rate.0).unwrap_or((LinkSpeed::Sdr, LinkWidth::X4));
            blueprint.cables.push(Cable { ends: ends.map(|(node, port)| PortRef { node, port }), width, speed });
        }
        check_size(&blueprint)?;
        gaps.stand_ins = add_stand_ins(&mut blueprint, &recordings, &cabled);
        check_size(&blueprint)?;

        let (node, port) = capture.origin;
        let own = index.get(&node).map(|&at| &blueprint.nodes[at]);
        if !own.is_some_and(|spec| spec.end_ports.iter().any(|end| end.number == port)) {
            return Err(format!("{node}/{port}, from which it was taken, does not say who it is"));
        }
        Ok(Twin { blueprint, recordings, origin: PortRef { node, port }, taken: capture.taken, gaps })
    }

    /// When the capture was taken. Untrusted.
    pub fn taken(&self) -> &str {
        &self.taken
    }

    /// What the twin does not reproduce, in words.
    pub fn gaps(&self, managers: Managers) -> Vec<String> {
        self.gaps.describe(managers)
    }

    /// Programs attach where the capture was taken, unless they name a node.
    pub fn start(self, managers: Managers) -> Sim {
        let sim = Sim::new(&self.blueprint, 1);
        let mut world = sim.lock();
        let now = world.now;
        let fabric = &mut world.fabric;
        let known = self.recordings.len();
        for (node, recording) in fabric.node_ids().zip(self.recordings) {
            fabric.restore(node, recording, managers, now);
        }
        for node in fabric.node_ids().skip(known) {
            fabric.restore_stand_in(node);
        }
        fabric.home = Some(fabric.port_id(self.origin));
        drop(world);
        sim
    }
}

fn check_size(blueprint: &Blueprint) -> Result<(), String> {
    let ports: usize = blueprint.nodes.iter().map(|node| usize::from(node.ports)).sum();
    if blueprint.nodes.len() > MOST_NODES || ports > MOST_PORTS {
        return Err(format!("it is past the limit of {MOST_NODES} nodes and {MOST_PORTS} ports"));
    }
    Ok(())
}

/// The end port whose agent answers for a port.
fn agent_of(spec: &NodeSpec, port: PortNum) -> PortNum {
    if spec.kind == NodeType::Switch { PortNum::MANAGEMENT } else { port }
}

/// `None` for a device that has not said who it is.
fn node_spec(guid: Guid, recording: &Recording) -> Option<NodeSpec> {
    let mut ends = Vec::new();
    for number in recording.end_ports() {
        let Some(info) = recording.get::<NodeInfo>(number, Question::smp::<NodeInfo>(0)) else { continue };
        let has_port = match info.node_type {
            NodeType::Switch => number == PortNum::MANAGEMENT,
            NodeType::Ca | NodeType::Router => (1..=info.num_ports).contains(&number.0),
            NodeType::Unknown(_) => false,
        };
        let is_alike =
            |(_, first): &(PortNum, NodeInfo)| (first.node_type, first.num_ports) == (info.node_type, info.num_ports);
        if has_port && info.node_guid == guid && info.num_ports < PortNum::NONE.0 && ends.first().is_none_or(is_alike) {
            ends.push((number, info));
        }
    }
    let &(first, info) = ends.first()?;
    let description = recording.get::<NodeDescription>(first, Question::smp::<NodeDescription>(0)).unwrap_or_default();
    let switch = recording.get::<SwitchInfo>(first, Question::smp::<SwitchInfo>(0)).unwrap_or_default();
    let agent =
        recording.get::<ClassPortInfo>(first, Question::new::<ClassPortInfo>(Class::Perf, 0)).unwrap_or_default();
    let ask_congestion = Mad::get::<CongestionInfo>(Class::Congestion, 0).with(&CongestionInfo::UNANSWERED);
    let congestion = recording.get::<CongestionInfo>(first, Question::of(&ask_congestion));
    let device = Device {
        vendor_id: info.vendor_id,
        device_id: info.device_id,
        revision: info.revision,
        partition_cap: info.partition_cap,
        enforcement_cap: switch.partition_enforcement_cap,
        linear_fdb_cap: switch.linear_fdb_cap,
        multicast_fdb_cap: switch.multicast_fdb_cap,
        enhanced_port0: switch.enhanced_port0,
        optimized_sl_to_vl: switch.optimized_sl_to_vl & 1 != 0,
        withholds_extended_speeds: false,
        congestion_table_blocks: congestion
            .filter(|info| *info != CongestionInfo::UNANSWERED)
            .map(|info| info.table_blocks),
        // The agent's own ClassPortInfo is replayed, and tells a manager which of these counters to use.
        pma: if agent.capabilities2 & capability::EXTENDED_ERRORS != 0 { Pma::ExtendedErrors } else { Pma::Extended },
        ..Device::typical(info.node_type)
    };
    let end_port = |(number, info): (PortNum, NodeInfo)| EndPort { number, guid: info.port_guid, lid: Lid(0), lmc: 0 };
    Some(NodeSpec {
        guid,
        system_guid: info.system_image_guid,
        kind: info.node_type,
        description: description.text(),
        ports: info.num_ports,
        device,
        end_ports: ends.into_iter().map(end_port).collect(),
    })
}

/// What a port's link runs at, if it is up.
fn rate_of(spec: &NodeSpec, recording: &Recording, port: PortNum) -> Option<(LinkSpeed, LinkWidth)> {
    let agent = agent_of(spec, port);
    let info: PortInfo = recording.port_info(agent, port).filter(|info| info.state.is_up())?;
    let vendor = recording.get::<MlnxExtPortInfo>(agent, Question::smp::<MlnxExtPortInfo>(port.0.into()));
    let speed = match info.active_speed(&recording.port_info(agent, agent).unwrap_or_default()) {
        LinkSpeed::Qdr if vendor.is_some_and(|vendor| vendor.link_speed_active & 1 != 0) => LinkSpeed::Fdr10,
        speed => speed,
    };
    Some((speed, if info.link_width_active.lanes().is_some() { info.link_width_active } else { LinkWidth::X4 }))
}

/// Cables a node to each port whose link is up and leads to no known device, and gives their number.
fn add_stand_ins(blueprint: &mut Blueprint, recordings: &[Recording], cabled: &FxHashSet<End>) -> usize {
    let mut loose = Vec::new();
    for (spec, recording) in blueprint.nodes.iter().zip(recordings) {
        for port in (1..=spec.ports).map(PortNum).filter(|&port| !cabled.contains(&(spec.guid, port))) {
            loose.extend(rate_of(spec, recording, port).map(|rate| (PortRef { node: spec.guid, port }, rate)));
        }
    }
    let taken: FxHashSet<Guid> = blueprint.nodes.iter().map(|node| node.guid).collect();
    let free_guids = (1..).map(|number: u64| Guid(0x06 << 56 | number << 8)).filter(|guid| !taken.contains(guid));
    for (&(near, (speed, width)), guid) in loose.iter().zip(free_guids) {
        blueprint.nodes.push(NodeSpec::new(NodeType::Ca, guid, "unknown", 1));
        blueprint.cables.push(Cable { ends: [near, PortRef::new(guid, 1)], width, speed });
    }
    loose.len()
}
