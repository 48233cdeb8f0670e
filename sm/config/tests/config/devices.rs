//! Link widths and speeds, and congestion control, in both formats.

use mad_wire::congestion::Delay;
use mad_wire::{Key, PortNum};
use sm_config::{Config, Enabled, Fdr10, LinkRates, import_opensm};

use super::*;

const CONGESTION: &str = "congestion_control TRUE\ncc_sw_cong_setting_control_map 0x1F\n\
    cc_sw_cong_setting_victim_mask 0x400000000000000000000000000000000000000000000000000000000000011E\n\
    cc_sw_cong_setting_credit_mask 10\ncc_sw_cong_setting_threshold 0x0F\ncc_sw_cong_setting_packet_size 8\n\
    cc_sw_cong_setting_credit_starvation_threshold 2\ncc_sw_cong_setting_credit_starvation_return_delay 1:300\n\
    cc_sw_cong_setting_marking_rate 10\ncc_ca_cong_setting_port_control 0x0001\ncc_ca_cong_setting_control_map 0x0009\n\
    cc_ca_cong_setting_ccti_timer 0 1\ncc_ca_cong_setting_ccti_timer 3\t75\ncc_ca_cong_setting_ccti_timer 0x0 150\n\
    cc_ca_cong_setting_ccti_increase 0 9\ncc_ca_cong_setting_ccti_increase 0 0\ncc_ca_cong_setting_ccti_increase 3 2\n\
    cc_ca_cong_setting_trigger_threshold 3 4\ncc_ca_cong_setting_ccti_min 3 5\ncc_cct 0:0, 1:8,3:16383\n";

/// The configuration of an opensm.conf, which raises no warning and means the same once it is imported.
fn both_ways(text: &str) -> Config {
    let loaded = configure(text).unwrap();
    assert_eq!(loaded.notes, [], "{text}");
    let imported = import_opensm(&Source::new("opensm.conf", text)).unwrap().0;
    assert_eq!(configure(&imported).unwrap().config, loaded.config, "{imported}");
    loaded.config
}

#[test]
fn opensms_codes_for_widths_and_speeds_are_read() {
    let rates = |text| both_ways(text).ports.link_rates;
    let widths = Enabled::Only(19);
    let speeds = Enabled::Only(5);
    let extended_speeds = Enabled::Only(0);
    let wanted = LinkRates { widths, speeds, extended_speeds, fdr10: Fdr10::Disabled };
    assert_eq!(rates("force_link_width 19\nforce_link_speed 5\nforce_link_speed_ext 30\nfdr10 2"), wanted);
    let toml =
        "[ports]\nlink_widths = ['1x', '2X', '4x']\nlink_speeds = 'sdr qdr'\nlink_speeds_ext = 'off'\nfdr10 = false";
    assert_eq!(configure(toml).unwrap().config.ports.link_rates, wanted);

    let kept = rates("force_link_speed 0\nforce_link_speed_ext 6\nfdr10 0");
    assert_eq!((kept.speeds, kept.extended_speeds, kept.fdr10), (Enabled::Keep, Enabled::Only(6), Fdr10::Ignored));
    for text in ["force_link_width 255\nforce_link_speed 15\nforce_link_speed_ext 31\nfdr10 1", "fdr10 255"] {
        assert_eq!(rates(text), LinkRates::default());
    }
}

#[test]
fn every_key_of_congestion_control_is_read_and_the_last_line_for_an_sl_counts() {
    let congestion = both_ways(CONGESTION).congestion.unwrap();
    let switch = congestion.switch;
    let ca = congestion.ca;
    let victims: Vec<u8> = (0..=255).filter(|&port| switch.victim_mask.contains(PortNum(port))).collect();
    assert_eq!((victims, switch.credit_mask.bytes[31]), (vec![1, 2, 3, 4, 8, 254], 0x10));
    assert_eq!((switch.control_map, switch.threshold, switch.packet_size, switch.marking_rate), (31, 15, 8, 10));
    assert_eq!((switch.starvation_threshold, switch.starvation_return_delay), (2, Delay { shift: 1, multiplier: 300 }));
    let entries = [0, 3].map(|sl| ca.entries[sl]);
    let entries = entries.map(|it| (it.ccti_timer, it.ccti_increase, it.trigger_threshold, it.ccti_min));
    assert_eq!((ca.port_control, ca.control_map, entries), (1, 9, [(150, 0, 0, 0), (75, 2, 4, 5)]));
    let table: Vec<_> = congestion.table.iter().map(|delay| (delay.shift, delay.multiplier)).collect();
    assert_eq!(table, [(0, 0), (1, 8), (3, 16383)]);

    let long = format!("congestion_control TRUE\ncc_cct {}", "0:1,".repeat(200));
    assert_eq!(both_ways(&long).congestion.unwrap().table.len(), 128);
}

#[test]
fn the_flags_turn_it_on_and_give_its_key_which_is_never_shown() {
    let site = Site::with(&[("conf", &CONGESTION.replace("TRUE", "FALSE")), ("bad", "cc_key 0x5ec7e7z")]);
    let loaded = site.load("-F @/conf --congestion_control --cc_key 0x5ec7e7").unwrap();
    assert_eq!(
        (&loaded.config.congestion, loaded.config.keys.cc_key),
        (&both_ways(CONGESTION).congestion, Key(0x5ec7e7))
    );
    let imported = import_opensm(&Source::new("f", "cc_key 0x5ec7e7"));
    let seen = format!("{loaded:?} {imported:?} {:?} {:?}", site.load("--cc_key 0x5ec7e7z"), site.load("-F @/bad"));
    assert!(!seen.contains("5ec7e7") && !seen.contains(&0x5ec7e7.to_string()), "{seen}");
}

#[test]
fn a_value_that_devices_would_ignore_is_a_warning() {
    for (text, words) in [
        ("cc_sw_cong_setting_threshold 5", "have no effect, because it is off"),
        ("congestion_control TRUE\ncc_sw_cong_setting_marking_rate 5", "add the bits 0x10"),
        ("[congestion]\nenabled = true\nca = { control_map = 1, ccti_min = '2:1' }", "add the bits 0x4"),
    ] {
        assert_says(&configure(text).unwrap().notes, words);
    }
}

#[test]
fn a_bad_value_is_named_with_its_fix() {
    for (text, words) in [
        ("ports.link_speeds = ['EDR']", "SDR, DDR, QDR"),
        ("ports.link_widths = 'off'", "1x, 4x, 8x, 12x, 2x"),
        ("ports.link_speeds_ext = []", "\"off\""),
        ("congestion.switch.victim_ports = '9-1'", "port numbers up to 254"),
        ("congestion.switch.threshold = 16", "from 0 to 15"),
        ("congestion.ca.ccti_timer = '16:1'", "pairs of an SL"),
        ("congestion.ca.table = ['0:1', '4:1']", "entry 1 of the table"),
        (&format!("congestion.ca.table = '{}'", "0:1,".repeat(129)), "128 entries"),
        ("force_link_speed 9", "a mask from 1 to 7"),
        ("cc_ca_cong_setting_ccti_min 5", "an SL, a space, and its value"),
        ("cc_sw_cong_setting_victim_mask 0xZ", "64 hex digits"),
    ] {
        assert_says(&configure(text).map_or_else(|errors| errors, |loaded| loaded.notes), words);
    }
}
