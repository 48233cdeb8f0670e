//! What NCCL is told about the network. It reads its environment, then the user's file, then `/etc/nccl.conf`.

use std::path::PathBuf;

use rsm_text::Source;
use serde::{Deserialize, Serialize};

use crate::inventory::{GidEntry, LinkLayer, Port};

const FILE_LIMIT: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nccl {
    /// `NCCL_IB_GID_INDEX`. Without it, NCCL chooses for itself.
    pub gid_index: Option<u8>,
    /// `NCCL_IB_TC`.
    pub traffic_class: Option<u8>,
    /// `NCCL_IB_HCA`.
    pub adapters: Option<String>,
}

impl Nccl {
    pub fn read() -> Nccl {
        let home = || Some(PathBuf::from(std::env::var_os("HOME")?).join(".nccl.conf"));
        let paths = std::env::var_os("NCCL_CONF_FILE").map(PathBuf::from).or_else(home);
        let paths = paths.into_iter().chain(["/etc/nccl.conf".into()]);
        let files: Vec<Source> = paths.filter_map(|path| Source::read(&path, FILE_LIMIT).ok()).collect();
        Nccl::of(|name| std::env::var(name).ok(), &files)
    }

    /// The first setting of each name counts.
    fn of(environment: impl Fn(&str) -> Option<String>, files: &[Source]) -> Nccl {
        let setting = |name: &str| {
            let mut lines = files.iter().flat_map(|file| file.text.lines());
            environment(name)
                .or_else(|| lines.find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.into())))
        };
        let number = |name| setting(name)?.trim().parse().ok();
        Nccl {
            gid_index: number("NCCL_IB_GID_INDEX"),
            traffic_class: number("NCCL_IB_TC"),
            adapters: setting("NCCL_IB_HCA").map(|list| list.trim().into()),
        }
    }

    /// Whether NCCL would send RoCE through this port. `NCCL_IB_HCA` lists the beginnings of names, each perhaps with a
    /// port. A leading `^` makes it a list of those to leave out, and `=` one of whole names.
    pub fn uses(&self, port: &Port) -> bool {
        if port.link_layer != LinkLayer::Ethernet || !port.is_active() {
            return false;
        }
        let list = self.adapters.as_deref().unwrap_or_default();
        let (is_excluding, list) = list.strip_prefix('^').map_or((false, list), |rest| (true, rest));
        let (is_exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
        let names_port = |item: &str| {
            let mut parts = item.split(':');
            let name = parts.next().unwrap_or_default();
            let number = parts.next().and_then(|it| it.parse().ok());
            let has_name = port.device == name || !is_exact && !name.is_empty() && port.device.starts_with(name);
            has_name && number.is_none_or(|number: u8| number == port.port)
        };
        list.is_empty() || list.split(',').any(names_port) != is_excluding
    }
}

fn is_routable(gid: &GidEntry) -> bool {
    gid.roce_version == Some(2) && !gid.is_link_local()
}

/// What is wrong with `NCCL_IB_GID_INDEX` on a RoCE port, and the fix. An address moves to another index when its
/// interface is brought down and up while a program has the old one in use.
pub fn gid_index_fault(index: u8, gids: &[GidEntry]) -> Option<(String, String)> {
    let routable: Vec<&GidEntry> = gids.iter().filter(|gid| is_routable(gid)).collect();
    let what = match gids.iter().find(|gid| gid.index == index) {
        None => "is empty",
        Some(gid) if is_routable(gid) || routable.is_empty() => return None,
        Some(gid) if gid.is_link_local() => "is link-local",
        Some(_) => "is RoCE v1",
    };
    let message = format!("NCCL_IB_GID_INDEX is {index}, and GID {index} {what}");
    // NCCL's own choice is IPv4 too.
    Some(match routable.iter().find(|gid| gid.address().is_ipv4()).or(routable.first()) {
        Some(right) => (
            format!("{message}; the routable RoCE v2 address is at index {}", right.index),
            format!("export NCCL_IB_GID_INDEX={}  # or unset it, and a recent NCCL chooses", right.index),
        ),
        None => (message, "Give the port's interface an IP address.".into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;
    use crate::inventory::ports;

    #[test]
    fn the_environment_comes_before_the_files() {
        let files = ["NCCL_IB_TC=106\r\n", "#NCCL_IB_HCA=x\nNCCL_IB_TC=2\nNCCL_IB_GID_INDEX=3\n"];
        let files = files.map(|text| Source::new("nccl.conf", text));
        let read = |index: Option<&str>| {
            Nccl::of(|name| if name == "NCCL_IB_GID_INDEX" { index.map(String::from) } else { None }, &files)
        };
        assert_eq!(read(None), Nccl { gid_index: Some(3), traffic_class: Some(106), adapters: None });
        assert_eq!((read(Some("5")).gid_index, read(Some("-1")).gid_index), (Some(5), None));
    }

    #[test]
    fn only_the_listed_roce_ports_are_nccls() {
        let tree = Tree::new().infiniband("mlx5_0").roce("mlx5_1", "eth1", 1).roce("mlx5_10", "eth10", 2);
        for (list, used) in [
            ("", [false, true, true]),
            ("mlx5_1", [false, true, true]),
            ("=mlx5_0,mlx5_1:1", [false, true, false]),
            ("^=mlx5_1", [false, false, true]),
            ("mlx5:2", [false; 3]),
        ] {
            let nccl = Nccl { adapters: Some(list.into()), ..Nccl::default() };
            assert_eq!(Vec::from_iter(ports(tree.root()).unwrap().iter().map(|port| nccl.uses(port))), used, "{list}");
        }
    }

    #[test]
    fn an_index_that_cannot_be_routed_is_told_the_right_one() {
        let gids = ports(Tree::new().roce("mlx5_0", "eth0", 1).root()).unwrap().remove(0).gids;
        assert_eq!(gid_index_fault(3, &gids), None);
        for (index, what) in [(1, "link-local"), (2, "RoCE v1"), (4, "empty")] {
            let (message, action) = gid_index_fault(index, &gids).unwrap();
            assert!(message.contains(what) && action.starts_with("export NCCL_IB_GID_INDEX=3 "), "{message}");
        }
    }
}
