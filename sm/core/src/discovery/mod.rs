//! Reading the fabric by directed routes: replies go in, and observations and further queries come out.
//!
//! There are two kinds of question. A *look* reads one known node again: its SwitchInfo, its ports and, at the greatest
//! [`Depth`], its identity. A *probe* sends a Get of NodeInfo out of a port, to learn what is cabled to it. Looks lead
//! to probes, and probes that find a new node lead to looks, until all is known.
//!
//! A cable is forgotten only on evidence: one of its ends is down, or something else answers behind it. A node goes
//! when no cable leads to it. Silence removes nothing.

mod cables;
mod looks;
mod newcomers;
mod probes;
mod replies;
mod tables;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use mad_wire::smp::{
    AdaptiveRoutingInfo, LftBlock, MlnxCapabilities, MlnxExtPortInfo, NodeDescription, NodeInfo, PortInfo, SwitchInfo,
};
use mad_wire::{Guid, Mad, PortNum};
use rustc_hash::{FxHashMap, FxHashSet};
use sm_config::Config;
use sm_routing::PagePool;

use self::cables::Sighting;
use self::looks::{LookLimit, NodeWork};
use self::probes::Probe;
use self::tables::TableRead;
pub use self::tables::forget_lfts_that_a_master_skips;
use crate::fabric::{Fabric, FabricView, Node, PortId};
use crate::smp::{DIRECTED, Effort, NodeFault, Outcome, Priority, Request, Target};

/// How closely to look at a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Clear PortStateChange on a switch that was found with it set, and catch what it may have stood for since. Ports
    /// in Init with a peer are left out, because they are about to be set, and the reply gives their state.
    CatchUp,
    /// Read its ports, and find out what is behind those that are not Active.
    Ports,
    /// Also read its NodeInfo and description, and what is behind every port.
    Thorough,
}

/// Something that discovery has learned, and has already entered in the fabric.
#[derive(Debug)]
pub enum Observation {
    /// Something on this node differs from what was known. Newcomers are not reported so.
    Changed(Guid),
    /// A cable has lost its link. `label` is from before that.
    LinkDown { near: PortId, far: PortId, label: String, is_trunk: bool },
    /// A port of a known node has a new cable.
    LinkUp(PortId),
    /// Switches that were out of reach for a moment are back, so what could not be sent to them can be now.
    Regained,
    /// No cable leads to this node any more.
    Removed { node: Arc<Node>, label: String },
    /// A switch has lost what was programmed.
    Reset(Guid),
    /// A switch's forwarding table is not what it was taken to be.
    TableChanged(Guid),
    /// A port's link is up, and it has no peer. It is not probed again until [`Discovery::probe_again`].
    Obstructed(PortId),
    /// A node that is silent is not asked again until [`Discovery::wake`].
    Failed(NodeFault),
    /// All that was asked of a node at one priority has been answered or has failed.
    Read(Guid),
}

/// One question, which is also the tag of its SMP.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    /// The port that it is about. For a whole switch, that is port 0.
    port: PortId,
    kind: QueryKind,
    priority: Priority,
}

#[derive(Clone, Copy, Debug)]
enum QueryKind {
    /// NodeInfo of whatever is behind the port.
    Probe,
    NodeInfo,
    Description,
    /// `revision` is the switch's or the port's when the SMP left.
    SwitchInfo {
        depth: Depth,
        revision: u32,
    },
    /// A Set of SwitchInfo that clears PortStateChange. The switch's ports are read after it.
    ClearChange {
        depth: Depth,
    },
    /// The reply for a switch's port 0 leads on to its other ports.
    PortInfo {
        depth: Depth,
        revision: u32,
    },
    Fdr10,
    VendorCapabilities,
    AdaptiveRouting,
    ReadLft {
        block: u16,
    },
    /// `held` is the fingerprint of what the block was taken to hold when the SMP left.
    CheckLft {
        block: u16,
        held: u32,
    },
}

/// Keeps a [`FabricView`] in step with the devices.
///
/// Its owner sends what [`Discovery::poll`] gives, passes each outcome to [`Discovery::on_outcome`], calls
/// [`Discovery::advance`] after each run of outcomes and at [`Discovery::next_timeout`], and takes the observations. It
/// never waits for all replies, so a silent node holds up only what is asked of that node.
///
/// A node that has just been found is a *newcomer*. No plan covers it until it is admitted, by which time what lies
/// behind it is known too.
pub struct Discovery {
    config: Arc<Config>,
    /// Whether it clears PortStateChange, which only the master may.
    may_set: bool,
    reads_tables: bool,
    now: Instant,
    /// By priority, the queries that have not been sent.
    queues: [VecDeque<Query>; 3],
    /// The nodes that have queries open or looks waiting. Probes are not counted here.
    work: FxHashMap<Guid, NodeWork>,
    /// The queries of repair priority that are open.
    urgent_queries: usize,
    last_urgent_activity: Instant,
    look_limit: LookLimit,
    /// The ports that are being read because a directed route leaves by them.
    route_checks: FxHashSet<PortId>,
    /// Switches to look at again when the Set of SwitchInfo that is on its way has ended.
    awaiting_switch_info: BTreeSet<Guid>,
    /// Nodes that were out of reach when they were to be read.
    unfinished: BTreeSet<Guid>,
    /// Nodes that have not answered, and are asked nothing more until [`Discovery::wake`].
    silent: FxHashSet<Guid>,
    probes: FxHashMap<PortId, Probe>,
    /// Once a newcomer turns out to be a switch in use: the ports that are not Active. They are probed when the rest is
    /// known, so that of two devices with one GUID the one in use is found first.
    late_probes: Option<Vec<PortId>>,
    /// The cables that the present heavy sweep has probed, by their lower ends.
    confirmed: FxHashSet<PortId>,
    /// Known nodes that answered behind another port, which is either a new cable or a duplicate GUID.
    sightings: BTreeMap<PortId, Sighting>,
    newcomers: FxHashSet<Guid>,
    /// The newcomers that something has contradicted, so that their cables are probed from both ends.
    suspects: FxHashSet<Guid>,
    /// Newcomers that are adapters on known switches, and have been read.
    ready_adapters: Vec<Guid>,
    /// Some cable has been lost that may have been the only way to somewhere.
    may_have_unreachable: bool,
    /// The vendor and device IDs that have extended speeds, which saves asking their ports twice.
    extended_models: FxHashSet<(u32, u16)>,
    table_reads: FxHashMap<Guid, TableRead>,
    table_pages: PagePool,
    /// The switches whose forwarding table has been asked for since they were found or reset.
    tables_asked: FxHashSet<Guid>,
    /// The newcomers that have been asked about adaptive routing.
    adaptive_asked: FxHashSet<Guid>,
    observations: Vec<Observation>,
}

impl Discovery {
    /// Starts from the NodeInfo of the manager's own port. It sends no Set and reads no table until it is told to.
    pub fn start(config: Arc<Config>, own: NodeInfo, now: Instant) -> (Discovery, FabricView) {
        let node = Node::new(own);
        let mut fabric = Fabric::default();
        fabric.local = PortId::new(node.guid(), if node.is_switch() { PortNum::MANAGEMENT } else { own.local_port });
        fabric.insert(node);
        let mut view = FabricView::new(fabric);
        let mut discovery = Discovery {
            config,
            may_set: false,
            reads_tables: false,
            now,
            queues: Default::default(),
            work: FxHashMap::default(),
            urgent_queries: 0,
            last_urgent_activity: now,
            look_limit: LookLimit::new(now),
            route_checks: FxHashSet::default(),
            awaiting_switch_info: BTreeSet::new(),
            unfinished: BTreeSet::new(),
            silent: FxHashSet::default(),
            probes: FxHashMap::default(),
            late_probes: None,
            confirmed: FxHashSet::default(),
            sightings: BTreeMap::new(),
            newcomers: FxHashSet::from_iter([own.node_guid]),
            suspects: FxHashSet::default(),
            ready_adapters: Vec::new(),
            may_have_unreachable: false,
            extended_models: FxHashSet::default(),
            table_reads: FxHashMap::default(),
            table_pages: PagePool::default(),
            tables_asked: FxHashSet::default(),
            adaptive_asked: FxHashSet::default(),
            observations: Vec::new(),
        };
        let local = view.fabric.local;
        discovery.read_new_node(&mut view, local);
        (discovery, view)
    }

    /// Lets it clear PortStateChange from now on, which only the master may do.
    pub(crate) fn allow_sets(&mut self) {
        self.may_set = true;
    }

    /// Takes up a configuration. The nodes that are known already keep their names.
    pub(crate) fn reconfigure(&mut self, config: Arc<Config>) {
        self.config = config;
    }

    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    pub fn take_observations(&mut self) -> Vec<Observation> {
        std::mem::take(&mut self.observations)
    }

    /// How many queries wait to be sent.
    pub fn queued(&self) -> usize {
        self.queues.iter().map(VecDeque::len).sum()
    }

    /// Whether no node is being read. Probes may still be open.
    pub fn has_read_all(&self) -> bool {
        self.work.is_empty() && self.awaiting_switch_info.is_empty() && !self.look_limit.has_postponed()
    }

    /// Whether nothing is open but further tries at ports that are known to be silent.
    pub fn is_idle(&self) -> bool {
        self.has_read_all() && self.sightings.is_empty() && !self.has_late_probes() && !self.has_first_probes()
    }

    /// The next SMP of this priority.
    pub fn poll(&mut self, view: &mut FabricView, priority: Priority) -> Option<Request<Query>> {
        while let Some(query) = self.queues[priority as usize].pop_front() {
            if matches!(query.kind, QueryKind::Probe) {
                match self.probe_request(view, query) {
                    Some(request) => return Some(request),
                    None => continue,
                }
            }
            match self.request(view, query) {
                Some(request) => {
                    self.note_sent(query);
                    return Some(request);
                }
                None => self.end_query(view, query),
            }
        }
        None
    }

    /// Builds the SMP for a query. It gives `None` for what no longer needs asking, or cannot be asked.
    fn request(&mut self, view: &mut FabricView, mut query: Query) -> Option<Request<Query>> {
        let id = query.port;
        let (_, node, port) = view.fabric.locate(id)?;
        if self.silent.contains(&id.node) {
            return None;
        }
        if !view.reaches(id) {
            self.unfinished.insert(id.node);
            return None;
        }
        let mad = match &mut query.kind {
            QueryKind::Probe | QueryKind::NodeInfo => Mad::get::<NodeInfo>(DIRECTED, 0),
            QueryKind::Description => Mad::get::<NodeDescription>(DIRECTED, 0),
            QueryKind::SwitchInfo { revision, .. } => {
                *revision = node.switch.as_ref()?.info_revision;
                Mad::get::<SwitchInfo>(DIRECTED, 0)
            }
            QueryKind::ClearChange { depth } if node.switch.as_ref()?.is_setting_info() => {
                self.awaiting_switch_info.insert(id.node);
                self.read_ports(view, id.node, *depth, query.priority);
                return None;
            }
            QueryKind::ClearChange { .. } => {
                let switch = view.fabric.switch_mut(id.node)?;
                switch.begin_setting_info();
                Mad::set(DIRECTED, 0, &SwitchInfo { port_state_change: true, ..switch.info })
            }
            QueryKind::PortInfo { revision, .. } => {
                *revision = port.revision;
                let is_guessed = !node.end_port(id.port)?.is_read() && self.extended_models.contains(&model(node));
                let guess = if is_guessed { PortInfo::EXTENDED_SPEEDS } else { 0 };
                Mad::get::<PortInfo>(DIRECTED, node.port_info_modifier(id.port) | guess)
            }
            QueryKind::Fdr10 => Mad::get::<MlnxExtPortInfo>(DIRECTED, id.port.0.into()),
            QueryKind::VendorCapabilities => Mad::get::<MlnxCapabilities>(DIRECTED, MlnxCapabilities::PAGE),
            QueryKind::AdaptiveRouting => Mad::get::<AdaptiveRoutingInfo>(DIRECTED, 0),
            QueryKind::ReadLft { block } => Mad::get::<LftBlock>(DIRECTED, (*block).into()),
            QueryKind::CheckLft { block, held } => {
                *held = tables::fingerprint(node.switch.as_ref()?, *block);
                Mad::get::<LftBlock>(DIRECTED, (*block).into())
            }
        };
        let request = Request::new(query, Target::Port(id), mad, query.priority);
        // A switch that lacks these vendor attributes may ignore them, so its silence is not worth other routes.
        let is_optional = matches!(query.kind, QueryKind::VendorCapabilities | QueryKind::AdaptiveRouting);
        Some(if is_optional { request.with_effort(Effort::SingleRoute) } else { request })
    }

    pub fn on_outcome(&mut self, view: &mut FabricView, query: Query, outcome: Outcome) {
        if matches!(query.kind, QueryKind::Probe) {
            return self.on_probe_outcome(view, query, outcome);
        }
        match outcome {
            Ok(reply) => self.on_reply(view, query, &reply),
            Err(failure) => self.on_failure(view, query, failure),
        }
        self.end_query(view, query);
    }

    /// Takes the steps that do not follow from one reply.
    pub fn advance(&mut self, view: &mut FabricView) {
        self.resume_looks(view);
        self.settle_sightings(view);
        if self.has_late_probes() && self.newcomers_settle_at(view).is_some_and(|at| at <= self.now) {
            for id in self.late_probes.take().unwrap_or_default() {
                self.probe(id, Priority::Normal);
            }
        }
    }

    /// When [`Discovery::advance`] next has something to do, or newcomers are ready, if no reply comes first.
    pub fn next_timeout(&self, view: &FabricView) -> Option<Instant> {
        let settling = if self.newcomers.is_empty() { None } else { self.newcomers_settle_at(view) };
        [settling.filter(|&at| at > self.now), self.look_limit.due()].into_iter().flatten().min()
    }

    fn note_change(&mut self, guid: Guid) {
        let is_repeat = matches!(self.observations.last(), Some(Observation::Changed(last)) if *last == guid);
        if !is_repeat && !self.newcomers.contains(&guid) {
            self.observations.push(Observation::Changed(guid));
        }
    }

    /// Gives back the room that a sweep of the whole fabric has taken.
    pub fn shrink(&mut self) {
        for queue in &mut self.queues {
            queue.shrink_to(256);
        }
        self.work.shrink_to(256);
        self.probes.shrink_to(256);
        self.table_pages = PagePool::default();
        if self.is_idle() {
            self.confirmed = FxHashSet::default();
        }
    }
}

fn model(node: &Node) -> (u32, u16) {
    (node.info.vendor_id, node.info.device_id)
}

fn port0(switch: Guid) -> PortId {
    PortId::new(switch, PortNum::MANAGEMENT)
}
