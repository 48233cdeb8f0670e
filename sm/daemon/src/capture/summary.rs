//! What a capture holds and lacks, for whoever has asked for it.

use std::collections::BTreeMap;

use mad_capture::{Answer, Capture, Depth, Reading, Subject};
use mad_wire::PortNum;
use sm_api::{CaptureException, CaptureOutcome, CaptureSummary, Port};
use sm_core::Snapshot;
use sm_core::fabric::PortId;

use super::questions::{Scope, is_optional};

fn outcomes(reading: &Reading) -> impl Iterator<Item = (CaptureOutcome, Option<u16>)> {
    let failure = match reading.answer {
        Answer::Data(_) | Answer::Withheld => None,
        Answer::Refused(status) => Some((CaptureOutcome::Refused, Some(status.0))),
        Answer::Silent | Answer::Skipped => Some((CaptureOutcome::Silent, None)),
        Answer::Unsent => Some((CaptureOutcome::NotSent, None)),
    };
    failure.into_iter().chain((reading.slow_ms > 0).then_some((CaptureOutcome::Slow, None)))
}

/// A device may lack other attributes, but a twin is wrong without these.
const NEEDED: [Subject; 5] =
    [Subject::NodeInfo, Subject::PortInfo, Subject::SwitchInfo, Subject::LinearForwardingTable, Subject::PKeyTable];

/// An SMP needs no LID, so one that every transport carries is unsent only if the port has failed.
fn is_gap(Reading { question, answer, .. }: &Reading) -> bool {
    match answer {
        Answer::Silent | Answer::Skipped => true,
        Answer::Unsent => question.class.is_smp() && !is_optional(question),
        Answer::Refused(_) => NEEDED.contains(&question.subject()),
        Answer::Data(_) | Answer::Withheld => false,
    }
}

/// For a capture that still has its real GUIDs. `name` gives a port as replies name it.
pub(crate) fn summarize(snapshot: &Snapshot, capture: &Capture, name: impl Fn(PortId) -> Port) -> CaptureSummary {
    let fabric = &snapshot.fabric;
    let mut exceptions = BTreeMap::new();
    for device in &capture.devices {
        for reading in &device.readings {
            for (outcome, status) in outcomes(reading) {
                let subject = reading.question.subject();
                let (last_node, exception) = exceptions.entry((outcome, subject, status)).or_insert_with(|| {
                    let attribute = format!("{subject:?}");
                    let example = name(PortId::new(device.guid, reading.port));
                    (None, CaptureException { attribute, outcome, status, requests: 0, nodes: 0, example })
                });
                exception.requests += 1;
                if *last_node != Some(device.guid) {
                    *last_node = Some(device.guid);
                    exception.nodes += 1;
                }
            }
        }
    }
    let mut unreached = Vec::new();
    for (id, node, port) in fabric.ports() {
        // An adapter's other ports may be in another subnet, and are not read.
        let may_hide = node.switch.is_some() && port.may_hide_ports();
        if id.port != PortNum::MANAGEMENT && (may_hide || port.info.state.is_up() && port.peer.is_none()) {
            unreached.push(name(id));
        }
    }
    let mut left_out = Vec::new();
    if capture.depth == Depth::Default {
        left_out.push("a switch's SL-to-VL tables, but for one input port of each output".into());
        left_out.push("the multicast tables past 128 unused MLIDs, and the tables of ports that are down".into());
    }
    if !Scope::new(snapshot, capture.depth).has_congestion {
        left_out.push("congestion control, which is not configured".into());
    }
    CaptureSummary {
        switches: fabric.switches().count(),
        adapters: fabric.host_count(),
        links: capture.cables.len(),
        requests: capture.readings().count(),
        anonymized: false,
        complete: unreached.is_empty() && !capture.readings().any(is_gap),
        exceptions: exceptions.into_values().map(|(_, exception)| exception).collect(),
        unreached,
        left_out,
    }
}
