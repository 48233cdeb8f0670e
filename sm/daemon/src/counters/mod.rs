//! Reading every port's counters: in the background, and when someone asks.

mod agents;
mod pass;
mod schedule;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mad_io::Client;
use parking_lot::Mutex;
use sm_core::counters::{Counts, Ledger};
use sm_core::fabric::{Fabric, PortId};
use sm_core::health::Mute;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::events::Events;
use crate::published::Published;
use crate::settings::Settings;
use crate::state::{Store, Stored};
use agents::{AgentPorts, Agents};

/// Requests in flight for someone who waits. With the manager's own, they stay within what ibsim can hold.
const EAGER_WINDOW: usize = 64;

impl Stored for Ledger {
    const FILE: &'static str = "counters.json";
    const VERSION: u32 = 1;
}

/// The last time that every port was read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Round {
    pub ended: Timestamp,
    /// Without the pauses that spread it.
    pub busy: Duration,
}

#[derive(Default)]
struct State {
    /// `None` until it is first needed, when the saved one is read.
    ledger: Option<Ledger>,
    agents: Agents,
    round: Option<Round>,
    /// A device's counter was cleared since the last save, so that only the totals have its count.
    unsaved_clear: bool,
}

/// The performance manager: it reads the ports' counters and keeps their totals.
///
/// After [`Counters::start`] it polls in the background. The `read` methods ask the devices now, and the getters give
/// what was last read.
pub(crate) struct Counters {
    client: Client,
    published: Published,
    settings: Arc<Settings>,
    store: Store,
    events: Events,
    state: Mutex<State>,
    origin: Instant,
    /// Two readings of one port that overtook each other would look like a clear. It holds when the last reading of
    /// all ports at once began.
    turn: tokio::sync::Mutex<Option<Instant>>,
}

impl Counters {
    pub fn new(
        client: Client,
        published: Published,
        settings: Arc<Settings>,
        store: Store,
        events: Events,
    ) -> Arc<Counters> {
        Arc::new(Counters {
            client,
            published,
            settings,
            store,
            events,
            state: Mutex::default(),
            origin: Instant::now(),
            turn: Default::default(),
        })
    }

    pub fn start(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        tasks.spawn(schedule::poll_for_ever(self.clone()));
        tasks.spawn(schedule::forget_the_absent(self.clone()));
    }

    /// The time as the ledger has it.
    pub fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    pub fn ledger(&self) -> Ledger {
        self.state.lock().ledger.clone().unwrap_or_default()
    }

    pub fn round(&self) -> Option<Round> {
        self.state.lock().round
    }

    /// The age of the oldest reading of an Active port. `None` unless the polls in the background are keeping up.
    pub fn age_of_polls(&self, fabric: &Fabric) -> Option<Duration> {
        let ledger = self.ledger();
        let mute = self.mute();
        let mut oldest = self.now();
        for node in fabric.nodes().filter(|node| !node.end_ports().any(|(id, _)| mute.contains_key(&id))) {
            for (id, record) in ledger.records(node.guid()) {
                if fabric.port(id).is_some_and(|port| port.is_active()) {
                    oldest = oldest.min(record.read_at()?);
                }
            }
        }
        let age = self.now() - oldest;
        (schedule::should_poll(self) && age <= 2 * self.settings.config().counters.interval).then_some(age)
    }

    /// The end ports whose agents give no counters.
    pub fn mute(&self) -> BTreeMap<PortId, Mute> {
        self.state.lock().agents.mute()
    }

    /// Whether some agent has failed once, so that one more reading would tell whether it is mute.
    pub fn has_doubts(&self) -> bool {
        self.state.lock().agents.has_doubts()
    }

    /// For how long errors count as recent: ten polls, or long enough to span a caller's two readings.
    pub fn memory(&self, since: Duration) -> Duration {
        const DAY: Duration = Duration::from_secs(24 * 3600);
        self.settings
            .config()
            .counters
            .interval
            .saturating_mul(10)
            .max(since.saturating_mul(2))
            .clamp(Duration::from_secs(30), 30 * DAY)
    }

    /// Reads these ports now, and gives their totals in the same order: `None` for one that does not answer.
    pub async fn read(&self, ports: &[PortId]) -> Vec<Option<Counts>> {
        self.read_since(ports, Duration::ZERO).await
    }

    /// `since` is how long ago the caller last did this, so that what happened between its two readings counts as recent
    /// however far apart it chose to take them.
    pub async fn read_since(&self, ports: &[PortId], since: Duration) -> Vec<Option<Counts>> {
        let _turn = self.turn.lock().await;
        let snapshot = self.published.snapshot();
        let began = self.now();
        pass::run(self, &snapshot, AgentPorts::of(&snapshot, ports), EAGER_WINDOW, since).await;
        let ledger = self.ledger();
        ports
            .iter()
            .map(|&id| Some(ledger.get(id).filter(|record| record.read_at() >= Some(began))?.totals()))
            .collect()
    }

    /// Reads these ports now, and takes the losses of link that they have counted so far for no fault. Their totals stay.
    pub async fn excuse_link_downs(&self, ports: &[PortId]) {
        self.read(ports).await;
        let mut state = self.state.lock();
        for &id in ports {
            if let Some(record) = state.ledger.as_mut().and_then(|ledger| ledger.get_mut(id)) {
                record.excuse_link_downs();
            }
        }
    }

    /// Reads every port now. Callers that wait together share one reading.
    pub async fn read_all(&self, since: Duration) {
        let asked = Instant::now();
        let mut turn = self.turn.lock().await;
        if turn.is_none_or(|began| began <= asked) {
            let snapshot = self.published.snapshot();
            let began = Instant::now();
            pass::run(self, &snapshot, AgentPorts::all(&snapshot), EAGER_WINDOW, since).await;
            *turn = Some(began);
            self.state.lock().round = Some(Round { ended: Timestamp::now(), busy: began.elapsed() });
        }
    }

    /// Puts the totals in the store.
    pub fn save(&self) {
        let ledger = {
            let mut state = self.state.lock();
            state.unsaved_clear = false;
            state.ledger.clone()
        };
        if let Some(ledger) = ledger {
            self.store.save(&ledger);
        }
    }
}

#[cfg(test)]
mod tests {
    use mad_wire::pma::{ClassPortInfo, PortCounters};
    use mad_wire::{Guid, PortNum};
    use sm_core::counters::{Abilities, Counter, Reading};

    use super::*;

    #[test]
    fn version_1_of_the_saved_totals_is_still_read() {
        const SAMPLE: &str = r#"{"version":1,"data":{"nodes":{"0x0002c90300000007":[
            {"port":3,"wide":0,"held":[4097,[12,900]],"carried":[1,[50000]]}]}}}"#;
        let store = Store::default();
        store.put(Ledger::FILE, SAMPLE.as_bytes().into());
        let mut reading = Reading::new(Abilities::of(&ClassPortInfo::default()));
        reading.take_narrow(&PortCounters { symbol_errors: 15, xmit_data: 100, ..PortCounters::default() });
        let mut ledger = store.load::<Ledger>().unwrap();
        let port = PortId::new(Guid(0x2_c903_0000_0007), PortNum(3));
        let record = ledger.update(port, &reading, Duration::ZERO, Duration::MAX / 2);
        assert_eq!((record.total(Counter::SymbolErrors), record.total(Counter::XmitData)), (50_015, 1000));
    }
}
