//! Whether routing afresh would gain much. It is worked out only when someone asks, on a thread of its own.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use sm_api::{Bandwidth, Quality};
use sm_config::Config;
use sm_routing::{Grade, Routing};
use tokio::sync::watch;
use tokio::time::timeout;

use super::lanes::aside;

/// The gain in either bandwidth that is worth moving live routes for.
const MUCH: f64 = 1.1;
/// Enough for a small fabric to have its answer the first time that it is asked for.
const BRIEFLY: Duration = Duration::from_millis(100);
/// After each grading the grader rests this many times as long, so that polling cannot keep a core busy.
const REST: u32 = 4;

#[derive(Default)]
struct State {
    /// The routes that `quality` is for.
    routing: Weak<Routing>,
    quality: Option<Quality>,
    working: bool,
    rests_until: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Grader(watch::Sender<State>);

pub(super) fn bandwidth(grade: &Grade) -> Bandwidth {
    let rounded = |share: f64| (share * 1000.0).round() / 1000.0;
    Bandwidth { random_bw: rounded(grade.random_bw), shift_bw: rounded(grade.shift_bw) }
}

fn compare(routing: &Routing, config: &Config) -> Quality {
    let grade = |routing: &Routing| bandwidth(&sm_routing::grade(routing.topology(), routing.tables()));
    let now = grade(routing);
    let rerouted = sm_routing::route(routing.topology().clone(), &config.routing).map_or(now, |fresh| grade(&fresh));
    let gains = [rerouted.random_bw / now.random_bw, rerouted.shift_bw / now.shift_bw];
    Quality { now, rerouted, reroute_advised: gains.iter().any(|&gain| gain >= MUCH) && gains[0] * gains[1] >= MUCH }
}

impl Grader {
    pub async fn quality(&self, routing: &Arc<Routing>, config: Arc<Config>) -> Option<Quality> {
        let is_current = |state: &State| state.routing.as_ptr() == Arc::as_ptr(routing);
        let start = self.0.send_if_modified(|state| {
            let start = !(is_current(state) || state.working || state.rests_until > Some(Instant::now()));
            state.working |= start;
            start
        });
        if start {
            let (state, routing) = (self.0.clone(), routing.clone());
            // Not one of the runtime's threads, which it would wait for when the daemon stops.
            let grader = std::thread::Builder::new().name("grader".into()).spawn(move || {
                let began = Instant::now();
                let quality = Some(aside(|| compare(&routing, &config)));
                let rests_until = Some(Instant::now() + began.elapsed().saturating_sub(BRIEFLY) * REST);
                state.send_replace(State { routing: Arc::downgrade(&routing), quality, working: false, rests_until });
            });
            match grader {
                Ok(_) => _ = timeout(BRIEFLY, self.0.subscribe().wait_for(|state| !state.working)).await,
                Err(_) => self.0.send_modify(|state| state.working = false),
            }
        }
        let state = self.0.borrow();
        state.quality.filter(|_| is_current(&state))
    }
}
