//! Answering a Get as the captured device did.

use mad_capture::{Answer, Question, Subject};
use mad_wire::smp::SmInfo;
use mad_wire::{Class, Mad, Method, Status};

use crate::device::recording::is_modelled;
use crate::packet::Arrival;
use crate::world::World;

pub(crate) enum Replayed {
    Response(Mad),
    Silence,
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
            recording.forget(&key);
        }
        let is_for_manager = subject == Subject::SmInfo || mad.class() == Class::SubnAdm;
        let has_manager = recording.was_asked(port, Question::smp::<SmInfo>(0));
        let response = match recording.answer(&key) {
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
