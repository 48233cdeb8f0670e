//! The configuration in force, and the last good one across a restart.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use mad_io::Timing;
use parking_lot::{Mutex, MutexGuard};
use rsm_text::{Diagnostic, Severity, Source};
use sm_api::{PolicyChange, Way};
use sm_config::{Config, Flags, Loaded, Policy, PolicyText, Search, Sources};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::blocking::blocking;
use crate::policy::{self, Author, Decision, FileContents, History, LocalPolicy, Offer, SharedPolicy};
use crate::state::{FILE_LIMIT, POLICY_FILE, Store, Stored};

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
///
/// Its partitions are those of the [`SharedPolicy`], which may be later than the files'.
pub struct Settings {
    flags: Flags,
    /// `/etc`, or `None` to read nothing there.
    system: Option<PathBuf>,
    store: Store,
    config: watch::Sender<Arc<Config>>,
    /// Of the policy in force. Every SMInfo carries it.
    digest: AtomicU64,
    qos_digest: AtomicU32,
    sources: Mutex<Sources>,
    /// See [`Loaded::lost`].
    lost: Mutex<Vec<String>>,
    /// Why the files on disk are not what is in force.
    refused: Mutex<Vec<Diagnostic>>,
    shared: SharedPolicy,
    /// Why the partition file could not be brought up to the policy in force.
    file_error: Mutex<Option<Diagnostic>>,
    change_lock: Mutex<()>,
}

/// The sole right to change the configuration. Its holder may wait for the disk, and never for the fabric.
pub(crate) struct ChangeGuard<'a> {
    settings: &'a Settings,
    _guard: MutexGuard<'a, ()>,
}

/// Edits that have led to a new policy.
pub(crate) struct Edits {
    pub changes: Vec<PolicyChange>,
    pub text: PolicyText,
    pub policy: Policy,
}

impl Settings {
    /// Reads the files, or else falls back on the last good copy. With neither, it gives the files' errors.
    pub fn load(flags: Flags, system: Option<PathBuf>, store: Store) -> Result<Settings, Vec<Diagnostic>> {
        let saved: Option<Sources> = store.load();
        let mut settings = Settings { flags, system, store, ..Settings::fixed(Config::default()) };
        let (mut loaded, origin, errors) = match settings.read(saved.clone()) {
            Ok(loaded) => (loaded, Origin::Disk, None),
            Err(errors) => match saved.and_then(|saved| settings.last_good(saved)) {
                Some((loaded, origin)) => (loaded, origin, Some(errors)),
                None => return Err(errors),
            },
        };
        settings.shared = SharedPolicy::open(settings.store.clone(), &loaded.policy_text, &loaded.config.policy);
        if matches!(origin, Origin::LastGood) {
            // The copy may be older than the history, and is nobody's change.
            loaded.policy_text = settings.shared.local_policy().file.clone();
            loaded.config.policy = loaded.policy_text.parse(&loaded.config.policy).map_err(|error| vec![error])?;
        }
        settings.lock().install(loaded, origin, Author::nobody(Way::Start))?;
        if let Some(errors) = errors {
            settings.refuse(errors);
        }
        Ok(settings)
    }

    /// What to start with when the files are refused.
    fn last_good(&self, saved: Sources) -> Option<(Loaded, Origin)> {
        if saved.policy_path().is_some() {
            Some((sm_config::load_saved(&self.flags, &saved).ok()?, Origin::LastGood))
        } else if saved.has_qos_policy() {
            Some((sm_config::load_with_last_qos_policy(&self.flags, &self.search(Some(saved))).ok()?, Origin::Disk))
        } else {
            // A start with no files at all is no policy that anyone wrote, and it is wide open.
            None
        }
    }

    /// The last good configuration in a port's state folder. It changes nothing there: the folder may be another's.
    pub fn saved_in(folder: &Path) -> Option<Sources> {
        let file = Source::read(&folder.join(Sources::FILE), FILE_LIMIT).ok()?;
        let store = Store::default();
        store.put(Sources::FILE, file.text.into_bytes().into());
        store.load()
    }

    /// A configuration that comes from no file.
    pub fn fixed(config: Config) -> Settings {
        Settings {
            flags: Flags::default(),
            system: None,
            store: Store::default(),
            digest: AtomicU64::new(config.policy.digest()),
            qos_digest: AtomicU32::new(qos_digest(&config)),
            config: watch::Sender::new(Arc::new(config)),
            sources: Mutex::default(),
            lost: Mutex::default(),
            refused: Mutex::default(),
            shared: SharedPolicy::unshared(),
            file_error: Mutex::default(),
            change_lock: Mutex::default(),
        }
    }

    fn search(&self, previous: Option<Sources>) -> Search {
        let in_use = previous.as_ref().map(Sources::paths).unwrap_or_default();
        Search { system: self.system.clone(), in_use, previous }
    }

    fn read(&self, previous: Option<Sources>) -> Result<Loaded, Vec<Diagnostic>> {
        sm_config::load(&self.flags, &self.search(previous))
    }

    fn decide(&self, loaded: &Loaded, author: Author) -> Result<Decision, Vec<Diagnostic>> {
        let managers = self.shared.managers();
        let may_go_back = !managers.was_standby || managers.known.is_empty();
        let reading = FileContents { text: &loaded.policy_text, policy: &loaded.config.policy, author, may_go_back };
        self.shared.decide(reading).map_err(|error| vec![error])
    }

    fn refuse(&self, errors: Vec<Diagnostic>) {
        for error in &errors {
            tracing::error!("{}", error.brief());
        }
        tracing::error!("the last good configuration stays in force");
        *self.refused.lock() = errors;
    }

    /// Takes the right to change the configuration. It blocks while another thread has that.
    pub(crate) fn lock(&self) -> ChangeGuard<'_> {
        ChangeGuard { settings: self, _guard: self.change_lock.lock() }
    }

    /// What a reload would find now, without putting it in force. It blocks.
    pub(crate) fn on_disk(&self) -> Result<Sources, Vec<Diagnostic>> {
        self.read(Some(self.sources())).map(|loaded| loaded.sources)
    }

    /// The configuration that a reload would put in force now, with the files' warnings. It blocks.
    pub(crate) fn config_on_disk(&self) -> Result<Loaded, Vec<Diagnostic>> {
        let loaded = self.read(Some(self.sources()))?;
        let Decision { mut policy, is_change, notes, .. } = self.decide(&loaded, Author::nobody(Way::Reload))?;
        policy.is_provisional = !is_change && self.config().policy.is_provisional;
        Ok(Loaded { config: Config { policy, ..loaded.config }, notes: [loaded.notes, notes].concat(), ..loaded })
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

    pub(crate) fn system(&self) -> Option<&Path> {
        self.system.as_deref()
    }

    /// Puts a configuration in force without touching any file.
    pub fn replace(&self, mut config: Config) {
        self.digest.store(config.policy.digest(), Ordering::Relaxed);
        self.qos_digest.store(qos_digest(&config), Ordering::Relaxed);
        self.config.send_if_modified(|current| {
            config.policy.is_provisional = self.shared.awaited().is_some();
            if **current == config {
                return false;
            }
            *current = Arc::new(config);
            true
        });
    }

    /// Makes the policy in force provisional if another manager's is awaited, and final if not.
    pub(crate) fn refresh_doubt(&self) {
        self.config.send_if_modified(|current| {
            let is_provisional = self.shared.awaited().is_some();
            if current.policy.is_provisional == is_provisional {
                return false;
            }
            Arc::make_mut(current).policy.is_provisional = is_provisional;
            true
        });
    }

    /// Stops waiting for another manager's policy, which makes the one in force final.
    pub(crate) fn end_doubt(&self) {
        self.shared.update_managers(|managers| managers.awaited = None);
        self.refresh_doubt();
    }

    /// Takes in another manager's policy, as a master does. True if that changes the partitions in force. It blocks.
    pub(crate) fn join(&self, offer: Offer) -> Result<bool, String> {
        let guard = self.lock();
        let before = self.config();
        if let Some(history) = self.shared.join(&offer, &before.policy).map_err(|error| error.brief())? {
            guard.adopt(history)?;
            self.shared.show(self.shared.stamp());
            guard.catch_up_file();
        }
        self.shared.note_judged(offer.stamp());
        self.refresh_doubt();
        Ok(before.policy != self.config().policy)
    }

    /// Takes the master's policy, as a standby does. False if this manager has changes that the master lacks. It
    /// blocks.
    pub(crate) fn follow(&self, offer: Offer) -> Result<bool, String> {
        let guard = self.lock();
        let Some(history) = self.shared.follow(offer) else { return Ok(false) };
        if history.stamp() != self.shared.local_policy().history.stamp() {
            guard.adopt(history)?;
        }
        self.refresh_doubt();
        self.store.flush_file(POLICY_FILE)?;
        self.shared.show(self.shared.stamp());
        guard.catch_up_file();
        Ok(true)
    }

    pub(crate) fn shared(&self) -> &SharedPolicy {
        &self.shared
    }

    /// Why the partition file lacks some of the policy in force, if there is a file and it does.
    pub(crate) fn file_error(&self) -> Option<Diagnostic> {
        if self.shared.local_policy().is_file_behind { self.file_error.lock().clone() } else { None }
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub(crate) fn policy_digest(&self) -> u64 {
        self.digest.load(Ordering::Relaxed)
    }

    pub(crate) fn qos_digest(&self) -> u32 {
        self.qos_digest.load(Ordering::Relaxed)
    }

    /// The settings that OpenSM would act on and rsm runs without.
    pub(crate) fn lost(&self) -> Vec<String> {
        self.lost.lock().clone()
    }

    pub fn changes(&self) -> watch::Receiver<Arc<Config>> {
        self.config.subscribe()
    }

    pub fn sources(&self) -> Sources {
        self.sources.lock().clone()
    }

    /// The file that holds the partitions.
    pub(crate) fn policy_path(&self) -> Option<PathBuf> {
        self.sources.lock().policy_path().map(Path::to_owned)
    }

    pub fn refused(&self) -> Vec<Diagnostic> {
        self.refused.lock().clone()
    }
}

impl ChangeGuard<'_> {
    /// Reads the files again, all or nothing, and gives their warnings or their errors.
    pub fn reload(&self, author: Author) -> Result<Vec<Diagnostic>, Vec<Diagnostic>> {
        let settings = self.settings;
        let installed =
            settings.read(Some(settings.sources())).and_then(|loaded| self.install(loaded, Origin::Disk, author));
        installed.inspect_err(|errors| settings.refuse(errors.clone()))
    }

    /// A reload that follows `edits`, which have been written to `path`. If it fails, they are not recorded.
    pub fn reload_edited(&self, path: &Path, edits: Edits, author: Author) -> Result<(), Vec<Diagnostic>> {
        let settings = self.settings;
        let loaded = settings.read(Some(settings.sources())).inspect_err(|errors| settings.refuse(errors.clone()))?;
        if loaded.sources.policy_path() != Some(path) {
            let message = format!("the configuration does not take its partitions from {}", path.display());
            return Err(vec![
                Diagnostic::error(message).help("name the partition file with -P or `file` under [policy], and reload"),
            ]);
        }
        self.record(edits);
        self.install(loaded, Origin::Disk, author).map(drop)
    }

    /// Puts edits in force that no file has. The next reload takes the files for a change.
    pub fn apply_in_memory(&self, edits: Edits) {
        let settings = self.settings;
        let policy = edits.policy.clone();
        self.record(edits);
        settings.shared.save();
        settings.replace(Config { policy, ..Config::clone(&settings.config()) });
    }

    fn record(&self, Edits { changes, text, policy }: Edits) {
        let shared = &self.settings.shared;
        let local_policy = shared.after_edits(changes, text.clone(), &policy);
        shared.set(LocalPolicy { file: text, is_file_behind: false, ..local_policy });
        shared.note_own_change();
        shared.show(shared.stamp());
    }

    /// Puts files in force that have been read without error, and saves them as the last good ones. It gives their
    /// warnings.
    fn install(&self, mut loaded: Loaded, origin: Origin, author: Author) -> Result<Vec<Diagnostic>, Vec<Diagnostic>> {
        let settings = self.settings;
        let Decision { local_policy, policy, is_change, notes } = settings.decide(&loaded, author)?;
        let notes = [loaded.notes, notes].concat();
        log(&notes);
        let files: Vec<String> = loaded.sources.paths().iter().map(|path| path.display().to_string()).collect();
        match origin {
            _ if files.is_empty() => tracing::info!("no configuration file is read"),
            Origin::Disk => tracing::info!("the configuration is read from {}", files.join(", ")),
            Origin::LastGood => tracing::info!("the configuration is the saved copy of {}", files.join(", ")),
        }
        if !local_policy.history.text.generated.is_empty() {
            loaded.sources.keep_pkeys_of(&policy);
        }
        settings.shared.set(local_policy);
        if is_change {
            settings.shared.note_own_change();
            settings.shared.show(settings.shared.stamp());
        }
        settings.replace(Config { policy, ..loaded.config });
        settings.shared.save();
        settings.store.save(&loaded.sources);
        *settings.sources.lock() = loaded.sources;
        *settings.lost.lock() = loaded.lost;
        settings.refused.lock().clear();
        Ok(notes)
    }

    /// Puts a history in force that has come from another manager.
    fn adopt(&self, history: History) -> Result<(), String> {
        let settings = self.settings;
        let config = settings.config();
        let before = settings.shared.local_policy();
        let policy = history.text.parse(&config.policy).map_err(|error| error.brief())?;
        let is_file_behind = before.is_file_behind || policy.partitions != config.policy.partitions;
        let is_dropped =
            is_file_behind && before.history.is_untouched() && !history.has_had_policy(config.policy.fingerprint());
        if is_dropped && let Some(path) = settings.policy_path() {
            policy::file::keep_copy(&path, &before.file);
        }
        settings.sources.lock().keep_pkeys_of(&policy);
        settings.shared.set(LocalPolicy { history, file: before.file.clone(), is_file_behind });
        settings.replace(Config { policy, ..Config::clone(&config) });
        settings.shared.save();
        Ok(())
    }

    /// Writes the policy in force into the partition file, if there is one and it is behind.
    pub fn catch_up_file(&self) {
        let settings = self.settings;
        let local_policy = settings.shared.local_policy();
        if !local_policy.is_file_behind {
            return;
        }
        let Some(path) = settings.policy_path() else { return };
        let is_settings = settings.sources.lock().toml_path().is_some_and(|toml| toml == path);
        let written = policy::file::catch_up(&path, is_settings, &local_policy, &settings.config().policy);
        *settings.file_error.lock() = written.as_ref().err().cloned();
        let Ok((whole, file)) = written else { return };
        settings.shared.set(LocalPolicy { file, is_file_behind: false, ..LocalPolicy::clone(&local_policy) });
        settings.shared.save();
        settings.sources.lock().set_policy_file(whole);
        settings.store.save(&settings.sources());
    }
}

fn qos_digest(config: &Config) -> u32 {
    config.qos_policy.as_ref().map_or(0, |policy| policy.digest())
}

/// The configured timeout and retries of a MAD.
pub(crate) fn timing(config: &Config) -> Timing {
    Timing { timeout: config.manager.timeout, retries: config.manager.retries }
}
