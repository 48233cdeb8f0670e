//! Traffic and power in the fabric of `rsm --simulate`.

use std::sync::Arc;
use std::time::Duration;

use sm_api::{Done, NodeAction, Pattern, Refusal, SimTraffic};
use sm_core::fabric::Fabric;
use tokio::time::timeout;

use super::actions::{SWEEP_TIMEOUT, Simulation};
use crate::blocking::blocking;
use crate::control::Handles;
use crate::control::views::names;
use crate::control::views::targets::NameLookup;

/// Each name that is no server's takes a pass over every node.
const MOST_LOOKED_UP: usize = 256;
/// The devices' traps come one after the other, and each may start a sweep.
const QUIET: Duration = Duration::from_millis(100);

/// [`SimTraffic`], with its lists written out.
pub struct Flows {
    /// `None` for every server.
    pub senders: Option<Vec<String>>,
    pub pattern: Pattern,
    /// Those of [`Pattern::To`].
    pub receivers: Vec<String>,
    pub load: u8,
}

pub(super) fn not_simulated() -> Refusal {
    Refusal::refused("this daemon manages a real fabric, and `sim` works only on `rsm --simulate`")
}

pub async fn act(
    handles: &Handles,
    simulation: Option<Arc<dyn Simulation>>,
    list: String,
    action: NodeAction,
) -> Result<Done, Refusal> {
    let simulation = simulation.ok_or_else(not_simulated)?;
    let snapshot = handles.published.snapshot();
    let findings = handles.findings.clone();
    let mut sweeps = handles.published.watch_sweeps();
    let job = move || {
        let fabric = &snapshot.fabric;
        let records = &findings.sources.records;
        let known = NameLookup { fabric, losses: &records.losses(&snapshot), drains: &Default::default() };
        let mut names = names::expand(fabric, &list)?;
        // The manager knows switches by their short and mapped names, and only the simulation knows what is cut off.
        for name in names.iter_mut().take(MOST_LOOKED_UP) {
            if let Ok(guid) = known.node(name)
                && (fabric.switch(guid).is_some() || known.losses.is_switch(guid))
            {
                *name = guid.to_string();
            }
        }
        simulation.act(&names, action)
    };
    let (message, has_changed) = blocking(job).await?;
    if has_changed {
        // So that the next command of a script sees what the manager made of it.
        let settled = async {
            let _ = sweeps.changed().await;
            while timeout(QUIET, sweeps.changed()).await.is_ok() {}
            handles.published.idle().await;
        };
        let _ = timeout(SWEEP_TIMEOUT, settled).await;
    }
    Ok(Done { message, notes: Vec::new() })
}

fn flows(fabric: &Fabric, SimTraffic { servers, pattern, load }: SimTraffic) -> Result<Flows, Refusal> {
    if load > 100 {
        return Err(Refusal::usage("a load is from 0 to 100 percent"));
    }
    let senders = servers.map(|list| names::expand(fabric, &list)).transpose()?;
    let receivers = match &pattern {
        Pattern::To(list) => names::expand(fabric, list)?,
        Pattern::Ring | Pattern::AllToAll => Vec::new(),
    };
    Ok(Flows { senders, pattern, receivers, load })
}

pub async fn traffic(
    handles: &Handles,
    simulation: Option<Arc<dyn Simulation>>,
    traffic: SimTraffic,
) -> Result<Done, Refusal> {
    let simulation = simulation.ok_or_else(not_simulated)?;
    let snapshot = handles.published.snapshot();
    let message = blocking(move || simulation.send(&flows(&snapshot.fabric, traffic)?)).await?;
    Ok(Done { message, notes: Vec::new() })
}
