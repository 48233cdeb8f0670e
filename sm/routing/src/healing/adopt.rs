//! Takes over tables that were made elsewhere.

use rsm_text::count;
use rustc_hash::FxHashSet;

use super::unused;
use crate::graph::{Destination, Graph};
use crate::lft::{BLOCK, NO_ROUTE};
use crate::planner::complete;
use crate::routing::{Improvement, Origin, Solution};
use crate::verify::Verification;
use crate::{Author, Engine, Lft, Options, Report, Routing, Topology, route};

/// Keeps live tables, one for each switch and of any length, if they pass verification. Entries for unused LIDs keep
/// their bytes, unless they make a forwarding loop.
///
/// What happens while no manager runs is repaired: hosts and switches that came, and cables that went. Any other defect
/// is refused, and so are tables that lack most routes. The engines in `options` play no part, with one exception: if
/// the first is `file` and the file suits the fabric, the file decides.
pub fn adopt(topology: Topology, tables: Vec<Lft>, options: &Options) -> Result<Routing, Report> {
    adopt_keeping(0, topology, tables, options)
}

/// As [`adopt`], but the tables keep at least so many `entries`. LIDs may be in use although the topology lacks them,
/// such as those behind a silent switch.
pub fn adopt_keeping(
    entries: usize,
    topology: Topology,
    tables: Vec<Lft>,
    options: &Options,
) -> Result<Routing, Report> {
    if options.engines.first() == Some(&Engine::File)
        && let Some(routing) = route(topology.clone(), options).ok().filter(|routing| routing.engine() == Engine::File)
    {
        return Ok(routing);
    }
    let graph = Graph::tuned(&topology, &options.tuning);
    let length = graph.by_lid.len().max(entries.next_multiple_of(BLOCK));
    let blank = graph.blank_table();
    let tables = tables.into_iter().chain(std::iter::repeat(blank)).take(graph.len());
    let mut tables: Vec<Lft> = tables.map(|table| table.resized(length)).collect();
    unused::break_loops(&graph, &mut tables);
    let verification = Verification::of(&graph, &tables);
    let lacking = verification.report.unreachable;
    if is_mostly_blank(&graph, &tables, lacking) || !only_outdated(&graph, &tables, &verification.faulty) {
        return Err(verification.report);
    }
    let (tables, channel_load) = complete(&graph, tables, verification)?;
    let reason = match lacking {
        0 => "adopted the live tables, which are sound".into(),
        _ => format!("adopted the live tables, and added {} that they lacked", count(lacking, "route")),
    };
    let engine = options.engines.iter().copied().find(|&engine| engine != Engine::File).unwrap_or(Engine::Auto);
    let origin = Origin {
        author: Author::Other,
        engine,
        reason,
        is_adopted: true,
        is_repaired: false,
        rejected: Vec::new(),
        options: options.fingerprint(),
    };
    let solution = Solution::new(&graph, tables, channel_load, &origin.reason);
    Ok(Routing::new(topology, graph, solution, origin, Improvement::Unknown))
}

/// Whether most routes are lacking. Some engines fill in only the entries that host traffic meets, which in a tree are
/// the smaller part, so tables in which most hosts have their routes are not blank.
fn is_mostly_blank(graph: &Graph, tables: &[Lft], lacking: usize) -> bool {
    if lacking * 2 <= graph.len() * graph.destinations().count() {
        return false;
    }
    let is_routed = |&host: &Destination| graph.leaves.iter().all(|&leaf| host.entry(tables, leaf) != NO_ROUTE);
    graph.host_destinations().filter(is_routed).count() * 2 <= graph.host_destinations().count()
}

/// Whether each defect could have come from a change of the fabric under sound tables. A blank entry is such a defect,
/// unless it is on a leaf that has other routes. An entry that delivers to the wrong host is not.
fn only_outdated(graph: &Graph, tables: &[Lft], faulty: &[Destination]) -> bool {
    if faulty.is_empty() {
        return true;
    }
    let occupied: FxHashSet<(u32, u8)> =
        graph.destinations().map(|destination| (destination.home, destination.port)).collect();
    let is_new: Vec<bool> = graph
        .switches()
        .map(|at| graph.destinations().all(|destination| destination.entry(tables, at) == NO_ROUTE))
        .collect();
    // Some of OpenSM's engines leave switches without routes to each other.
    let mut routed_hosts = faulty
        .iter()
        .filter(|destination| destination.is_host && destination.entry(tables, destination.home) == destination.port);
    routed_hosts.all(|&destination| {
        graph.switches().filter(|&at| at != destination.home && graph.connects(at, destination)).all(|at| {
            match destination.entry(tables, at) {
                NO_ROUTE => is_new[at as usize] || !graph.is_leaf(at),
                port => !occupied.contains(&(at, port)),
            }
        })
    })
}
