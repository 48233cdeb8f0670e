//! A program on a simulated port that sends one MAD at a time, and can set up a small fabric by hand.

use std::sync::Arc;
use std::time::Duration;

use mad_io::{Received, Transport};
use mad_wire::smp::{LftBlock, Notice, PortInfo, PortState, SwitchInfo};
use mad_wire::{Address, Attribute, Class, DirectedPath, Lid, Mad, Method, Mtu, Packet, Status};
use simfabric::{Blueprint, Offence, PortRef, Sim};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

pub const WAIT: Duration = Duration::from_millis(100);

pub struct Probe {
    pub transport: Arc<dyn Transport>,
    pub arrivals: UnboundedReceiver<Received>,
    tid: u64,
}

pub fn directed(path: &[u8], mad: Mad) -> Packet {
    Packet { address: Address::DIRECTED, mad: mad.along(&DirectedPath::new(path).unwrap()) }
}

pub fn get<A: Attribute>(modifier: u32) -> Mad {
    Mad::get::<A>(Class::SubnLid, modifier)
}

pub fn set<A: Attribute>(modifier: u32, value: &A) -> Mad {
    Mad::set(Class::SubnLid, modifier, value)
}

pub fn offences(sim: &Sim) -> Vec<Offence> {
    sim.violations().iter().map(|violation| violation.offence).collect()
}

impl Probe {
    pub fn at(sim: &Sim, node: &str) -> Probe {
        let transport = sim.attach(Some(node), None).unwrap();
        let (sender, arrivals) = unbounded_channel();
        transport.start(Arc::new(move |received| drop(sender.send(received))));
        Probe { transport, arrivals, tid: 0 }
    }

    pub fn send(&mut self, mut packet: Packet) {
        self.tid += 1;
        packet.mad.set_tid(self.tid);
        self.transport.send(&packet, Some(WAIT)).unwrap();
    }

    pub fn answer(&self, request: &Packet, mad: Mad) {
        self.transport.send(&Packet { address: request.address, mad }, None).unwrap();
    }

    /// All that arrives within [`WAIT`].
    pub async fn drain(&mut self) -> Vec<Packet> {
        tokio::time::sleep(WAIT).await;
        let received = std::iter::from_fn(|| self.arrivals.try_recv().ok());
        received
            .map(|received| if let Received::Packet(packet) = received { packet } else { panic!("{received:?}") })
            .collect()
    }

    /// Represses the traps that arrive, and gives them.
    pub async fn traps(&mut self) -> Vec<Notice> {
        let traps = self.drain().await;
        for trap in traps.iter() {
            self.answer(trap, trap.mad.response(Status::OK));
        }
        traps.iter().map(|trap| trap.mad.attribute()).collect()
    }

    /// `None` if no response comes.
    pub async fn ask(&mut self, packet: Packet) -> Option<Mad> {
        self.send(packet);
        self.drain().await.into_iter().map(|packet| packet.mad).find(|mad| mad.method().is_response())
    }

    pub async fn status(&mut self, path: &[u8], mad: Mad) -> Status {
        self.ask(directed(path, mad)).await.expect("a response").status()
    }

    pub async fn ok<A: Attribute>(&mut self, path: &[u8], mad: Mad) -> A {
        let response = self.ask(directed(path, mad)).await.expect("a response");
        assert_eq!((response.method(), response.status()), (Method::GetResp, Status::OK), "{response:?}");
        response.attribute()
    }

    pub async fn get<A: Attribute>(&mut self, path: &[u8], modifier: u32) -> A {
        self.ok(path, get::<A>(modifier)).await
    }

    pub async fn set<A: Attribute>(&mut self, path: &[u8], modifier: u32, value: &A) -> A {
        self.ok(path, set(modifier, value)).await
    }

    pub async fn change_port(&mut self, path: &[u8], port: u32, change: impl FnOnce(&mut PortInfo)) -> Status {
        let mut info = self.get::<PortInfo>(path, port).await.unchanged();
        change(&mut info);
        self.status(path, set(port, &info)).await
    }

    /// `ports` starts at LID 1.
    pub async fn set_routes(&mut self, path: &[u8], ports: &[u8]) {
        let mut block = LftBlock { ports: [255; 64] };
        block.ports[1..=ports.len()].copy_from_slice(ports);
        self.set(path, 0, &block).await;
        self.set(path, 0, &SwitchInfo { linear_fdb_top: Lid(ports.len() as u16), ..SwitchInfo::default() }).await;
    }

    /// Gives the nodes at `paths` the LIDs from 1 and the first of them as manager, and takes `cabled` ports of each
    /// to Active: that many of a switch, and for 0 a host's own.
    pub async fn activate(&mut self, nodes: &[(&[u8], u32)]) {
        for (lid, (path, _)) in (1..).zip(nodes) {
            let status = self.change_port(path, 0, |info| (info.lid, info.master_sm_lid) = (Lid(lid), Lid(1))).await;
            assert_eq!(status, Status::OK);
        }
        for state in [PortState::Armed, PortState::Active] {
            for &(path, cabled) in nodes {
                for port in cabled.min(1)..=cabled {
                    let change = |info: &mut PortInfo| (info.state, info.neighbor_mtu) = (state, Mtu::B4096);
                    assert_eq!(self.change_port(path, port, change).await, Status::OK, "{path:?} {port}");
                }
            }
        }
    }
}

/// Hosts `a` and `b` at the ends of a line through the switches `left` and `right`. Each switch has its host on port 1
/// and the other on port 2.
pub fn line() -> Blueprint {
    let mut plan = Blueprint::default();
    let [a, b] = ["a", "b"].map(|name| plan.host(name, 2));
    let [left, right] = ["left", "right"].map(|name| plan.switch(name, 20));
    for (near, far) in [(a, left), (b, right), (left, right)] {
        plan.cable(near, far);
    }
    plan
}

/// The directed routes of [`line`] from `a`.
pub const LEFT: &[u8] = &[1];
pub const RIGHT: &[u8] = &[1, 2];
pub const B: &[u8] = &[1, 2, 1];

/// A fresh fabric, with a probe on `a`.
pub fn start(plan: &Blueprint) -> (Sim, Probe) {
    let sim = Sim::new(plan, 1);
    let probe = Probe::at(&sim, "a");
    (sim, probe)
}

/// A [`line`] that is up, with `a` as its manager. The LIDs are 1 to 4 for `a`, `b`, `left` and `right`.
pub async fn up(plan: &Blueprint) -> (Sim, Probe) {
    let (sim, mut probe) = start(plan);
    probe.transport.claim_sm().unwrap();
    probe.set_routes(LEFT, &[1, 2, 0, 2]).await;
    probe.set_routes(RIGHT, &[2, 1, 2, 0]).await;
    probe.activate(&[(&[], 0), (B, 0), (LEFT, 2), (RIGHT, 2)]).await;
    assert_eq!((sim.check(), sim.violations()), (Ok(()), vec![]));
    (sim, probe)
}

pub fn port(sim: &Sim, name: &str) -> PortRef {
    sim.port(name).unwrap()
}
