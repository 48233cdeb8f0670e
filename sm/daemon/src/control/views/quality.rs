//! Whether routing from scratch would gain much.

use sm_api::{Bandwidth, Quality};
use sm_config::Config;
use sm_routing::{Grade, Routing};

/// The gain in either bandwidth that is worth moving live routes for.
const MUCH: f64 = 1.1;

pub fn bandwidth(grade: &Grade) -> Bandwidth {
    let rounded = |share: f64| (share * 1000.0).round() / 1000.0;
    Bandwidth { random_bw: rounded(grade.random_bw), shift_bw: rounded(grade.shift_bw) }
}

pub fn compare(routing: &Routing, config: &Config) -> Quality {
    let grade = |routing: &Routing| bandwidth(&sm_routing::grade(routing.topology(), routing.tables()));
    let now = grade(routing);
    let rerouted = sm_routing::route(routing.topology().clone(), &config.routing).map_or(now, |fresh| grade(&fresh));
    let gains = [rerouted.random_bw / now.random_bw, rerouted.shift_bw / now.shift_bw];
    Quality { now, rerouted, reroute_advised: gains.iter().any(|&gain| gain >= MUCH) && gains[0] * gains[1] >= MUCH }
}
