//! Seeded mutations of good files: nothing panics, and what is accepted is sound.

use std::collections::HashSet;

use fastrand::Rng;
use sm_config::edit::{self, NewPartition};
use sm_config::{Member, Membership, Sources, import_opensm, load_saved, parse_guid2lid, parse_guid2mkey, sample};

use super::*;

const SCRAPS: &str = "; : , = # \n \t \u{a0} é \u{feff} \" ' [ ] { } . / - 0 0x 9 ffffffffffffffff 1e99 ALL SELF mgid= \
                      ff12:401b::1 indx0 ipoib s full (null) [[partition]] [[partition.group]] \\u0000";

/// `RSM_FUZZ` multiplies the rounds.
fn mutants(seeds: &[String], rounds: usize) -> impl Iterator<Item = Source> {
    let factor = std::env::var("RSM_FUZZ").map_or(1, |factor| factor.parse().unwrap());
    let (mut rng, scraps) = (Rng::with_seed(5), Vec::from_iter(SCRAPS.split(' ')));
    (0..rounds * factor).map(move |round| {
        let mut text = seeds[round % seeds.len()].clone();
        for _ in 0..rng.usize(1..4) {
            let mut span = |most| {
                let start = rng.usize(0..=text.len());
                text.floor_char_boundary(start)..text.floor_char_boundary(start + rng.usize(0..most))
            };
            let (cut, copied) = (span(4), text[span(40)].to_owned());
            match rng.u8(0..8) {
                0 => text.truncate(cut.start),
                1 => text.replace_range(cut, ""),
                2 => text.insert_str(cut.start, &copied),
                3..=5 => text.insert_str(cut.start, scraps[rng.usize(..scraps.len())]),
                _ => text.replace_range(cut, scraps[rng.usize(..scraps.len())]),
            }
        }
        Source::new("mutant", &text)
    })
}

fn policy_seeds() -> Vec<String> {
    let toml = "[[partition]]\nname = 'compute'\npkey = 1\nindex0 = true\nlimited = ['0x1', # one\n  '0x2']\n\
                full = [\n  'leaf/1-4,9',\n]\n[[partition.group]]\nmgid = 'ff12::1'\nrate = 2.5\n";
    let conf = "compute=1:0x1,\n 0x2 # two\n;b=2:0x1;\ncompute:\n 0x3,\n 0x1;";
    let files = samples("accept").into_iter().map(|path| read(&path).text);
    files.chain([EIGHTEEN_PORTS, toml, toml, toml, conf, conf].map(String::from)).collect()
}

#[test]
fn policies() {
    let mut accepted = 0;
    for source in mutants(&policy_seeds(), 6000) {
        let policy = match parse_policy(&source, &Policy::default()) {
            Ok((policy, _)) => policy,
            Err(errors) => {
                assert!(shown(&errors).starts_with("error"));
                continue;
            }
        };
        let pkeys: HashSet<_> = policy.partitions.iter().map(|partition| partition.pkey).collect();
        assert!(pkeys.len() == policy.partitions.len() && pkeys.contains(&PKey::DEFAULT), "{}", source.text);
        assert!(pkeys.iter().all(|pkey| pkey.is_valid() && !pkey.is_full()), "{}", source.text);
        let reversed = Policy { partitions: policy.partitions.iter().rev().cloned().collect(), ..policy };
        assert_eq!(reversed.digest(), policy.digest());
        accepted += 1;
    }
    assert!(accepted > 500);
}

#[test]
fn edits() {
    let (members, mut edited) = ([(Guid(1), "one".to_owned())], 0);
    for source in mutants(&policy_seeds(), 4000) {
        let add = |source: &Source| edit::add(source, "compute", &members, Membership::Full, &NewPartition::default());
        let removed = edit::remove(&source, "compute", None);
        let Ok((before, _)) = parse_policy(&source, &Policy::default()) else { continue };
        assert!(removed.iter().all(|text| policy(text).partitions.iter().all(|left| left.name != "compute")));
        let added = match add(&source) {
            Ok(text) => Source::new("added", &text),
            Err(error) => {
                let reasons = ["both claim", "more than one"];
                assert!(reasons.iter().any(|why| error.message.contains(why)), "{error}\nin\n{}", source.text);
                continue;
            }
        };
        assert_eq!(add(&added).unwrap(), added.text);
        let after = policy(&added.text);
        for old in &before.partitions {
            let others =
                |p: &Partition| Vec::from_iter(p.members.clone().into_iter().filter(|m| m.0 != Member::Port(Guid(1))));
            let new = partition(&after, old.pkey.0);
            assert_eq!((others(old), &old.groups), (others(new), &new.groups), "{}", source.text);
        }
        edited += 1;
    }
    assert!(edited > 300);
}

/// The saved copy of one file, which lets a load go without the disk.
fn saved(role: &str, source: &Source) -> Sources {
    let copy = serde_json::json!({ "files": { role: { "path": "mutant", "text": source.text } }, "pkeys": {} });
    serde_json::from_value(copy).unwrap()
}

#[test]
fn settings_and_their_import() {
    let conf = "guid 0x1\nm_key_lease_period 5\nsweep_interval 3\nrouting_engine updn,nue\nqos TRUE\nqos_sl2vl 0,1\n\
                qos_ca_vlarb_low 0:4\nmax_op_vls 2\nsubnet_prefix 0xfe80000000000001\nfdr10 1\npacket_life_time 0x13\n";
    let settings =
        sample().lines().filter_map(|line| line.strip_prefix('#').filter(|_| line.contains(" = ")).or(Some(line)));
    let toml = settings.filter(|line| !line.starts_with([' ', '#'])).collect::<Vec<_>>().join("\n");
    let mut imported = 0;
    for source in mutants(&[conf.into(), toml], 500) {
        let load = |source: &Source| load_saved(&Flags::default(), &saved("settings", source)).map(|l| l.config);
        if let (Ok(config), Ok((text, _))) = (load(&source), import_opensm(&source))
            && !text.contains("_key =")
        {
            assert_eq!(load(&Source::new("imported", &text)), Ok(config), "{}", source.text);
            imported += 1;
        }
    }
    assert!(imported > 40);
}

#[test]
fn files_of_guids() {
    let seeds = ["0x1 0x0004 0x0007\n\n0x2 0x0008 0x0008\n".into(), "# names\n0x1 \"one\"\n0x2 two # 2\n".into()];
    for source in mutants(&seeds, 2000) {
        assert!(parse_guid2lid(&source).0.values().all(|lid| lid.is_unicast()));
        assert!(!parse_guid2mkey(&source).0.contains_key(&Guid(0)));
        for loaded in
            ["roots", "node_names"].iter().flat_map(|role| load_saved(&Flags::default(), &saved(role, &source)))
        {
            assert!(
                !loaded.config.routing.roots.contains(&Guid(0))
                    && !loaded.config.node_names.values().any(String::is_empty)
            );
        }
    }
}
