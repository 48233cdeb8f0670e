//! The history's database. Whatever it holds, the manager goes on, and goes on recording.

use std::time::Duration;

use sm_api::{EventFilter, Request, Scope};
use sm_config::Config;
use sm_daemon::Store;
use sm_daemon::history::Place;

use crate::lab::{Manager, ring, simulate, wait};
use crate::{Inputs, Used};

/// The least database is far larger than a good input, so the input changes the sample: each four bytes are a place in
/// it and the byte to put there.
pub fn changed(input: &[u8]) -> Used {
    let mut database = crate::sample("sm/daemon/tests/state-v1/history.sqlite");
    // Most of each page is empty.
    let places: Vec<usize> =
        (0..database.len()).filter(|&at| database[at..].iter().take(4).any(|&it| it != 0)).collect();
    for &[high, middle, low, byte] in input.as_chunks().0 {
        database[places[u32::from_be_bytes([0, high, middle, low]) as usize % places.len()]] = byte;
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("history.sqlite"), database).unwrap();
    simulate(async {
        let sim = ring();
        let mut config = Config::default();
        config.history.keep = Duration::from_secs(3650 * 86_400);
        let manager = Manager::start(&sim, config, Store::default());
        manager.daemon.history.keep_in(Place::in_folder(folder.path()));
        wait(5.0).await;
        for node in [None, Some("leaf01".into())] {
            let _ = manager.ask(Request::Timeline(Scope { node, ..Scope::default() })).await;
        }
        let filter = EventFilter { kinds: vec!["subnet_up".into()], last: 100, ..EventFilter::default() };
        assert!(manager.daemon.answer(Request::FindEvents(filter)).await.unwrap().get().contains("SUBNET UP"));
        manager.assert_alive().await;
    });
    (!folder.path().join("history.sqlite.damaged").exists()).then_some(())
}

/// Each writes the first byte of the file as it is.
pub fn seeds() -> Inputs {
    vec![[0, 0, 0, b'S'].repeat(4)]
}
