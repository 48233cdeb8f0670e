//! Sees what shape a fabric has, tries the methods that suit it, and keeps the best tables.

use std::sync::atomic::AtomicBool;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::greedy::Greedy;
use super::mesh::{self, MeshRouter};
use super::order::ChannelOrder;
use super::ranks::{self, Heights};
use super::{EFFORT, LARGEST_MESH, LARGEST_TREE, Refusal, dmodk};
use crate::grade::Quality;
use crate::graph::{Destination, Graph};
use crate::planner::Planner;
use crate::routing::Solution;
use crate::verify::Verification;
use crate::{Engine, Lft, Options, Topology};

/// The most passes over the hosts when routing by load.
const MOST_PASSES: usize = 3;
/// The most passes over the hosts in the search for a channel order.
const ORDER_PASSES: usize = 16;
/// A mesh that is small enough for so many passes gets a second channel order, one that favours short paths.
const SMALL_MESH_PASSES: usize = 100 * ORDER_PASSES;
/// If the shift bandwidth of D-mod-K exceeds this share of the tree's taper, routing by load cannot do better, and is
/// not tried.
const UNBEATABLE: f64 = 0.8;
/// Longer paths must score this much better to be chosen.
const SHORTEST_PATH_BONUS: f64 = 1.05;

/// A mesh that is too large for so many passes is routed in batches, and only by the method that is likely to win.
const LARGE_MESH_PASSES: usize = 2 * ORDER_PASSES;
/// The search for a channel order gets the effort divided by this, because its searches cost that much more than those
/// by load.
const ORDER_COST_FACTOR: usize = 4;
/// One host in so many is routed to see whether the shortest paths of a large mesh have a credit loop.
const SAMPLE: usize = 16;
/// Displaced routes are spread by counting each shift, if that takes no more bytes than this.
const LARGEST_COUNT: usize = 1 << 24;
/// The same limit for [`Shape::spread_all`], which takes far longer.
const LARGEST_SPREAD_OF_ALL: usize = 1 << 21;
/// [`Shape::spread_all`] starts with the links that have more flows than this.
const MOST_TOLERATED: u8 = 6;
/// It stops before the bandwidth of random traffic falls below this share of what it was.
const RANDOM_KEPT: f64 = 0.975;

const DMODK_METHOD: &str = "D-mod-K routes on a fat tree";

type Method<'a> = Box<dyn Fn() -> Result<Solution, Refusal> + Sync + 'a>;

/// The turns that host traffic may take.
#[derive(Clone, Copy)]
pub(super) enum TurnRule<'a> {
    /// Any. Only verification tells if there is a credit loop.
    None,
    /// Up and then down.
    Strict(&'a Heights),
    /// Up and then down, unless other routes without a credit loop are better.
    Lenient(&'a Heights),
}

impl<'a> TurnRule<'a> {
    fn heights(self) -> Option<&'a Heights> {
        match self {
            TurnRule::None => None,
            TurnRule::Strict(heights) | TurnRule::Lenient(heights) => Some(heights),
        }
    }
}

/// A fabric as an engine sees it: the switches' levels, whether they form a tree, and the order of the hosts.
/// [`Shape::balance`] routes it.
pub(super) struct Shape<'a> {
    graph: &'a Graph,
    /// Each switch's level, from 0 for the leaves.
    pub level: Vec<u32>,
    /// Whether the levels come from roots that were named.
    pub rooted: bool,
    pub is_tree: bool,
    /// The hosts in the order in which a scheduler gives them out. Tables are graded in this order.
    by_name: Vec<Destination>,
    /// The hosts pod by pod and leaf by leaf. They are routed in this order.
    pub by_place: Vec<Destination>,
    cancel: &'a AtomicBool,
}

impl<'a> Shape<'a> {
    pub fn new(
        engine: Engine,
        topology: &Topology,
        graph: &'a Graph,
        options: &Options,
        cancel: &'a AtomicBool,
    ) -> Result<Shape<'a>, Refusal> {
        let rooted = matches!(engine, Engine::UpDown | Engine::FatTree) && !options.roots.is_empty();
        let level = if rooted { ranks::levels_below(graph, &roots(topology, options)?) } else { ranks::levels(graph) };
        let by_name = graph.hosts_by_name(topology);
        let mut by_place = by_name.clone();
        ranks::sort_by_place(graph, &level, &mut by_place, |host| host.home);
        graph.sort_as_asked(&mut by_place);
        Ok(Shape { graph, is_tree: ranks::is_tree(graph, &level), level, rooted, by_name, by_place, cancel })
    }

    /// How many passes over all hosts a method can make for `effort`.
    fn passes(&self, effort: usize) -> usize {
        effort / (self.by_name.len() * self.graph.channel_count()).max(1)
    }

    /// The uplinks for each host, at the level of a tree that has fewest, and at most 1.
    fn taper(&self) -> f64 {
        let mut uplinks = FxHashMap::<u32, usize>::default();
        for (at, &level) in (0..).zip(&self.level) {
            *uplinks.entry(level).or_default() +=
                self.graph.peers(at).filter(|&peer| self.level[peer as usize] > level).count();
        }
        // A level with next to no uplinks is the top, with something odd above it.
        let shares = uplinks.into_values().map(|uplinks| uplinks as f64 / self.by_name.len() as f64);
        shares.filter(|&share| share > 0.1).fold(1.0, f64::min)
    }

    /// The D-mod-K tables, if this is a tree that lacks no cable.
    pub fn of_whole_tree(&self) -> Option<Solution> {
        if !self.is_tree || self.graph.has_port_costs() || !self.has_even_levels() {
            return None;
        }
        let dmodk::Tables { tables, is_whole, .. } = dmodk::tables(self.graph, &self.level, &self.by_place);
        if !is_whole {
            return None;
        }
        Solution::check(self.graph, tables, DMODK_METHOD).ok()
    }

    /// Whether all switches of a level have the same number of cables.
    fn has_even_levels(&self) -> bool {
        let mut cables_at_level = FxHashMap::default();
        self.graph.switches().all(|at| {
            let cables = self.graph.cables(at).len();
            *cables_at_level.entry(self.level[at as usize]).or_insert(cables) == cables
        })
    }

    /// The best of the methods that suit the fabric.
    pub fn balance(&self, rule: TurnRule) -> Result<Solution, Refusal> {
        let is_lenient = matches!(rule, TurnRule::Lenient(_));
        if self.graph.has_port_costs() {
            // Only routing by load honours hop weights and ignored ports.
            if is_lenient && let Some(solution) = self.by_shortest_paths() {
                return Ok(solution);
            }
            return self.by_load(rule.heights());
        }
        let mut methods: Vec<Method> = vec![Box::new(|| self.by_load(rule.heights()))];
        if self.is_tree {
            let dmodk::Tables { tables, is_whole, displaced } = dmodk::tables(self.graph, &self.level, &self.by_place);
            let tables = self.spread(tables, displaced);
            let by_dmodk = |tables| self.enforce_rule(tables, rule);
            let unbeatable = || Quality::of(self.graph, &tables, &self.by_name).shift_bw > UNBEATABLE * self.taper();
            if is_whole || self.passes(LARGEST_TREE) == 0 || unbeatable() {
                return by_dmodk(tables);
            }
            methods.push(Box::new(move || by_dmodk(tables.clone())));
            if is_lenient && self.passes(EFFORT) >= 2 * MOST_PASSES {
                methods.push(Box::new(|| self.by_load(None)));
            }
        } else if is_lenient && self.passes(LARGEST_MESH) > 0 {
            if !self.is_sure_to_deadlock()
                && let Some(solution) = self.by_shortest_paths()
            {
                return Ok(solution);
            }
            if self.is_large_mesh() {
                return self.by_channel_order(mesh::CHEAP_HOP).or_else(|_| self.by_load(rule.heights()));
            }
            methods.push(Box::new(|| self.by_channel_order(mesh::CHEAP_HOP)));
            if self.passes(EFFORT) >= SMALL_MESH_PASSES {
                methods.push(Box::new(|| self.by_channel_order(mesh::COSTLY_HOP)));
            }
        }
        if let [only] = &methods[..] {
            return only();
        }
        let best = self.best_of(&methods)?;
        Ok(if is_lenient && self.is_tree { self.spread_all(best) } else { best })
    }

    /// Runs the methods in parallel, and keeps the result with the highest score. The earlier method wins a tie.
    fn best_of(&self, methods: &[Method]) -> Result<Solution, Refusal> {
        let results: Vec<_> = methods.par_iter().map(|method| method()).collect();
        let score = |result: &Result<Solution, Refusal>| result.as_ref().map_or(0.0, |solution| self.score(solution));
        let scored = results.into_iter().rev().map(|result| (score(&result), result));
        match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, result)) => result,
            None => Err(Refusal::NoUpDownPath),
        }
    }

    /// Shortest paths with no turn rule, if they happen to have no credit loop and leave room for multicast.
    fn by_shortest_paths(&self) -> Option<Solution> {
        self.by_load(None).ok().filter(|solution| solution.tree.is_some())
    }

    /// Lets any route move off a crowded link, and keeps the result if it scores better. On a badly damaged tree,
    /// moving only the displaced routes is not enough.
    fn spread_all(&self, mut solution: Solution) -> Solution {
        if self.passes(LARGEST_SPREAD_OF_ALL) == 0 {
            return solution;
        }
        let entries_of = |switch: u32| self.by_place.iter().map(move |host| (switch, host.index()));
        let entries: Vec<(u32, usize)> = self.graph.switches().flat_map(entries_of).collect();
        let before = Quality::of(self.graph, &solution.tables, &self.by_name);
        let most_tolerated = (before.shift_worst as u8).min(MOST_TOLERATED);
        // The most crowded links come first, because each further round costs random traffic more.
        for tolerated in (2..=most_tolerated).rev() {
            let mut planner = Planner::new(self.graph, solution.tables.clone(), solution.channel_load.clone());
            planner.spread(&self.by_name, &entries, tolerated);
            let Ok(spread) = Solution::check(self.graph, planner.tables, &solution.method) else { break };
            if Quality::of(self.graph, &spread.tables, &self.by_name).random_bw < before.random_bw * RANDOM_KEPT {
                break;
            }
            if self.score(&spread) > self.score(&solution) {
                solution = spread;
            }
        }
        solution
    }

    fn is_large_mesh(&self) -> bool {
        !self.is_tree && self.passes(EFFORT) < LARGE_MESH_PASSES
    }

    /// Whether the shortest paths to a few of a large mesh's hosts have a credit loop already.
    fn is_sure_to_deadlock(&self) -> bool {
        if !self.is_large_mesh() {
            return false;
        }
        let sample: Vec<Destination> = self.by_place.iter().copied().step_by(SAMPLE).collect();
        let mut greedy = Greedy::new(self.graph, None);
        greedy.pass_in_batches(&sample, self.cancel).is_err() || greedy.has_credit_loop(&sample)
    }

    /// Moves the `displaced` entries of D-mod-K tables apart, where the tree is small enough for that.
    fn spread(&self, tables: Vec<Lft>, displaced: Vec<(u32, usize)>) -> Vec<Lft> {
        if displaced.is_empty() || self.passes(LARGEST_COUNT) == 0 {
            return tables;
        }
        let Some(channel_load) = Verification::of(self.graph, &tables).if_sound() else { return tables };
        let mut planner = Planner::new(self.graph, tables, channel_load);
        planner.spread(&self.by_name, &displaced, 1);
        planner.tables
    }

    /// The mean bandwidths count for most, and the worst link for the rest. Tables that leave no room for multicast
    /// are the last choice.
    fn score(&self, solution: &Solution) -> f64 {
        if solution.tree.is_none() {
            return f64::MIN_POSITIVE;
        }
        let Quality { random_bw, shift_bw, shift_worst } = Quality::of(self.graph, &solution.tables, &self.by_name);
        let bonus = if self.is_minimal(solution) { SHORTEST_PATH_BONUS } else { 1.0 };
        random_bw * random_bw * shift_bw / shift_worst.sqrt() * bonus
    }

    /// Whether the routes between hosts have no more hops in all than the cabling demands.
    fn is_minimal(&self, solution: &Solution) -> bool {
        let graph = self.graph;
        let mut lids = vec![0; graph.len()];
        for destination in graph.host_destinations() {
            lids[destination.home as usize] += 1;
        }
        let least_from = |&leaf: &u32| {
            let hops = graph.distances([leaf]).into_iter().zip(&lids).map(|(hops, lids)| u64::from(hops) * lids);
            hops.sum::<u64>() * u64::from(graph.host_counts[leaf as usize])
        };
        let hops: u64 = solution.channel_load.routes.iter().map(|&load| u64::from(load)).sum();
        let fewest_hops: u64 = graph.leaves.iter().map(least_from).sum();
        hops == fewest_hops
    }

    /// Keeps D-mod-K tables if they are sound and obey the rule. Otherwise the destinations at fault are routed again
    /// by load.
    fn enforce_rule(&self, tables: Vec<Lft>, rule: TurnRule) -> Result<Solution, Refusal> {
        let verification = Verification::of(self.graph, &tables);
        let obeys = || match rule {
            TurnRule::Strict(heights) => {
                verification.channel_load.turns.all(self.graph, |from, at, to| heights.allows(from, at, to))
            }
            TurnRule::None | TurnRule::Lenient(_) => true,
        };
        if verification.report.is_sound() && obeys() {
            let solution = Solution::new(self.graph, tables.clone(), verification.channel_load.clone(), DMODK_METHOD);
            if solution.tree.is_some() || !matches!(rule, TurnRule::Lenient(_)) {
                return Ok(solution);
            }
        }
        let tables = Greedy::resume(self.graph, rule.heights(), tables, verification.channel_load.routes)
            .enforce_rule(&verification.faulty)?;
        Solution::check(self.graph, tables, &format!("{DMODK_METHOD}, changed where they might make a credit loop"))
    }

    /// Routes along the shortest paths that `rule` allows, choosing among them by load.
    fn by_load(&self, rule: Option<&Heights>) -> Result<Solution, Refusal> {
        let mut greedy = Greedy::new(self.graph, rule);
        // On a tree the second pass gains a tenth, and elsewhere next to nothing.
        let passes = if self.is_tree { self.passes(EFFORT).clamp(2, MOST_PASSES) } else { 1 };
        for _ in 0..passes {
            if self.is_large_mesh() {
                greedy.pass_in_batches(&self.by_place, self.cancel)?;
            } else {
                greedy.pass(&self.by_place, self.cancel)?;
            }
        }
        let method = if rule.is_some() {
            "up-then-down routes, balanced by load"
        } else {
            "minimum-hop_cost routes, balanced by load"
        };
        Solution::check(self.graph, greedy.finish(self.cancel)?, method)
    }

    /// Routes the hosts by a channel order, and then the other LIDs by load. `hop_cost` is what each hop costs, apart
    /// from its traffic.
    fn by_channel_order(&self, hop_cost: f32) -> Result<Solution, Refusal> {
        let lids_per_host = self.by_name.first().map_or(1, |&host| self.graph.lids_of(host).count());
        let passes = self.passes(EFFORT / ORDER_COST_FACTOR / lids_per_host).clamp(2, ORDER_PASSES);
        let order = ChannelOrder::up_down(self.graph, &Heights::from_one_root(self.graph, &self.level));
        let (tables, load) =
            MeshRouter::new(self.graph, &self.by_place, order, hop_cost).route_and_order(passes, self.cancel)?;
        let method = "routes that follow one order of all links, as plain minimum-hop_cost routes make a credit loop";
        Solution::check(self.graph, Greedy::resume(self.graph, None, tables, load).finish(self.cancel)?, method)
    }
}

/// The switches that the root GUIDs name. The GUID of a host or of its port stands for its switch.
fn roots(topology: &Topology, options: &Options) -> Result<Vec<u32>, Refusal> {
    let named: FxHashSet<_> = options.roots.iter().collect();
    let hosts = topology.endpoints.iter().filter(|e| named.contains(&e.guid) || named.contains(&e.node));
    let switches = options.roots.iter().filter_map(|&guid| topology.switch_index(guid));
    let roots: Vec<u32> = switches.chain(hosts.map(|endpoint| endpoint.switch)).collect();
    if roots.is_empty() { Err(Refusal::NoRoots) } else { Ok(roots) }
}
