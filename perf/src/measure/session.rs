//! One run, from the request to the checked data.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use mad_wire::Mtu;
use serde::{Deserialize, Serialize};

use super::data::Pattern;
use super::loops::{Run, post_receive};
use super::offer::{MOST_ENTRIES, MOST_PORTS, Offer, Selection};
use super::protocol::{Message, Peer, SILENCE_TIMEOUT, STEP_TIMEOUT};
use super::route::{self, End, Route};
use super::row::{Row, histogram};
use super::spec::{Allowance, Side, Spec, Test};
use crate::error::{Error, Result};
use crate::verbs::{Adapter, ConnectionManager, Device, Path, Queues, Verb};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measurement {
    pub test: Test,
    #[serde(flatten)]
    pub route: Route,
    pub rows: Vec<Row>,
}

/// What a client can show before the run is over.
pub enum Event<'a> {
    Queued,
    Connected(&'a Route),
    Measured(&'a Row),
}

/// A request that is within the server's allowance.
pub struct Request {
    pub spec: Spec,
    offers: Vec<Offer>,
    time: Duration,
}

/// The client's part.
pub fn run_client(
    peer: &mut Peer,
    spec: &Spec,
    offers: Vec<Offer>,
    tell: &mut dyn FnMut(Event),
) -> Result<Measurement> {
    peer.send(Message::Request { spec: spec.clone(), offers: offers.clone() });
    let (mut route, seed, cm_port) = loop {
        match peer.next(STEP_TIMEOUT)? {
            Message::Queued => tell(Event::Queued),
            Message::Accepted { route, seed, cm_port } => break (*route, seed, cm_port),
            _ => return Err(peer.unexpected()),
        }
    };
    if !offers.iter().any(|offer| (&offer.port.device, offer.port.port) == (&route.client.device, route.client.port)) {
        return Err(Error::Failed("the server chose a port that was not offered".into()));
    }
    let path = path(spec, &route, &route.client, &route.server)?;
    let mut manager = if spec.rdma_cm { Some(ConnectionManager::new(seed)?) } else { None };
    let (mut adapter, theirs) = exchange_queue_numbers(peer, spec, Side::Client, &route.client)?;
    if let Some(manager) = &mut manager {
        let from = address(&route.client)?;
        let to = SocketAddr::new(address(&route.server)?, cm_port);
        let mtu = manager.connect(&adapter, &route.client.device, &path, from, to)?;
        route.mtu = mtu.bytes().unwrap_or(route.mtu);
    } else {
        adapter.connect(&path, &theirs, seed as u32)?;
    }
    tell(Event::Connected(&route));
    let rows = run_all_sizes(&mut adapter, peer, spec, Side::Client, seed, &mut |row| tell(Event::Measured(row)))?;
    Ok(Measurement { test: spec.test, route, rows })
}

impl Request {
    pub fn receive(peer: &mut Peer, allowance: Allowance) -> Result<Request> {
        let Message::Request { spec, offers } = peer.next(SILENCE_TIMEOUT)? else { return Err(peer.unexpected()) };
        spec.admit(allowance)?;
        let entries: usize = offers.iter().map(|offer| offer.port.gids.len() + offer.port.pkeys.len()).sum();
        if offers.len() > MOST_PORTS || entries > MOST_ENTRIES {
            return Err(Error::Failed("the client offers too many ports; choose one with -d".into()));
        }
        Ok(Request { spec, offers, time: allowance.time })
    }

    /// The server's part.
    pub fn run_server(&self, peer: &mut Peer, selection: &Selection, dialled: Option<IpAddr>) -> Result<()> {
        peer.allow(self.time);
        let spec = &self.spec;
        let seed = fastrand::u64(..);
        let route = route::choose(spec, &self.offers, &selection.offers(dialled)?)?;
        let path = path(spec, &route, &route.server, &route.client)?;
        let mut manager = if spec.rdma_cm { Some(ConnectionManager::new(seed)?) } else { None };
        let cm_port = match &mut manager {
            Some(manager) => manager.listen(address(&route.server)?, &path)?,
            None => 0,
        };
        peer.send(Message::Accepted { route: Box::new(route.clone()), seed, cm_port });
        let (mut adapter, theirs) = exchange_queue_numbers(peer, spec, Side::Server, &route.server)?;
        match &mut manager {
            Some(manager) => manager.accept(&adapter, &route.server.device, &path)?,
            None => adapter.connect(&path, &theirs, seed as u32)?,
        }
        run_all_sizes(&mut adapter, peer, spec, Side::Server, seed, &mut |_| ()).map(drop)
    }
}

fn address(end: &End) -> Result<IpAddr> {
    end.address.ok_or_else(|| Error::Failed(format!("{} has no IP address", end.device)))
}

fn path(spec: &Spec, route: &Route, ours: &End, theirs: &End) -> Result<Path> {
    Ok(Path {
        port: ours.port,
        pkey_index: ours.pkey_index,
        mtu: Mtu::from_bytes(route.mtu.into()).ok_or_else(|| Error::Failed(format!("{} is no MTU", route.mtu)))?,
        lid: theirs.lid,
        global: route.grh.then_some((ours.gid.index, theirs.gid.gid)),
        sl: spec.sl,
        traffic_class: spec.traffic_class,
        reads: route.outstanding_reads,
    })
}

/// Makes our queue pairs, and learns the numbers of the peer's.
fn exchange_queue_numbers(peer: &mut Peer, spec: &Spec, side: Side, end: &End) -> Result<(Adapter, Vec<u32>)> {
    let mut adapter = Adapter::new(Device::open(&end.device)?, spec.shape(side))?;
    peer.send(Message::Queues { numbers: adapter.numbers(), memory: adapter.exposed_memory() });
    match peer.next(STEP_TIMEOUT)? {
        Message::Queues { numbers, memory } if numbers.len() == spec.queues as usize => {
            adapter.set_remote_memory(memory);
            Ok((adapter, numbers))
        }
        _ => Err(peer.unexpected()),
    }
}

/// Runs every size on connected queue pairs. A row is given out only once both ends have checked its data.
pub fn run_all_sizes(
    queues: &mut impl Queues,
    peer: &mut Peer,
    spec: &Spec,
    side: Side,
    seed: u64,
    tell: &mut dyn FnMut(&Row),
) -> Result<Vec<Row>> {
    if spec.test.verb() == Verb::Send && spec.is_target(side) {
        let shape = spec.shape(side);
        for queue in 0..shape.queues {
            for _ in 0..shape.receive_depth {
                post_receive(queues, spec.layout(), queue)?;
            }
        }
    }
    let mut rows = Vec::new();
    let mut trips = histogram();
    for &size in &spec.sizes {
        let pattern = Pattern { spec, seed, size };
        pattern.fill(queues.memory(), side);
        trips.reset();
        peer.synchronise(Message::Ready)?;
        let mut run = Run::new(queues, peer, spec, side, size);
        let ours = match side {
            Side::Client if !spec.test.is_bandwidth() => run.time_trips(&mut trips)?,
            Side::Server if spec.test.is_ping_pong() => run.answer()?,
            _ => run.stream()?,
        };
        let theirs = run.finish(ours)?;
        pattern.check(queues.memory(), side, theirs.messages)?;
        peer.synchronise(Message::Checked)?;
        let row = if spec.test.is_bandwidth() {
            Row::bandwidth(size, ours, theirs)
        } else {
            Row::latency(spec.test, size, &trips)
        };
        tell(&row);
        rows.push(row);
    }
    Ok(rows)
}
