//! Choosing between repairing, adopting and making routes, and saying why.

use std::sync::Arc;

use mad_wire::Guid;
use rsm_text::count;
use sm_config::Config;
use sm_core::fabric::{Fabric, PortId};
use sm_core::plan::{self, Avoid, Lids};
use sm_core::problems::describe_cycle;
use sm_routing::{Engine, Options, Report, Routing};

use crate::manager::Handles;

/// What to start from.
#[derive(Clone)]
pub(super) enum Basis {
    Routes(Arc<Routing>),
    /// The tables that the switches hold, if they are sound.
    LiveTables,
    Nothing,
}

/// Names the settings under which tables were made.
pub(super) fn engines(options: &Options) -> String {
    let chosen = options.engines.iter().map(|engine| engine.name()).take_while(|name| *name != "auto");
    let words: Vec<String> = chosen.map(String::from).chain(options.roots.iter().map(Guid::to_string)).collect();
    words.join(" ")
}

/// It blocks, on all cores.
pub(super) fn compute(
    handles: &Handles,
    fabric: Fabric,
    lids: &Lids,
    avoid: &Avoid,
    config: &Config,
    basis: Basis,
) -> Result<Arc<Routing>, String> {
    let (options, topology) = (&config.routing, plan::topology(&fabric, lids, avoid));
    let previous = match basis {
        Basis::Routes(routing) => Some(routing),
        Basis::Nothing => None,
        Basis::LiveTables => match plan::adopt(&fabric, lids, avoid, options) {
            Some(Ok(routing)) => {
                handles
                    .events
                    .info("routing", format!("adopted the tables of {}", count(routing.tables().len(), "switch")));
                Some(Arc::new(routing))
            }
            Some(Err(report)) => {
                handles.events.info("routing", format!("routing afresh, because the live tables {}", fault(&report)));
                None
            }
            None => None,
        },
    };
    // The manager is changing ports meanwhile, and each node that this copy still shares would be copied for it. It is
    // needed only to name the cycle of an engine that is turned down.
    let names = Some(fabric).filter(|_| !options.engines.is_empty()).unwrap_or_default();
    let switches: Vec<Guid> = topology.switches.iter().map(|switch| switch.guid).collect();
    let outcome = match &previous {
        Some(previous) if *previous.topology() == topology => return Ok(previous.clone()),
        Some(previous) => sm_routing::repair(previous, topology, options),
        None => sm_routing::route(topology, options),
    };
    let rejection = |(engine, report): &(Engine, Report)| {
        let port = |&(at, port): &(u32, _)| Some(PortId::new(*switches.get(at as usize)?, port));
        let cycle: Vec<PortId> = report.credit_loop.iter().flatten().filter_map(port).collect();
        let cycle = if cycle.is_empty() { String::new() } else { format!(": {}", describe_cycle(&names, &cycle)) };
        format!("{} was not used, because its tables {}{cycle}", engine.name(), fault(report))
    };
    let routing = outcome.map_err(|error| {
        error.rejected().iter().map(rejection).chain([error.to_string()]).collect::<Vec<_>>().join("; ")
    })?;
    if previous.is_none_or(|previous| previous.reason() != routing.reason()) {
        routing.rejected().iter().for_each(|rejected| handles.events.warning("routing", rejection(rejected)));
        handles.events.info("routing", format!("routed with {}: {}", routing.engine().name(), routing.reason()));
    }
    Ok(Arc::new(routing))
}

fn fault(report: &Report) -> String {
    match report {
        Report { loops: 1.., .. } => format!("have {}", count(report.loops, "forwarding loop")),
        Report { credit_loop: Some(_), .. } => "have a credit loop".into(),
        _ => format!("lack {}", count(report.unreachable, "route")),
    }
}
