//! Reading the configuration again, and having the manager apply it.

use std::sync::Arc;

use rsm_text::Diagnostic;
use tokio::sync::{Mutex, MutexGuard};

use crate::blocking::blocking;
use crate::command::{Command, Commands};
use crate::events::{Event, Events};
use crate::settings::Settings;

/// Puts the configuration's files in force, for SIGHUP and for the control socket. Clones share one lock, so that
/// reloads and edits happen one at a time.
#[derive(Clone)]
pub(crate) struct Reloader {
    settings: Arc<Settings>,
    commands: Commands,
    events: Events,
    lock: Arc<Mutex<()>>,
}

/// The sole right to change the configuration. An edit holds it from reading the files until the result is in force.
pub(crate) struct ConfigLock<'a> {
    reloader: &'a Reloader,
    _guard: MutexGuard<'a, ()>,
}

impl Reloader {
    pub fn new(settings: Arc<Settings>, commands: Commands, events: Events) -> Reloader {
        Reloader { settings, commands, events, lock: Arc::default() }
    }

    pub async fn lock(&self) -> ConfigLock<'_> {
        ConfigLock { reloader: self, _guard: self.lock.lock().await }
    }

    /// See [`ConfigLock::reload`].
    pub async fn reload(&self) -> Result<Vec<Diagnostic>, Vec<Diagnostic>> {
        self.lock().await.reload().await
    }
}

impl ConfigLock<'_> {
    /// Reads the files and waits until the fabric has what they say. It gives their warnings, or their errors.
    pub async fn reload(&self) -> Result<Vec<Diagnostic>, Vec<Diagnostic>> {
        let Reloader { settings, commands, events, .. } = self.reloader;
        let settings = settings.clone();
        let mut notes = blocking(move || settings.reload()).await?;
        events.record(Event::ConfigurationReloaded);
        if let Err(why) = commands.send(Command::Apply).await {
            notes.push(Diagnostic::warning(why.to_string()));
        }
        Ok(notes)
    }
}
