//! A sliding window that counts rare events, such as symbol errors, over a long time.
//!
//! Events that come close together form one *episode*. A fault that shows in several episodes is lasting, and one that
//! shows in a single episode may have been a knock on the cable.

use std::time::Duration;

/// A window of the configured length holds about 60 episodes. A longer window allows only a few errors, so it can lose
/// its oldest episodes without a change of verdict.
const MOST_EPISODES: usize = 64;

/// Readings that are closer together than this make one episode, so that asking often does not make a fault look
/// lasting.
pub(super) fn episode_length(config: &sm_config::Cables) -> Duration {
    config.window / 60
}

/// Events that came between two times.
#[derive(Clone, Copy, Debug)]
pub(super) struct Episode {
    pub from: Duration,
    pub to: Duration,
    /// The reading that first showed some of them.
    first_seen: Duration,
    pub count: u64,
}

impl Episode {
    pub fn overlaps(&self, other: &Episode) -> bool {
        self.from < other.to && other.from < self.to
    }
}

/// The episodes of one kind of event, oldest first. It takes no memory until something is counted.
#[derive(Clone, Debug, Default)]
pub(super) struct Window(Vec<Episode>);

impl Window {
    pub fn add(&mut self, from: Duration, to: Duration, count: u64, episode_length: Duration) {
        if count == 0 {
            return;
        }
        match self.0.last_mut() {
            Some(last) if last.first_seen + episode_length > to => {
                last.to = to;
                last.count = last.count.saturating_add(count);
            }
            _ => {
                self.0.drain(..self.0.len().saturating_sub(MOST_EPISODES - 1));
                self.0.push(Episode { from, to, first_seen: to, count });
            }
        }
    }

    /// Drops those that ended more than `length` before `now`.
    pub fn expire(&mut self, now: Duration, length: Duration) {
        self.0.retain(|episode| episode.to + length > now);
        self.0.shrink_to_fit();
    }

    /// Those that ended in the last `length` before `now`.
    pub fn recent(&self, now: Duration, length: Duration) -> impl Iterator<Item = Episode> + Clone {
        self.0.iter().copied().filter(move |episode| episode.to + length > now)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
