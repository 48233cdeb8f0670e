//! Grading the routes in force: only when someone asks, and on a thread of its own.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use sm_api::Quality;
use sm_config::Config;
use sm_routing::Routing;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::blocking::is_simulation;
use crate::control::queues::on_query_threads;
use crate::control::views::quality::compare;

/// Enough for a small fabric to have its answer the first time that it is asked for.
pub const SHORT_WAIT: Duration = Duration::from_millis(100);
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

/// Compares the routes in force with those that routing from scratch would give, which takes as long as routing does.
///
/// Clones share the result, so that `status`, the doctor and the metrics have each set of routes graded once.
#[derive(Clone, Default)]
pub struct Grader(watch::Sender<State>);

impl Grader {
    /// The grade of these routes if it is known. If not, the work on it begins, unless the grader is busy or resting.
    pub fn known_quality(&self, routing: &Arc<Routing>, config: &Arc<Config>) -> Option<Quality> {
        let should_start = self.0.send_if_modified(|state| {
            let is_graded = state.routing.as_ptr() == Arc::as_ptr(routing);
            if is_graded || state.working || state.rests_until > Some(Instant::now()) {
                return false;
            }
            state.working = true;
            true
        });
        if should_start {
            self.start(routing.clone(), config.clone());
        }
        self.graded(routing)
    }

    /// The grade of these routes, if someone has had it worked out.
    pub fn graded(&self, routing: &Arc<Routing>) -> Option<Quality> {
        let state = self.0.borrow();
        if state.routing.as_ptr() == Arc::as_ptr(routing) { state.quality } else { None }
    }

    /// As [`Grader::known_quality`], but it waits for the grade.
    pub async fn quality(&self, routing: &Arc<Routing>, config: &Arc<Config>, limit: Duration) -> Option<Quality> {
        let graded = async {
            let mut changes = self.0.subscribe();
            loop {
                if let Some(quality) = self.known_quality(routing, config) {
                    return quality;
                }
                // Nothing signals the end of a rest.
                let _ = timeout(SHORT_WAIT, changes.changed()).await;
            }
        };
        timeout(limit, graded).await.ok()
    }

    fn start(&self, routing: Arc<Routing>, config: Arc<Config>) {
        // A simulation has to replay exactly, so there the work is done in place and takes no time to rest from.
        let rest = if is_simulation() { 0 } else { REST };
        let state = self.0.clone();
        let grade = move || {
            let began = Instant::now();
            let quality = Some(on_query_threads(|| compare(&routing, &config)));
            let rests_until = Some(Instant::now() + began.elapsed().saturating_sub(SHORT_WAIT) * rest);
            state.send_replace(State { routing: Arc::downgrade(&routing), quality, working: false, rests_until });
        };
        if is_simulation() {
            return grade();
        }
        // Not one of the runtime's threads, which it would wait for when the daemon stops.
        if std::thread::Builder::new().name("grader".into()).spawn(grade).is_err() {
            self.0.send_modify(|state| state.working = false);
        }
    }
}
