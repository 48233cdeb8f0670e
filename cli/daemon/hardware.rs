//! Managing a real port: waiting for it, and for it again when its driver is reloaded.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use mad_io::Transport;
use mad_io::umad::Umad;
use rsm_text::Diagnostic;
use sd_notify::NotifyState;
use sm_daemon::{Hub, Settings, Store};

use super::args::Args;
use super::failure::Failure;
use super::process::PidFile;
use super::session::{self, End};
use super::supervisor::{Request, Supervisor, notify};
use super::{files, log};

const LOOK_AGAIN: Duration = Duration::from_millis(500);

pub async fn manage(args: &Args, supervisor: &mut Supervisor, mut wanted: Option<String>) -> Result<(), Failure> {
    while let Some(umad) = wait_for_port(args, supervisor, &mut wanted).await? {
        let port = umad.local_port().clone();
        let folder = args.state_dir.join(port.guid.to_string());
        let (_lock, store) = match args.watch {
            true => (None, Store::default()),
            false => (PidFile::lock_state(&folder, &port)?, Store::open(folder)),
        };
        let settings = Settings::load(args.flags.clone(), args.system(), store.clone())?;
        if !args.watch {
            let cache = std::env::var_os("OSM_CACHE_DIR").map_or("/var/cache/opensm".into(), PathBuf::from);
            sm_daemon::import_opensm_cache(&store, &cache);
        }
        let hub = Hub::new(Arc::new(umad), args.mode(), settings, store);
        let socket = args.socket.clone().unwrap_or_else(|| sm_api::default_socket(&port));
        match session::run(&hub, supervisor, &socket, None).await? {
            End::Finished => break,
            End::DeviceGone(cause) if args.once => return Err(Failure::no_device(format!("lost {port}: {cause}"))),
            End::DeviceGone(cause) => tracing::error!(event = "device_gone", "lost {port}: {cause}"),
        }
        // Another port that is up by now leads to another subnet.
        wanted = Some(port.guid.to_string());
        tokio::time::sleep(LOOK_AGAIN).await;
    }
    Ok(())
}

/// `None` if rsm was told to stop first.
async fn wait_for_port(
    args: &Args,
    supervisor: &mut Supervisor,
    wanted: &mut Option<String>,
) -> Result<Option<Umad>, Failure> {
    let mut told = String::new();
    loop {
        let why = match Umad::open(wanted.as_deref()) {
            Ok(umad) => return Ok(Some(umad)),
            Err(error) if error.may_pass() && !args.once => error.to_string(),
            Err(error) => return Err(error.into()),
        };
        if why != told {
            log::tell(&Diagnostic::warning(format!("waiting for a port: {why}")));
            notify(&[NotifyState::Status(&format!("Waiting for a port: {why}"))]);
            supervisor.running();
            supervisor.ready();
            told = why;
        }
        match tokio::time::timeout(LOOK_AGAIN, supervisor.request()).await {
            Ok(Request::Stop) => return Ok(None),
            Ok(Request::Reload) => match files::first_look(args) {
                Ok(first) => *wanted = first.port.or(wanted.take()),
                Err(failure) => failure.errors.iter().for_each(log::tell),
            },
            Err(_) => {}
        }
    }
}
