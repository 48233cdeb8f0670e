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
    let has_untrusted_switch = graph.transit.contains(&false);
    if verification.report.loops > 0 || verification.report.credit_loop.is_some() {
        return Err(verification.report);
    }
    if verification.report.is_sound() && !has_untrusted_switch {
        return Ok((tables, verification.channel_load));
    }
    let mut planner = Planner::new(graph, tables.clone(), verification.channel_load.clone());
    let mut destinations =
        if has_untrusted_switch { graph.destinations().collect() } else { verification.faulty.clone() };
    destinations.sort_by_key(|destination| (destination.offset, destination.home, destination.port));
    let is_restored = destinations
        .into_iter()
        .all(|destination| planner.restore(destination, Scope::AllRoutes, |_| u64::MAX).is_ok());
    if is_restored && let Some(channel_load) = Verification::of(graph, &planner.tables).if_sound() {
        return Ok((planner.tables, channel_load));
    }
    // Sound tables that pass an untrusted switch are better than none.
    if verification.report.is_sound() { Ok((tables, verification.channel_load)) } else { Err(verification.report) }
}
