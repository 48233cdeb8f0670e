//! Fills the gaps in tables that were made elsewhere.

use super::{Planner, Scope};
use crate::graph::Graph;
use crate::verify::{ChannelLoad, Verification};
use crate::{Lft, Report};

/// Adds the routes that verified tables lack. Loops of either kind are refused.
pub(crate) fn complete(
    graph: &Graph,
    tables: Vec<Lft>,
    verification: Verification,
) -> Result<(Vec<Lft>, ChannelLoad), Report> {
    let shuns_some = graph.transit.contains(&false);
    if verification.report.loops > 0 || verification.report.credit_loop.is_some() {
        return Err(verification.report);
    }
    if verification.report.is_sound() && !shuns_some {
        return Ok((tables, verification.channel_load));
    }
    let mut planner = Planner::new(graph, tables.clone(), verification.channel_load.clone());
    let mut targets = if shuns_some { graph.targets().collect() } else { verification.faulty.clone() };
    targets.sort_by_key(|target| (target.offset, target.home, target.port));
    let restored = targets.into_iter().try_for_each(|target| planner.restore(target, Scope::AllRoutes, |_| u64::MAX));
    match restored.map(|()| Verification::of(graph, &planner.tables)) {
        Ok(completed) if completed.report.is_sound() => Ok((planner.tables, completed.channel_load)),
        _ if verification.report.is_sound() => Ok((tables, verification.channel_load)),
        _ => Err(verification.report),
    }
}
