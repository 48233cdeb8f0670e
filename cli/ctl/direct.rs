//! Answering with no daemon, from a reading of the fabric that changes nothing.

use std::cell::Cell;
use std::sync::Arc;

use mad_io::umad::Umad;
use mad_io::{LocalPort, Transport};
use sm_api::{Reading, Refusal, Request};
use sm_config::{Config, Flags, Search};
use sm_daemon::control::{self, Answer};
use sm_daemon::{Hub, Mode, Settings, Store};
use tokio::runtime::{Builder, Runtime};

pub(super) struct Direct {
    hub: Arc<Hub>,
    read: Cell<Option<Reading>>,
    runtime: Runtime,
}

impl Direct {
    /// This host's configuration gives the port, the M_Key and the node names, if it can be read.
    pub fn open() -> Result<Direct, String> {
        let search = Search { system: Some("/etc".into()), ..Search::default() };
        let config = sm_config::load(&Flags::default(), &search).map(|loaded| loaded.config).unwrap_or_default();
        let port = config.manager.port.clone();
        Direct::over(config, || Ok(Arc::new(Umad::open(port.as_deref()).map_err(|error| error.to_string())?)))
    }

    fn over(config: Config, open: impl FnOnce() -> Result<Arc<dyn Transport>, String>) -> Result<Direct, String> {
        let runtime = Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
        let hub = {
            let _inside = runtime.enter();
            Hub::new(open()?, Mode::Watch, Settings::fixed(config), Store::default())
        };
        Ok(Direct { hub, read: Cell::new(None), runtime })
    }

    pub fn port(&self) -> &LocalPort {
        self.hub.client.local_port()
    }

    pub fn answer(&self, request: &Request, reading: Reading) -> Answer {
        self.runtime.block_on(async {
            if self.read.get() < Some(reading) {
                observe(&self.hub, reading == Reading::Tables).await.map_err(Refusal::unreachable)?;
                self.read.set(Some(reading));
            }
            control::answer(self.hub.clone(), request.clone()).await
        })
    }
}

async fn observe(_: &Hub, _: bool) -> Result<(), String> {
    Err("this build cannot discover a fabric".into())
}

/// The thread that reads the port has to stop before the process does.
impl Drop for Direct {
    fn drop(&mut self) {
        self.hub.client.close();
    }
}
