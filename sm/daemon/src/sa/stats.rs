//! Counting requests and timing their replies.

use std::time::Duration;

use hdrhistogram::Histogram;
use mad_wire::Status;
use sm_core::sa::ATTRIBUTES;
use tokio::time::Instant;

use super::SaStats;

const RATE_SECONDS: u64 = 10;
const LONGEST_MICROSECONDS: u64 = 3_600_000_000;

pub(super) struct Stats {
    began: Instant,
    totals: SaStats,
    by_attribute: [u64; ATTRIBUTES.len()],
    /// A ring of seconds since `began`, each with its requests.
    seconds: [(u64, u64); RATE_SECONDS as usize],
    /// A ring of minutes, each with its latencies in microseconds.
    minutes: [Option<(u64, Histogram<u32>)>; 2],
}

impl Default for Stats {
    fn default() -> Stats {
        Stats {
            began: Instant::now(),
            totals: SaStats::default(),
            by_attribute: Default::default(),
            seconds: Default::default(),
            minutes: Default::default(),
        }
    }
}

fn histogram() -> Option<Histogram<u32>> {
    Histogram::new_with_max(LONGEST_MICROSECONDS, 2).ok()
}

impl Stats {
    pub fn count(&mut self, attribute: u16, status: Status, arrived: Instant) {
        let now = Instant::now();
        self.totals.requests += 1;
        self.totals.busy += u64::from(status == Status::BUSY);
        self.totals.errors += u64::from(![Status::OK, Status::BUSY, Status::NO_RECORDS].contains(&status));
        if let Some(at) = ATTRIBUTES.iter().position(|(id, _)| *id == attribute) {
            self.by_attribute[at] += 1;
        }
        let second = (now - self.began).as_secs();
        let slot = &mut self.seconds[(second % RATE_SECONDS) as usize];
        *slot = (second, if slot.0 == second { slot.1 + 1 } else { 1 });

        let minute = second / 60;
        let slot = &mut self.minutes[(minute % 2) as usize];
        if slot.as_ref().is_none_or(|slot| slot.0 != minute) {
            *slot = histogram().map(|latencies| (minute, latencies));
        }
        if status != Status::BUSY
            && let Some((_, latencies)) = slot
        {
            latencies.saturating_record((now - arrived).as_micros() as u64);
        }
    }

    /// All but the sizes of the queues and of the registry.
    pub fn summary(&self) -> SaStats {
        let age = self.began.elapsed();
        let first_second = age.as_secs().saturating_sub(RATE_SECONDS - 1);
        let recent: u64 = self.seconds.iter().filter(|slot| slot.0 >= first_second).map(|slot| slot.1).sum();
        let minutes = self.minutes.iter().flatten().filter(|slot| slot.0 + 1 >= age.as_secs() / 60);
        let latencies = minutes.map(|slot| slot.1.clone()).reduce(|sum, more| sum + &more);
        let latency =
            |quantile| Duration::from_micros(latencies.as_ref().map_or(0, |it| it.value_at_quantile(quantile)));
        SaStats {
            by_attribute: ATTRIBUTES.iter().map(|attribute| attribute.1).zip(self.by_attribute).collect(),
            per_second: recent as f64 / (age.as_secs_f64() - first_second as f64).max(1.0),
            latency_p50: latency(0.5),
            latency_p99: latency(0.99),
            latency_max: latency(1.0),
            ..self.totals.clone()
        }
    }
}
