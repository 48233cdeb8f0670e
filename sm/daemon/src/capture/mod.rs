//! Reading all that can be read of a fabric into a [`Capture`]. It sends only Gets, and leaves the manager's model
//! alone.
//!
//! The caller discovers the fabric first, so what each device can be asked is known. SMPs then go by directed route,
//! and the other classes by LID.

mod questions;
mod round;
mod summary;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use mad_capture::{Answer, Capture, Depth, Device, Question, Reading, Subject};
use mad_io::{Client, Timing};
use mad_wire::sa::NodeRecord;
use mad_wire::smp::MftBlock;
use mad_wire::{Address, Class, Guid, Key, Lid, Mad, Method, Packet, Status};
use rustc_hash::FxHashMap;
use sm_core::Snapshot;
use sm_core::fabric::{FabricView, PortId};
use sm_core::smp::{Effort, Failure, Priority, Request, Target};

use self::questions::{Scope, Topic};
use self::round::Round;
pub(crate) use self::summary::summarize;
use crate::sender::Smps;
use crate::settings::timing;

/// With the counters' and the manager's own, these stay within what ibsim can hold.
const BY_LID_WINDOW: usize = 48;
/// Managers give MLIDs out from the bottom, so the multicast tables are read until so many blocks in a row are empty on
/// every switch.
const EMPTY_BLOCKS: u16 = 4;
/// An SA answers more slowly than a device does.
const SA_TIMING: Timing = Timing { timeout: Duration::from_secs(1), retries: 2 };

type Readings = BTreeMap<Guid, Vec<Reading>>;

/// `snapshot` has the fabric as it has just been discovered.
pub(crate) async fn take(client: &Client, smps: &Smps, snapshot: &Snapshot, depth: Depth) -> Capture {
    let fabric = &snapshot.fabric;
    let taken = format!("{:.0}", Timestamp::now());
    let scope = Scope::new(snapshot, depth);
    let mut view = snapshot.view();
    let mut readings = Readings::new();

    send_smps(smps, &mut view, Round::new(&scope, Topic::Subnet, &mut readings)).await;
    let mut last_block = scope.last_multicast_block().max(EMPTY_BLOCKS - 1);
    let mut block = 0;
    while block <= last_block {
        send_smps(smps, &mut view, Round::new(&scope, Topic::Multicast { block }, &mut readings)).await;
        if readings.values().any(|of_node| ends_with_members(of_node, block)) {
            last_block = last_block.max(block + EMPTY_BLOCKS);
        }
        block += 1;
    }
    send_by_lid(client, snapshot, Round::new(&scope, Topic::Services, &mut readings)).await;
    if let Some((master, reading)) = ask_sa(client, snapshot).await {
        readings.entry(master).or_default().push(reading);
    }

    let devices = readings.into_iter().map(|(guid, readings)| Device { guid, readings }).collect();
    let end = |id: PortId| (id.node, id.port);
    Capture {
        taken,
        program: env!("CARGO_PKG_VERSION").into(),
        origin: end(fabric.local),
        depth,
        is_anonymous: false,
        m_keys: fabric.end_ports().filter(|(.., port)| port.info.m_key != Key(0)).count(),
        devices,
        cables: fabric.links().filter(|(a, b)| a != b).map(|(a, b)| [end(a), end(b)]).collect(),
    }
}

/// Replies come in any order. In a fixed one, two captures can be compared line by line.
pub(crate) fn sort(capture: &mut Capture) {
    for device in &mut capture.devices {
        device.readings.sort_by(|a, b| sort_key(a).cmp(&sort_key(b)));
    }
}

fn sort_key(Reading { port, question, .. }: &Reading) -> impl Ord {
    (port, !question.class.is_smp(), question.class.code(), question.attribute, question.modifier, &question.data)
}

/// Whether a switch's latest readings are of this block of its multicast table, and show a port in some group.
fn ends_with_members(readings: &[Reading], block: u16) -> bool {
    let is_of_block = |reading: &&Reading| {
        reading.question.subject() == Subject::MulticastForwardingTable && reading.question.modifier as u16 == block
    };
    let mut latest = readings.iter().rev().take_while(is_of_block);
    latest.any(
        |reading| matches!(&reading.answer, Answer::Data(data) if data.decode::<MftBlock>() != MftBlock::default()),
    )
}

async fn send_smps(smps: &Smps, view: &mut FabricView, mut round: Round<'_>) {
    let mut sender = smps.sender();
    loop {
        while let Some((id, question)) = round.next_question() {
            // After a silence on every route, the sender takes a node for dead, so optional attributes get one route.
            let effort = if questions::is_optional(&question) { Effort::SingleRoute } else { Effort::EveryRouteAndKey };
            let mad = question.mad();
            sender.submit(
                view,
                Request::new((id, question), Target::Port(id), mad, Priority::Background).with_effort(effort),
            );
        }
        let Some(((id, question), outcome)) = sender.next(view).await else { return };
        let answer = match outcome {
            Ok(reply) | Err(Failure::Refused(reply)) => Answer::of(&reply),
            Err(Failure::Silent) => Answer::Silent,
            Err(Failure::Forbidden | Failure::NotSent(_)) => Answer::Unsent,
        };
        round.record(id, question, answer, sender.last_round_trip());
    }
}

async fn send_by_lid(client: &Client, snapshot: &Snapshot, mut round: Round<'_>) {
    let cc_key = snapshot.config.keys.cc_key;
    let mut batch = client.batch_with(BY_LID_WINDOW, timing(&snapshot.config));
    let mut redirected = FxHashMap::<PortId, Address>::default();
    loop {
        while let Some((id, question)) = round.next_question() {
            let address = match redirected.get(&id) {
                Some(&address) if question.class == Class::Perf => Some(address),
                _ => snapshot.agent_address(id),
            };
            let Some(address) = address else {
                round.record(id, question, Answer::Unsent, Duration::ZERO);
                continue;
            };
            let mad =
                if question.class == Class::Congestion { question.mad().with_cc_key(cc_key) } else { question.mad() };
            let recipient = mad_io::Recipient::Node(id.node.0);
            batch.push_at(Priority::Background, (id, question), recipient, Packet { address, mad });
        }
        let Some(((id, question), result)) = batch.next().await else { return };
        if let Err(Failure::Refused(reply)) = &result
            && (reply.class(), reply.status()) == (Class::Perf, Status::REDIRECT)
            && !redirected.contains_key(&id)
            && let Some(usual) = snapshot.agent_address(id)
        {
            let address = snapshot.redirection(usual.lid, &reply.attribute());
            redirected.insert(id, address);
            let mad = question.mad();
            let recipient = mad_io::Recipient::Node(id.node.0);
            batch.push_at(Priority::Background, (id, question), recipient, Packet { address, mad });
            continue;
        }
        round.record(id, question, answer_of(result), batch.last_round_trip());
    }
}

fn answer_of(result: Result<Mad, Failure>) -> Answer {
    match result {
        Ok(reply) | Err(Failure::Refused(reply)) => Answer::of(&reply),
        Err(Failure::Silent) => Answer::Silent,
        Err(Failure::Forbidden | Failure::NotSent(_)) => Answer::Unsent,
    }
}

/// Asks the master's SA for the record of its own node, as the doctor does to see whether it serves.
async fn ask_sa(client: &Client, snapshot: &Snapshot) -> Option<(Guid, Reading)> {
    let own = snapshot.fabric.port(snapshot.fabric.local)?;
    let lid: Lid = own.info.master_sm_lid;
    let master = snapshot.by_lid(lid).filter(|&id| snapshot.fabric.port(id).is_some_and(|port| port.is_manager()))?;
    let address = Address { sl: own.info.master_sm_sl, ..snapshot.agent_address(master)? };
    let mad = Mad::sa_request(Method::Get, NodeRecord::LID, &NodeRecord { lid, ..NodeRecord::default() });
    let question = Question::of(&mad);
    let mut batch = client.batch_with(1, SA_TIMING);
    batch.push((), 0, Packet { address, mad });
    let answer = answer_of(batch.next().await?.1);
    Some((master.node, round::reading(master, question, answer, batch.last_round_trip())))
}
