//! The far end that a check starts on each host. It listens on no port, and ends when its standard input does.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sm_api::EndCounters;

use super::placement;
use crate::error::{Error, Result};
use crate::inventory::{self, SYSFS};
use crate::link::{self, Manners, Outbox};
use crate::measure::{Allowance, Carrier, Measurement, Message, Peer, Request, Selection, Spec, lead};
use crate::port_counters;
use crate::survey::Survey;

/// The silence has to outlast a login.
pub const MANNERS: Manners = Manners { silence: Duration::from_secs(40), noise: 1000 };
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
    /// Comes first, unasked.
    Survey(Result<Survey>),
    Forward(Job, Message),
    Ended(Job, Result<Option<Box<Measurement>>>),
    Counted(Job, Result<EndCounters>),
}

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
    let (inbox, outbox, _) = link::open(reader, writer, MANNERS)?;
    let _ = outbox.send(Reply::Survey(Survey::take(Path::new(SYSFS))));
    let mut jobs: HashMap<Job, Sender<Message>> = HashMap::new();
    while let Ok(order) = inbox.receive(Duration::from_secs(1)) {
        match order {
            None => {}
            Some(Order::Start { job, selection, peer, spec }) => {
                let (mailbox, incoming) = mpsc::channel();
                jobs.insert(job, mailbox);
                let mut relay = Relay { job, incoming, outbox: outbox.clone() };
                link::spawn(move || {
                    let result = take_part(&mut Peer::new(&mut relay, &peer), &selection, spec);
                    let _ = relay.outbox.send(Reply::Ended(job, result));
                })?;
            }
            Some(Order::Deliver(job, message)) => drop(jobs.get(&job).map(|mailbox| mailbox.send(message))),
            Some(Order::Abandon(job)) => drop(jobs.remove(&job)),
            Some(Order::Count(job, port)) => drop(outbox.send(Reply::Counted(job, count(&port)))),
        }
    }
    Ok(())
}

fn count(name: &str) -> Result<EndCounters> {
    let sysfs = Path::new(SYSFS);
    let port = inventory::ports(sysfs)?.into_iter().find(|port| port.name() == name);
    port_counters::read(sysfs, &port.ok_or_else(|| Error::Unreachable(format!("{name} is gone")))?)
}

fn take_part(peer: &mut Peer, selection: &Selection, spec: Option<Spec>) -> Result<Option<Box<Measurement>>> {
    if let Some(port) = &selection.device {
        placement::stay_near(Path::new(SYSFS), port);
    }
    match spec {
        Some(spec) => lead(peer, &spec, selection.offers(None)?, &mut |_| ()).map(|done| Some(Box::new(done))),
        None => Request::receive(peer, ALLOWANCE)?.follow(peer, selection, None).map(|()| None),
    }
}
