//! Choosing the local port from sysfs.

use std::path::{Path, PathBuf};

use mad_wire::smp::{Capabilities, PortState};
use mad_wire::{Gid, Guid, Lid, PortNum};

use super::sys::read_line;
use super::{OpenError, is_nvlink_bridge};
use crate::{HostPort, LocalPort};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Network {
    InfiniBand,
    Ethernet,
    NvLink,
    Other,
}

impl Network {
    fn of(device: &str, link_layer: &str) -> Network {
        // An Omni-Path adapter calls its link layer InfiniBand, and has a umad device, but speaks other MADs.
        let is_omni_path = device.starts_with("hfi1") || device.starts_with("opa");
        match link_layer {
            // Old kernels and ibsim's shim have no such file.
            "InfiniBand" | "IB" | "" if !is_omni_path => Network::InfiniBand,
            "Ethernet" => Network::Ethernet,
            _ => Network::Other,
        }
    }
}

/// A port of an RDMA device, as sysfs describes it.
#[derive(Clone, Debug)]
pub struct SysfsPort {
    pub port: LocalPort,
    /// The N of its `umadN` and `issmN`.
    index: Option<u32>,
    network: Network,
    sends_smps: bool,
    link_up: bool,
    state: PortState,
    sm_lid: Lid,
}

impl SysfsPort {
    pub fn device_file(&self, kind: &str) -> PathBuf {
        PathBuf::from(format!("/dev/infiniband/{kind}{}", self.index.unwrap_or_default()))
    }

    fn why_unfit(&self) -> Option<&'static str> {
        match self.network {
            Network::Ethernet => Some("is Ethernet"),
            Network::NvLink => Some("manages NVLink switches"),
            Network::Other => Some("is not InfiniBand"),
            Network::InfiniBand if !self.sends_smps => Some("cannot send SMPs"),
            Network::InfiniBand => (!self.link_up).then_some("has no link"),
        }
    }

    fn is_infiniband(&self) -> bool {
        self.network == Network::InfiniBand
    }
}

/// Shortest first, so that `mlx5_2` comes before `mlx5_10`.
fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    names
}

fn scan(sysfs: &Path) -> Vec<SysfsPort> {
    let devices = sysfs.join("infiniband");
    let mad = sysfs.join("infiniband_mad");
    let umads: Vec<(String, String, u32)> = names_in(&mad)
        .into_iter()
        .filter_map(|name| {
            let index = name.strip_prefix("umad")?.parse().ok()?;
            let folder = mad.join(&name);
            Some((read_line(&folder.join("ibdev"))?, read_line(&folder.join("port"))?, index))
        })
        .collect();
    let mut candidates = Vec::new();
    for device in names_in(&devices) {
        let ports = devices.join(&device).join("ports");
        for name in names_in(&ports) {
            let Ok(number) = name.parse().map(PortNum) else { continue };
            let read = |file: &str| read_line(&ports.join(&name).join(file)).unwrap_or_default();
            let capabilities = u32::from_str_radix(read("cap_mask").trim_start_matches("0x"), 16).unwrap_or(0);
            let state = read("state").split(':').next().and_then(|code| code.parse().ok()).unwrap_or(0);
            candidates.push(SysfsPort {
                index: umads.iter().find(|umad| umad.0 == device && umad.1 == name).map(|umad| umad.2),
                network: Network::of(&device, &read("link_layer")),
                sends_smps: capabilities & Capabilities::SM_DISABLED.bits() == 0,
                // A switch's port 0 needs no link.
                link_up: PortState::from_code(state).is_up() || number == PortNum::MANAGEMENT,
                state: PortState::from_code(state),
                sm_lid: Lid(u16::from_str_radix(read("sm_lid").trim_start_matches("0x"), 16).unwrap_or(0)),
                port: LocalPort {
                    device: device.clone(),
                    number,
                    guid: read("gids/0").parse().map(Gid::guid).unwrap_or_default(),
                },
            });
        }
    }
    candidates
}

/// The InfiniBand ports that can send SMPs. Those that manage NVLink switches are left out.
pub fn manageable(sysfs: &Path) -> Vec<HostPort> {
    let mut candidates = scan(sysfs);
    candidates.retain(|candidate| candidate.is_infiniband() && candidate.sends_smps);
    candidates.retain(|candidate| !is_nvlink_bridge(&sysfs.join("infiniband").join(&candidate.port.device)));
    candidates.into_iter().map(|SysfsPort { port, state, sm_lid, .. }| HostPort { port, state, sm_lid }).collect()
}

pub fn guids_named(sysfs: &Path, name: &str) -> Vec<Guid> {
    guids_among(&scan(sysfs), name)
}

fn guids_among(candidates: &[SysfsPort], name: &str) -> Vec<Guid> {
    candidates.iter().filter(|candidate| candidate.port.is_named(name)).map(|candidate| candidate.port.guid).collect()
}

/// The port for SMPs and, where it is another device's, the one for all other classes.
pub fn choose(sysfs: &Path, wanted: Option<&str>) -> Result<(SysfsPort, Option<SysfsPort>), OpenError> {
    let mut candidates = scan(sysfs);
    for candidate in
        candidates.iter_mut().filter(|candidate| wanted.is_none() && candidate.is_infiniband() && candidate.link_up)
    {
        if is_nvlink_bridge(&sysfs.join("infiniband").join(&candidate.port.device)) {
            candidate.network = Network::NvLink;
        }
    }
    let list = |candidates: Vec<&SysfsPort>, show: fn(&SysfsPort) -> String| {
        candidates.into_iter().map(show).collect::<Vec<_>>().join(", ")
    };
    let why_passed_over =
        |candidate: &SysfsPort| format!("{} {}", candidate.port, candidate.why_unfit().unwrap_or_default());
    let mut fit: Vec<&SysfsPort> =
        candidates.iter().filter(|candidate| candidate.is_infiniband() && candidate.sends_smps).collect();
    if fit.is_empty() {
        let reasons = list(candidates.iter().collect(), why_passed_over);
        return Err(OpenError::NoAdapter {
            passed_over: if candidates.is_empty() { reasons } else { format!(" ({reasons})") },
        });
    }
    if let Some(wanted) = wanted {
        let known = list(fit.clone(), |candidate| format!("{} ({})", candidate.port, candidate.port.guid));
        let guids = guids_among(&candidates, wanted);
        fit.retain(|candidate| guids.contains(&candidate.port.guid));
        if fit.is_empty() {
            return Err(OpenError::NoSuchPort { wanted: wanted.escape_default().to_string(), known });
        }
    }
    let Some(&smi) = fit.iter().find(|candidate| candidate.link_up) else {
        return Err(OpenError::LinkDown { ports: list(fit, |candidate| candidate.port.to_string()) });
    };
    let gsi = candidates
        .iter()
        .find(|candidate| candidate.is_infiniband() && !candidate.sends_smps && candidate.port.guid == smi.port.guid);
    if let Some(candidate) = [Some(smi), gsi].into_iter().flatten().find(|candidate| candidate.index.is_none()) {
        return Err(OpenError::NoUmad { device: candidate.port.to_string() });
    }
    let earlier = candidates.iter().take_while(|candidate| candidate.port != smi.port);
    for candidate in earlier.filter(|candidate| wanted.is_none() && candidate.port.guid != smi.port.guid) {
        tracing::info!("passed over a port: {}", why_passed_over(candidate));
    }
    Ok((smi.clone(), gsi.cloned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each port is a device, its link layer, state, capability mask and the end of its GUID.
    fn sysfs(ports: &[(&str, &str, &str, &str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            std::fs::create_dir_all(root.path().join(&path).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(path), format!("{text}\n")).unwrap();
        };
        for (index, (device, layer, state, mask, guid)) in ports.iter().enumerate() {
            let gid = format!("fe80:0000:0000:0000:0002:c903:0000:{guid}");
            for (file, text) in [("link_layer", *layer), ("state", state), ("cap_mask", mask), ("gids/0", &gid)] {
                write(format!("infiniband/{device}/ports/1/{file}"), text);
            }
            write(format!("infiniband_mad/umad{index}/ibdev"), device);
            write(format!("infiniband_mad/umad{index}/port"), "1");
        }
        root
    }

    fn chosen(root: &tempfile::TempDir, wanted: Option<&str>) -> String {
        match choose(root.path(), wanted) {
            Ok((smi, gsi)) => format!("{} {:?}", smi.device_file("umad").display(), gsi.map(|gsi| gsi.port.device)),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn an_ethernet_port_and_a_dead_link_are_passed_over() {
        let root = sysfs(&[
            ("mlx5_0", "Ethernet", "4: ACTIVE", "0x0", "0001"),
            ("mlx5_1", "InfiniBand", "1: DOWN", "0x2651e848", "0002"),
            ("mlx5_2", "InfiniBand", "2: INIT", "0x2651e848", "0003"),
        ]);
        for wanted in [None, Some("mlx5_2:1"), Some("mlx5_2"), Some("0x0002c90300000003")] {
            assert_eq!(chosen(&root, wanted), "/dev/infiniband/umad2 None");
        }
        assert!(chosen(&root, Some("mlx5_1:1")).contains("the link of mlx5_1:1 is down"));
        assert!(chosen(&root, Some("mlx5_0:1")).contains("This host has mlx5_1:1 (0x0002c90300000002), mlx5_2:1"));
    }

    #[test]
    fn omni_path_and_devices_of_no_known_link_layer_are_passed_over() {
        let root = sysfs(&[
            ("efa_0", "Unknown", "4: ACTIVE", "0x0", "0001"),
            ("hfi1_0", "InfiniBand", "4: ACTIVE", "0x410022", "0002"),
            ("mlx5_0", "InfiniBand", "2: INIT", "0x2651e848", "0003"),
        ]);
        assert_eq!(chosen(&root, None), "/dev/infiniband/umad2 None");
    }

    #[test]
    fn the_bridge_to_nvlink_is_taken_only_by_name() {
        let port = |device, guid| (device, "InfiniBand", "4: ACTIVE", "0x2651e848", guid);
        let root = sysfs(&[port("mlx5_0", "0001"), port("mlx5_1", "0002"), port("mlx5_2", "0003")]);
        let vpds: [(_, &[u8]); 3] =
            [("05:00.0", b"\x82VU"), ("05:00.1", b"\x82VA\x1bMLX:SMDL=SW_MNG\x78"), ("18:00.0", b"\x82MODL=CX7")];
        for (index, (address, vpd)) in vpds.into_iter().enumerate() {
            let function = root.path().join(format!("0000:{address}"));
            std::fs::create_dir(&function).unwrap();
            std::fs::write(function.join("vpd"), vpd).unwrap();
            std::os::unix::fs::symlink(function, root.path().join(format!("infiniband/mlx5_{index}/device"))).unwrap();
        }
        assert_eq!(chosen(&root, None), "/dev/infiniband/umad2 None");
        assert_eq!(chosen(&root, Some("mlx5_0")), "/dev/infiniband/umad0 None");
        std::fs::remove_dir_all(root.path().join("infiniband/mlx5_2")).unwrap();
        assert!(chosen(&root, None).contains("mlx5_0:1 manages NVLink switches"));
    }

    #[test]
    fn connectx8_sends_smps_through_a_device_of_their_own() {
        let root = sysfs(&[
            ("mlx5_0", "InfiniBand", "2: INIT", "0x400", "0001"),
            ("smi0", "InfiniBand", "2: INIT", "0x0", "0001"),
        ]);
        for wanted in [None, Some("mlx5_0:1"), Some("smi0")] {
            assert_eq!(chosen(&root, wanted), "/dev/infiniband/umad1 Some(\"mlx5_0\")");
        }
        let managed = choose(root.path(), None).unwrap().0.port.guid;
        let candidate = ["mlx5_0:1", "smi0:1", "mlx5_1"].map(|name| guids_named(root.path(), name));
        assert_eq!(candidate, [vec![managed], vec![managed], vec![]]);
    }

    #[test]
    fn each_missing_piece_has_its_own_fix() {
        assert!(chosen(&sysfs(&[]), None).contains("rsm --simulate"));
        assert!(
            chosen(&sysfs(&[("rxe0", "Ethernet", "4: ACTIVE", "0x0", "0001")]), None).contains("rxe0:1 is Ethernet")
        );
        let root = sysfs(&[("mlx5_0", "InfiniBand", "2: INIT", "0x0", "0001")]);
        std::fs::remove_dir_all(root.path().join("infiniband_mad")).unwrap();
        assert!(chosen(&root, None).contains("modprobe ib_umad"));
    }
}
