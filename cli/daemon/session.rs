//! One run of the manager on one port, with its servers, until it ends.

use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use sm_daemon::control::{self, Simulation, Socket};
use sm_daemon::{Command, Daemon, Exit, Mode};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::failure::Failure;
use super::supervisor::{Request, Supervisor, notify};
use super::tcp_port::{METRICS, TcpPort};
use super::{http, status};

/// A start that takes longer than this to settle is reported ready all the same, within systemd's 90 s.
const START_LIMIT: Duration = Duration::from_secs(60);
const HANDOVER_LIMIT: Duration = Duration::from_secs(10);
const SAVE_LIMIT: Duration = Duration::from_secs(10);

pub enum End {
    Finished,
    DeviceGone(String),
}

/// Runs the manager until it ends. However it ends, the state is saved and the port is closed. `folder` is the state
/// folder, if there is one.
pub async fn run(
    daemon: &Arc<Daemon>,
    supervisor: &mut Supervisor,
    socket: Option<&Path>,
    folder: Option<PathBuf>,
    simulation: Option<Arc<dyn Simulation>>,
) -> Result<End, Failure> {
    let exit = serve(daemon, supervisor, socket, folder, simulation).await;
    // A watcher's other store is in memory only.
    let (saved, ()) = tokio::join!(daemon.records_store().flush_within(SAVE_LIMIT), daemon.history.close(SAVE_LIMIT));
    if let Err(error) = saved {
        tracing::warn!("{error}");
    }
    daemon.client.close();
    match exit? {
        Exit::Refused(why) => Err(Failure::refused(why)),
        Exit::DeviceGone(cause) => Ok(End::DeviceGone(cause)),
        Exit::Once { subnet_up: true } => Ok(End::Finished),
        Exit::Stopped if daemon.mode != Mode::Once => {
            tracing::info!(event = "stop", "stopped");
            Ok(End::Finished)
        }
        Exit::Stopped | Exit::Once { .. } => Err(Failure::refused(why_not_up(daemon))),
    }
}

fn why_not_up(daemon: &Daemon) -> String {
    let problem = daemon.published.last_sweep().and_then(|sweep| sweep.problems.first().cloned());
    match problem {
        Some(problem) => format!("the subnet is not up: {}", problem.message),
        None => "the subnet was not configured. The log says why".into(),
    }
}

async fn serve(
    daemon: &Arc<Daemon>,
    supervisor: &mut Supervisor,
    socket: Option<&Path>,
    folder: Option<PathBuf>,
    simulation: Option<Arc<dyn Simulation>>,
) -> Result<Exit, Failure> {
    let mut servers = JoinSet::new();
    if daemon.mode != Mode::Once {
        http::start(daemon, folder, simulation.clone(), &mut servers).await?;
        servers.spawn(super::allocator::trim_after_first_sweep(daemon.clone()));
        if let Some(path) = socket
            && let Some(socket) = bind(daemon, path)?
        {
            servers.spawn(daemon.clone().serve_control(socket, simulation));
        }
        if let Some(address) = daemon.config().manager.metrics {
            let port = TcpPort::open(address, METRICS).await?;
            let daemon = daemon.clone();
            servers.spawn(async move { daemon.serve_metrics(port.listener().await).await });
        }
    }
    let port = daemon.client.local_port();
    tracing::info!(event = "start", "rsm {} starts on {port}, GUID {}", env!("CARGO_PKG_VERSION"), port.guid);
    // The manager comes last: a busy one uses up the task's budget, and whatever follows it would starve.
    let exit = tokio::select! {
        biased;
        () = obey_signals(daemon, supervisor) => Exit::Stopped,
        never = status::tell_systemd(daemon) => match never {},
        never = status::show_progress(daemon) => match never {},
        exit = daemon.clone().run() => exit,
    };
    servers.shutdown().await;
    Ok(exit)
}

/// Binds the control socket. A failure is only a warning, since a fabric can be managed without one, as in a container
/// whose root is read-only. It is an error if another rsm has the socket, or if this is a watcher that nobody could
/// ask.
fn bind(daemon: &Daemon, path: &Path) -> Result<Option<Socket>, Failure> {
    let is_served = daemon.config().manager.metrics.is_some() || daemon.http_status().is_some();
    let is_needed = daemon.mode == Mode::Watch && !is_served;
    match control::bind(path) {
        Ok(socket) => Ok(Some(socket)),
        Err(error) if is_needed || error.kind() == io::ErrorKind::AddrInUse => Err(Failure::refused(error)),
        Err(error) => {
            tracing::warn!("{error}. rsm manages the fabric without one, so rsmctl cannot reach it");
            Ok(None)
        }
    }
}

/// Reloads and stops the manager when a signal says so, and tells the supervisor when it is ready. Returns only if the
/// manager has not stopped in time, or on a second signal to stop.
async fn obey_signals(daemon: &Arc<Daemon>, supervisor: &mut Supervisor) {
    // A port that is held must be refused before the pid file is written, and the manager claims it at once.
    tokio::task::yield_now().await;
    supervisor.running();
    let mut settled = pin!(timeout(START_LIMIT, status::settled(daemon)));
    let mut is_ready = daemon.mode == Mode::Once;
    let mut reloads = JoinSet::new();
    loop {
        tokio::select! {
            _ = &mut settled, if !is_ready => {
                is_ready = true;
                supervisor.ready();
            }
            Some(_) = reloads.join_next() => if is_ready && reloads.is_empty() {
                supervisor.ready();
            },
            request = supervisor.request() => match request {
                Request::Stop => break,
                Request::Reload => {
                    notify(&[NotifyState::Reloading]);
                    let daemon = daemon.clone();
                    // What it finds goes to the log and to `rsmctl status`.
                    reloads.spawn(async move { drop(daemon.reload().await) });
                }
            },
        }
    }
    notify(&[NotifyState::Stopping]);
    let told_again = async { while !matches!(supervisor.request().await, Request::Stop) {} };
    let stop = async { tokio::join!(daemon.command(Command::Stop), std::future::pending::<()>()) };
    tokio::select! {
        _ = timeout(HANDOVER_LIMIT, stop) => {}
        () = told_again => {}
    }
    tracing::warn!("stopping without waiting for a handover");
}
