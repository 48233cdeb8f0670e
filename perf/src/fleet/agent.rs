//! The agent that a check starts on each host. It takes orders on its standard input and listens on no port. It ends
//! when its standard input does.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sm_api::EndCounters;

use super::placement;
use crate::error::{Error, Result};
use crate::host_info::HostInfo;
use crate::inventory::{self, SYSFS};
use crate::link::{self, Outbox, Tolerance};
use crate::measure::{Allowance, Carrier, Measurement, Message, Peer, Request, Selection, Spec, run_client};
use crate::port_counters;

/// An agent says nothing until the login is complete, so the silence allowed is longer than a login may take.
pub const TOLERANCE: Tolerance = Tolerance { silence: Duration::from_secs(40), noise: 1000 };
const ALLOWANCE: Allowance = Allowance { memory: 1 << 30, time: Duration::from_secs(3600) };

/// One end of one run.
pub type Job = u64;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// With a spec this end is the client.
    Start {
        job: Job,
        selection: Selection,
        peer: String,
        spec: Option<Spec>,
    },
    Deliver(Job, Message),
    /// The other end is gone.
    Abandon(Job),
    /// Read the counters of an Ethernet port, such as `mlx5_0:1`.
    Count(Job, String),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The first reply, which comes without an order.
    #[serde(rename = "survey")]
    HostInfo(Result<HostInfo>),
    Forward(Job, Message),
    Ended(Job, Result<Option<Box<Measurement>>>),
    Counted(Job, Result<EndCounters>),
}

/// Carries one run's messages to its other end, by way of the process that runs the check.
struct Relay {
    job: Job,
    incoming: Receiver<Message>,
    outbox: Outbox<Reply>,
}

impl Carrier for Relay {
    fn send(&mut self, message: Message) {
        let _ = self.outbox.send(Reply::Forward(self.job, message));
    }

    fn receive(&mut self, wait: Duration) -> Result<Option<Message>> {
        link::receive(&self.incoming, wait)
    }
}

/// Obeys orders until they end, or stop coming.
pub fn serve(reader: impl Read + Send + 'static, writer: impl Write + Send + 'static) -> Result<()> {
    let (inbox, outbox, _) = link::open(reader, writer, TOLERANCE)?;
    let _ = outbox.send(Reply::HostInfo(HostInfo::read(Path::new(SYSFS))));
    let mut jobs: HashMap<Job, Sender<Message>> = HashMap::new();
    while let Ok(order) = inbox.receive(Duration::from_secs(1)) {
        match order {
            None => {}
            Some(Order::Start { job, selection, peer, spec }) => {
                let (sender, incoming) = mpsc::channel();
                jobs.insert(job, sender);
                let mut relay = Relay { job, incoming, outbox: outbox.clone() };
                link::spawn(move || {
                    let result = run_one_end(&mut Peer::new(&mut relay, &peer), &selection, spec);
                    let _ = relay.outbox.send(Reply::Ended(job, result));
                })?;
            }
            Some(Order::Deliver(job, message)) => {
                if let Some(sender) = jobs.get(&job) {
                    let _ = sender.send(message);
                }
            }
            Some(Order::Abandon(job)) => {
                jobs.remove(&job);
            }
            Some(Order::Count(job, port)) => {
                let _ = outbox.send(Reply::Counted(job, count(&port)));
            }
        }
    }
    Ok(())
}

fn count(name: &str) -> Result<EndCounters> {
    let sysfs = Path::new(SYSFS);
    let port = inventory::ports(sysfs)?.into_iter().find(|port| port.name() == name);
    port_counters::read(sysfs, &port.ok_or_else(|| Error::Unreachable(format!("{name} is gone")))?)
}

fn run_one_end(peer: &mut Peer, selection: &Selection, spec: Option<Spec>) -> Result<Option<Box<Measurement>>> {
    if let Some(port) = &selection.device {
        placement::stay_near(Path::new(SYSFS), port);
    }
    match spec {
        Some(spec) => run_client(peer, &spec, selection.offers(None)?, &mut |_| ()).map(|done| Some(Box::new(done))),
        None => Request::receive(peer, ALLOWANCE)?.run_server(peer, selection, None).map(|()| None),
    }
}
