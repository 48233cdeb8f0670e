//! The performance manager, which reads every port's counters: in the background, and when someone asks.

mod agents;
mod pass;
mod schedule;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mad_io::Client;
use mad_wire::smp::SmState;
use parking_lot::Mutex;
use sm_core::counters::{CounterTable, Counts};
use sm_core::fabric::{Fabric, PortId};
use sm_core::health::AgentFailure;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::events::Events;
use crate::published::{Mode, Published};
use crate::settings::Settings;
use crate::state::{Store, Stored};
use agents::{AgentPorts, Agents};

/// How hard the devices are asked. Counters, cables and firmware versions are all read at one of these paces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Nobody waits for the result, so few requests are in flight.
    Background,
    /// Someone waits for the result.
    Foreground,
}

impl Pace {
    /// The requests in flight when counters or cables are read. With the manager's own, they stay within what ibsim can
    /// hold.
    pub fn window(self) -> usize {
        match self {
            Pace::Background => 16,
            Pace::Foreground => 64,
        }
    }
}

impl Stored for CounterTable {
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
    counter_table: Option<CounterTable>,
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
    /// Only one pass runs at a time, since two readings of one port that overtook each other would look like a clear.
    /// The value is the time at which the last [`Counters::read_all`] began.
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

    /// Whether this manager reads counters in the background now. A master and a watcher do, unless that is turned off.
    pub fn is_polling(&self) -> bool {
        let is_in_charge = match self.published.mode() {
            Mode::Watch => true,
            mode => mode == Mode::Manage && self.published.state() == SmState::Master,
        };
        is_in_charge && self.settings.config().counters.enabled
    }

    /// The present time, on the scale that the counter table uses.
    pub fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    /// A copy of what has been read so far.
    pub fn table(&self) -> CounterTable {
        self.state.lock().counter_table.clone().unwrap_or_default()
    }

    pub fn round(&self) -> Option<Round> {
        self.state.lock().round
    }

    /// The age of the oldest reading of an Active port. `None` unless the polls in the background are keeping up.
    pub fn age_of_polls(&self, fabric: &Fabric) -> Option<Duration> {
        let counter_table = self.table();
        let failed_agents = self.failed_agents();
        let mut oldest = self.now();
        for node in fabric.nodes().filter(|node| !node.end_ports().any(|(id, _)| failed_agents.contains_key(&id))) {
            for (id, record) in counter_table.records(node.guid()) {
                if fabric.port(id).is_some_and(|port| port.is_active()) {
                    oldest = oldest.min(record.read_at()?);
                }
            }
        }
        let age = self.now() - oldest;
        (self.is_polling() && age <= 2 * self.settings.config().counters.interval).then_some(age)
    }

    /// The end ports whose agents give no counters.
    pub fn failed_agents(&self) -> BTreeMap<PortId, AgentFailure> {
        self.state.lock().agents.failed_agents()
    }

    /// Whether some agent has failed once, so that one more reading would tell whether it has failed for good.
    pub fn has_doubts(&self) -> bool {
        self.state.lock().agents.has_doubts()
    }

    /// For how long errors count as recent: ten polls, or long enough to span a caller's two readings.
    pub fn memory(&self, since: Duration) -> Duration {
        const DAY: Duration = Duration::from_secs(24 * 3600);
        let ten_polls = self.settings.config().counters.interval.saturating_mul(10);
        ten_polls.max(since.saturating_mul(2)).clamp(Duration::from_secs(30), 30 * DAY)
    }

    /// Reads these ports now, and gives their totals in the same order: `None` for one that does not answer.
    pub async fn read(&self, ports: &[PortId]) -> Vec<Option<Counts>> {
        self.read_since(ports, Duration::ZERO).await
    }

    /// The same as [`Counters::read`]. `since` is how long ago the caller last read these ports, so that what happened
    /// between its two readings counts as recent, however far apart they are.
    pub async fn read_since(&self, ports: &[PortId], since: Duration) -> Vec<Option<Counts>> {
        let _turn = self.turn.lock().await;
        let snapshot = self.published.snapshot();
        let began = self.now();
        pass::run(self, &snapshot, AgentPorts::of(&snapshot, ports), Pace::Foreground, since).await;
        let counter_table = self.table();
        let fresh = |id| counter_table.get(id).filter(|record| record.read_at() >= Some(began));
        ports.iter().map(|&id| Some(fresh(id)?.totals())).collect()
    }

    /// Reads these ports now, and stops treating the losses of link that they have counted as a fault. Their totals
    /// stay.
    pub async fn excuse_link_downs(&self, ports: &[PortId]) {
        self.read(ports).await;
        let mut state = self.state.lock();
        for &id in ports {
            if let Some(record) = state.counter_table.as_mut().and_then(|counter_table| counter_table.get_mut(id)) {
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
            pass::run(self, &snapshot, AgentPorts::all(&snapshot), Pace::Foreground, since).await;
            *turn = Some(began);
            self.state.lock().round = Some(Round { ended: Timestamp::now(), busy: began.elapsed() });
        }
    }

    /// Puts the totals in the store.
    pub fn save(&self) {
        let counter_table = {
            let mut state = self.state.lock();
            state.unsaved_clear = false;
            state.counter_table.clone()
        };
        if let Some(counter_table) = counter_table {
            self.store.save(&counter_table);
        }
    }
}

#[cfg(test)]
mod tests {
    use mad_wire::pma::{ClassPortInfo, PortCounters};
    use mad_wire::{Guid, PortNum};
    use sm_core::counters::{AgentCapabilities, Counter, Reading};

    use super::*;

    #[test]
    fn version_1_of_the_saved_totals_is_still_read() {
        const SAMPLE: &str = r#"{"version":1,"data":{"nodes":{"0x0002c90300000007":[
            {"port":3,"wide":0,"held":[4097,[12,900]],"carried":[1,[50000]]}]}}}"#;
        let store = Store::default();
        store.put(CounterTable::FILE, SAMPLE.as_bytes().into());
        let mut reading = Reading::new(AgentCapabilities::of(&ClassPortInfo::default()));
        reading.take_basic(&PortCounters { symbol_errors: 15, xmit_data: 100, ..PortCounters::default() });
        let mut counter_table = store.load::<CounterTable>().unwrap();
        let port = PortId::new(Guid(0x2_c903_0000_0007), PortNum(3));
        let record = counter_table.update(port, &reading, Duration::ZERO, Duration::MAX / 2);
        assert_eq!((record.total(Counter::SymbolErrors), record.total(Counter::XmitData)), (50_015, 1000));
    }
}
