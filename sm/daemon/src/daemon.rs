//! Assembling the tasks of one manager, and running them.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use mad_io::{Client, Transport};
use mad_wire::smp::SmState;
use parking_lot::Mutex;
use rsm_text::Diagnostic;
use sm_api::{HttpStatus, Request, Way};
use sm_config::Config;
use sm_core::Snapshot;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::access::{Access, HttpServer};
use crate::cables::{self, CableMonitor};
use crate::command::{self, Command, CommandError, CommandReceiver, Commands, Done};
use crate::control::{self, Answer, Simulation, Socket};
use crate::counters::Counters;
use crate::dump::{DumpFolder, DumpStatus, Dumper};
use crate::events::Events;
use crate::findings::{Findings, Records, Sources};
use crate::history::History;
use crate::manager::{self, Exit, FabricReader};
use crate::policy::Author;
use crate::published::{Blindness, Mode, Published, Publisher};
use crate::reload::Reloader;
use crate::sa::{MulticastGroup, RefusedJoin, Sa, SaStats};
use crate::sender::Smps;
use crate::settings::{Settings, timing};
use crate::state::{Replica, Store};
use crate::tenancy::Tenancy;
use crate::{metrics, multicast};

/// A boxed future is compiled once, in this crate and with its optimisation. That of an `async fn` would be compiled
/// again in each crate that awaits it.
type Task<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// One subnet manager on one port: the only type that knows every task.
///
/// [`Daemon::new`] gives each task its handles, and [`Daemon::run`] runs the tasks until the manager ends. The control
/// socket and the metrics are served only if the caller also runs [`Daemon::serve_control`] and
/// [`Daemon::serve_metrics`]. The caller flushes `store` and closes `history` and `client` afterwards.
pub struct Daemon {
    pub client: Client,
    pub mode: Mode,
    pub settings: Arc<Settings>,
    pub store: Store,
    pub events: Events,
    pub history: History,
    pub published: Published,
    pub findings: Arc<Findings>,
    smps: Smps,
    commands: Commands,
    /// The manager takes it when it starts.
    command_receiver: Mutex<Option<CommandReceiver>>,
    reloader: Reloader,
    manager: Arc<manager::Handles>,
    sa: Arc<Sa>,
    counters: Arc<Counters>,
    cables: Arc<CableMonitor>,
    grader: control::Grader,
    tenancy: Arc<Tenancy>,
    edits: Arc<control::EditQueue>,
    multicast: multicast::MulticastStatus,
    dump_folder: OnceLock<DumpFolder>,
    dumps: DumpStatus,
    access: Arc<Access>,
}

impl Daemon {
    /// Starts the transport, and nothing else.
    pub fn new(transport: Arc<dyn Transport>, mode: Mode, settings: Settings, store: Store) -> Arc<Daemon> {
        let settings = Arc::new(settings);
        let client = Client::new(transport, timing(&settings.config()));
        settings.shared().sign(client.local_port().guid);
        let events = Events::default();
        let smps = Smps::new(client.clone(), settings.clone());
        let replica = Arc::new(Replica::new(client.clone(), store.clone()));
        let publisher = Publisher::new(mode, client.clone(), settings.clone(), replica.clone());
        let published = publisher.published();
        let (commands, command_receiver) = command::channel();
        let access = Access::new(store.clone());
        let reloader = Reloader::new(settings.clone(), commands.clone(), events.clone(), access.clone());
        let sa = Sa::new(client.clone(), smps.clone(), published.clone(), store.clone(), events.clone());
        let counters =
            Counters::new(client.clone(), published.clone(), settings.clone(), store.clone(), events.clone());
        let history = History::new(published.clone(), settings.clone(), events.clone(), counters.clone());
        let cables = CableMonitor::new(cables::Handles {
            smps: smps.clone(),
            published: published.clone(),
            settings: settings.clone(),
            counters: counters.clone(),
            commands: commands.clone(),
            store: store.clone(),
            events: events.clone(),
            history: history.clone(),
        });
        let tenancy = Tenancy::new(settings.clone(), published.clone(), store.clone(), events.clone());
        let multicast = multicast::MulticastStatus::default();
        let dumps = DumpStatus::default();
        let findings = Findings::new(
            Sources {
                client: client.clone(),
                published: published.clone(),
                settings: settings.clone(),
                records: Records::new(published.clone(), store.clone(), replica.clone()),
                counters: counters.clone(),
                cables: cables.clone(),
                sa: sa.status(),
                multicast: multicast.clone(),
                tenancy: tenancy.clone(),
                dumps: dumps.clone(),
            },
            history.clone(),
        );
        let manager = Arc::new(manager::Handles {
            mode,
            client: client.clone(),
            smps: smps.clone(),
            settings: settings.clone(),
            store: store.clone(),
            events: events.clone(),
            publisher,
            published: published.clone(),
            replica,
            sa: sa.control(),
            traps: Default::default(),
            outbox: Default::default(),
            access: access.clone(),
        });
        Arc::new(Daemon {
            client,
            mode,
            settings,
            store,
            events,
            history,
            published,
            findings,
            smps,
            commands,
            command_receiver: Mutex::new(Some(command_receiver)),
            reloader,
            manager,
            sa,
            counters,
            cables,
            grader: Default::default(),
            tenancy,
            edits: Arc::default(),
            multicast,
            dump_folder: OnceLock::new(),
            dumps,
            access,
        })
    }

    /// Has [`Daemon::run`] write the dump files while it is master. Otherwise it writes none.
    pub fn keep_dumps_in(&self, folder: DumpFolder) {
        let _ = self.dump_folder.set(folder);
    }

    /// Gives a watcher a store of its own, for the cables that it has seen, what is in maintenance, and its tokens.
    pub fn keep_records_in(&self, store: Store) {
        self.access.tokens.reopen(store.clone());
        self.findings.sources.records.set_watcher_store(store);
    }

    /// The store that has those records. For a manager that is `store` itself.
    pub fn records_store(&self) -> &Store {
        self.findings.sources.records.store()
    }

    fn dumper(&self) -> Option<Dumper> {
        Some(Dumper {
            folder: self.dump_folder.get()?.clone(),
            status: self.dumps.clone(),
            port: self.client.local_port().guid,
            published: self.published.clone(),
            smps: self.smps.clone(),
            sa: self.sa.status(),
            multicast: self.multicast.clone(),
            events: self.events.clone(),
        })
    }

    /// Runs the manager to its end. Dropping the future ends every task at once.
    pub fn run(self: Arc<Self>) -> Task<'static, Exit> {
        Box::pin(self.run_tasks())
    }

    async fn run_tasks(self: Arc<Self>) -> Exit {
        let Some(commands) = self.command_receiver.lock().take() else {
            return Exit::Refused("this manager has run before".into());
        };
        let mut tasks = JoinSet::new();
        if self.mode == Mode::Manage {
            self.sa.start(&mut tasks);
            if let Some(dumper) = self.dumper() {
                tasks.spawn(dumper.run());
            }
            tasks.spawn(multicast::run(multicast::Handles {
                members: self.sa.members(),
                status: self.multicast.clone(),
                published: self.published.clone(),
                settings: self.settings.clone(),
                smps: self.smps.clone(),
                events: self.events.clone(),
            }));
        }
        if self.mode != Mode::Watch {
            manager::listen(&self.manager);
            tasks.spawn(manager::keep_lease(self.manager.clone()));
            if let Err(error) = self.client.claim_sm() {
                return Exit::Refused(error.to_string());
            }
        }
        self.counters.start(&mut tasks);
        self.cables.start(&mut tasks);
        if self.mode != Mode::Once {
            self.history.start(&mut tasks);
            self.findings.start(&mut tasks);
        }
        tasks.spawn(self.tenancy.clone().run());
        let mut manager = std::pin::pin!(manager::run(&self.manager, commands));
        loop {
            tokio::select! {
                biased;
                cause = self.client.closed() => return Exit::DeviceGone(cause),
                exit = &mut manager => {
                    self.counters.save();
                    self.tenancy.save();
                    self.findings.sources.records.save();
                    if let (Exit::Once { subnet_up: true }, Some(dumper)) = (&exit, self.dumper()) {
                        dumper.write_once().await;
                    }
                    return exit;
                }
                Some(Err(error)) = tasks.join_next() => {
                    if let Ok(panic) = error.try_into_panic() {
                        std::panic::resume_unwind(panic);
                    }
                }
            }
        }
    }

    /// Answers requests until it is dropped, which also ends the connections and removes the socket.
    pub fn serve_control(
        self: Arc<Self>,
        socket: Socket,
        simulation: Option<Arc<dyn Simulation>>,
    ) -> Task<'static, ()> {
        Box::pin(async move {
            control::serve(self.control_handles(), socket, simulation).await;
        })
    }

    /// Takes note of the HTTP server, and gives the handle by which that asks this manager. Call it on the manager's
    /// runtime, before [`Daemon::run`]. `runtime` is the server's own.
    pub fn attach_http(
        &self,
        server: Arc<dyn HttpServer>,
        runtime: Handle,
        simulation: Option<Arc<dyn Simulation>>,
    ) -> control::RemoteControl {
        let _ = self.access.server.set(server);
        control::RemoteControl::new(self.control_handles(), simulation, runtime)
    }

    /// Call it on the manager's runtime.
    pub fn scraper(&self) -> metrics::Scraper {
        metrics::Scraper::new(self.metrics_handles())
    }

    pub fn http_status(&self) -> Option<HttpStatus> {
        self.access.endpoint().map(|endpoint| endpoint.http)
    }

    /// Answers a request of the control socket without a socket, with the rights of root.
    pub fn answer(&self, request: Request) -> Task<'_, Answer> {
        Box::pin(async move { control::answer(self.control_handles(), request).await })
    }

    fn control_handles(&self) -> control::Handles {
        control::Handles {
            client: self.client.clone(),
            smps: self.smps.clone(),
            published: self.published.clone(),
            settings: self.settings.clone(),
            store: self.store.clone(),
            events: self.events.clone(),
            history: self.history.clone(),
            commands: self.commands.clone(),
            reloader: self.reloader.clone(),
            fabric_reader: FabricReader::new(self.manager.clone()),
            grader: self.grader.clone(),
            jobs: control::JobCache::default(),
            tenancy: self.tenancy.clone(),
            findings: self.findings.clone(),
            edits: self.edits.clone(),
            access: self.access.clone(),
            dumps: self.dumps.clone(),
            sa: self.sa.status(),
            counters: self.counters.clone(),
            cables: self.cables.clone(),
        }
    }

    /// Answers Prometheus's scrapes until it is dropped.
    pub fn serve_metrics(self: Arc<Self>, listener: TcpListener) -> Task<'static, ()> {
        Box::pin(async move {
            metrics::serve(Arc::new(self.metrics_handles()), listener).await;
        })
    }

    /// The text of one scrape, in pieces.
    pub fn metrics(&self) -> impl Iterator<Item = String> + Send + use<> {
        metrics::render(&self.metrics_handles(), metrics::SeriesSet::Full)
    }

    fn metrics_handles(&self) -> metrics::Handles {
        metrics::Handles {
            findings: self.findings.clone(),
            grader: self.grader.clone(),
            client: self.client.clone(),
            published: self.published.clone(),
            settings: self.settings.clone(),
            sa: self.sa.status(),
            counters: self.counters.clone(),
            cables: self.cables.clone(),
        }
    }

    /// Discovers the nodes and cables without a Set, and publishes them. It is for a daemon that is not run.
    pub fn discover(&self) -> Task<'_, Result<(), Blindness>> {
        Box::pin(async move { manager::observe(&self.manager, manager::Tables::Skip).await })
    }

    /// Has the manager carry out `command`, and waits for the result.
    pub async fn command(&self, command: Command) -> Result<Done, CommandError> {
        self.commands.send(command).await
    }

    /// Reads the configuration again and waits until the fabric has it. It gives the files' warnings, or their errors.
    pub async fn reload(&self) -> Result<Vec<Diagnostic>, Vec<Diagnostic>> {
        self.reloader.reload(Author::nobody(Way::Signal)).await.map(|reloaded| reloaded.warnings)
    }

    pub fn config(&self) -> Arc<Config> {
        self.settings.config()
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.published.snapshot()
    }

    pub fn state(&self) -> SmState {
        self.published.state()
    }

    /// By MGID. There are none unless this manager is master.
    pub fn multicast_groups(&self) -> Vec<MulticastGroup> {
        self.sa.status().multicast_groups()
    }

    /// Newest first.
    pub fn refused_joins(&self) -> Vec<RefusedJoin> {
        self.sa.status().refused_joins()
    }

    pub fn sa_stats(&self) -> SaStats {
        self.sa.status().stats()
    }
}
