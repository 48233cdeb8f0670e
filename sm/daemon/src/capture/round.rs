//! Asking every end port its questions on one topic, a few ports at a time. It does no I/O.

use std::collections::VecDeque;
use std::time::Duration;

use mad_capture::{Answer, Question, Reading, Subject};
use rustc_hash::FxHashMap;
use sm_core::fabric::PortId;

use super::Readings;
use super::questions::{Scope, Topic};

/// The ports that are being asked at once. Their questions keep the wire busy, and those of all ports would not fit in
/// memory.
const OPEN_PORTS: usize = 256;
/// As many as the client sends to one node at once.
const AT_ONCE: usize = 4;
/// After so many silences on one subject, a port is asked no more about it.
const SILENCES: usize = 2;
/// A quarter of the usual timeout.
const SLOW: Duration = Duration::from_millis(50);

struct Open {
    questions: VecDeque<Question>,
    outstanding: usize,
    silences: Vec<Subject>,
}

/// The caller sends all that [`Round::next_question`] gives, and calls [`Round::record`] with what becomes of each.
pub(super) struct Round<'a> {
    scope: &'a Scope<'a>,
    topic: Topic,
    waiting: std::vec::IntoIter<PortId>,
    open: FxHashMap<PortId, Open>,
    ready: VecDeque<(PortId, Question)>,
    readings: &'a mut Readings,
}

pub(super) fn reading(id: PortId, question: Question, answer: Answer, took: Duration) -> Reading {
    let is_slow = took >= SLOW && matches!(answer, Answer::Data(_) | Answer::Refused(_));
    Reading { port: id.port, question, answer, slow_ms: if is_slow { took.as_millis() as u32 } else { 0 } }
}

impl<'a> Round<'a> {
    pub fn new(scope: &'a Scope<'a>, topic: Topic, readings: &'a mut Readings) -> Round<'a> {
        let waiting = scope.fabric.end_ports().map(|(id, ..)| id).collect::<Vec<_>>().into_iter();
        Round { scope, topic, waiting, open: FxHashMap::default(), ready: VecDeque::new(), readings }
    }

    /// `None` until more has been recorded. With nothing outstanding, the round is over.
    pub fn next_question(&mut self) -> Option<(PortId, Question)> {
        while self.ready.is_empty() && self.open.len() < OPEN_PORTS {
            let id = self.waiting.next()?;
            let questions = self.scope.first_questions(self.topic, id).into();
            self.open.insert(id, Open { questions, outstanding: 0, silences: Vec::new() });
            self.advance(id);
        }
        self.ready.pop_front()
    }

    pub fn record(&mut self, id: PortId, question: Question, answer: Answer, took: Duration) {
        let Some(open) = self.open.get_mut(&id) else { return };
        open.outstanding -= 1;
        open.questions.extend(self.scope.follow_ups(id, &question, &answer));
        if answer == Answer::Silent {
            open.silences.push(question.subject());
        }
        self.readings.entry(id.node).or_default().push(reading(id, question, answer, took));
        self.advance(id);
    }

    fn advance(&mut self, id: PortId) {
        let Some(open) = self.open.get_mut(&id) else { return };
        while open.outstanding < AT_ONCE
            && let Some(question) = open.questions.pop_front()
        {
            if open.silences.iter().filter(|&&subject| subject == question.subject()).count() >= SILENCES {
                self.readings.entry(id.node).or_default().push(reading(id, question, Answer::Skipped, Duration::ZERO));
            } else {
                open.outstanding += 1;
                self.ready.push_back((id, question));
            }
        }
        if open.outstanding == 0 {
            self.open.remove(&id);
        }
    }
}
