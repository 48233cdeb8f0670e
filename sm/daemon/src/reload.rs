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

impl Reloader {
    pub fn new(settings: Arc<Settings>, commands: Commands, events: Events, access: Arc<Access>) -> Reloader {
        Reloader { settings, commands, events, access }
    }

    /// Reads the files and waits until the fabric has what they say. It gives their warnings, or their errors.
    pub async fn reload(&self, author: Author) -> Result<Vec<Diagnostic>, Vec<Diagnostic>> {
        let settings = self.settings.clone();
        let mut notes = blocking(move || settings.lock().reload(author)).await?;
        self.events.record(Event::ConfigurationReloaded);
        if let Some(server) = self.access.server.get().cloned() {
            let config = self.settings.config();
            notes.extend(blocking(move || server.reload(&config)).await);
        }
        if let Err(why) = self.commands.send(Command::Apply).await {
            notes.push(Diagnostic::warning(why.to_string()));
        }
        Ok(notes)
    }
}
