//! Undoes what repairs have cost, a step at a time.
//!
//! Repairs move as little as they can, so the routes come to depend on the order in which things happened. This picks
//! better tables as a goal, and `step` leads there with no credit loop on the way.

mod step;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use self::step::{Size, step_towards};
use crate::engines::{rebalance, route_unless};
use crate::grade::Quality;
use crate::routing::{Goal, Improvement};
use crate::verify::Verification;
use crate::{Author, Engine, Error, Grade, Options, Routing, grade, route};

/// Live routes are moved only for a gain of this much in some measure.
const NOTICEABLE: f64 = 1.025;
/// Tables that fall short of those from scratch must gain this much in all measures together.
const WORTH_A_DETOUR: f64 = 1.05;
/// A trial of the way to a goal ends after so many steps, each as large as can be.
const TRIAL_STEPS: usize = 12;

/// What routing from scratch would gain.
#[derive(Clone, Debug, PartialEq)]
pub struct Gain {
    pub now: Grade,
    pub from_scratch: Grade,
}

/// Routes the same topology from scratch and grades both, whoever wrote the tables.
pub fn reroute_gain(routing: &Routing, options: &Options) -> Result<Gain, Error> {
    let now = grade(routing.topology(), routing.tables());
    if matches!(routing.improvement, Improvement::Best) && options.fingerprint() == routing.origin.options {
        return Ok(Gain { from_scratch: now.clone(), now });
    }
    let fresh = route(routing.topology().clone(), options)?;
    Ok(Gain { now, from_scratch: grade(fresh.topology(), fresh.tables()) })
}

/// The next step towards routes as good as those from scratch, for the same topology. Call it again with the result
/// once that is written, until it gives `None`. However the writes of a step land, no route has a credit loop.
///
/// It gives `None` if there is nothing to gain, if `cancel` was set meanwhile, and for tables that another manager
/// wrote, that come from a file or that were made with other `options`.
///
/// The first call after a change routes from scratch, and the results hold those tables until the last step. The work
/// runs on threads of its own, half as many as there are cores, so that a [`repair`](crate::repair) never queues
/// behind it.
pub fn improve(routing: &Routing, options: &Options, cancel: &AtomicBool) -> Option<Routing> {
    if matches!(routing.improvement, Improvement::Best)
        || routing.author() == Author::Other
        || routing.engine() == Engine::File
        || options.fingerprint() != routing.origin.options
    {
        return None;
    }
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().ok()?;
    let next = pool.install(|| match &routing.improvement {
        Improvement::InProgress(goal) => step_towards(routing, goal, Size::Small, cancel),
        Improvement::Unknown | Improvement::Best => {
            let start = without_stale_turns(routing)?;
            step_towards(&start, &choose_goal(&start, options, cancel)?, Size::Small, cancel)
        }
    });
    if cancel.load(Ordering::Relaxed) { None } else { next }
}

/// Repairs leave the turns of routes that have moved in the channel dependency graph, where they bar other routes.
fn without_stale_turns(routing: &Routing) -> Option<Routing> {
    let mut channel_load = Verification::of(&routing.graph, &routing.tables).if_sound()?;
    if let Some(tree) = &routing.tree {
        channel_load.turns = channel_load.turns.with(&routing.graph, &tree.turns(&routing.graph))?;
    }
    Some(Routing { channel_load: Arc::new(channel_load), ..routing.clone() })
}

/// The tables to move to, or `None` if nothing worth having can be reached safely. The first choice is the tables from
/// scratch.
fn choose_goal(start: &Routing, options: &Options, cancel: &AtomicBool) -> Option<Arc<Goal>> {
    let graph = &*start.graph;
    let hosts = graph.hosts_by_name(start.topology());
    let now = Quality::of(graph, &start.tables, &hosts);
    let fresh = route_unless(start.topology().clone(), options, cancel).ok()?;
    // The measures do not show whether routes are those that the site's files ask for.
    if !graph.is_tuned() && !is_noticeably_better(Quality::of(graph, &fresh.tables, &hosts), now) {
        return None;
    }
    let turns_are_compatible = start.channel_load.turns.joined(graph, &fresh.channel_load.turns).is_some();
    let from_scratch =
        Arc::new(Goal { tables: fresh.tables, tree: fresh.tree, then: Improvement::Best, origin: fresh.origin });
    if turns_are_compatible {
        return Some(from_scratch);
    }
    let nearest = try_steps(start, &from_scratch, cancel);
    if matches!(nearest.improvement, Improvement::Best) {
        return Some(from_scratch);
    }
    if graph.has_port_costs() {
        return None;
    }
    // The two channel orders differ too much. What is left is to go part of the way, or to keep to the present order.
    let detour =
        |tables, tree| Arc::new(Goal { tables, tree, then: Improvement::Unknown, origin: start.origin.clone() });
    let rebalanced = detour(rebalance(start, &hosts, cancel)?, None);
    let merit = |quality: Quality| quality.random_bw * quality.shift_bw / quality.shift_worst;
    let rated = [nearest, try_steps(start, &rebalanced, cancel)]
        .map(|reached| (merit(Quality::of(graph, &reached.tables, &hosts)), reached));
    let (best_merit, best) = rated.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    (best_merit > merit(now) * WORTH_A_DETOUR).then(|| detour(best.tables, best.tree))
}

/// The worst link decides. The means count only where it is about the same.
fn is_noticeably_better(new: Quality, old: Quality) -> bool {
    let worst = old.shift_worst / new.shift_worst;
    let random = new.random_bw / old.random_bw;
    let shift = new.shift_bw / old.shift_bw;
    worst > NOTICEABLE || (worst * NOTICEABLE > 1.0 && random.max(shift) > NOTICEABLE && random * shift > NOTICEABLE)
}

/// Takes the steps towards `goal` on a copy, and gives where they end.
fn try_steps(start: &Routing, goal: &Arc<Goal>, cancel: &AtomicBool) -> Routing {
    let mut reached = start.clone();
    for _ in 0..TRIAL_STEPS {
        match step_towards(&reached, goal, Size::Unlimited, cancel) {
            Some(next) => reached = next,
            None => break,
        }
    }
    reached
}
