//! The files by which distributions start OpenSM, and the opensm.conf that tools ask for.

use sm_config::{Config, Launcher, LauncherPorts, create_opensm_conf};

use super::*;

const RED_HAT: &str = "# GUIDS=\"0x9\"\r\nexport GUIDS='0x11 \\\r\n  22'  # both\r\nPRIORITY=7\r\n";

fn launched(site: &Site, flags: &str, port: u64) -> Config {
    let flags = site.flags(flags).with_launcher(&Launcher::read(site.0.path()), Some(Guid(port)));
    load(&flags, &Search { system: Some(site.0.path().into()), ..Search::default() }).unwrap().config
}

#[test]
fn the_ports_are_read_as_a_shell_would() {
    let both = LauncherPorts::Listed(vec![Guid(0x11), Guid(0x22)]);
    for (file, text, ports) in [
        ("default/opensm", "#PORTS=\"0x1\"\nPORTS=ALL\n", LauncherPorts::All),
        ("default/opensm", "PORTS=NONE\n", LauncherPorts::Unnamed),
        ("default/opensm", "PORTS=ALL\nPORTS=\"0x11 0x22\"\n", both.clone()),
        ("sysconfig/opensm", RED_HAT, both),
    ] {
        let launcher = Launcher::read(Site::with(&[(file, text)]).0.path());
        assert_eq!((launcher.ports, launcher.warnings), (ports, vec![]), "{text}");
    }
}

#[test]
fn what_a_launcher_cannot_hand_on_is_a_warning_that_shows_no_key() {
    let site = Site::with(&[("sysconfig/opensm", "GUIDS=$(ibstat -p)\nPRIORITY=16\nOPTIONS=\"-k 5ec7e7\"\n")]);
    let launcher = Launcher::read(site.0.path());
    for words in ["is not a GUID", "from 0 to 15", "RSM_OPTIONS"] {
        assert_says(&launcher.warnings, words);
    }
    assert!(launcher.ports == LauncherPorts::All && !shown(&launcher.warnings).contains("5ec7e7"));
}

#[test]
fn the_launcher_wins_over_opensm_conf_but_not_over_flags_or_rsm_toml() {
    let conf = "sm_priority 1\nsubnet_prefix 0xfe80000000000099\n";
    let site = Site::with(&[("sysconfig/opensm", RED_HAT), ("rdma/opensm.conf", conf), ("toml", "version = 1\n")]);
    let seen = |flags, port| {
        let Config { manager, subnet, .. } = launched(&site, flags, port);
        (manager.priority, subnet.prefix.map(|prefix| prefix as u8), subnet.default_prefix as u8)
    };
    assert_eq!([seen("", 0x11), seen("", 0x22), seen("", 0x33)], [(7, None, 0), (7, None, 1), (7, Some(0x99), 0)]);
    assert_eq!(seen("-p 3 --subnet_prefix fe80000000000005", 0x22), (3, Some(5), 1));
    assert_eq!(seen("-F @/toml", 0x22), (0, None, 0));
}

#[test]
fn a_created_opensm_conf_means_what_the_file_and_the_flags_did() {
    let plain = create_opensm_conf(&Flags::default(), None);
    let loaded = configure(&plain.text).unwrap();
    assert_eq!((loaded.config, loaded.notes, plain.has_secret), (Config::default(), vec![], false));

    let site = Site::with(&[("conf", "lmc 1\nsm_priority 2\nmaster_sm_priority 14\n")]);
    let flags = "-F @/conf -p 9 -k abc -W -R updn --no-perfmgr --perfmgr";
    let created = create_opensm_conf(&site.flags(flags), Some(&read(&site.path("conf"))));
    assert_eq!(configure(&created.text).unwrap().config, site.load(&flags.replace("--no-perfmgr", "")).unwrap().config);
    assert_says(&created.warnings, "--no-perfmgr is not written");
    assert!(created.has_secret && created.text.contains("\nsm_priority 9\n"));
}
