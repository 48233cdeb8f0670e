//! Grading the routes in force: only when someone asks, and on a thread of its own.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use sm_api::Quality;
use sm_config::Config;
use sm_routing::Routing;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::control::queues::aside;
use crate::control::views::quality::compare;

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
pub struct Grader(watch::Sender<State>);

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
