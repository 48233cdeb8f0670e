//! The handle through which a task sends SMPs.

use std::sync::Arc;
use std::time::Duration;

use mad_io::Client;
use parking_lot::RwLock;

use super::{Keyring, SmpSender};
use crate::settings::Settings;

/// Makes a [`SmpSender`] for each job. Clones share the port, and what has been learnt of each port's M_Key.
#[derive(Clone)]
pub(crate) struct Smps {
    pub(super) client: Client,
    keyring: Arc<RwLock<Keyring>>,
    settings: Arc<Settings>,
}

impl Smps {
    pub fn new(client: Client, settings: Arc<Settings>) -> Smps {
        let keyring = Arc::new(RwLock::new(Keyring::new(settings.config().keys.m_key)));
        client.set_smp_window(settings.config().manager.smps_in_flight);
        Smps { client, keyring, settings }
    }

    /// A sender that may use all of the window, which all senders share.
    pub fn sender<Tag>(&self) -> SmpSender<'_, Tag> {
        self.sender_with_window(usize::MAX)
    }

    /// A sender that has at most `window` SMPs in flight.
    pub fn sender_with_window<Tag>(&self, window: usize) -> SmpSender<'_, Tag> {
        SmpSender::new(self, window)
    }

    /// How long each try waits for its reply.
    pub fn timeout(&self) -> Duration {
        self.settings.config().manager.timeout
    }

    pub fn keyring(&self) -> &RwLock<Keyring> {
        &self.keyring
    }
}
