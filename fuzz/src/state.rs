//! A manager's state, from its own folder and from the master. Whatever it says, the subnet has to come up.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use mad_wire::smp::SmState;
use mad_wire::{Address, Class, Packet, Status};
use parking_lot::Mutex;
use sm_api::{PortAction, Request};
use sm_config::Config;
use sm_daemon::{Command, Disk, Store};

use crate::lab::{Manager, ring, simulate, wait};
use crate::{Inputs, Used};

/// An input has a line for each. The copy that a standby gets begins with the first three.
const FILES: [&str; 8] = [
    "lids.json",
    "routing.json",
    "registry.json",
    "counters.json",
    "m-keys.json",
    "servers.json",
    "cabling.json",
    "missing.json",
];

#[derive(Default)]
struct Memory(Mutex<BTreeMap<String, Vec<u8>>>);

impl Disk for Memory {
    fn name(&self) -> String {
        "memory".into()
    }

    fn read(&self, file: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.lock().get(file).cloned())
    }

    fn write(&self, file: &str, bytes: &[u8]) -> io::Result<()> {
        self.0.lock().insert(file.into(), bytes.into());
        Ok(())
    }

    fn set_aside(&self, file: &str) -> io::Result<String> {
        self.0.lock().remove(file);
        Ok("nothing".into())
    }
}

fn lines(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split(|&byte| byte == b'\n')
}

pub fn saved(input: &[u8]) -> Used {
    let files = FILES.into_iter().zip(lines(input)).map(|(file, line)| (file.into(), line.into()));
    let disk = Arc::new(Memory(Mutex::new(files.collect())));
    simulate(async {
        let sim = ring();
        let manager = Manager::start(&sim, Config::default(), Store::on(disk.clone()));
        wait(1.0).await;
        let _ = manager.ask(Request::Poll { name: None, since: Default::default() }).await;
        manager.assert_alive().await;
        manager.assert_sound(&sim);
    });
    // A file that was refused has been set aside.
    (disk.0.lock().len() == FILES.len()).then_some(())
}

/// What a master saves that has a drained cable, errors, and one of everything in its registry.
pub fn seeds() -> Inputs {
    let disk = Arc::new(Memory::default());
    simulate(async {
        let sim = ring();
        let manager = Manager::start(&sim, Config::default(), Store::on(disk.clone()));
        wait(1.0).await;
        let (host, mut stories) = crate::sa::stories(&manager.daemon.snapshot());
        for mad in stories.swap_remove(0) {
            manager.receive(Packet { address: Address::gsi(host), mad });
        }
        sim.add_errors(sim.port("sw001/2").unwrap(), simfabric::Counter::SymbolErrors, 60_000);
        manager.ask(Request::Port { port: "sw000/2".into(), action: PortAction::Drain, force: true }).await.unwrap();
        wait(70.0).await;
        let _ = manager.daemon.command(Command::Stop).await;
        wait(1.0).await;
        manager.daemon.store.flush().unwrap();
    });
    disk.write("m-keys.json", crate::sample("sm/daemon/tests/state-v1/m-keys.json").trim_ascii()).unwrap();
    disk.write("servers.json", crate::sample("sm/daemon/tests/state-v1/servers.json").trim_ascii()).unwrap();
    vec![FILES.map(|file| disk.read(file).unwrap().expect(file)).join(&b'\n')]
}

/// Puts a piece of `state` in each of the master's replies, after the key, the version and the length.
fn replace_piece(state: &[u8], Packet { mad, .. }: &mut Packet) {
    if mad.class() == Class::Vendor && mad.method().is_response() {
        let piece = state.chunks(160).nth(mad.modifier() as usize).unwrap_or_default();
        // The master refuses a piece past the end of its own state.
        mad.put(32, 16, Status::OK.0);
        mad.data_mut()[16..20].copy_from_slice(&(state.len() as u32).to_be_bytes());
        mad.data_mut()[24..][..piece.len()].copy_from_slice(piece);
    }
}

pub fn synced(input: &[u8]) -> Used {
    let state = input.to_vec();
    let disk = Arc::new(Memory::default());
    simulate(async {
        let sim = ring();
        let mut config = Config::default();
        config.manager.priority = 1;
        let master = Manager::start(&sim, config, Store::default());
        wait(0.1).await;
        let port = sim.attach(Some("node00001"), None).unwrap();
        let store = Store::on(disk.clone());
        let standby =
            Manager::with_forgery(port, Config::default(), store, move |packet| replace_piece(&state, packet));
        wait(0.6).await;
        standby.daemon.store.flush().unwrap();
        let saved_lids = disk.read(FILES[0]).unwrap()?;
        if Some(&saved_lids[..]) != lines(input).next() {
            // The standby has refused the copy.
            return None;
        }
        drop(master);
        wait(3.0).await;
        assert_eq!(standby.daemon.state(), SmState::Master);
        standby.assert_alive().await;
        standby.assert_sound(&sim);
        Some(())
    })
}

pub fn sync_seeds() -> Inputs {
    seeds().iter().map(|state| lines(state).take(3).collect::<Vec<_>>().join(&b'\n')).collect()
}
