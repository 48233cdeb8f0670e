use fastrand::Rng;

use super::*;

const SCRAPS: &str = "; : , = # \n \t \u{a0} é \u{feff} \" ' [ ] { } . / - 0 0x 9 ffffffffffffffff 1e99 ALL SELF mgid= \
                      ff12:401b::1 indx0 ipoib s full (null) [[partition]] [[partition.group]] \\u0000";

/// Names the input if it causes a panic.
fn run(target: &FuzzTarget, input: &[u8]) -> Used {
    let run = target.run;
    std::panic::catch_unwind(|| run(input)).unwrap_or_else(|_| panic!("{} on {}", target.name, input.escape_ascii()))
}

#[test]
fn every_seed_gets_past_the_parser() {
    for target in TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty());
        for seed in seeds {
            assert!(run(target, &seed).is_some(), "{} refuses {}", target.name, seed.escape_ascii());
        }
    }
}

/// A file's name starts with its target's and a dash.
#[test]
fn every_crash_that_was_found_is_fixed() {
    for path in files_in("fuzz/crashes") {
        let name = path.file_name().unwrap().to_str().unwrap().split('-').next().unwrap();
        run(target(name).unwrap(), &fs::read(&path).unwrap());
    }
}

fn scramble(bytes: &mut Vec<u8>, random: &mut Rng) {
    for _ in 0..random.usize(1..4) {
        let mut span = |most| {
            let start = random.usize(0..=bytes.len());
            start..bytes.len().min(start + random.usize(0..most))
        };
        let cut = span(4);
        let copied = bytes[span(40)].to_vec();
        let scrap = random.choice(Vec::from_iter(SCRAPS.split(' '))).unwrap().into();
        let (place, new) = match random.u8(0..8) {
            0 => (cut.start..bytes.len(), Vec::new()),
            1 => (cut, Vec::new()),
            2 => (cut.start..cut.start, copied),
            3..=5 => (cut.start..cut.start, scrap),
            _ => (cut, scrap),
        };
        bytes.splice(place, new);
    }
}

/// How many of some seeded mutants get past the parser.
fn survivors(name: &str, mutants: usize) -> usize {
    let target = target(name).unwrap();
    let mut random = Rng::with_seed(5);
    let seeds = (target.seeds)().into_iter().cycle().take(mutants);
    let mutants = seeds.map(|mut seed| {
        let mut inner = random.fork();
        mutate_json(&seed, &mut random, |text| scramble(text, &mut inner)).unwrap_or_else(|| {
            scramble(&mut seed, &mut random);
            seed
        })
    });
    mutants.filter_map(|mutant| run(target, &mutant)).count()
}

#[test]
fn mutants_of_partitions_are_refused_or_sound() {
    assert!(survivors("partitions", 6000) > 500);
}

#[test]
fn mutants_of_partitions_are_refused_or_edited() {
    assert!(survivors("edits", 4000) > 300);
}

#[test]
fn mutants_of_other_files_are_refused_or_sound() {
    assert!(survivors("settings", 500) > 40);
    assert!(survivors("guids", 1000) > 100);
    assert!(survivors("last_good", 300) > 50);
}

#[test]
fn mutants_of_qos_policies_and_prefix_routes_are_refused_or_sound() {
    assert!(survivors("qos_policy", 3000) > 100);
    assert!(survivors("prefix_routes", 500) > 100);
}

#[test]
fn mutants_of_captures_are_refused_or_make_a_twin() {
    assert!(survivors("capture", 400) > 10);
}
