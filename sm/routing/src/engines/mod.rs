//! Routing from scratch. Each engine chooses a turn rule, and one or more of three methods: D-mod-K (`dmodk`), routing
//! by load (`greedy`), and routing by a channel order (`mesh`). `shape` runs the methods and keeps the best result.

mod dmodk;
mod dump;
mod greedy;
mod host_order;
mod mesh;
mod new_hosts;
mod order;
mod ranks;
mod reach;
mod shape;

use std::sync::atomic::AtomicBool;

use rsm_text::count;

pub use self::dump::parse_dump;
pub use self::host_order::host_order;
use self::mesh::MeshRouter;
pub(crate) use self::mesh::ways_to_make_room;
pub(crate) use self::new_hosts::route_new_hosts;
use self::order::ChannelOrder;
use self::ranks::Heights;
use self::shape::{Shape, TurnRule};
use crate::graph::{Destination, Graph};
use crate::planner::{NoAllowedPath, complete};
use crate::routing::{Improvement, Origin, Solution};
use crate::verify::{ChannelLoad, SpanningTree, Verification};
use crate::{Author, Engine, Lft, Options, Report, Routing, Topology};

/// The channels that a method may look at for a gain that is not sure, which takes about a second. Work is counted and
/// not timed, so that equal inputs give equal tables.
const EFFORT: usize = 150_000_000;
/// The most hosts times channels of a tree that is also routed by load. A larger one gets D-mod-K alone.
const LARGEST_TREE: usize = 600_000_000;
/// The most hosts times channels of a mesh that gets a channel order. A larger one gets plain Up*/Down* routes.
const LARGEST_MESH: usize = 200_000_000;

/// A batch has one member for so many destinations. See [`batches`].
const DESTINATIONS_PER_MEMBER: usize = 128;
const LARGEST_BATCH: usize = 32;

/// Every engine gave up, and `no_fallback` forbids another.
#[derive(Clone, Debug, thiserror::Error)]
#[error("no routing engine is left: {reason}. Name another engine, or remove no_fallback")]
pub struct Error {
    reason: String,
    rejected: Vec<(Engine, Report)>,
}

impl Error {
    /// The engines whose tables failed verification, each with its verdict.
    pub fn rejected(&self) -> &[(Engine, Report)] {
        &self.rejected
    }
}

/// Routes from scratch with the first engine whose tables pass verification.
pub fn route(topology: Topology, options: &Options) -> Result<Routing, Error> {
    route_unless(topology, options, &AtomicBool::new(false))
}

/// As [`route`], but it ends soon after `cancel` is set, with a result that is not to be used.
pub(crate) fn route_unless(topology: Topology, options: &Options, cancel: &AtomicBool) -> Result<Routing, Error> {
    let graph = Graph::tuned(&topology, &options.tuning);
    let fallback = if options.no_fallback && !options.engines.is_empty() { None } else { Some(Engine::Auto) };
    let mut refusals = Vec::new();
    let mut rejected = Vec::new();
    for engine in options.engines.iter().copied().chain(fallback) {
        match run(engine, &topology, &graph, options, cancel) {
            Ok(solution) => {
                let solution = ready_for_more_hosts(solution, engine, &topology, &graph, cancel);
                let reason = [vec![solution.method.clone()], refusals].concat().join("; ");
                let origin = Origin {
                    author: Author::Rsm,
                    engine,
                    reason,
                    is_adopted: false,
                    is_repaired: false,
                    rejected,
                    options: options.fingerprint(),
                };
                return Ok(Routing::new(topology, graph, solution, origin, Improvement::Best));
            }
            Err(refusal) => {
                refusals.push(format!("{} gave up, as {refusal}", engine.name()));
                if let Refusal::Unsound(report) = refusal {
                    rejected.push((engine, report));
                }
            }
        }
    }
    Err(Error { reason: refusals.join("; "), rejected })
}

/// Why an engine gave up. Each message follows "ENGINE gave up, as".
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("the fabric was not a tree when it was routed")]
    NotATree,
    #[error("none of the root GUIDs is in the fabric")]
    NoRoots,
    #[error("some hosts have no path between them that goes up and then down")]
    NoUpDownPath,
    #[error("the file has no table for a switch of this fabric")]
    NoTables,
    #[error("its tables {}", defect(.0))]
    Unsound(Report),
}

fn defect(report: &Report) -> String {
    match &report.credit_loop {
        Some(cycle) => format!("have a credit loop through {}", count(cycle.len(), "port")),
        None if report.loops > 0 => format!("have {} that loop", count(report.loops, "route")),
        None => format!("lack {}", count(report.unreachable, "route")),
    }
}

impl From<NoAllowedPath> for Refusal {
    fn from(_: NoAllowedPath) -> Refusal {
        Refusal::NoUpDownPath
    }
}

impl Solution {
    /// `channel_load` is that of sound `tables`.
    pub fn new(graph: &Graph, tables: Vec<Lft>, mut channel_load: ChannelLoad, method: &str) -> Solution {
        let tree = SpanningTree::find(graph, &mut channel_load.turns, std::iter::once_with(|| usual_tree(graph)));
        Solution { tables, channel_load, tree, method: method.into() }
    }

    /// Verifies `tables`, and refuses them unless they are sound.
    fn check(graph: &Graph, tables: Vec<Lft>, method: &str) -> Result<Solution, Refusal> {
        let verification = Verification::of(graph, &tables);
        if verification.report.is_sound() {
            Ok(Solution::new(graph, tables, verification.channel_load, method))
        } else {
            Err(Refusal::Unsound(verification.report))
        }
    }
}

fn run(
    engine: Engine,
    topology: &Topology,
    graph: &Graph,
    options: &Options,
    cancel: &AtomicBool,
) -> Result<Solution, Refusal> {
    if engine == Engine::File {
        return from_file(topology, graph, options);
    }
    let shape = Shape::new(engine, topology, graph, options, cancel)?;
    let from_one_root = || Heights::from_one_root(graph, &shape.level);
    let levels = || Heights::of_levels(&shape.level);
    match engine {
        Engine::MinHop => shape.balance(TurnRule::None),
        Engine::FatTree if !shape.is_tree => Err(Refusal::NotATree),
        Engine::UpDown if !shape.rooted => shape.balance(TurnRule::Strict(&from_one_root())),
        Engine::UpDown | Engine::DownUp => shape.balance(TurnRule::Strict(&levels())),
        Engine::Auto | Engine::FatTree | Engine::File => shape.balance(TurnRule::Lenient(&from_one_root())),
    }
}

/// Prepares for the hosts that are yet to boot, if all present hosts are on one switch. That happens when the manager's
/// host boots first. No route is better than another then, so the hosts get the routes that will suit a full fabric.
fn ready_for_more_hosts(
    mut solution: Solution,
    engine: Engine,
    topology: &Topology,
    graph: &Graph,
    cancel: &AtomicBool,
) -> Solution {
    if graph.leaves.len() != 1 || graph.has_port_costs() || engine == Engine::File {
        return solution;
    }
    let hosts: Vec<Destination> = graph.host_destinations().collect();
    if let Some(new_hosts) = route_new_hosts(topology, graph, &hosts) {
        let mut tables = solution.tables.clone();
        for (table, entries) in tables.iter_mut().zip(&new_hosts.entries) {
            for (host, &port) in hosts.iter().zip(entries.iter()) {
                table.set(host.index(), port);
            }
        }
        return Solution::check(graph, tables, &solution.method).unwrap_or(solution);
    }
    // In a mesh the first routes would fix the channel order by chance, and it cannot be changed safely later. So the
    // turns that a full mesh would take are kept free from the start.
    let full = new_hosts::with_stand_ins(topology, graph);
    if engine == Engine::Auto
        && let Ok(when_full) = run(engine, &full, &Graph::new(&full), &Options::default(), cancel)
    {
        solution.channel_load.turns = when_full.channel_load.turns;
        solution.tree = when_full.tree;
    }
    solution
}

/// The tables of `routing`, balanced anew with turns that fit those of its present routes.
pub(crate) fn rebalance(routing: &Routing, hosts: &[Destination], cancel: &AtomicBool) -> Option<Vec<Lft>> {
    let graph = &*routing.graph;
    let order = ChannelOrder::by_key(graph, 1, |channel| routing.channel_load.turns.level(channel));
    let hop = if is_tree(graph) { mesh::COSTLY_HOP } else { mesh::CHEAP_HOP };
    MeshRouter::new(graph, hosts, order, hop).rebalance(&routing.tables, cancel)
}

/// What `engine` gives from scratch, if the fabric is a whole tree. Those tables are quick to make, and none are
/// better.
pub(crate) fn ideal(engine: Engine, topology: &Topology, graph: &Graph, options: &Options) -> Option<Solution> {
    if engine == Engine::File {
        return from_file(topology, graph, options).ok();
    }
    Shape::new(engine, topology, graph, options, &AtomicBool::new(false)).ok()?.of_whole_tree()
}

/// The spanning tree that routes from scratch leave room for, unless roots are named.
pub(crate) fn usual_tree(graph: &Graph) -> SpanningTree {
    Heights::from_one_root(graph, &ranks::levels(graph)).spanning_tree(graph)
}

pub(crate) fn is_tree(graph: &Graph) -> bool {
    ranks::is_tree(graph, &ranks::levels(graph))
}

/// Splits destinations into batches whose members are routed in parallel, each without seeing the others' new routes.
/// To limit the harm of that, a batch is a small share of `all` destinations, and its members are far apart. The number
/// of cores plays no part, so that it cannot change the tables.
fn batches<T: Copy>(destinations: &[T], all: usize) -> impl Iterator<Item = Vec<T>> {
    let count = destinations.len().div_ceil((all / DESTINATIONS_PER_MEMBER).clamp(1, LARGEST_BATCH));
    (0..count).map(move |first| destinations[first..].iter().step_by(count).copied().collect())
}

fn from_file(topology: &Topology, graph: &Graph, options: &Options) -> Result<Solution, Refusal> {
    let tables = dump::tables(topology, graph, &options.file).ok_or(Refusal::NoTables)?;
    let verification = Verification::of(graph, &tables);
    let method = match verification.report.unreachable {
        0 => "the tables of the file".into(),
        lacking => format!("the tables of the file, and {} that it lacks", count(lacking, "route")),
    };
    let (tables, channel_load) = complete(graph, tables, verification).map_err(Refusal::Unsound)?;
    Ok(Solution::new(graph, tables, channel_load, &method))
}
