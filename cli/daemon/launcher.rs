//! What the distribution's way of starting OpenSM means for rsm: which port to take, and which subnets need an rsm of
//! their own.

use std::path::Path;

use mad_io::LocalPort;
use mad_wire::Guid;
use rsm_text::Diagnostic;
use sm_config::{Launcher, LauncherPorts};

use super::args::Args;

/// A simulation reads nothing under /etc.
pub fn read(args: &Args) -> Launcher {
    args.system().map(|system| Launcher::read(&system)).unwrap_or_default()
}

/// The first port that the launcher lists and this host has. It is the one to take if nothing else names one.
pub fn first_port<'a>(launcher: &Launcher, present: &'a [LocalPort]) -> Option<&'a LocalPort> {
    let LauncherPorts::Listed(guids) = &launcher.ports else { return None };
    guids.iter().find_map(|&guid| present.iter().find(|port| port.guid == guid))
}

/// Whether systemd starts the instance for this port at boot, by its GUID or by its name.
fn is_enabled(system: &Path, guid: Guid, linked: &[LocalPort]) -> bool {
    let wanted = std::fs::read_dir(system.join("systemd/system/multi-user.target.wants"));
    wanted.into_iter().flatten().flatten().any(|entry| {
        let unit = entry.file_name().to_string_lossy().into_owned();
        let Some(name) = unit.strip_prefix("rsm@").and_then(|rest| rest.strip_suffix(".service")) else { return false };
        name.parse() == Ok(guid) || linked.iter().any(|port| port.guid == guid && port.is_named(name))
    })
}

/// The launcher's own warnings, and one if it served subnets that may now have no manager. `linked` are this host's
/// ports that have a link.
pub fn warnings(launcher: &Launcher, system: &Path, linked: &[LocalPort]) -> Vec<Diagnostic> {
    let mut warnings = launcher.warnings.clone();
    let served = match &launcher.ports {
        LauncherPorts::Unnamed => Vec::new(),
        LauncherPorts::All => linked.iter().map(|port| port.guid).collect(),
        LauncherPorts::Listed(guids) => guids.clone(),
    };
    if served.len() > 1 && !served.iter().all(|&guid| is_enabled(system, guid, linked)) {
        let file = launcher.file.display();
        let ports = served.len();
        let message = format!("{file} starts OpenSM on {ports} ports, and one rsm manages the subnet of only one");
        let units: Vec<String> = served.iter().map(|guid| format!("rsm@{guid}.service")).collect();
        let help = format!("in place of rsm.service, run `systemctl enable --now {}`", units.join(" "));
        warnings.push(Diagnostic::warning(message).help(help));
    }
    let has_instances = !linked.is_empty() && linked.iter().all(|port| is_enabled(system, port.guid, linked));
    if !launcher.configs.is_empty() && !has_instances {
        let files: Vec<String> = launcher.configs.iter().map(|path| path.display().to_string()).collect();
        let message = format!("OpenSM's launcher starts a manager for each of {}", files.join(", "));
        let help = "for each, enable rsm@GUID.service with the file's `guid`, and write RSM_OPTIONS=\"-F FILE\" in \
                    /etc/default/rsm-GUID";
        warnings.push(Diagnostic::warning(message).help(help));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use mad_wire::PortNum;

    use super::*;

    const BOTH_UNITS: &str = "enable --now rsm@0xb00000000000b111.service rsm@0xb00000000000b211.service";

    fn port(device: &str, guid: u64) -> LocalPort {
        LocalPort { device: device.into(), number: PortNum(1), guid: Guid(guid) }
    }

    fn two_ports() -> [LocalPort; 2] {
        [port("mlx5_0", 0xb00000000000b111), port("mlx5_1", 0xb00000000000b211)]
    }

    fn said(files: &[(&str, &str)], linked: &[LocalPort]) -> String {
        let etc = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = etc.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        warnings(&Launcher::read(etc.path()), etc.path(), linked).iter().map(Diagnostic::brief).collect()
    }

    #[test]
    fn a_launcher_that_serves_two_ports_has_its_units_named_until_they_are_enabled() {
        let all = ("default/opensm", "PORTS=ALL\n");
        assert!(said(&[all], &two_ports()).contains(BOTH_UNITS));
        assert_eq!(said(&[all], &two_ports()[..1]), "");
        let listed = ("sysconfig/opensm", "GUIDS=\"0xb00000000000b111 0xb00000000000b211\"\n");
        assert!(said(&[listed], &[]).contains(BOTH_UNITS));

        let first = ("systemd/system/multi-user.target.wants/rsm@mlx5_0:1.service", "");
        let second = ("systemd/system/multi-user.target.wants/rsm@0xb00000000000b211.service", "");
        assert!(said(&[all, first], &two_ports()).contains(BOTH_UNITS));
        assert_eq!(said(&[all, first, second], &two_ports()), "");
    }

    #[test]
    fn numbered_files_count_only_with_red_hats_launcher() {
        let numbered = ("rdma/opensm.conf.1", "guid 0x1\n");
        assert_eq!(said(&[numbered], &two_ports()), "");
        assert!(said(&[numbered, ("sysconfig/opensm", "#GUIDS=\n")], &two_ports()).contains("opensm.conf.1"));
    }

    #[test]
    fn the_first_listed_port_that_exists_is_taken() {
        let mut launcher = Launcher::default();
        launcher.ports = LauncherPorts::Listed(vec![Guid(7), two_ports()[1].guid, two_ports()[0].guid]);
        assert_eq!(first_port(&launcher, &two_ports()), Some(&two_ports()[1]));
    }
}
