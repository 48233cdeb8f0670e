//! Managing a real port: waiting for it, and for it again when its driver is reloaded.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use mad_io::Transport;
use mad_io::umad::{self, Umad};
use rsm_text::Diagnostic;
use sd_notify::NotifyState;
use sm_config::Launcher;
use sm_daemon::history::Place;
use sm_daemon::{Daemon, DumpFolder, Settings, Store, control};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::args::Args;
use super::failure::Failure;
use super::process::PidFile;
use super::session::{self, End};
use super::supervisor::{Request, Supervisor, notify};
use super::{files, launcher, log};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// Runs the manager on the `wanted` port until rsm is stopped. If the device goes away, it waits for that same port.
pub async fn manage(args: &Args, supervisor: &mut Supervisor, mut wanted: Option<String>) -> Result<(), Failure> {
    let launcher = launcher::read(args);
    while let Some(umad) = wait_for_port(args, supervisor, &launcher, &mut wanted).await? {
        let port = umad.local_port().clone();
        if let Some(system) = args.system() {
            for warning in launcher::warnings(&launcher, &system, &umad::linked_ports()) {
                tracing::warn!("{}", warning.brief());
            }
        }
        let folder = args.state_dir.join(port.guid.to_string());
        let watcher_folder = folder.with_extension("watch");
        let own_folder = if args.watch { watcher_folder.clone() } else { folder.clone() };
        let history = Place::in_folder(&own_folder);
        let _lock = if args.watch { None } else { PidFile::lock_state(&folder, &port)? };
        let store = if args.watch { Store::copy_of(&folder) } else { Store::open(folder) };
        let flags = args.flags.with_launcher(&launcher, Some(port.guid));
        let settings = Settings::load(flags, args.system(), store.clone())?;
        sm_daemon::import_opensm_cache(&store, &sm_config::opensm_cache());
        let daemon = Daemon::new(Arc::new(umad), args.mode(), settings, store);
        if args.watch {
            daemon.keep_records_in(Store::open(watcher_folder));
        }
        keep_dumps(&daemon);
        args.keep_history(&daemon, history);
        let socket = args.socket.clone().unwrap_or_else(|| sm_api::default_socket(&port));
        match session::run(&daemon, supervisor, Some(&socket), Some(own_folder), None).await? {
            End::Finished => break,
            End::DeviceGone(cause) if args.once => return Err(Failure::no_device(format!("lost {port}: {cause}"))),
            End::DeviceGone(cause) => tracing::error!(event = "device_gone", "lost {port}: {cause}"),
        }
        // Only this port will do from now on, since another that is up may lead to another subnet.
        wanted = Some(port.guid.to_string());
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
    Ok(())
}

/// Has the master write the dump files where OpenSM would.
fn keep_dumps(daemon: &Daemon) {
    let named = std::env::var_os("OSM_TMP_DIR").filter(|folder| !folder.is_empty());
    let usual = named.map_or(DumpFolder::USUAL.into(), PathBuf::from);
    let dumps = daemon.config().dumps.clone();
    let folder = dumps.folder.as_ref().unwrap_or(&usual);
    // With the unit's PrivateTmp every write would succeed, and no script would see it.
    let is_temporary = folder.starts_with("/tmp") || folder.starts_with("/var/tmp");
    if dumps.enabled && is_temporary && std::env::var_os("NOTIFY_SOCKET").is_some() {
        tracing::warn!(
            "the dump files go to {}, which rsm's unit hides from others unless PrivateTmp=no",
            folder.display()
        );
    }
    daemon.keep_dumps_in(DumpFolder::ByDefault(usual));
}

/// Opens the port, and keeps trying while it is absent or down. Meanwhile the control socket tells rsmctl why rsm
/// waits. Gives `None` if rsm is told to stop first.
async fn wait_for_port(
    args: &Args,
    supervisor: &mut Supervisor,
    launcher: &Launcher,
    wanted: &mut Option<String>,
) -> Result<Option<Umad>, Failure> {
    let (set_reason, reason) = watch::channel(String::new());
    let mut answering = JoinSet::new();
    let outcome = loop {
        let listed = || launcher::first_port(launcher, &umad::ports()).map(|port| port.guid.to_string());
        let why = match Umad::open(wanted.clone().or_else(listed).as_deref()) {
            Ok(umad) => break Ok(Some(umad)),
            Err(error) if error.may_pass() && !args.once => error.to_string(),
            Err(error) => break Err(error.into()),
        };
        let message = format!("rsm is running, but waits for a port: {why}");
        if set_reason.send_replace(message.clone()) != message {
            if answering.is_empty() {
                match control::bind(&args.socket.clone().unwrap_or_else(sm_api::waiting_socket)) {
                    Ok(socket) => {
                        answering.spawn(control::refuse_all(socket, reason.clone()));
                    }
                    Err(error) => log::tell(&Diagnostic::warning(format!("rsmctl will not find this rsm: {error}"))),
                }
            }
            log::tell(&Diagnostic::warning(format!("waiting for a port: {why}")));
            notify(&[NotifyState::Status(&format!("Waiting for a port: {why}"))]);
            supervisor.running();
            supervisor.ready();
        }
        match tokio::time::timeout(RETRY_INTERVAL, supervisor.request()).await {
            Ok(Request::Stop) => break Ok(None),
            Ok(Request::Reload) => match files::startup_settings(args) {
                Ok(settings) => *wanted = settings.port.or(wanted.take()),
                Err(failure) => log::tell_all(&failure.errors),
            },
            Err(_) => {}
        }
    };
    // The manager binds the same path next.
    answering.shutdown().await;
    outcome
}
