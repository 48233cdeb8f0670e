//! Policies that were changed apart, exclusive partitions, and edits of a folded file.

use sm_config::edit::{self, Conflict, Folded, NewPartition, Precedence, Touched};
use sm_config::{Membership, PolicyText};

use super::*;

fn text(text: &str) -> PolicyText {
    PolicyText::read(&Source::new("file", text), &Policy::default()).unwrap().0
}

fn merge(base: &str, ours: &str, theirs: &str) -> (Policy, Vec<Conflict>) {
    let [by_us, by_them] = [ours, theirs].map(|side| Touched::by(&policy(base).differences(&policy(side))));
    let merged = edit::merge(&text(ours), &text(theirs), Precedence::Equal { ours: &by_us, theirs: &by_them }).unwrap();
    (merged.text.parse(&Policy::default()).unwrap(), merged.conflicts)
}

#[test]
fn each_kind_of_conflict_ends_with_the_narrower_side() {
    let table = |members: &str| format!("[[partition]]\nname = 'a'\npkey = 1\nfull = [{members}]\n");
    let [few, many, other, none] = ["'s/1-2'", "'s/1-4'", "'s/2-6'", ""].map(table);
    let with_port = table("'s/1-2', '0x7'");
    for (base, ours, theirs, result, conflicts) in [
        // Changes that do not meet.
        ("a=1:1,2;", "a=1:1;b=2:2;", "a=1:1,2,3;c=3:4;", "a=1:1,3;b=2:2;c=3:4;", 0),
        ("a=1:1;", "a=1,ipoib:1;", "a=1:1,2;", "a=1,ipoib:1,2;", 0),
        ("a:1;b:2;", "a:1,3;b:2;", "a:1;b:2;c:4;", "a=1:1,3;b=2:2;c=3:4;", 0),
        // One port, twice.
        ("a=1:1;b=2:;c=3:;", "a=1:;b=2:1;c=3:;", "a=1:;b=2:;c=3:1;", "a=1:;b=2:;c=3:;", 2),
        ("a=1:;", "a=1:1=full;", "a=1:1=limited;", "a=1:1=limited;", 1),
        // One partition, twice.
        ("a=1:1;b=2:;", "b=2:;", "a=1:1,2;b=2:;", "b=2:;", 1),
        ("a=1:;", "a=1:;x=2:1;", "a=1:;y=2:2;", "a=1:;x=2:1;", 1),
        ("a=1:;", "a=1:;x=2:1;", "a=1:;x=3:2;", "a=1:;x=2:1;", 1),
        ("a=1:1;", "new=1:3;", "a=1:1,2;", "new=1:3;", 1),
        ("a=1:1,2;", "a=1:ALL,1,2;", "a=1:1;", "a=1:1;", 1),
        (&few, &many, &with_port, &with_port, 1),
        (&few, &many, &other, &none, 1),
        // Sound apart, and not together.
        ("a=1:;b=2,exclusive:1;", "a=1,exclusive:;b=2,exclusive:1;", "a=1:1;b=2,exclusive:1;", "a=1:;b=2:1;", 2),
    ] {
        let (merged, found) = merge(base, ours, theirs);
        assert_eq!(
            (merged.digest(), found.len()),
            (policy(result).digest(), conflicts),
            "{ours} and {theirs}: {found:?}"
        );
    }
}

fn membership(policy: &Policy, name: &str, port: Guid) -> Option<Membership> {
    policy.partitions.iter().find(|partition| partition.name == name)?.named_ports().get(&port).copied()
}

fn random_edit(random: &mut fastrand::Rng, text: &str) -> (String, String) {
    let source = Source::new("file", text);
    let name = format!("p{}", random.u8(..8));
    let port = host(random.u64(1..7));
    let given = [Membership::Full, Membership::Limited][random.usize(..2)];
    let edited = match random.u8(..10) {
        0 => edit::remove(&source, &name, None),
        1 => edit::set_exclusive(&source, &name, random.bool()),
        2..6 => edit::remove(&source, &name, Some(&[port])),
        _ => edit::add(&source, &name, &[(port, "host".into())], given, &NewPartition::default()),
    };
    (edited.unwrap_or(source.text), name)
}

fn random_edits(random: &mut fastrand::Rng, text: &str, number: usize) -> String {
    (0..number).fold(text.into(), |text, _| random_edit(random, &text).0)
}

const STARTS: [&str; 2] =
    ["# Ours\nDefault=0x7fff : ALL ;\n", "[manager]\n[[partition]]\nname = 'Default'\npkey = 0x7fff\n"];

#[test]
fn a_merge_undoes_no_removal_invents_no_member_and_lets_no_strangers_meet() {
    for seed in 0..140 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let base = random_edits(random, STARTS[seed as usize % 2], 12);
        let [ours, theirs] = [(); 2].map(|()| random_edits(random, &base, 4));
        let (merged, conflicts) = merge(&base, &ours, &theirs);
        let policies = [&base, &ours, &theirs].map(|text| policy(text));
        for name in (0..8).map(|number| format!("p{number}")) {
            for port in (1..7).map(host) {
                let [before, our, their] = policies.each_ref().map(|policy| membership(policy, &name, port));
                let after = membership(&merged, &name, port);
                let story = || format!("seed {seed}: {port} in {name} of\n{base}\n{ours}\n{theirs}");
                assert!(
                    after.is_none() || [our, their].iter().any(|side| [after, Some(Membership::Full)].contains(side)),
                    "{}",
                    story()
                );
                assert!(before.is_none() || our.is_some() && their.is_some() || after.is_none(), "{}", story());
                assert!(!conflicts.is_empty() || after == if our == before { their } else { our }, "{}", story());
            }
        }
    }
}

#[test]
fn an_edit_of_a_folded_file_is_that_of_the_whole_one() {
    let mut hidden = 0;
    for seed in 0..60 {
        let whole = random_edits(&mut fastrand::Rng::with_seed(seed), STARTS[seed as usize % 2], 30);
        let (expected, name) = random_edit(&mut fastrand::Rng::with_seed(!seed), &whole);
        let source = Source::new("file", &whole);
        let folded = Folded::around(&source, &[&name]).unwrap();
        let (short, _) = random_edit(&mut fastrand::Rng::with_seed(!seed), &folded.short.text);
        hidden += policy(&whole).partitions.len() - policy(&folded.short.text).partitions.len();
        let unfolded = folded.unfold(&short);
        // A clash with a hidden partition shows only now.
        if parse_policy(&Source::new("file", &unfolded), &Policy::default()).is_ok() {
            assert_eq!(unfolded, expected, "seed {seed}");
        } else {
            assert_eq!(expected, whole, "seed {seed}");
        }
    }
    assert!(hidden > 60, "{hidden}");
}

#[test]
fn a_port_cannot_be_in_two_exclusive_partitions() {
    for (text, why) in [
        ("a=1, exclusive : 0x7 ;\nb=2, exclusive : 0x7=full ;", "port 0x0000000000000007 would be in both `a` and `b`"),
        ("a=1, exclusive : ALL ;\nb=2, exclusive : 0x7 ;", "would be in both"),
        ("Default=0x7fff, exclusive : ALL ;", "the default partition cannot be exclusive"),
        ("a=1, excl : 0x7 ;", "unknown flag"),
    ] {
        let errors = parse_policy(&Source::new("file", text), &Policy::default()).unwrap_err();
        assert!(errors[0].message.contains(why), "{errors:?}");
    }
    for text in ["a=1, ipoib : 0x7 ;\nb=2, exclusive : 0x7 ;\n", "[[partition]]\nname = 'a'\npkey = 1  # one\n"] {
        let alone = text.replace("b=2, exclusive : 0x7", "b=2, exclusive : 0x8");
        let marked = edit::set_exclusive(&Source::new("file", &alone), "a", true).unwrap();
        assert!(partition(&policy(&marked), 1).exclusive, "{marked}");
        assert_eq!(policy(&edit::set_exclusive(&Source::new("file", &marked), "a", false).unwrap()), policy(&alone));
        assert_eq!(edit::set_exclusive(&Source::new("file", text), "a", true).is_ok(), alone == text);
    }
}

#[test]
fn the_text_that_managers_share_has_no_key_and_keeps_generated_pkeys() {
    let keys = "[keys]\nm_key = 0x5ec1e7\n";
    for toml in [
        format!("[[partition]]\nname = 'a'\npkey = 1\n{keys}[[partition.group]]\nmgid = 'ff12::1'\n"),
        format!("partition = [{{ name = 'a', pkey = 1, full = ['0x7'] }}, {{ name = 'b', pkey = 2 }}]\n{keys}"),
    ] {
        let shared = text(&toml);
        assert!(
            !shared.text.contains("5ec1e7") && shared.parse(&Policy::default()).unwrap() == policy(&toml),
            "{shared:?}"
        );
    }
    let (shared, in_force, _) = PolicyText::read(&Source::new("file", "b : 0x7 ;"), &policy("a : ; b : ;")).unwrap();
    assert_eq!((shared.parse(&Policy::default()).unwrap(), &partition(&in_force, 2).name[..]), (in_force.clone(), "b"));
}
