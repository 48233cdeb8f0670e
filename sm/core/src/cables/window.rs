//! Counting rare events over a long time.

use std::time::Duration;

/// A window holds about 60 spells. One that is longer than configured allows only a few errors, so the oldest can go.
const MOST_SPELLS: usize = 64;

/// Readings that are closer together than this make one spell, so that asking often does not make a fault look lasting.
pub(super) fn spell(config: &sm_config::Cables) -> Duration {
    config.window / 60
}

/// Events that came between two times.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spell {
    pub from: Duration,
    pub to: Duration,
    /// The reading that first showed some of them.
    first_seen: Duration,
    pub count: u64,
}

impl Spell {
    pub fn overlaps(&self, other: &Spell) -> bool {
        self.from < other.to && other.from < self.to
    }
}

/// Oldest first. It takes no memory until something is counted.
#[derive(Clone, Debug, Default)]
pub(super) struct Window(Vec<Spell>);

impl Window {
    pub fn add(&mut self, from: Duration, to: Duration, count: u64, spell: Duration) {
        match self.0.last_mut() {
            _ if count == 0 => {}
            Some(last) if last.first_seen + spell > to => {
                last.to = to;
                last.count = last.count.saturating_add(count);
            }
            _ => {
                self.0.drain(..self.0.len().saturating_sub(MOST_SPELLS - 1));
                self.0.push(Spell { from, to, first_seen: to, count });
            }
        }
    }

    /// Drops those that ended more than `length` before `now`.
    pub fn expire(&mut self, now: Duration, length: Duration) {
        self.0.retain(|spell| spell.to + length > now);
        self.0.shrink_to_fit();
    }

    /// Those that ended in the last `length` before `now`.
    pub fn recent(&self, now: Duration, length: Duration) -> impl Iterator<Item = Spell> + Clone {
        self.0.iter().copied().filter(move |spell| spell.to + length > now)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
