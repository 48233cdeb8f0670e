//! Reading the configuration again, and having the manager apply it.

use std::sync::Arc;

use rsm_text::Diagnostic;

use crate::access::Access;
use crate::blocking::blocking;
use crate::command::{Command, Commands};
use crate::events::{Event, Events};
use crate::policy::Author;
use crate::settings::Settings;

/// Puts the configuration's files in force, for SIGHUP and for the control socket.
#[derive(Clone)]
pub(crate) struct Reloader {
    settings: Arc<Settings>,
    commands: Commands,
    events: Events,
    access: Arc<Access>,
}

/// The outcome of a reload whose files were accepted.
pub(crate) struct Reloaded {
    pub warnings: Vec<Diagnostic>,
    /// False if a master could not program every device. The warnings then say why.
    pub is_applied: bool,
}

impl Reloader {
    pub fn new(settings: Arc<Settings>, commands: Commands, events: Events, access: Arc<Access>) -> Reloader {
        Reloader { settings, commands, events, access }
    }

    /// Reads the files and waits until the fabric has what they say. If they are refused, it gives their errors.
    pub async fn reload(&self, author: Author) -> Result<Reloaded, Vec<Diagnostic>> {
        let settings = self.settings.clone();
        let mut warnings = blocking(move || settings.lock().reload(author)).await?;
        self.events.record(Event::ConfigurationReloaded);
        if let Some(server) = self.access.server.get().cloned() {
            let config = self.settings.config();
            warnings.extend(blocking(move || server.reload(&config)).await);
        }
        let applied = self.commands.send(Command::Apply).await;
        if let Err(why) = &applied {
            warnings.push(Diagnostic::warning(why.to_string()));
        }
        Ok(Reloaded { warnings, is_applied: applied.is_ok() })
    }
}
