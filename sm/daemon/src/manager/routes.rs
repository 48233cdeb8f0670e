//! Choosing between repairing, adopting and making routes, and refusing those that are unsound.

use std::sync::Arc;

use mad_wire::Guid;
use rsm_text::count;
use sm_config::Config;
use sm_core::fabric::{Fabric, PortId};
use sm_core::plan::{self, Avoid, Lids};
use sm_core::problems::describe_cycle;
use sm_routing::{Options, Report, Routing, Topology};

use crate::Hub;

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
    hub: &Hub,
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
                hub.events
                    .info("routing", format!("adopted the tables of {}", count(routing.tables().len(), "switch")));
                Some(Arc::new(routing))
            }
            Some(Err(report)) => {
                hub.events.info("routing", format!("routing afresh, because the live tables {}", fault(&report)));
                None
            }
            None => None,
        },
    };
    // The manager is changing ports meanwhile, and each node that this copy still shares would be copied for it.
    let labels = Labels::of(fabric, options);
    if let Some(previous) = previous {
        if *previous.topology() == topology {
            return Ok(previous);
        }
        if let Ok(repaired) = sm_routing::repair(&previous, topology, options).map(Arc::new) {
            let (now, before) = (repaired.report(), previous.report());
            if now.is_sound() || !before.is_sound() && now.loops == 0 {
                return Ok(repaired);
            }
            return afresh(hub, repaired.topology().clone(), options, &labels);
        }
        return Err("no engine can route the fabric as it is now".into());
    }
    afresh(hub, topology, options, &labels)
}

/// The fabric, kept only where an engine may be turned down and its cycle has to be printed.
struct Labels(Fabric);

impl Labels {
    fn of(fabric: Fabric, options: &Options) -> Labels {
        Labels(if options.engines.is_empty() { Fabric::default() } else { fabric })
    }
}

fn afresh(hub: &Hub, topology: Topology, options: &Options, labels: &Labels) -> Result<Arc<Routing>, String> {
    let routing = sm_routing::route(topology, options).map_err(|error| error.to_string())?;
    for (engine, report) in routing.rejected() {
        let port = |&(at, port): &(u32, _)| PortId::new(routing.topology().switches[at as usize].guid, port);
        let cycle = report.credit_loop.iter().flatten().map(port).collect::<Vec<_>>();
        let cycle = if cycle.is_empty() { String::new() } else { format!(": {}", describe_cycle(&labels.0, &cycle)) };
        hub.events
            .warning("routing", format!("{} was not used, because its tables {}{cycle}", engine.name(), fault(report)));
    }
    if routing.report().loops > 0 {
        return Err(format!("the tables of {} {}", routing.engine().name(), fault(routing.report())));
    }
    hub.events.info("routing", format!("routed with {}: {}", routing.engine().name(), routing.reason()));
    Ok(Arc::new(routing))
}

fn fault(report: &Report) -> String {
    match report {
        Report { loops: 1.., .. } => format!("have {}", count(report.loops, "forwarding loop")),
        Report { credit_loop: Some(_), .. } => "have a credit loop".into(),
        _ => format!("lack {}", count(report.unreachable, "route")),
    }
}
