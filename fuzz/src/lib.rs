//! Fuzz targets for all that rsm reads. Each parses its input, and then uses the result as the programs do.
//!
//! `fuzz/run` gives them to libFuzzer. `cargo test` runs them on their seeds, on some mutants of those, and on every
//! input in `fuzz/crashes`. Any other build leaves this crate empty.

#![cfg(any(test, feature = "libfuzzer"))]

mod capture;
mod config;
mod control;
mod fabric_files;
mod history;
mod lab;
mod mutation;
mod packet_list;
mod packets;
mod plans;
mod qos;
mod registers;
mod reports;
mod sa;
mod state;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

pub use mutation::mutate_json;
use rsm_text::{Diagnostic, Source};

/// `None` if the input was refused. A fault is a panic.
type Used = Option<()>;
type Inputs = Vec<Vec<u8>>;

/// One kind of input, and the code that is tried on it.
pub struct FuzzTarget {
    pub name: &'static str,
    pub run: fn(&[u8]) -> Used,
    /// Sound inputs to start from.
    pub seeds: fn() -> Inputs,
}

pub const TARGETS: &[FuzzTarget] = &[
    FuzzTarget { name: "mads", run: packets::unasked, seeds: packets::unasked_seeds },
    FuzzTarget { name: "replies", run: packets::replies, seeds: packets::reply_seeds },
    FuzzTarget { name: "registers", run: registers::replies, seeds: registers::seeds },
    FuzzTarget { name: "sa", run: sa::requests, seeds: sa::seeds },
    FuzzTarget { name: "sync", run: state::synced, seeds: state::sync_seeds },
    FuzzTarget { name: "state", run: state::saved, seeds: state::seeds },
    FuzzTarget { name: "history", run: history::changed, seeds: history::seeds },
    FuzzTarget { name: "last_good", run: config::last_good, seeds: config::last_good_seeds },
    FuzzTarget { name: "settings", run: config::settings, seeds: config::settings_seeds },
    FuzzTarget { name: "configured", run: config::configured, seeds: config::settings_seeds },
    FuzzTarget { name: "partitions", run: config::partitions, seeds: config::partition_seeds },
    FuzzTarget { name: "edits", run: config::edits, seeds: config::partition_seeds },
    FuzzTarget { name: "qos_policy", run: qos::policy, seeds: qos::policy_seeds },
    FuzzTarget { name: "prefix_routes", run: qos::prefix_routes, seeds: qos::route_seeds },
    FuzzTarget { name: "topology", run: fabric_files::topology, seeds: fabric_files::topology_seeds },
    FuzzTarget { name: "capture", run: capture::twin, seeds: capture::seeds },
    FuzzTarget { name: "tables", run: fabric_files::tables, seeds: fabric_files::table_seeds },
    FuzzTarget { name: "guids", run: fabric_files::guids, seeds: fabric_files::guid_seeds },
    FuzzTarget { name: "hosts", run: control::hosts, seeds: control::host_seeds },
    FuzzTarget { name: "control", run: control::requests, seeds: control::seeds },
    FuzzTarget { name: "doctor", run: reports::doctor, seeds: reports::doctor_seeds },
    FuzzTarget { name: "cabling", run: plans::plan, seeds: plans::seeds },
    FuzzTarget { name: "perf_results", run: rsm_perf::fuzz::results, seeds: reports::perf_seeds },
    FuzzTarget { name: "perf_handshake", run: rsm_perf::fuzz::handshake, seeds: rsm_perf::fuzz::handshakes },
];

pub fn target(name: &str) -> Option<&'static FuzzTarget> {
    TARGETS.iter().find(|target| target.name == name)
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn sample(path: &str) -> Vec<u8> {
    fs::read(in_repository(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

fn files_in(folder: &str) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(in_repository(folder)).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    files
}

fn text(input: &[u8]) -> Option<Source> {
    Source::decode(Path::new("input"), input).ok()
}

/// A refusal has to say something, and must not drive the terminal.
fn show(diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics.iter().take(3) {
        let shown = format!("{diagnostic}{}", diagnostic.brief());
        assert!(!diagnostic.message.is_empty() && !shown.contains(['\x1b', '\r', '\x07']), "{shown:?}");
    }
}

/// The value, if the input was not refused. A refusal is checked as by [`show`].
fn accepted<T>(result: Result<T, Vec<Diagnostic>>) -> Option<T> {
    let refused = |errors: &Vec<Diagnostic>| {
        assert_eq!(errors[0].severity, rsm_text::Severity::Error);
        show(errors);
    };
    result.inspect_err(refused).ok()
}
