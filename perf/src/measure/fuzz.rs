//! The fuzz target for what the other end of a run sends. It stops short of opening an adapter.

use std::io::{self, Cursor};
use std::time::Duration;

use mad_wire::{Gid, Guid, Lid, Mtu, PKey};

use super::loops::Flow;
use super::offer::Offer;
use super::protocol::SILENCE_TIMEOUT;
use super::route::choose;
use super::row::Row;
use super::spec::Side;
use super::{Allowance, Carrier, Message, Peer, Request, Spec, Test};
use crate::error::{Error, Result};
use crate::inventory::{GidEntry, LinkLayer, Port};
use crate::link::{self, Tolerance};
use crate::verbs::Abilities;

const ALLOWANCE: Allowance = Allowance { memory: 64 << 20, time: Duration::from_secs(60) };

struct OneMessage(Option<Message>);

impl Carrier for OneMessage {
    fn send(&mut self, _: Message) {}

    fn receive(&mut self, _: Duration) -> Result<Option<Message>> {
        Ok(self.0.take())
    }
}

fn offers() -> Vec<Offer> {
    let offer = |link_layer, gid, roce_version| Offer {
        port: Port {
            link_layer,
            rate: Some("100 Gb/sec (4X EDR)".into()),
            lid: Lid(1),
            gids: vec![GidEntry { index: 0, gid, roce_version, netdev: None }],
            pkeys: vec![(0, PKey(0xffff)), (1, PKey(1))],
            ..Port::default()
        },
        abilities: Abilities {
            mtu: Mtu::B4096,
            grh_required: false,
            reads: 16,
            atomics: true,
            largest_message: 1 << 30,
        },
        gid_given: false,
        ipoib: vec![(PKey(0xffff), [192, 0, 2, 1].into())],
        dialled: None,
    };
    let by_guid = Gid::new(Gid::DEFAULT_PREFIX, Guid(1));
    let by_ipv4 = Gid(0xffff_c000_0201);
    vec![offer(LinkLayer::InfiniBand, by_guid, None), offer(LinkLayer::Ethernet, by_ipv4, Some(2))]
}

/// What the receiver would make of a message, in words.
fn take(message: Message) -> Result<String> {
    Ok(match &message {
        Message::Request { offers: theirs, .. } => {
            let Request { spec, .. } =
                Request::receive(&mut Peer::new(&mut OneMessage(Some(message.clone())), ""), ALLOWANCE)?;
            assert!((1..=ALLOWANCE.memory).contains(&(spec.shape(Side::Server).bytes as u64)));
            choose(&spec, theirs, &offers())?.client.to_string()
        }
        Message::Accepted { route, .. } => route.server.to_string(),
        Message::Done(flow) => Row::bandwidth(1, Flow::default(), *flow).line(false),
        Message::Failed(error) => error.clone().at("peer").to_string(),
        _ => String::new(),
    })
}

/// Reads a connection's bytes. `None` if no message in them is taken.
pub fn handshake(input: &[u8]) -> Option<()> {
    let tolerance = Tolerance { silence: SILENCE_TIMEOUT, noise: 0 };
    let (inbox, ..) = link::open::<Message, ()>(Cursor::new(input.to_vec()), io::sink(), tolerance).unwrap();
    let messages = std::iter::from_fn(|| inbox.receive(SILENCE_TIMEOUT).ok()?);
    messages.flat_map(take).last().map(drop)
}

/// Sound inputs for [`handshake`].
pub fn handshakes() -> Vec<Vec<u8>> {
    let route = Box::new(choose(&Spec::new(Test::Ping), &offers(), &offers()).unwrap());
    let spec = |test| Spec { rdma_cm: test == Test::Ping, pkey: Some(PKey::DEFAULT), ..Spec::new(test) };
    let requests = [Test::WriteBw, Test::SendBw, Test::AtomicLat, Test::Ping];
    let requests = requests.map(|test| Message::Request { spec: spec(test), offers: offers() });
    let others = [
        Message::Accepted { route, seed: 1, cm_port: 0 },
        Message::Done(Flow { messages: 1, average: 1.5, peak: 2.5 }),
        Message::Failed(Error::Failed("no".into())),
    ];
    let connection = |message| format!("rsm-perf protocol 1\n{}\n", serde_json::to_string(message).unwrap()).into();
    requests.iter().chain(&others).map(connection).collect()
}
