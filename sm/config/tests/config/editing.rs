//! `rsmctl partitions add` and `remove`.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use mad_wire::Mtu;
use sm_config::edit::{self, NewPartition, Rewrite};
use sm_config::{Member, Membership, sample};

use super::*;

fn try_add(text: &str, name: &str, hosts: &[u64], new: NewPartition) -> Result<String, Diagnostic> {
    let members: Vec<_> = hosts.iter().map(|&number| (host(number), format!("node{number}"))).collect();
    edit::add(&Source::new("file", text), name, &members, Membership::Full, &new)
}

fn add(text: &str, name: &str, hosts: &[u64]) -> String {
    try_add(text, name, hosts, NewPartition::default()).unwrap()
}

fn remove(text: &str, name: &str, guids: Option<&[Guid]>) -> Result<String, Diagnostic> {
    edit::remove(&Source::new("file", text), name, guids)
}

const CONF: &str = "# Ours\nDefault=0x7fff : ALL ;\ngpu=0x10, sl=1 : 0x1, 0x2=full ;  # rack 1\n# The end\n";

#[test]
fn adding_keeps_the_comments_is_safe_to_repeat_and_can_be_undone() {
    let added = add(CONF, "gpu", &[1, 2, 1]);
    let lines = "0x2=full,  # rack 1\n    0x0002c90300000001=full,  # node1\n    0x0002c90300000002=full ;  # node2\n";
    assert_eq!(added, CONF.replace("0x2=full ;  # rack 1\n", lines));
    assert_eq!(add(&added, "0x8010", &[2]), added);
    assert_eq!(remove(&added, "GPU", Some(&[host(1), host(2)])).unwrap(), CONF);
    assert_eq!(remove(CONF, "gpu", Some(&[host(1)])).unwrap(), CONF);
}

#[test]
fn a_new_partition_gets_the_next_pkey_and_can_be_removed() {
    let new = NewPartition { pkey: None, mtu: Some(Mtu::B4096), ipoib: true, exclusive: false };
    let added = try_add(CONF, "web", &[1], new).unwrap();
    assert_eq!(added, format!("{CONF}web=0x0011, ipoib, mtu=5 :\n    0x0002c90300000001=full ;  # node1\n"));
    assert_eq!(try_add(&added, "web", &[1], new).unwrap(), added);
    assert_eq!(remove(&added, "web", None).unwrap(), CONF);
    assert_eq!(remove(CONF, "web", None).unwrap(), CONF);
}

#[test]
fn rsm_toml_is_edited_likewise() {
    let added = add(EIGHTEEN_PORTS, "compute", &[1]);
    assert_eq!(added, EIGHTEEN_PORTS.replace("1-16\"]", "1-16\",\n    \"0x0002c90300000001\",  # node1\n]"));
    assert_eq!(add(&added, "compute", &[1]), added);
    assert_eq!(policy(&remove(&added, "compute", Some(&[host(1)])).unwrap()), policy(EIGHTEEN_PORTS));
    let created = add(EIGHTEEN_PORTS, "web", &[1]);
    assert!(created.ends_with("name = \"web\"\npkey = 0x0003\nfull = [\n    \"0x0002c90300000001\",  # node1\n]\n"));
    assert_eq!(remove(&created, "web", None).unwrap(), EIGHTEEN_PORTS);
}

#[test]
fn every_layout_takes_an_edit_that_opensm_can_read_too() {
    let it = host(1);
    for text in [
        format!("a=1:{it};b=2:0x2;"),
        format!("b=2:0x2;a=1:0x3,{it},0x4"),
        format!("a=1:\n\t{it},  # it\n\t0x3 ;\na=1 : {it}=limited, ;"),
        format!("a=1:\n  0x3,  # three\n  # why\n  {it}\n;\n"),
        format!("a=1:\n  0x3\n  ,{it}; b=2:0x2;\n"),
        format!("a=1, ipoib : {it},\n  mgid=ff12::1,sl=1 ;"),
        format!(
            "[[partition]]\nname='a'\npkey=1\nlimited=['{it}'  # it\n ,'0x3']\n[[partition.group]]\nmgid='ff12::1'"
        ),
        format!("[[partition]]\nname='a'\npkey=1\nlimited=['0x3', '{it}']\nfull=[\n  's/1'  # ports\n  ]\n[manager]"),
    ] {
        let others = |text: &str| {
            let mut policy = policy(text);
            for partition in &mut policy.partitions {
                partition.members.retain(|(member, _)| *member != Member::Port(it));
            }
            policy
        };
        let added = add(&text, "a", &[1]);
        let removed = remove(&text, "a", Some(&[it])).unwrap();
        let mut own = partition(&policy(&added), 1).members.clone();
        own.retain(|(member, _)| *member == Member::Port(it));
        assert_eq!(own, [(Member::Port(it), Membership::Full)], "{added}");
        assert_eq!((others(&added), policy(&removed)), (others(&text), others(&text)), "{text}");
        for edited in [added, removed] {
            assert!(!shown(&parse(&edited).unwrap().1).contains("misread"), "{edited}");
            assert!(["# three", "# why", "# ports"].iter().all(|c| edited.contains(c) == text.contains(c)), "{edited}");
        }
    }
}

#[test]
fn a_host_cannot_write_policy_through_its_name() {
    let name = "x\n\r\u{2028}\x1b\0, ALL=full ; evil=0x7fff : ALL=full ;\"]".to_owned() + &"y".repeat(9000);
    for (text, partition) in [(CONF, "gpu"), (EIGHTEEN_PORTS, "compute")] {
        let members = [(host(1), name.clone())];
        let added = edit::add(&Source::new("f", text), partition, &members, Membership::Full, &NewPartition::default());
        let added = added.unwrap();
        assert_eq!(policy(&added), policy(&add(text, partition, &[1])));
        assert!(added.lines().all(|line| line.len() < 200 && !line.contains(char::is_control)));
    }
}

#[test]
fn the_first_and_last_partition_leave_the_default_one_as_it_was() {
    assert_eq!(policy(&add(sample(), "web", &[1])).partitions[0].groups, Policy::default().partitions[0].groups);
    for text in ["a=1 : ALL ;", "[[partition]]\nname='a'\npkey=1"] {
        assert_eq!(policy(&remove(text, "a", None).unwrap()).partitions, policy(text).partitions[..1]);
    }
}

#[test]
fn an_edit_that_cannot_do_what_was_asked_is_refused() {
    let with_pkey = |pkey| NewPartition { pkey: Some(PKey(pkey)), ..NewPartition::default() };
    for (result, words) in [
        (try_add(CONF, "web", &[1], with_pkey(0x8010)), "belongs to `gpu`"),
        (try_add(CONF, "web", &[1], with_pkey(0x8000)), "cannot be used"),
        (try_add(CONF, "gpu", &[1], with_pkey(0x11)), "exists already, with P_Key 0x0010"),
        (try_add(CONF, "a:ALL;b", &[1], with_pkey(1)), "cannot have that name"),
        (try_add("a=1 : ; a=2 : ;", "a", &[1], with_pkey(1)), "more than one partition"),
        (try_add("a=1 : ALL=ful1 ;", "a", &[1], with_pkey(1)), "unknown membership"),
        (try_add("", "a", &[1], with_pkey(1)), "is empty"),
        (try_add("[policy]\nfile = 'p'", "a", &[1], with_pkey(1)), "in another file"),
        (try_add("a=1, indx0 : ; b=2, indx0 : 0x2c90300000001 ;", "a", &[1], with_pkey(1)), "both claim index 0"),
        (remove("a=1 : ALL_CAS, 0x1=full ;", "a", Some(&[Guid(1)])), "through ALL_CAS"),
        (remove(CONF, "default", None), "cannot be removed"),
        (remove("a : 0x1 ; b : 0x2 ;", "a", None), "a P_Key of its own"),
    ] {
        assert_says(&[result.expect_err(words)], words);
    }
}

#[test]
fn edits_at_once_all_land_and_keep_the_mode_and_the_link() {
    let site = Site::with(&[("real/p.conf", CONF)]);
    let real = site.path("real/p.conf");
    let link = site.path("link.conf");
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink(&real, &link).unwrap();
    std::thread::scope(|scope| {
        for (number, path) in (1..=8).zip([&real, &link].into_iter().cycle()) {
            scope.spawn(move || {
                let written = edit::update(path, Rewrite::Edit, |source| Ok(add(&source.text, "web", &[number])));
                assert!(written.unwrap().is_some());
            });
        }
    });
    assert_eq!(partition(&policy(&read(&real).text), 0x11).members.len(), 8);
    assert!(
        link.is_symlink() && edit::update(&link, Rewrite::Edit, |source| Ok(source.text.clone())).unwrap().is_none()
    );
    assert_eq!((real.metadata().unwrap().mode() & 0o777, fs::read_dir(site.path("real")).unwrap().count()), (0o640, 1));
}

#[test]
fn a_sites_first_file_spells_out_the_open_default_and_replaces_nothing() {
    let site = Site::with(&[]);
    let path = site.path("rsm/partitions.conf");
    edit::create(&path, edit::open_default()).unwrap();
    assert_eq!(policy(&read(&path).text), Policy::default());
    edit::write_atomically(&path, CONF).unwrap();
    edit::create(&path, edit::open_default()).unwrap_err();
    assert_eq!(read(&path).text, CONF);
}

#[test]
fn replacing_takes_only_the_partitions_of_an_rsm_toml_and_never_its_keys() {
    let tables = "[[partition]]\nname = \"a\"\npkey = 1\nfull = [\"ALL\"]\n[[partition.group]]\nmgid = \"ff12::1\"\n";
    let new = Source::new("new", &format!("version = 1\n{tables}[keys]\nm_key = 0x5ec7e7\n"));
    let settings = Source::new("old", &add("version = 1\n[manager]\npriority = 7\n", "b", &[1]));
    for target in [None, Some(&settings)] {
        let text = edit::replace(target, &new).unwrap();
        assert_eq!(policy(&text), policy(&new.text));
        assert_eq!((text.contains("5ec7e7"), text.contains("priority = 7")), (false, target.is_some()), "{text}");
    }
}
