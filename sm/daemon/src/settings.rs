//! The configuration in force, and the last good one across a restart.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use mad_io::Timing;
use parking_lot::Mutex;
use rsm_text::{Diagnostic, Severity, Source};
use sm_config::{Config, Flags, Loaded, Search, Sources};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::blocking::blocking;
use crate::state::{FILE_LIMIT, Store, Stored};

impl Stored for Sources {
    const FILE: &'static str = "last-good-config.json";
    const VERSION: u32 = 1;
}

/// Where the text of the files came from.
enum Origin {
    Disk,
    LastGood,
}

fn log(notes: &[Diagnostic]) {
    for note in notes {
        match note.severity {
            Severity::Note => tracing::info!("{}", note.brief()),
            _ => tracing::warn!("{}", note.brief()),
        }
    }
}

/// The configuration in force. Any task may read it or watch for changes, and a reload replaces it whole.
pub struct Settings {
    flags: Flags,
    /// `/etc`, or `None` to read nothing there.
    system: Option<std::path::PathBuf>,
    store: Store,
    config: watch::Sender<Arc<Config>>,
    /// Of the policy in force. Every SMInfo carries it.
    digest: AtomicU64,
    sources: Mutex<Sources>,
    /// Why the files on disk are not what is in force.
    refused: Mutex<Vec<Diagnostic>>,
}

impl Settings {
    /// Reads the files, or else falls back on the last good copy. With neither, it gives the files' errors.
    pub fn load(flags: Flags, system: Option<std::path::PathBuf>, store: Store) -> Result<Settings, Vec<Diagnostic>> {
        let saved: Option<Sources> = store.load();
        let settings = Settings { flags, system, store, ..Settings::fixed(Config::default()) };
        match settings.read(saved.clone()) {
            Ok(loaded) => settings.install(loaded, Origin::Disk),
            Err(errors) => {
                // A start with no files at all is no policy that anyone wrote, and it is wide open.
                let written = saved.filter(|saved| saved.policy_path().is_some());
                let Some(Ok(loaded)) = written.map(|saved| sm_config::load_saved(&settings.flags, &saved)) else {
                    return Err(errors);
                };
                settings.install(loaded, Origin::LastGood);
                settings.refuse(errors);
            }
        }
        Ok(settings)
    }

    /// The last good configuration in a port's state folder. It changes nothing there: the folder may be another's.
    pub fn saved_in(folder: &std::path::Path) -> Option<Sources> {
        let store = Store::default();
        store.put(Sources::FILE, Source::read(&folder.join(Sources::FILE), FILE_LIMIT).ok()?.text.into_bytes().into());
        store.load()
    }

    /// A configuration that comes from no file.
    pub fn fixed(config: Config) -> Settings {
        let (flags, system, store, sources, refused) = Default::default();
        let digest = AtomicU64::new(config.policy.digest());
        Settings { flags, system, store, digest, config: watch::Sender::new(Arc::new(config)), sources, refused }
    }

    fn read(&self, previous: Option<Sources>) -> Result<Loaded, Vec<Diagnostic>> {
        let in_use = previous.as_ref().map(Sources::paths).unwrap_or_default();
        sm_config::load(&self.flags, &Search { system: self.system.clone(), in_use, previous })
    }

    fn install(&self, loaded: Loaded, origin: Origin) {
        log(&loaded.notes);
        let files: Vec<String> = loaded.sources.paths().iter().map(|path| path.display().to_string()).collect();
        match origin {
            _ if files.is_empty() => tracing::info!("no configuration file is read"),
            Origin::Disk => tracing::info!("the configuration is read from {}", files.join(", ")),
            Origin::LastGood => tracing::info!("the configuration is the saved copy of {}", files.join(", ")),
        }
        self.store.save(&loaded.sources);
        *self.sources.lock() = loaded.sources;
        self.refused.lock().clear();
        self.replace(loaded.config);
    }

    fn refuse(&self, errors: Vec<Diagnostic>) {
        for error in &errors {
            tracing::error!("{}", error.brief());
        }
        tracing::error!("the last good configuration stays in force");
        *self.refused.lock() = errors;
    }

    /// Reads the files again, all or nothing, and gives their warnings or their errors. It blocks.
    pub(crate) fn reload(&self) -> Result<Vec<Diagnostic>, Vec<Diagnostic>> {
        let loaded = self.read(Some(self.sources())).inspect_err(|errors| self.refuse(errors.clone()))?;
        let notes = loaded.notes.clone();
        self.install(loaded, Origin::Disk);
        Ok(notes)
    }

    /// What a reload would find now, without putting it in force. It blocks.
    pub(crate) fn on_disk(&self) -> Result<Sources, Vec<Diagnostic>> {
        self.read(Some(self.sources())).map(|loaded| loaded.sources)
    }

    /// The configuration that a reload would put in force now, with the files' warnings. It blocks.
    pub(crate) fn config_on_disk(&self) -> Result<(Config, Vec<Diagnostic>), Vec<Diagnostic>> {
        self.read(Some(self.sources())).map(|loaded| (loaded.config, loaded.notes))
    }

    /// After a refused edit was undone, the files may be sound again. It blocks.
    pub(crate) fn recheck(&self) {
        let errors = self.on_disk().err().unwrap_or_default();
        *self.refused.lock() = errors;
    }

    /// Reads `guid2lid` again, if it is honoured. Sites copy it from the master to the standbys, and OpenSM reads it
    /// when it comes out of standby. A disk that hangs holds up the caller for a second at most.
    pub(crate) async fn read_guid2lid_again(&self) {
        let config = self.config();
        if !config.subnet.honor_guid2lid {
            return;
        }
        let subnet = config.subnet.clone();
        let reading = blocking(move || sm_config::honored_lids(&subnet));
        let Ok((lids, notes)) = timeout(Duration::from_secs(1), reading).await else { return };
        // A reload that came meanwhile has read the file too.
        let has_changed = self.config.send_if_modified(|current| {
            let is_news = Arc::ptr_eq(current, &config) && current.subnet.guid2lid != lids;
            if is_news {
                Arc::make_mut(current).subnet.guid2lid = lids;
            }
            is_news
        });
        if has_changed {
            log(&notes);
        }
    }

    /// Whether -F named the configuration.
    pub(crate) fn is_named(&self) -> bool {
        self.flags.config.is_some()
    }

    pub(crate) fn system(&self) -> Option<&std::path::Path> {
        self.system.as_deref()
    }

    /// Puts a configuration in force without touching any file.
    pub fn replace(&self, config: Config) {
        self.digest.store(config.policy.digest(), Ordering::Relaxed);
        self.config.send_if_modified(|current| {
            **current != config && {
                *current = Arc::new(config);
                true
            }
        });
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub(crate) fn policy_digest(&self) -> u64 {
        self.digest.load(Ordering::Relaxed)
    }

    pub fn changes(&self) -> watch::Receiver<Arc<Config>> {
        self.config.subscribe()
    }

    pub fn sources(&self) -> Sources {
        self.sources.lock().clone()
    }

    pub fn refused(&self) -> Vec<Diagnostic> {
        self.refused.lock().clone()
    }
}

/// The configured timeout and retries of a MAD.
pub(crate) fn timing(config: &Config) -> Timing {
    Timing { timeout: config.manager.timeout, retries: config.manager.retries }
}
