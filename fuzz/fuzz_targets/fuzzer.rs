//! libFuzzer on the target that `RSM_FUZZ_TARGET` names. One program serves them all, since each would link all of rsm.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, process};

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use rsm_fuzz::{FuzzTarget, TARGETS, mutate_json};

/// With no name, it lists them.
static TARGET: LazyLock<&FuzzTarget> = LazyLock::new(|| {
    let name = env::var("RSM_FUZZ_TARGET").unwrap_or_default();
    rsm_fuzz::target(&name).unwrap_or_else(|| {
        for target in TARGETS {
            println!("{}", target.name);
        }
        process::exit(if name.is_empty() { 0 } else { 2 })
    })
});

/// Writes the seeds in the folder that `RSM_FUZZ_SEEDS` names.
fn sow() {
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        if let Some(folder) = env::var_os("RSM_FUZZ_SEEDS") {
            fs::write(Path::new(&folder).join(format!("seed-{number}")), seed).unwrap();
        }
    }
}

fn mutate_bytes(bytes: &mut Vec<u8>) {
    let size = bytes.len();
    let room = bytes.len() + 32;
    bytes.resize(room, 0);
    let size = fuzzer_mutate(bytes, size, room);
    bytes.truncate(size);
}

fuzz_target!(init: sow(), |input: &[u8]| {
    (TARGET.run)(input);
});

fuzz_mutator!(|input: &mut [u8], size: usize, room: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let as_json = (random.u8(..8) > 0).then(|| mutate_json(&input[..size], &mut random, mutate_bytes)).flatten();
    match as_json.filter(|mutant| mutant.len() <= room) {
        Some(mutant) => {
            input[..mutant.len()].copy_from_slice(&mutant);
            mutant.len()
        }
        None => fuzzer_mutate(input, size, room),
    }
});
