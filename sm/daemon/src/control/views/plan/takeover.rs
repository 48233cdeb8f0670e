//! What a preview adds where another manager has set the fabric up.

use sm_api::{Changes, Port, Takeover};
use sm_core::plan::{RoutingNote, Scope};
use sm_core::problems::{self, Kind};

use super::Draft;

pub(super) fn takeover(draft: &Draft, changes: &Changes) -> Takeover {
    let mut tables_refused = None;
    for note in &draft.whole.routing_notes {
        if let RoutingNote::LiveTablesRefused(defect) = note {
            tables_refused = Some(format!("they {defect}"));
        }
    }
    let is_end_port = |port: &Port| draft.view.fabric.node(port.guid).is_some_and(|node| node.is_end_port(port.port));
    let pkeys = changes.pkeys.iter().filter(|change| is_end_port(&change.port)).cloned().collect();
    Takeover { tables_refused, lids: changes.lids.clone(), pkeys, warnings: warnings(draft) }
}

fn warnings(draft: &Draft) -> Vec<String> {
    let mut warnings = Vec::new();
    match draft.scope {
        Scope::ReassignLids => warnings.push(
            "reassign_lids is set, so rsm gives out new LIDs and routes if it is master from its start. If it stands \
             by first, it keeps both"
                .into(),
        ),
        Scope::Reroute => warnings.push(
            "-R routes from scratch, as `rsmctl sweep --reroute` would after the takeover. The takeover itself keeps live \
             tables that verify"
                .into(),
        ),
        Scope::Keep => {}
    }
    let found = problems::find(&draft.snapshot, None);
    for kind in [Kind::Virtualization, Kind::AdaptiveRouting, Kind::FailingNode] {
        for problem in found.iter().filter(|problem| problem.kind == kind) {
            warnings.push(format!("{}. {}", problem.message, problem.action));
        }
    }
    warnings
}
