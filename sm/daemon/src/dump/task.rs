//! Keeping the dump files up to date while this manager is master. It only watches what the others publish, so no disk
//! holds them up.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use mad_wire::Guid;
use parking_lot::Mutex;
use rsm_text::Severity;
use sm_api::DumpFile;
use sm_config::{Config, Dumps};
use sm_core::Snapshot;
use sm_core::health::{Finding, Kind};
use sm_routing::{Engine, Routing};
use tokio::time::{Instant, sleep, sleep_until};

use super::{gather, write_dump};
use crate::blocking::blocking;
use crate::events::{Event, Events};
use crate::multicast::MulticastStatus;
use crate::published::Published;
use crate::sa::SaStatus;
use crate::sender::Smps;

/// Changes come in bursts, and the first dump waits this long for the rest of one.
const BURST_WAIT: Duration = Duration::from_millis(50);
/// After a dump, the next waits so many times as long as that took. So dumps take a fifth of a core at most.
const REST: u32 = 4;
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// Where the files go.
#[derive(Clone, Debug)]
pub enum DumpFolder {
    /// The one that the configuration names, or else this one.
    ByDefault(PathBuf),
    /// This one, because the configuration's belongs to another manager.
    Only(PathBuf),
}

impl DumpFolder {
    /// Where the files go if nothing names a folder.
    pub const USUAL: &str = "/var/log";

    /// Whether anyone has said that the files are wanted. A manager that has no right to write the usual ones is sound.
    fn is_asked_for(&self, dumps: &Dumps) -> bool {
        let is_usual = matches!(self, DumpFolder::ByDefault(folder) if folder == Path::new(Self::USUAL));
        dumps.tables || dumps.folder.is_some() || !is_usual
    }
}

/// Why the dump files are behind, for as long as they are. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct DumpStatus(Arc<Mutex<Option<Finding>>>);

impl DumpStatus {
    /// Only a master has files to keep up to date.
    pub fn finding(&self, snapshot: &Snapshot) -> Option<Finding> {
        snapshot.plan.as_ref()?;
        self.0.lock().clone()
    }

    fn set(&self, trouble: Option<&str>, is_asked_for: bool) {
        *self.0.lock() = trouble.map(|trouble| Finding {
            kind: Kind::DumpFiles,
            severity: if is_asked_for { Severity::Warning } else { Severity::Note },
            message: format!("the dump files are not up to date: {trouble}"),
            action: "Scripts that read them see an old fabric. rsm tries again each minute, and on `rsmctl sweep`."
                .into(),
            ports: Vec::new(),
        });
    }
}

/// Which files have to be written again.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Due {
    Nothing,
    Multicast,
    Everything,
}

/// The task that writes the dump files after each sweep, each change of the routes and each write to the MFTs.
pub(crate) struct Dumper {
    pub folder: DumpFolder,
    /// The manager's own port.
    pub port: Guid,
    pub published: Published,
    pub smps: Smps,
    pub sa: SaStatus,
    pub multicast: MulticastStatus,
    pub events: Events,
    pub status: DumpStatus,
}

fn routing(snapshot: &Snapshot) -> Option<&Arc<Routing>> {
    snapshot.plan.as_ref()?.routing.as_ref()
}

fn are_routes_written(snapshot: &Snapshot) -> bool {
    let table = |guid| snapshot.plan.as_ref()?.table(guid);
    snapshot.fabric.switches().all(|(node, switch)| table(node.guid()).is_none_or(|table| switch.holds(table)))
}

/// The files that OpenSM would write with these settings.
fn files(config: &Config, engine: Option<Engine>, due: Due) -> Vec<DumpFile> {
    let is_written = |file: &DumpFile| match file {
        DumpFile::MulticastFdbs => config.dumps.tables,
        _ if due != Due::Everything => false,
        DumpFile::SubnetList => true,
        DumpFile::Lfts | DumpFile::Fdbs | DumpFile::SlToVl => config.dumps.tables,
        DumpFile::HostOrder => engine == Some(Engine::FatTree),
    };
    DumpFile::ALL.into_iter().filter(is_written).collect()
}

impl Dumper {
    pub async fn run(self) {
        let mut sweeps = self.published.watch_sweeps();
        let mut snapshots = self.published.watch_snapshot();
        let mut multicast = self.multicast.watch_writes();
        let mut dumped_routing = Weak::new();
        let mut rested_at = Instant::now();
        let mut trouble = None;
        loop {
            let mut due = tokio::select! {
                _ = sweeps.changed() => Due::Everything,
                _ = multicast.changed() => Due::Multicast,
                _ = snapshots.changed() => Due::Nothing,
                () = sleep(RETRY_AFTER), if trouble.is_some() => Due::Everything,
            };
            // A step of improvement brings other routes with no sweep.
            let has_new_routes = |snapshot: &Snapshot| {
                let shows_routes = snapshot.config.dumps.tables;
                routing(snapshot).is_some_and(|routing| {
                    Arc::as_ptr(routing) != dumped_routing.as_ptr()
                        && (shows_routes || routing.engine() == Engine::FatTree)
                })
            };
            if has_new_routes(&self.published.snapshot()) {
                due = Due::Everything;
            }
            if due == Due::Nothing {
                continue;
            }
            sleep_until(rested_at.max(Instant::now() + BURST_WAIT)).await;
            if sweeps.has_changed().unwrap_or(false) || has_new_routes(&self.published.snapshot()) {
                due = Due::Everything;
            }
            sweeps.mark_unchanged();
            multicast.mark_unchanged();
            let snapshot = snapshots.borrow_and_update().clone();
            // Only the master writes, and only once it has programmed the fabric.
            if snapshot.plan.is_none() || self.published.last_sweep().is_none() {
                continue;
            }
            if due == Due::Everything && are_routes_written(&snapshot) {
                dumped_routing = routing(&snapshot).map(Arc::downgrade).unwrap_or_default();
            }
            let is_asked_for = self.folder.is_asked_for(&snapshot.config.dumps);
            let began = Instant::now();
            let found = self.write(snapshot, due).await.err();
            rested_at = Instant::now() + began.elapsed() * REST;
            if found != trouble && (found.is_some() || due == Due::Everything) {
                self.events.record(Event::Dumps { trouble: found.clone() });
                trouble = found;
            }
            self.status.set(trouble.as_deref(), is_asked_for);
        }
    }

    /// For a manager that configures the subnet once, and has done so.
    pub async fn write_once(self) {
        if let Some(snapshot) = self.published.configured_once()
            && let Err(trouble) = self.write(snapshot, Due::Everything).await
        {
            self.events.record(Event::Dumps { trouble: Some(trouble) });
        }
    }

    async fn write(&self, snapshot: Arc<Snapshot>, due: Due) -> Result<(), String> {
        let config = snapshot.config.clone();
        let files = files(&config, routing(&snapshot).map(|routing| routing.engine()), due);
        if !config.dumps.enabled || files.is_empty() {
            return Ok(());
        }
        let folder = match &self.folder {
            DumpFolder::ByDefault(usual) => config.dumps.folder.as_ref().unwrap_or(usual).clone(),
            DumpFolder::Only(folder) => folder.clone(),
        };
        let dump = gather(&self.smps, &self.sa, snapshot, files).await;
        let gap = dump.gaps.first().cloned();
        let writer = self.port.to_string();
        let help = "Name a folder that rsm may write with --dump_files_dir, or set `enabled = false` under [dumps]";
        blocking(move || write_dump(&dump, &folder, &writer)).await.map_err(|error| format!("{error}. {help}"))?;
        gap.map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_usual_files_in_the_usual_folder_are_not_asked_for() {
        let usual = DumpFolder::ByDefault(DumpFolder::USUAL.into());
        let plain = Config::default().dumps;
        assert!(!usual.is_asked_for(&plain));
        assert!(usual.is_asked_for(&Dumps { tables: true, ..plain.clone() }));
        assert!(usual.is_asked_for(&Dumps { folder: Some("/srv".into()), ..plain.clone() }));
        assert!(DumpFolder::ByDefault("/srv".into()).is_asked_for(&plain));
    }
}
