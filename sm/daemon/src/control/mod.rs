//! The control socket, and the answer to each of its requests.

mod actions;
mod lanes;
mod server;
mod socket;

use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;
use sm_api::{Refusal, Request};
use sm_core::Snapshot;
use sm_core::fabric::{Fabric, PortId};

pub use actions::Simulation;
use lanes::{Caller, Lanes};
pub use server::serve;
pub use socket::{Socket, bind};

use crate::{Command, Hub};

/// A reply as JSON.
pub type Answer = Result<Box<RawValue>, Refusal>;

struct Control {
    hub: Arc<Hub>,
    simulation: Option<Arc<dyn Simulation>>,
    lanes: Lanes,
}

/// Answers with no socket, for a command that has read the fabric itself.
pub async fn answer(hub: Arc<Hub>, request: Request) -> Answer {
    Control::new(hub, None).answer(request, Caller::Owner).await
}

impl Control {
    fn new(hub: Arc<Hub>, simulation: Option<Arc<dyn Simulation>>) -> Control {
        Control { hub, simulation, lanes: Lanes::new() }
    }

    async fn answer(&self, request: Request, caller: Caller) -> Answer {
        if request.changes_something() && caller != Caller::Owner {
            return Err(Refusal::refused("only root or the daemon's user may change anything. Try sudo"));
        }
        let hub = &self.hub;
        match request {
            Request::Events { after, wait } => json(actions::events(hub, after, wait).await),
            Request::Sweep { reroute } => json(actions::command(hub, Command::Sweep { reroute }).await?),
            Request::Reload => json(actions::reload(hub).await?),
            Request::Handover => json(actions::command(hub, Command::Handover).await?),
            Request::Port { port, action, force } => json(actions::port(hub, &port, action, force).await?),
            Request::Sim { port, fault } => json(actions::sim(hub, self.simulation.as_deref(), &port, fault).await?),
        }
    }

    /// Answers from the latest snapshot, off the runtime.
    async fn list<T: Serialize>(
        &self,
        caller: Caller,
        job: impl FnOnce(&Snapshot) -> Result<T, Refusal> + Send + 'static,
    ) -> Answer {
        let hub = self.hub.clone();
        self.lanes.listing.run(caller, move || json(job(&*discovered(&hub)?)?)).await
    }
}

fn json(reply: impl Serialize) -> Answer {
    serde_json::value::to_raw_value(&reply).map_err(Refusal::refused)
}

/// An empty list would read as an empty fabric.
fn discovered(hub: &Hub) -> Result<Arc<Snapshot>, Refusal> {
    Some(hub.snapshot()).filter(|snapshot| snapshot.fabric.nodes().len() > 0).ok_or_else(|| {
        Refusal::unreachable("the daemon has not discovered the fabric yet. `rsmctl status` shows how far it is")
    })
}

/// A port as every reply names it.
pub(crate) fn port(fabric: &Fabric, id: PortId) -> sm_api::Port {
    let node = fabric.node(id.node);
    sm_api::Port {
        node: node.map(|node| node.description.to_string()).unwrap_or_default(),
        guid: id.node,
        port: id.port,
        name: node.filter(|node| node.name != node.description).map(|node| node.name.to_string()),
    }
}
