//! A manager's disk, which outlives its processes, lags behind them, fills up, and can see one killed at any write.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use mad_io::Client;
use mad_wire::Key;
use parking_lot::Mutex;
use serde_json::Value;
use sm_daemon::{Disk, Store};

#[derive(Default)]
pub struct Platter {
    files: BTreeMap<String, Vec<u8>>,
    pub is_full: bool,
    /// Killed at this step from now. Each write has two: before it lands, and after.
    pub victim: Option<(u32, Client)>,
    /// Only the latest process can write, and not once it is killed.
    process: u32,
}

impl Platter {
    pub fn make_sound(&mut self) {
        self.is_full = false;
        self.victim = None;
    }

    pub fn has_m_key(&self, key: Key) -> bool {
        let saved = self.files.get("m-keys.json").map(|bytes| serde_json::from_slice::<Value>(bytes).unwrap());
        saved.is_some_and(|saved| saved["data"].as_array().unwrap().contains(&key.0.into()))
    }

    fn step(&mut self) {
        match self.victim.take() {
            Some((0, client)) => {
                client.close();
                self.process += 1;
            }
            victim => self.victim = victim.map(|(left, client)| (left - 1, client)),
        }
    }
}

struct Mount(Arc<Mutex<Platter>>, u32);

/// The store of a new process, which knows only what reached the disk.
pub fn mount(platter: &Arc<Mutex<Platter>>) -> Store {
    let mut state = platter.lock();
    state.process += 1;
    state.victim = None;
    Store::on(Arc::new(Mount(platter.clone(), state.process)))
}

impl Disk for Mount {
    fn name(&self) -> String {
        "platter".into()
    }

    fn read(&self, file: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.lock().files.get(file).cloned())
    }

    fn write(&self, file: &str, bytes: &[u8]) -> io::Result<()> {
        let mut platter = self.0.lock();
        platter.step();
        if platter.is_full || platter.process != self.1 {
            return Err(io::ErrorKind::StorageFull.into());
        }
        platter.files.insert(file.into(), bytes.into());
        platter.step();
        Ok(())
    }

    fn set_aside(&self, file: &str) -> io::Result<String> {
        panic!("a manager cannot read the {file} that a manager wrote");
    }
}
