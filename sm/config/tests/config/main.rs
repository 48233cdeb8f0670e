//! The configuration crate, through its public interface.

mod devices;
mod editing;
mod encodings;
mod launcher;
mod limits;
mod loading;
mod merging;
mod opensm_conf;
mod partitions;
mod provisioning;
mod qos_policy;
mod rsm_toml;
mod sa_settings;
mod tolerance;
mod tuning;
mod verdict;

use std::fs;
use std::path::{Path, PathBuf};

use clap::Parser;
use mad_wire::{Guid, PKey};
use rsm_text::{Diagnostic, Source};
use sm_config::{Flags, Loaded, Partition, Policy, Search, load, parse_policy};

#[derive(Parser)]
struct Rsm {
    #[command(flatten)]
    flags: Flags,
}

fn try_flags(line: &str) -> Result<Flags, clap::Error> {
    Rsm::try_parse_from(["rsm"].into_iter().chain(line.split_whitespace())).map(|rsm| rsm.flags)
}

/// A scratch `/etc`. In flags and files, `@` stands for its path.
struct Site(tempfile::TempDir);

impl Site {
    fn with(files: &[(&str, &str)]) -> Site {
        let site = Site(tempfile::tempdir().unwrap());
        for (name, text) in files {
            site.write(name, text);
        }
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn expand(&self, text: &str) -> String {
        text.replace('@', self.0.path().to_str().unwrap())
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, self.expand(text)).unwrap();
        path
    }

    fn flags(&self, line: &str) -> Flags {
        try_flags(&self.expand(line)).unwrap()
    }

    fn load(&self, flags: &str) -> Result<Loaded, Vec<Diagnostic>> {
        load(&self.flags(flags), &Search { system: Some(self.0.path().into()), ..Search::default() })
    }

    fn reload(&self, flags: &str, last: &Loaded) -> Result<Loaded, Vec<Diagnostic>> {
        let system = Some(self.0.path().into());
        let previous = Some(last.sources.clone());
        load(&self.flags(flags), &Search { system, in_use: last.sources.paths(), previous })
    }
}

/// Loads a configuration file of either format.
fn configure(text: &str) -> Result<Loaded, Vec<Diagnostic>> {
    Site::with(&[("conf", text)]).load("-F @/conf")
}

fn parse(text: &str) -> Result<(Policy, Vec<Diagnostic>), Vec<Diagnostic>> {
    parse_policy(&Source::new("file", text), &Policy::default())
}

fn policy(text: &str) -> Policy {
    parse(text).unwrap_or_else(|errors| panic!("{}\nin\n{text}", shown(&errors))).0
}

fn partition(policy: &Policy, pkey: u16) -> &Partition {
    policy.partitions.iter().find(|partition| partition.pkey == PKey(pkey)).unwrap()
}

fn shown(diagnostics: &[Diagnostic]) -> String {
    diagnostics.iter().map(|diagnostic| format!("{diagnostic}\n")).collect()
}

#[track_caller]
fn assert_says(diagnostics: &[Diagnostic], words: &str) {
    assert!(shown(diagnostics).contains(words), "no {words:?} in:\n{}", shown(diagnostics));
}

/// The `.conf` files in a folder under `data`.
fn samples(folder: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(folder)).unwrap();
    let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    files.retain(|path| path.extension().unwrap() == "conf");
    files.sort();
    assert!(!files.is_empty());
    files
}

fn read(path: &Path) -> Source {
    Source::read(path, 1 << 20).unwrap()
}

/// A file of a third party, which is not part of this repository.
fn shared(name: &str) -> Source {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let path = std::env::var_os("RSM_SHARED").map_or_else(beside, PathBuf::from).join("data").join(name);
    read(&path)
}

fn host(number: u64) -> Guid {
    Guid(0x0002_c903_0000_0000 + number)
}

const EIGHTEEN_PORTS: &str = include_str!("../../../../configs/18-port-switch.toml");
