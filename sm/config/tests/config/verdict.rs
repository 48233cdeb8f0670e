//! Lines that OpenSM would misread, and what counts as lost.

use mad_wire::Key;
use sm_config::{Config, Enforcement, load_saved};

use super::*;

#[test]
fn a_line_that_opensm_would_not_obey_neither_weakens_protection_nor_renumbers() {
    for line in [
        "no_partition_enforcement true",
        "no_partition_enforcement TRUE\nno_partition_enforcement yes",
        "No_Partition_Enforcement TRUE",
        "part_enforce OFF",
        "part_enforce=off",
        "part_enforce = in",
        "m_key_lease_period=60",
        "reassign_lids true",
        "reassign_lids = TRUE",
        "honor_guid2lid_file 1",
        "LMC 2",
        "lmc_esp0 on",
        "subnet_prefix=0xfe80000000000012",
    ] {
        let loaded = configure(&format!("sm_sl 0\n{line}\n")).unwrap();
        assert_says(&loaded.notes, "since OpenSM would");
        assert_eq!((loaded.config, loaded.misread.len()), (Config::default(), 1), "{line}");
    }
    let config = configure("m_key 5\nM_KEY 0\nlmc 1\nlmc=2\npart_enforce off\n").unwrap().config;
    assert_eq!((config.keys.m_key, config.subnet.lmc, config.policy.enforcement), (Key(5), 1, Enforcement::Off));
}

#[test]
fn any_other_such_line_is_obeyed_and_listed() {
    let loaded = configure("qos true\nM_KEY 5\nuse_original_extended_sa_rates_only yes\n").unwrap();
    assert!(loaded.config.policy.qos && loaded.config.keys.m_key == Key(5));
    assert_eq!(loaded.misread, ["m_key", "qos", "use_original_extended_sa_rates_only"]);
}

#[test]
fn what_opensm_would_act_on_is_lost_under_its_own_name() {
    let site = Site::with(&[("ports", "0x9 1 2\n"), ("useless", "0x9 0 2\n0x9\n"), ("comment", "# none\n")]);
    for (text, flags, lost) in [
        ("cc_sw_cong_setting_treshold 9", "", &["cc_sw_cong_setting_treshold"][..]),
        ("vs_key_enabel 2\ncc_key_lease_period 60\nvs_key_lease_period 60", "", &["vs_key_enabel"]),
        ("routing_engine nue\nnue_max_num_vls 4", "", &["nue_max_num_vls"]),
        ("routing_engine nue", "--nue_max_num_vls 0", &["--nue_max_num_vls"]),
        ("routing_engine nue\nnue_max_num_vls 1", "", &[]),
        ("routing_engine nue\nnue_max_num_vls 4", "-R updn", &[]),
        ("shield_mode 2\nar_sl_mask 0x3", "", &["shield_mode", "ar_sl_mask"]),
        ("adv_routing_engine ar_lag", "", &["adv_routing_engine"]),
        ("shield_mode 3\nar_sl_mask 0xFFFF\nadv_routing_engine auto", "", &[]),
        ("hop_weights_file @/useless", "", &["hop_weights_file"]),
        ("hop_weights_file @/comment", "", &[]),
        ("hop_weights_file @/ports", "-R ftree,minhop", &["hop_weights_file"]),
        ("port_prof_ignore_file @/ports", "-R ftree,updn", &["port_prof_ignore_file"]),
        ("hop_weights_file @/ports", "-R ftree,updn", &[]),
        ("qos_policy_file @/absent\nprefix_routes_file @/absent", "-Q", &["qos_policy_file", "prefix_routes_file"]),
        ("", "-d0 -d2 -d 3", &["-d 0", "-d 3"]),
    ] {
        site.write("conf", &format!("sm_sl 0\n{text}\n"));
        assert_eq!(site.load(&format!("-F @/conf {flags}")).unwrap().lost, lost, "{text} {flags}");
    }
    let slip = configure("sm_sl 0\ncc_sw_cong_setting_treshold 9\n").unwrap();
    assert_says(&slip.notes, "did you mean `cc_sw_cong_setting_threshold`?");
}

#[test]
fn a_new_file_that_the_last_good_copy_lacks_is_lost_and_not_blamed() {
    let site = Site::with(&[("hosts", "0x9\n"), ("qos", "qos-ulps\ndefault : 1\nend-qos-ulps\n")]);
    let loaded = load_saved(&site.flags("-Q -Y @/qos -u @/hosts"), &site.load("").unwrap().sources).unwrap();
    assert_eq!(loaded.lost, ["-u (--cn_guid_file)", "-Y (--qos_policy_file)"]);
    assert!(!shown(&loaded.notes).contains("correct the file"));
}
