//! Answering a Get as the captured device did.

use mad_capture::{Answer, Question, Reading, Subject};
use mad_wire::smp::{PortInfo, SmInfo};
use mad_wire::{Class, Layout, Mad, Method, PortNum, Status};
use rustc_hash::FxHashMap;

use crate::engine::World;
use crate::forward::Arrival;

/// A device's answers, by the end port that was asked. Those that the simulator has taken over are removed.
pub(crate) struct Recording(FxHashMap<(PortNum, Question), Answer>);

pub(crate) enum Replayed {
    Response(Mad),
    Silence,
}

impl Recording {
    pub(super) fn new(readings: Vec<Reading>) -> Recording {
        Recording(readings.into_iter().map(|reading| ((reading.port, reading.question), reading.answer)).collect())
    }

    /// In rising order.
    pub(super) fn end_ports(&self) -> Vec<PortNum> {
        let asked = self.0.keys().filter(|(_, question)| question.subject() == Subject::NodeInfo);
        let mut ports: Vec<PortNum> = asked.map(|&(port, _)| port).collect();
        ports.sort_unstable();
        ports.dedup();
        ports
    }

    pub(super) fn was_asked(&self, port: PortNum, question: Question) -> bool {
        self.0.contains_key(&(port, question))
    }

    pub(super) fn get<A: Layout>(&self, port: PortNum, question: Question) -> Option<A> {
        match self.0.get(&(port, question))? {
            Answer::Data(data) => Some(data.decode()),
            _ => None,
        }
    }

    pub(super) fn port_info(&self, agent: PortNum, port: PortNum) -> Option<PortInfo> {
        let ask = |bits: u32| self.get(agent, Question::smp::<PortInfo>(u32::from(port.0) | bits));
        ask(PortInfo::EXTENDED_SPEEDS).or_else(|| ask(0))
    }

    /// Keeps only what is to be replayed.
    pub(super) fn into_replay(mut self, keeps: impl Fn(Subject) -> bool) -> Recording {
        self.0.retain(|(_, question), answer| {
            let subject = question.subject();
            match answer {
                // The simulator does not model all of the vendor's PortInfo, so that is replayed until it is set.
                Answer::Data(_) => keeps(subject) && (!is_modelled(subject) || subject == Subject::MlnxExtPortInfo),
                Answer::Refused(_) | Answer::Silent | Answer::Skipped => keeps(subject),
                Answer::Unsent | Answer::Withheld => false,
            }
        });
        self.0.shrink_to_fit();
        self
    }
}

/// Whether the simulator holds it as a device's state, which Sets and faults can change.
fn is_modelled(subject: Subject) -> bool {
    matches!(
        subject,
        Subject::NodeInfo
            | Subject::NodeDescription
            | Subject::SwitchInfo
            | Subject::PortInfo
            | Subject::MlnxExtPortInfo
            | Subject::AdaptiveRoutingInfo
            | Subject::GuidInfo
            | Subject::PKeyTable
            | Subject::SlToVlTable
            | Subject::VlArbitrationTable
            | Subject::LinearForwardingTable
            | Subject::MulticastForwardingTable
            | Subject::PortCounters
            | Subject::PortCountersExtended
            | Subject::CongestionSettings
    )
}

impl World {
    /// `None` if the request is for the simulator's own agents.
    pub(crate) fn replay(&mut self, request: &Arrival) -> Option<Replayed> {
        let mad = &request.packet.mad;
        let node = self.fabric[request.port].node;
        let port = self.fabric[self.fabric.end_port(request.port)].number;
        let node = &mut self.fabric[node];
        let recording = node.recording.as_deref_mut()?;
        if node.faults.dead_sma && mad.class().is_smp() {
            return None;
        }
        let key = (port, Question::of(mad));
        let subject = key.1.subject();
        if mad.method() == Method::Set && subject == Subject::MlnxExtPortInfo {
            recording.0.remove(&key);
        }
        let is_for_manager = subject == Subject::SmInfo || mad.class() == Class::SubnAdm;
        let has_manager = recording.was_asked(port, Question::smp::<SmInfo>(0));
        let response = match recording.0.get(&key) {
            Some(Answer::Data(data)) if mad.method() == Method::Get => data.put_in(mad.response(Status::OK)),
            Some(Answer::Refused(status)) if mad.method() == Method::Get => mad.response(*status),
            Some(_) if mad.method() == Method::Get => return Some(Replayed::Silence),
            // A refusal would pass for the captured manager's own word, such as that it has no groups.
            _ if is_for_manager && has_manager => return Some(Replayed::Silence),
            // The simulator would make up a cable or a firmware version.
            None if mad.method() == Method::Get && !is_for_manager && !is_modelled(subject) => {
                mad.response(Status::UNSUPPORTED_ATTRIBUTE)
            }
            _ => return None,
        };
        Some(Replayed::Response(response))
    }
}
