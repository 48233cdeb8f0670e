//! A manager's disk, which outlives its processes, lags behind them, fills up, and can see one killed at any write.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use mad_io::Client;
use mad_wire::Key;
use parking_lot::Mutex;
use serde_json::Value;
use sm_daemon::{Disk, Store};

/// What a disk holds, and its faults.
#[derive(Default)]
pub struct DiskState {
    files: BTreeMap<String, Vec<u8>>,
    pub is_full: bool,
    /// The manager to kill, and after how many steps. Each write has two steps: one before it lands, and one after.
    pub kill_after: Option<(u32, Client)>,
    /// Only the latest process can write, and not once it is killed.
    process: u32,
}

impl DiskState {
    pub fn make_sound(&mut self) {
        self.is_full = false;
        self.kill_after = None;
    }

    pub fn has_m_key(&self, key: Key) -> bool {
        let saved = self.files.get("m-keys.json").map(|bytes| serde_json::from_slice::<Value>(bytes).unwrap());
        saved.is_some_and(|saved| saved["data"].as_array().unwrap().contains(&key.0.into()))
    }

    fn step(&mut self) {
        match self.kill_after.take() {
            Some((0, client)) => {
                client.close();
                self.process += 1;
            }
            Some((left, client)) => self.kill_after = Some((left - 1, client)),
            None => {}
        }
    }
}

/// A disk as one process sees it.
struct Mount {
    disk: Arc<Mutex<DiskState>>,
    process: u32,
}

/// The store of a new process, which knows only what reached the disk.
pub fn mount(disk: &Arc<Mutex<DiskState>>) -> Store {
    let mut state = disk.lock();
    state.process += 1;
    state.kill_after = None;
    Store::on(Arc::new(Mount { disk: disk.clone(), process: state.process }))
}

impl Disk for Mount {
    fn name(&self) -> String {
        "disk".into()
    }

    fn read(&self, file: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(self.disk.lock().files.get(file).cloned())
    }

    fn write(&self, file: &str, bytes: &[u8]) -> io::Result<()> {
        let mut disk = self.disk.lock();
        disk.step();
        if disk.is_full || disk.process != self.process {
            return Err(io::ErrorKind::StorageFull.into());
        }
        disk.files.insert(file.into(), bytes.into());
        disk.step();
        Ok(())
    }

    fn set_aside(&self, file: &str) -> io::Result<String> {
        panic!("a manager cannot read the {file} that a manager wrote");
    }
}
