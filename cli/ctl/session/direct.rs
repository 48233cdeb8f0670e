//! Answering requests when no daemon runs, by discovering the fabric in this process.

use std::cell::Cell;
use std::sync::Arc;

use mad_io::umad::Umad;
use mad_io::{LocalPort, Transport};
use serde::de::DeserializeOwned;
use simfabric::{Blueprint, Sim};
use sm_api::{Refusal, Request};
use sm_config::{Config, Flags, Search};
use sm_daemon::control::Answer;
use sm_daemon::{Daemon, Mode, Settings, Store};
use tokio::runtime::{Builder, Runtime};

use super::decode;

/// A daemon in watch mode inside `rsmctl`, so it changes nothing. It discovers the fabric once, at the first request.
pub struct Direct {
    daemon: Arc<Daemon>,
    has_discovered: Cell<bool>,
    runtime: Runtime,
}

/// This host's configuration, or the defaults if this user cannot read it or it has errors.
pub fn host_config() -> Config {
    let search = Search { system: Some("/etc".into()), ..Search::default() };
    sm_config::load(&Flags::default(), &search).map(|loaded| loaded.config).unwrap_or_default()
}

impl Direct {
    /// Opens a real port. This host's configuration gives the M_Key, the node names and, unless one is named, the port.
    pub fn open(port: Option<&str>) -> Result<Direct, String> {
        let config = host_config();
        let port = port.map(String::from).or(config.manager.port.clone());
        Direct::over(config, || Ok(Arc::new(Umad::open(port.as_deref()).map_err(|error| error.to_string())?)))
    }

    /// Opens a simulation of a topology file, or of a shape such as `fat-tree:8`.
    pub fn topology(spec: &str) -> Result<Direct, Refusal> {
        let blueprint = Blueprint::load(spec).map_err(|error| Refusal::bad_file(vec![error]))?;
        let attach = || Sim::new(&blueprint, 0).attach(None, None).map_err(|error| error.to_string());
        Direct::over(Config::default(), attach).map_err(Refusal::refused)
    }

    fn over(config: Config, open: impl FnOnce() -> Result<Arc<dyn Transport>, String>) -> Result<Direct, String> {
        let runtime = Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
        let daemon = {
            let _inside = runtime.enter();
            Daemon::new(open()?, Mode::Watch, Settings::fixed(config), Store::default())
        };
        Ok(Direct { daemon, has_discovered: Cell::new(false), runtime })
    }

    pub fn port(&self) -> &LocalPort {
        self.daemon.client.local_port()
    }

    /// The fabric's nodes and cables.
    pub fn cabling(&self) -> Result<Arc<sm_core::Snapshot>, Refusal> {
        self.runtime.block_on(self.daemon.discover()).map_err(Refusal::refused)?;
        Ok(self.daemon.snapshot())
    }

    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Refusal> {
        decode(&self.answer(request)?)
    }

    pub(super) fn answer(&self, request: &Request) -> Answer {
        self.runtime.block_on(async {
            // A capture discovers the fabric itself.
            if !self.has_discovered.get() && !matches!(request, Request::Capture { .. }) {
                self.daemon.discover().await.map_err(Refusal::unreachable)?;
                self.has_discovered.set(true);
            }
            self.daemon.answer(request.clone()).await
        })
    }
}

/// The thread that reads the port has to stop before the process does.
impl Drop for Direct {
    fn drop(&mut self) {
        self.daemon.client.close();
    }
}
