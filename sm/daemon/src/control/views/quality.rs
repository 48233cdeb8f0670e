//! Whether routing from scratch would gain much.

use sm_api::{Bandwidth, Quality};
use sm_config::Config;
use sm_routing::{Grade, Routing};

/// The gain in a measure that is worth moving live routes for.
const MUCH: f64 = 1.1;

pub fn bandwidth(grade: &Grade) -> Bandwidth {
    let rounded = |share: f64| (share * 1000.0).round() / 1000.0;
    Bandwidth {
        random_bw: rounded(grade.random_bw),
        shift_bw: rounded(grade.shift_bw),
        shift_worst: rounded(grade.shift_worst),
    }
}

pub fn compare(routing: &Routing, config: &Config) -> Quality {
    let (now, rerouted) = match sm_routing::reroute_gain(routing, &config.routing) {
        Ok(gain) => (bandwidth(&gain.now), bandwidth(&gain.from_scratch)),
        Err(_) => {
            let now = bandwidth(&sm_routing::grade(routing.topology(), routing.tables()));
            (now, now)
        }
    };
    Quality { now, rerouted, reroute_advised: gains_much(now, rerouted) }
}

/// The worst link decides, since a job waits for its slowest flow. The means count where that link is about the same.
fn gains_much(now: Bandwidth, rerouted: Bandwidth) -> bool {
    let worst = now.shift_worst / rerouted.shift_worst;
    let random = rerouted.random_bw / now.random_bw;
    let shift = rerouted.shift_bw / now.shift_bw;
    let is_worst_link_alike = worst * MUCH > 1.0;
    let are_means_better = random.max(shift) >= MUCH && random * shift >= MUCH;
    worst >= MUCH || (is_worst_link_alike && are_means_better)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_link_decides_and_the_means_break_a_tie() {
        let graded = |mean, shift_worst| Bandwidth { random_bw: mean, shift_bw: mean, shift_worst };
        let now = graded(0.7, 2.0);
        assert!(gains_much(now, graded(0.7, 1.5)));
        assert!(gains_much(now, graded(0.8, 2.0)));
        assert!(!gains_much(now, graded(0.8, 3.0)));
        assert!(!gains_much(now, graded(0.72, 1.9)));
    }
}
