//! Small simulated fabrics, and managers on them whose incoming packets can be forged.

use std::io;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use mad_io::{LocalPort, Received, Sink, Transport};
use mad_wire::Packet;
use simfabric::{Blueprint, Sim};
use sm_api::Request;
use sm_config::{Config, parse_policy};
use sm_core::Snapshot;
use sm_daemon::control::Answer;
use sm_daemon::{Daemon, Exit, Mode, Settings, Store};
use tokio::task::JoinHandle;

/// Three switches with a host on each, since most inputs cost a bring-up.
pub fn ring() -> Sim {
    static RING: LazyLock<Blueprint> = LazyLock::new(|| Blueprint::load("ring:3").unwrap());
    Sim::new(&RING, 1)
}

/// A subnet that is up, with an LMC and two tenants. It has the GUIDs of the sample dumps.
pub static SUBNET: LazyLock<Arc<Snapshot>> = LazyLock::new(|| {
    const TENANTS: &str = "partition = [
        { name = 'Default', pkey = 0x7fff, ipoib = true, limited = ['ALL'], full = ['leaf000/1-2'] },
        { name = 'one', pkey = 1, ipoib = true, full = ['leaf000/1-2', 'leaf001/1'], limited = ['leaf002/1-2'] }]";
    let mut config = Config::default();
    config.policy = parse_policy(&rsm_text::Source::new("tenants", TENANTS), &config.policy).unwrap().0;
    config.subnet.lmc = 1;
    simulate(async {
        let sim = Sim::new(&Blueprint::load("leaf-spine:4").unwrap(), 1);
        let manager = Manager::start(&sim, config, Store::default());
        wait(1.0).await;
        assert_eq!(sim.check(), Ok(()));
        manager.daemon.snapshot()
    })
});

/// Runs on a paused clock.
pub fn simulate<T>(story: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(story)
}

pub async fn wait(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

type Forgery = Arc<dyn Fn(&mut Packet) + Send + Sync>;

/// A transport that forges what it receives, and keeps the manager's sink so that a target can hand it more.
struct Tap {
    port: Arc<dyn Transport>,
    forgery: Forgery,
    sink: OnceLock<Sink>,
}

impl Transport for Tap {
    fn local_port(&self) -> &LocalPort {
        self.port.local_port()
    }

    fn start(&self, sink: Sink) {
        let sink = self.sink.get_or_init(|| sink).clone();
        let forgery = self.forgery.clone();
        self.port.start(Arc::new(move |mut received| {
            if let Received::Packet(packet) = &mut received {
                forgery(packet);
            }
            sink(received);
        }));
    }

    fn send(&self, packet: &Packet, reply_within: Option<Duration>) -> io::Result<()> {
        self.port.send(packet, reply_within)
    }

    fn claim_sm(&self) -> io::Result<()> {
        self.port.claim_sm()
    }

    fn close(&self) {
        self.port.close();
    }
}

/// One rsm process. Dropping it is `kill -9`.
pub struct Manager {
    pub daemon: Arc<Daemon>,
    tap: Arc<Tap>,
    task: JoinHandle<Exit>,
}

impl Manager {
    /// On the first host.
    pub fn start(sim: &Sim, config: Config, store: Store) -> Manager {
        Manager::with_forgery(sim.attach(None, None).unwrap(), config, store, |_| ())
    }

    /// `forgery` changes each packet before the manager sees it.
    pub fn with_forgery(
        port: Arc<dyn Transport>,
        config: Config,
        store: Store,
        forgery: impl Fn(&mut Packet) + Send + Sync + 'static,
    ) -> Manager {
        let tap = Arc::new(Tap { port, forgery: Arc::new(forgery), sink: OnceLock::new() });
        let daemon = Daemon::new(tap.clone(), Mode::Manage, Settings::fixed(config), store);
        Manager { task: tokio::spawn(daemon.clone().run()), daemon, tap }
    }

    pub fn receive(&self, packet: Packet) {
        self.tap.sink.get().unwrap()(Received::Packet(packet));
    }

    pub async fn ask(&self, request: Request) -> Answer {
        let limit = request.timeout();
        let answered = tokio::time::timeout(limit, self.daemon.answer(request)).await;
        answered.expect("rsmctl would have given up")
    }

    /// It still runs, and can say what it knows.
    pub async fn assert_alive(&self) {
        use Request::*;
        for request in [Status, Nodes, Links, Groups, Partitions, Top { rows: 3 }, Doctor { cabling: true }] {
            let _ = self.ask(request).await;
        }
        assert!(!self.task.is_finished(), "the manager ended");
    }

    #[track_caller]
    pub fn assert_sound(&self, sim: &Sim) {
        let sweep = self.daemon.published.last_sweep().expect("there was a sweep");
        assert_eq!((sim.check(), sweep.subnet_up), (Ok(()), true), "{:?}", sweep.problems);
        assert!(sim.violations().is_empty(), "{:?}", sim.violations()[0]);
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        self.task.abort();
        self.daemon.client.close();
    }
}
