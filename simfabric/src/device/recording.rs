//! What the real device answered, of which a device in a twin is the copy.

use mad_capture::{Answer, Question, Reading, Subject};
use mad_wire::smp::PortInfo;
use mad_wire::{Layout, PortNum};
use rustc_hash::FxHashMap;

/// A device's answers, by the end port that was asked. Those that the simulator has taken over are removed.
pub(crate) struct Recording(FxHashMap<(PortNum, Question), Answer>);

impl Recording {
    pub fn new(readings: Vec<Reading>) -> Recording {
        Recording(readings.into_iter().map(|reading| ((reading.port, reading.question), reading.answer)).collect())
    }

    /// In rising order.
    pub fn end_ports(&self) -> Vec<PortNum> {
        let asked = self.0.keys().filter(|(_, question)| question.subject() == Subject::NodeInfo);
        let mut ports: Vec<PortNum> = asked.map(|&(port, _)| port).collect();
        ports.sort_unstable();
        ports.dedup();
        ports
    }

    pub fn was_asked(&self, port: PortNum, question: Question) -> bool {
        self.0.contains_key(&(port, question))
    }

    pub fn answer(&self, key: &(PortNum, Question)) -> Option<&Answer> {
        self.0.get(key)
    }

    pub fn forget(&mut self, key: &(PortNum, Question)) {
        self.0.remove(key);
    }

    pub fn get<A: Layout>(&self, port: PortNum, question: Question) -> Option<A> {
        match self.answer(&(port, question))? {
            Answer::Data(data) => Some(data.decode()),
            _ => None,
        }
    }

    pub fn port_info(&self, agent: PortNum, port: PortNum) -> Option<PortInfo> {
        let ask = |bits: u32| self.get(agent, Question::smp::<PortInfo>(u32::from(port.0) | bits));
        ask(PortInfo::EXTENDED_SPEEDS).or_else(|| ask(0))
    }

    /// Keeps only what is to be replayed.
    pub fn into_replay(mut self, keeps: impl Fn(Subject) -> bool) -> Recording {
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
pub(crate) fn is_modelled(subject: Subject) -> bool {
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
