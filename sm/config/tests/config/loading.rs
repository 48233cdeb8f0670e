//! Which files are read, and what happens when they go bad.

use sm_config::{Config, Sources, find_opensm_conf, load_saved};

use super::*;

const TENANTS: &str = include_str!("../data/accept/tenants.conf");
const STOCK: &str = "partition_config_file /etc/opensm/partitions.conf\n";

#[test]
fn rsms_files_come_before_opensms() {
    let site = Site::with(&[("rdma/opensm.conf", "sm_priority 1"), ("rdma/partitions.conf", "a=1 : ALL ;")]);
    assert_eq!(find_opensm_conf(site.0.path()), Some(site.path("rdma/opensm.conf")));
    assert_eq!(
        site.load("").unwrap().sources.paths(),
        ["rdma/opensm.conf", "rdma/partitions.conf"].map(|n| site.path(n))
    );
    site.write("rsm/rsm.toml", "manager.priority = 2");
    let own = site.write("rsm/partitions.conf", TENANTS);
    let loaded = site.load("").unwrap();
    assert_eq!((loaded.config.manager.priority, loaded.sources.policy_path()), (2, Some(own.as_path())));
    site.write("rsm/rsm.toml", EIGHTEEN_PORTS);
    assert_eq!(site.load("").unwrap().config.policy, policy(EIGHTEEN_PORTS));
    assert_eq!(site.load("-P @/rsm/partitions.conf").unwrap().config.policy, policy(TENANTS));
}

#[test]
fn a_simulation_reads_no_stock_file() {
    let site = Site::with(&[("conf", STOCK), ("opensm/partitions.conf", TENANTS)]);
    assert_eq!(site.load("-F @/conf").unwrap().config.policy, policy(TENANTS));
    let loaded = load(&site.flags("-F @/conf"), &Search::default()).unwrap();
    assert_eq!((loaded.config, loaded.sources.paths()), (Config::default(), vec![site.path("conf")]));
}

#[test]
fn only_a_site_that_never_had_partitions_gets_the_open_default() {
    let site = Site::with(&[("opensm/opensm.conf", STOCK)]);
    let open = site.load("").unwrap();
    assert_eq!((&open.config.policy, open.sources.policy_path()), (&Policy::default(), None));
    let file = site.write("opensm/partitions.conf", TENANTS);
    let good = site.reload("", &open).unwrap();
    fs::remove_file(&file).unwrap();
    assert_says(&site.reload("", &good).unwrap_err(), "was in use and is now missing");
    std::os::unix::fs::symlink("unmounted/partitions.conf", &file).unwrap();
    assert_says(&site.load("").unwrap_err(), "cannot read");
}

#[test]
fn a_missing_file_that_may_hold_partitions_or_keys_is_an_error() {
    let errors = configure("lmc 0\npartition_config_file @/absent").unwrap_err();
    assert_eq!((errors.len(), errors[0].line()), (1, Some(2)));
    for flags in ["-F @/absent", "-P @/absent", "-R file,no_fallback -U @/absent"] {
        assert_says(&Site::with(&[]).load(flags).unwrap_err(), "correct its path");
    }
}

#[test]
fn an_empty_file_that_may_have_held_partitions_or_keys_is_an_error() {
    for flags in ["-F @/empty", "-P @/empty"] {
        assert_says(&Site::with(&[("empty", "\n")]).load(flags).unwrap_err(), "is empty");
    }
}

#[test]
fn a_file_cut_short_before_its_partitions_does_not_open_the_subnet() {
    let site = Site::with(&[("rsm/rsm.toml", EIGHTEEN_PORTS)]);
    let good = site.load("").unwrap();
    site.write("rsm/rsm.toml", "version = 1\n");
    assert_says(&site.reload("", &good).unwrap_err(), "were in force, and now there are none");
    fs::remove_file(site.path("rsm/rsm.toml")).unwrap();
    assert_says(&site.reload("", &good).unwrap_err(), "was in use and is now missing");
}

#[test]
fn a_file_that_was_replaced_on_purpose_may_go() {
    let site = Site::with(&[("opensm/opensm.conf", "partition_config_file @/old"), ("old", TENANTS)]);
    let good = site.load("").unwrap();
    site.write("rsm/rsm.toml", EIGHTEEN_PORTS);
    for path in good.sources.paths() {
        fs::remove_file(path).unwrap();
    }
    assert_eq!(site.reload("", &good).unwrap().config.policy, policy(EIGHTEEN_PORTS));
}

#[test]
fn the_saved_copy_outlives_the_files_with_its_generated_pkeys() {
    let site =
        Site::with(&[("conf", "node_name_map_name @/names"), ("names", "0x1 one"), ("p", "a : 0x1 ; b : 0x2 ;")]);
    let flags = "-F @/conf -P @/p -p 3";
    let first = site.load(flags).unwrap();
    site.write("p", "b : 0x2 ;");
    let good = site.reload(flags, &first).unwrap();
    assert_eq!(partition(&good.config.policy, 2).name, "b");
    for path in good.sources.paths() {
        fs::write(path, "garbage").unwrap();
    }
    let saved: Sources = serde_json::from_str(&serde_json::to_string(&good.sources).unwrap()).unwrap();
    let restored = load_saved(&site.flags(flags), &saved).unwrap();
    assert_eq!((restored.config, restored.sources), (good.config, good.sources));
}

#[test]
fn a_copy_saved_by_the_first_release_is_read() {
    let saved = r#"{"files":{"settings":{"path":"/etc/opensm/opensm.conf","text":"lmc 1\n"},
        "partitions":{"path":"/site/p.conf","text":"a : ALL ;"}},"policy":"partitions","pkeys":{"a":"0x0009"}}"#;
    let config = load_saved(&Flags::default(), &serde_json::from_str(saved).unwrap()).unwrap().config;
    assert_eq!((config.subnet.lmc, partition(&config.policy, 9).name.as_str()), (1, "a"));
}

#[test]
fn a_pkey_that_was_spoilt_in_the_saved_copy_is_not_used() {
    for (spoilt, used) in [("0x8009", 9), ("0x0000", 1), ("0xffff", 1)] {
        let files = serde_json::json!({ "partitions": { "path": "/p", "text": "a : ALL ;" } });
        let saved = serde_json::from_value(serde_json::json!({ "files": files, "pkeys": { "a": spoilt } })).unwrap();
        assert_eq!(partition(&load_saved(&Flags::default(), &saved).unwrap().config.policy, used).name, "a");
    }
}

#[test]
fn the_wrong_file_gives_a_short_list_of_errors() {
    let errors = parse(&"no rule here;\n".repeat(10_000)).unwrap_err();
    assert_eq!((errors.len(), errors[50].message.as_str()), (51, "9,950 more errors not shown"));
    assert_says(&Site::with(&[]).load("-P /dev/zero").unwrap_err(), "limit of 64 MiB");
}

#[test]
fn a_file_whose_only_key_is_misspelt_gets_a_suggestion() {
    for (text, words) in [
        ("sm_prority 3", "did you mean `sm_priority`?"),
        ("sm_prority = 3", "did you mean `sm_priority`?"),
        ("prority = 3", "did you mean `priority` under [manager]?"),
        ("priority = 3", "write `priority` under [manager]"),
        ("verison = 1", "did you mean `version`?"),
        ("sweep_intervall = \"3s\"", "did you mean `sweep_interval` under [manager]?"),
        ("lms=1 : ALL ;", "name a partition file with -P"),
        ("zzzzzz = \"a\"", "write one of manager, http, subnet,"),
    ] {
        assert_says(&configure(text).unwrap_err(), words);
    }
}
