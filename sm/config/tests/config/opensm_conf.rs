//! opensm.conf, OpenSM's flags and its caches.

use std::time::Duration;

use mad_wire::{Key, Lid, Mtu};
use rsm_text::Severity;
use sm_config::{Config, Enforcement, import_opensm, parse_guid2lid, parse_guid2mkey};
use sm_routing::Engine;

use super::*;

const TUNED: &str = "guid 0x2c90300000001\nsm_priority 5\nsubnet_prefix 0xfe80000000000012\nlmc 2\nmax_op_vls 3\n\
    max_neighbor_mtu 4\nmaster_sm_priority 14\nsweep_interval 0\nmax_wire_smps 16\nsminfo_polling_timeout 1000\n\
    packet_life_time 0x14\nrouting_engine ftree,nue,no_fallback\npart_enforce in\nlog_file \"/var/log/sm.log\" # mine\n\
    qos TRUE\nqos_high_limit 4\nqos_ca_high_limit 0\nqos_swe_vlarb_low 0:1,2:3\nqos_sl2vl 0,1,15\nperfmgr_sweep_time_s 5\n";

#[test]
fn keys_are_applied_in_opensms_units() {
    let loaded = configure(TUNED).unwrap();
    assert_eq!(loaded.notes, []);
    let Config { manager, subnet, ports, routing, policy, qos, counters, .. } = loaded.config;
    assert_eq!((manager.port.unwrap(), manager.priority, manager.master_priority), (host(1).to_string(), 5, 14));
    assert_eq!((manager.sweep_interval, manager.smps_in_flight), (None, 16));
    assert_eq!((manager.poll_interval, counters.interval), (Duration::from_secs(1), Duration::from_secs(5)));
    assert_eq!(manager.log_file.unwrap(), Path::new("/var/log/sm.log"));
    assert_eq!((subnet.prefix, subnet.lmc, subnet.max_mtu), (Some(0xfe80 << 48 | 0x12), 2, Some(Mtu::B2048)));
    assert_eq!((ports.max_operational_vls, ports.packet_life_time), (3, 0x14));
    assert_eq!((routing.engines, routing.no_fallback), (vec![Engine::FatTree, Engine::Auto], true));
    assert_eq!((policy.enforcement, policy.qos), (Enforcement::Inbound, true));
    let qos = qos.unwrap();
    assert_eq!((qos.ca.high_limit, qos.router.high_limit, &qos.ca.sl_to_vl[..4]), (0, 4, &[0, 1, 15, 0][..]));
    assert_eq!((qos.switch_external.vlarb_low.len(), qos.ca.vlarb_low.len(), qos.ca.vlarb_high[0].weight), (2, 15, 4));
}

#[test]
fn opensms_defaults_count_as_unset_and_raise_no_warning() {
    let text = "max_wire_smps 16\nmax_wire_smps 4\nperfmgr FALSE\nsminfo_polling_timeout 10000\nrouting_engine (null)\n\
                guid 0x0000000000000000\nforce_link_speed 15\nqos_high_limit -1\nuse_ucast_cache TRUE\nhm_num_traps 9\n\
                partition_config_file /etc/opensm/partitions.conf\nqos_policy_file /etc/opensm/qos-policy.conf\n";
    let loaded = configure(text).unwrap();
    assert_eq!((loaded.config, loaded.notes), (Config::default(), vec![]));
    assert_eq!(loaded.unset, ["max_wire_smps 4", "perfmgr FALSE", "sminfo_polling_timeout 10000"]);
}

#[test]
fn the_multicast_top_can_be_turned_off_in_either_format() {
    let uses_top = |text: &str| configure(text).unwrap().config.subnet.use_mfttop;
    assert!(uses_top("lmc 1\n") && uses_top("use_mfttop TRUE\n"));
    assert!(!uses_top("use_mfttop FALSE\n") && !uses_top("[subnet]\nuse_mfttop = false\n"));
    assert!(!uses_top(&import_opensm(&Source::new("conf", "use_mfttop FALSE\n")).unwrap().0));
}

#[test]
fn a_limit_on_vls_is_told_from_none_also_in_the_saved_copy() {
    for (text, wanted) in [
        ("lmc 1\n", None),
        ("max_op_vls 5\n", None),
        ("max_op_vls 3\n", Some(3)),
        ("[ports]\ndata_vls = 15\n", Some(5)),
    ] {
        let loaded = configure(text).unwrap();
        let saved = sm_config::load_saved(&try_flags("").unwrap(), &loaded.sources).unwrap();
        assert_eq!([loaded, saved].map(|loaded| loaded.config.ports.configured_vls()), [wanted; 2], "{text}");
    }
}

#[test]
#[ignore = "needs opensm"]
fn the_file_that_opensm_generates_changes_nothing() {
    let site = Site::with(&[]);
    std::process::Command::new("opensm").args(["-F", "/dev/null", "-c"]).arg(site.path("conf")).output().unwrap();
    let loaded = site.load("-F @/conf").unwrap();
    assert_eq!((loaded.config, loaded.notes, loaded.unset.len()), (Config::default(), vec![], 11));
}

#[test]
#[ignore = "needs shared/data/opensm-conf"]
fn real_sites_files_load_with_no_unknown_key() {
    for (name, warned) in [
        ("chester-gillon.conf", &["QoS is off"][..]),
        ("qnib.conf", &[]),
        ("harvard-fasrc-mlnx.conf.erb", &["virt_enabled", "sharp_enabled", "ar_updn", "root_guid.conf"]),
    ] {
        let source = shared(&format!("opensm-conf/{name}"));
        let text = source.text.replace("<%= @sm_priority %>", "7");
        let loaded = configure(&text).unwrap();
        assert_eq!(loaded.notes.len(), warned.len(), "{}", shown(&loaded.notes));
        for words in warned {
            assert_says(&loaded.notes, words);
        }
        let imported = import_opensm(&Source::new(name, &text)).unwrap().0;
        assert_eq!(configure(&imported).unwrap().config, loaded.config);
    }
}

#[test]
fn what_does_not_carry_over_is_named() {
    for (text, words) in [
        ("lmc 0\nsm_prioirty 5", "did you mean `sm_priority`?"),
        ("force_link_speed_ext2 1", "`force_link_speed_ext2` is not supported"),
        ("routing_engine ar_updn", "it routes with `auto`"),
        ("qos true", "which OpenSM would not"),
        ("sm_priority=4", "which OpenSM would not"),
        ("qos_sl2vl 0,1", "QoS is off"),
        ("sm_priority 16", "from 0 to 15"),
        ("sm_priority", "from 0 to 15"),
        ("qos maybe", "TRUE or FALSE"),
        ("qos_vlarb_low 0:256", "a weight (0 to 255)"),
        ("routing_engine file", "has no tables"),
        ("qos_policy_file @/conf", "QoS is off"),
        ("m_key 0x5\nm_key_protection_level 2\nm_key_lease_period 10", "raised to 11 s"),
        ("m_key 0x5\nm_key_protection_level 2\nm_key_lease_period 10\nsweep_interval 0", "sweeps every 9s"),
    ] {
        assert_says(&configure(text).expect(text).notes, words);
    }
    for (text, words) in [
        ("m_key_protection_level 4", "from 0 to 3"),
        ("sm_key none", "hex digits"),
        ("part_enforce sometimes", "write both, in, out or off"),
        ("allow_both_pkeys maybe", "TRUE or FALSE"),
        ("guid 0xzz", "the port's GUID"),
        ("lmc 0\npartition_config_fle /site/p.conf", "did you mean `partition_config_file`?"),
        ("partition_config_file", "write the file's path"),
        ("routing_engine file,no_fallback", "has no tables"),
        ("Default=0x7fff : ALL=full ;", "name a partition file with -P"),
    ] {
        assert_says(&configure(text).expect_err(text), words);
    }
}

#[test]
fn an_imported_file_means_the_same() {
    let site = Site::with(&[("p.conf", "a=1 : ALL ;"), ("roots", "0x7\n")]);
    let text = site.expand(&format!("{TUNED}partition_config_file @/p.conf\nroot_guid_file @/roots\n"));
    let imported = import_opensm(&Source::new("opensm.conf", &text)).unwrap().0;
    assert!(imported.contains("\n[subnet]\nprefix = \"0xfe80000000000012\"\nlmc = 2\nmax_mtu = 2048\n"), "{imported}");
    assert_eq!(configure(&imported).unwrap().config, configure(&text).unwrap().config);
}

#[test]
fn keys_have_the_value_that_is_written_and_the_flag_is_hexadecimal() {
    let site = Site::with(&[("conf", "sm_key 10\nsa_key 0x0100000000000000\nm_key_lease_period 60\n")]);
    let keys = site.load("-F @/conf").unwrap().config.keys;
    assert_eq!((keys.sm_key, keys.sa_key, keys.m_key_lease), (Key(10), Key(1 << 56), 60));
    assert_eq!(site.load("-F @/conf -k 10").unwrap().config.keys.sm_key, Key(16));
}

#[test]
fn a_key_is_never_shown() {
    let mut seen = String::new();
    for text in [
        "m_key 0x5ec7e7z",
        "M_KEY 0x5ec7e7",
        "lmc 0\nm_kye 0x5ec7e7",
        "lmc 0\n0x5ec7e7\nm_key0x5ec7e7",
        "m_key=0x5ec7e7",
        "lmc 0\nm_key:6211559",
        "[keys]\nm_key = '0x5ec7e7z'",
        "[keys]\nm_kye = '0x5ec7e7'",
        "[keys]\nm_kye = '0x5ec7e7",
        "keys = { m_key = '0x5ec7e7', m_key_protection = 9 }",
    ] {
        let loaded = configure(text);
        seen += &format!("{loaded:?} {:?} {:?}", parse(text), import_opensm(&Source::new("f", text)));
    }
    let site = Site::with(&[]);
    seen += &format!("{:?} {:?}", site.flags("-k 5ec7e7"), site.load("-k 5ec7e7z").unwrap_err());
    seen += &format!("{:?}", parse_guid2mkey(&Source::new("f", "0x1 0x5ec7e7z\n0x5ec7e7\n")));
    assert!(!seen.contains("5ec7e7") && !seen.contains(&0x5ec7e7.to_string()), "{seen}");
}

#[test]
fn an_imported_file_is_refused_until_its_key_is_copied_in() {
    let (imported, notes) = import_opensm(&Source::new("f", "m_key 0x5ec7e7\n")).unwrap();
    assert_says(&notes, "copy its value");
    assert_says(&configure(&imported).unwrap_err(), "bad value for `keys.m_key`");
}

#[test]
fn flags_win_over_the_file_even_with_opensms_default() {
    let site = Site::with(&[("opensm/opensm.conf", &TUNED.replace("ftree", "lash"))]);
    let flags = "-g mlx5_0:1 -p 1 --priority 0 -n 4 -s 7 -t 50 --retries 9 -R updn -Z off -W -r -I -l 0 -f stdout \
                 --subnet_prefix fe80000000000034 --no-perfmgr --metrics [::1]:9";
    let loaded = site.load(flags).unwrap();
    let Config { manager, subnet, routing, policy, counters, .. } = loaded.config;
    assert_eq!((manager.port.as_deref(), manager.priority, manager.smps_in_flight), (Some("mlx5_0:1"), 0, 4));
    assert_eq!((manager.sweep_interval, manager.timeout), (Some(Duration::from_secs(7)), Duration::from_millis(50)));
    assert_eq!((manager.retries, manager.log_file, manager.metrics.unwrap().port()), (9, Some("stdout".into()), 9));
    assert_eq!((routing.engines, routing.no_fallback, loaded.notes), (vec![Engine::UpDown], false, vec![]));
    assert_eq!((policy.enforcement, subnet.lmc, subnet.prefix), (Enforcement::Off, 0, Some(0xfe80 << 48 | 0x34)));
    assert!(policy.allow_both && subnet.reassign_lids && manager.start_inactive && !counters.enabled);
}

#[test]
fn opensms_other_flags_are_noted_or_refused_by_name() {
    let site = Site::with(&[]);
    let loaded = site.load("-A -d2 -m ids").unwrap();
    assert_eq!((&loaded.config, loaded.notes[0].severity, loaded.notes.len()), (&Config::default(), Severity::Note, 3));
    assert_says(&loaded.notes, "-A (--ucast_cache) is not needed");
    assert_says(&site.load("-d0").unwrap().notes, "always takes part in the election");
    assert!(try_flags("-p 16").unwrap_err().to_string().contains("from 0 to 15"));
    assert!(try_flags("-R ftre").unwrap_err().to_string().contains("did you mean `ftree`?"));
}

#[test]
fn every_hidden_flag_says_what_becomes_of_it() {
    let site = Site::with(&[]);
    let command = <Rsm as clap::CommandFactory>::command();
    for arg in command.get_arguments().filter(|arg| arg.is_hide_set()) {
        let line =
            format!("-Q --{} {}", arg.get_long().unwrap(), if arg.get_action().takes_values() { "1" } else { "" });
        let said = site.load(&line).map_or_else(|errors| errors, |loaded| loaded.notes);
        let applied =
            ["perfmgr", "no_part_enforce", "sm_sl", "consolidate_ipv6_snm_req"].contains(&arg.get_id().as_str());
        assert!(said.len() == usize::from(!applied) && said.iter().all(|d| d.help.as_deref() != Some("")), "{line}");
    }
}

#[test]
fn a_damaged_line_of_a_cache_costs_only_that_line() {
    let text =
        "0x0000000000000001 0x0004 0x0007\n\n0x2 0x0004 0x0004\n\n0x3 0xc000 0xc000\n0x4 0x0009 0x0009\n0x5 0x00";
    let (lids, notes) = parse_guid2lid(&Source::new("guid2lid", text));
    assert_eq!(Vec::from_iter(lids), [(Guid(1), Lid(4)), (Guid(4), Lid(9))]);
    assert_eq!(notes.iter().map(Diagnostic::line).collect::<Vec<_>>(), [3, 5, 7].map(Some));
    let keys = parse_guid2mkey(&Source::new("guid2mkey", "0x0000000000000001 0x00000000000000ab\n\n")).0;
    assert_eq!(Vec::from_iter(keys), [(Guid(1), Key(0xab))]);
}
