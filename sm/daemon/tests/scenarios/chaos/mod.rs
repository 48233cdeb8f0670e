//! Seeded runs of everything that can go wrong, in any order.
//!
//! A new kind of fault changes what each seed means, so a bug that a seed finds gets a scripted test of its own.
//! `RSM_SEEDS=0..10000` runs other seeds than the usual few, and `RSM_SEEDS=417..418 RSM_LOG=1` replays one.

mod broken;
mod disk;
mod faults;
mod run;
mod tenants;
mod verdicts;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use allocation_counter::measure;
use mad_wire::Attribute;
use mad_wire::smp::{LftBlock, PKeyBlock};
use tokio::runtime::{Builder, Handle, Runtime};

use self::broken::Defect;
use self::run::{Run, Trial};
use crate::lab::wait;

/// For the simulator and up to three managers, each with its policy and its servers, on fabrics of up to 36 nodes.
const PEAK_BYTES: u64 = 5 << 19;
/// For their records of some hundred edits, and the copies that are on their way.
const RECORD_BYTES: u64 = 3 << 20;
/// Tables and queues keep the room of their worst moment, and stay below this however many faults there are.
const GROWTH_BYTES: i64 = 512 << 10;

/// The edits that took a key away and were acknowledged, in all runs that have passed.
static ACKNOWLEDGED: AtomicUsize = AtomicUsize::new(0);

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("RSM_SEEDS") else { return usual };
    let (first, end) = seeds.split_once("..").expect("RSM_SEEDS is like 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Runs the seeds until 20 have failed, and names each of those.
fn assert_all_pass(seeds: Range<u64>, test: impl Fn(u64) -> Result<(), String>) {
    let mut failed = Vec::new();
    for seed in seeds {
        if let Err(fault) = test(seed) {
            failed.push(format!("seed {seed}: {fault}"));
        }
        if failed.len() == 20 {
            break;
        }
    }
    assert!(failed.is_empty(), "{}", failed.join("\n"));
}

/// Routing shares the thread with the rest, because bytes are counted by thread.
fn on_one_thread(test: impl FnOnce(Runtime) -> Result<(), String> + Send) -> Result<(), String> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    pool.install(|| test(Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()))
}

/// Three rounds of faults, each followed by time to recover and a check. Then the fabric is repaired and checked again.
async fn three_rounds(trial: Trial) -> Result<(), String> {
    // The managers number their runs at random, and a replay needs the same numbers.
    fastrand::seed(trial.seed);
    let mut run = Run::new(trial);
    run.end_faults().await;
    run.check_whole().map_err(|fault| format!("at the start: {fault}"))?;
    run.check_multicast().await?;
    let lids = run.lids();
    let tasks = Handle::current().metrics().num_alive_tasks();
    for round in 0..3 {
        // Some edits are made while there is no fault, so that most runs have some that were acknowledged.
        if trial.edits {
            for _ in 0..3 {
                run.edit_tenants();
                wait(1.0).await;
            }
        }
        for _ in 0..run.random.usize(1..12) {
            run.inject_faults();
            wait([0.0, 0.002, 0.05, 1.0, 6.0][run.random.usize(..5)]).await;
        }
        run.end_faults().await;
        run.check().map_err(|fault| format!("after round {round}: {fault}"))?;
    }
    run.make_whole().await;
    run.check_whole().map_err(|fault| format!("at the end: {fault}"))?;
    run.check_multicast().await?;
    ACKNOWLEDGED.fetch_add(run.tenants.as_ref().map_or(0, |it| it.acknowledged()), Ordering::Relaxed);
    // A few come and go with the master's background tasks.
    if Handle::current().metrics().num_alive_tasks() > tasks + 4 {
        return Err("tasks have piled up".into());
    }
    if run.lids() == lids { Ok(()) } else { Err("a LID has changed".into()) }
}

/// One seed's run, within a bound on the heap.
fn soak(trial: Trial) -> Result<(), String> {
    on_one_thread(|runtime| {
        let mut outcome = Ok(());
        let peak = measure(|| outcome = runtime.block_on(three_rounds(trial))).bytes_max;
        outcome?;
        let limit = if trial.edits { PEAK_BYTES + RECORD_BYTES } else { PEAK_BYTES };
        if peak > limit { Err(format!("it took {peak} bytes")) } else { Ok(()) }
    })
}

/// Checks that 2,000 faults do not make the heap grow. No manager is killed, because that would free what it had
/// leaked.
fn soak_for_leaks(trial: Trial) -> Result<(), String> {
    on_one_thread(|runtime| {
        let mut run = runtime.block_on(async { Run::new(Trial { kills: false, ..trial }) });
        let many_faults = async |run: &mut Run| {
            for _ in 0..250 {
                run.inject_faults();
                wait([0.002, 0.05, 0.5][run.random.usize(..3)]).await;
            }
            run.make_whole().await;
            run.bytes_of_records()
        };
        runtime.block_on(run.end_faults());
        let before = runtime.block_on(many_faults(&mut run));
        let mut after = 0;
        let heap = measure(|| {
            for _ in 1..8 {
                after = runtime.block_on(many_faults(&mut run));
            }
        });
        let grown = heap.bytes_current - (after - before);
        let _inside = runtime.enter();
        let verdict = run.check_whole();
        drop(run);
        verdict.and(if grown > GROWTH_BYTES { Err(format!("it grew by {grown} bytes")) } else { Ok(()) })
    })
}

#[test]
fn whatever_happens_one_master_ends_with_a_sound_fabric() {
    assert_all_pass(seeds(0..8), |seed| soak(Trial::of(seed)));
}

#[test]
fn no_port_ever_gets_back_a_key_that_an_acknowledged_edit_took() {
    let seeds = seeds(1..4);
    assert_all_pass(seeds.clone(), |seed| soak(Trial { edits: true, ..Trial::of(seed) }));
    let acknowledged = ACKNOWLEDGED.load(Ordering::Relaxed);
    println!("{acknowledged} edits were acknowledged");
    assert!(acknowledged >= seeds.count());
}

#[test]
fn the_check_of_tenants_catches_a_manager_that_forgets_its_edits() {
    let forgetful = |seed| Trial { edits: true, defect: Some(Defect::Forgets), ..Trial::of(seed) };
    let is_caught = |seed| soak(forgetful(seed)).is_err_and(|fault| fault.contains("which an acknowledged edit took"));
    assert!((0..100).any(is_caught));
}

#[test]
fn however_long_it_goes_on_memory_does_not_grow() {
    assert_all_pass(seeds(0..2), |seed| soak_for_leaks(Trial::of(seed)));
}

#[test]
fn the_checks_catch_a_manager_that_is_broken_on_purpose() {
    let broken = |seed, defect| Trial { defect: Some(defect), ..Trial::of(seed) };
    assert!(soak(broken(0, Defect::LiesAbout(LftBlock::ID))).is_err());
    let fault = soak(broken(0, Defect::LiesAbout(PKeyBlock::ID))).unwrap_err();
    assert!(fault.contains("holds [0xffff], not [0x8002, 0xffff]"), "{fault}");
    let fault = soak_for_leaks(broken(0, Defect::Leaks)).unwrap_err();
    assert!(fault.contains("it grew by"), "{fault}");
    let is_renumbered = |seed| soak(broken(seed, Defect::Forgets)) == Err("a LID has changed".into());
    assert!((0..100).step_by(2).any(is_renumbered));
}
