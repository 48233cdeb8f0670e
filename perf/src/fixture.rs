//! Trees like /sys, with the files and wording of the RDMA core, the PCI core and NVIDIA's mlx5 driver.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use tempfile::TempDir;

const EMPTY_GID: &str = "0000:0000:0000:0000:0000:0000:0000:0000";

/// A temporary folder that stands for /sys. Tests add adapters to it, and then overwrite single files to plant faults.
pub struct Tree(TempDir);

impl Tree {
    pub fn new() -> Tree {
        Tree(TempDir::new().unwrap())
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, file: &str, text: &str) -> &Tree {
        let path = self.root().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
        self
    }

    fn link(&self, from: &str, to: &str) {
        let from = self.root().join(from);
        let to = self.root().join(to);
        fs::create_dir_all(&to).unwrap();
        fs::create_dir_all(from.parent().unwrap()).unwrap();
        symlink(to, from).unwrap();
    }

    pub fn device(&self, device: &str, file: &str, text: &str) -> &Tree {
        self.write(&format!("class/infiniband/{device}/{file}"), text)
    }

    pub fn port(&self, device: &str, file: &str, text: &str) -> &Tree {
        self.device(device, &format!("ports/1/{file}"), text)
    }

    pub fn gid(&self, device: &str, index: u8, gid: &str, kind: &str, netdev: &str) -> &Tree {
        self.port(device, &format!("gids/{index}"), gid).port(device, &format!("gid_attrs/types/{index}"), kind);
        self.port(device, &format!("gid_attrs/ndevs/{index}"), netdev)
    }

    fn function(device: &str) -> String {
        format!("devices/pci0000:3a/0000:3b:00.{}", device.trim_start_matches("mlx5_"))
    }

    /// A ConnectX-6 port at HDR.
    pub fn infiniband(self, device: &str) -> Tree {
        let function = Tree::function(device);
        self.link(&format!("class/infiniband/{device}"), &format!("{function}/infiniband/{device}"));
        self.link(&format!("class/infiniband/{device}/device"), &function);
        self.link(&format!("{function}/driver"), "bus/pci/drivers/mlx5_core");
        self.write("module/mlx5_core/version", "24.10-1.1.4");
        for which in ["current", "max"] {
            self.write(&format!("{function}/{which}_link_speed"), "16.0 GT/s PCIe");
            self.write(&format!("{function}/{which}_link_width"), "16");
        }
        self.device(device, "board_id", "MT_0000000223").device(device, "fw_ver", "20.39.1002");
        let files = [
            ("link_layer", "InfiniBand"),
            ("state", "4: ACTIVE"),
            ("phys_state", "5: LinkUp"),
            ("rate", "200 Gb/sec (4X HDR)"),
            ("lid", "0x1a"),
            ("sm_lid", "0x1"),
            ("gids/0", "fe80:0000:0000:0000:b8ce:f603:0012:3456"),
            ("gids/1", "fe80:0000:0000:0000:0000:0000:0000:0000"),
            ("gid_attrs/types/0", "IB/RoCE v1"),
            ("pkeys/0", "0xffff"),
            ("pkeys/1", "0x0000"),
        ];
        for (file, text) in files {
            self.port(device, file, text);
        }
        self
    }

    /// A 100 Gb/s port with the address 192.0.2.`host`, and ECN on for every priority.
    pub fn roce(self, device: &str, netdev: &str, host: u8) -> Tree {
        let tree = self.infiniband(device);
        tree.port(device, "link_layer", "Ethernet").port(device, "rate", "100 Gb/sec (4X EDR)");
        tree.port(device, "lid", "0x0").port(device, "sm_lid", "0x0").port(device, "gids/4", EMPTY_GID);
        let link_local = format!("fe80:0000:0000:0000:bace:f6ff:fe12:34{host:02x}");
        let address = format!("0000:0000:0000:0000:0000:ffff:c000:02{host:02x}");
        tree.gid(device, 0, &link_local, "IB/RoCE v1", netdev).gid(device, 1, &link_local, "RoCE v2", netdev);
        tree.gid(device, 2, &address, "IB/RoCE v1", netdev).gid(device, 3, &address, "RoCE v2", netdev);
        let net = format!("class/net/{netdev}");
        tree.link(&net, &format!("{}/net/{netdev}", Tree::function(device)));
        tree.write(&format!("{net}/mtu"), "9000").write(&format!("{net}/dev_port"), "0");
        tree.write(&format!("{net}/ecn/roce_np/cnp_dscp"), "48");
        for (point, priority) in ["roce_np", "roce_rp"].into_iter().flat_map(|point| (0..8).map(move |p| (point, p))) {
            tree.write(&format!("{net}/ecn/{point}/enable/{priority}"), "1");
        }
        tree
    }
}
