//! An rsm process with configuration files of its own.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use fastrand::Rng;
use simfabric::Sim;
use sm_api::{Plan, Refusal, Request};
use sm_daemon::{Daemon, Exit, Mode, Settings, Store};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use super::hosts;
use crate::lab::wait;

/// The text of opensm.conf and of partitions.conf.
#[derive(Clone, Debug, Default)]
pub struct Files {
    pub options: String,
    pub partitions: String,
}

impl Files {
    pub fn with_options(options: &str) -> Files {
        Files { options: options.into(), partitions: "Default=0x7fff, ipoib : ALL=full ;\n".into() }
    }

    pub fn random(random: &mut Rng, sim: &Sim) -> Files {
        let choices: [&[&str]; 12] = [
            &["routing_engine minhop", "routing_engine updn", "routing_engine ftree,updn"],
            &["lmc 1", "lmc 2"],
            &["reassign_lids TRUE"],
            &["subnet_prefix 0xfe80000000000012"],
            &["sm_sl 1", "sm_sl 2"],
            &["max_op_vls 2", "max_op_vls 3"],
            &["qos TRUE", "qos TRUE\nqos_sl2vl 0,1,0,1,0,1,0,1,0,1,0,1,0,1,0,1\nqos_high_limit 4"],
            &["part_enforce off", "part_enforce in"],
            &["subnet_timeout 17"],
            &["leaf_head_of_queue_lifetime 12", "packet_life_time 17"],
            &["local_phy_errors_threshold 4"],
            &["max_neighbor_mtu 4"],
        ];
        let mut files = Files::default();
        for lines in choices {
            if random.u8(..4) == 0 {
                files.options += &format!("{}\n", lines[random.usize(..lines.len())]);
            }
        }
        files.partitions =
            format!("Default=0x7fff, ipoib, sl={}, mtu={} : ALL=full ;\n", random.u8(..2), random.u8(4..6));
        for pkey in 1..=random.u8(..3) {
            let mut members = vec!["SELF=full".to_string()];
            for host in hosts(sim) {
                if random.bool() {
                    members.push(format!("{}={}", sim.port_guid(host), if random.bool() { "full" } else { "limited" }));
                }
            }
            files.partitions += &format!("tenant{pkey}={pkey} : {} ;\n", members.join(", "));
        }
        let for_devices: [&[&str]; 4] = [
            &["force_link_speed 3", "force_link_speed 7", "force_link_speed_ext 1", "force_link_speed_ext 30"],
            &["force_link_width 2", "force_link_width 3"],
            &["fdr10 2"],
            &[
                "congestion_control TRUE\ncc_cct 0:0,0:4",
                "congestion_control TRUE\ncc_sw_cong_setting_control_map 4\ncc_sw_cong_setting_threshold 9",
            ],
        ];
        for lines in for_devices {
            if random.u8(..3) == 0 {
                files.options += &format!("{}\n", lines[random.usize(..lines.len())]);
            }
        }
        files
    }
}

/// One rsm process, with a folder that stands for its /etc.
pub struct Process {
    pub daemon: Arc<Daemon>,
    task: JoinHandle<Exit>,
    pub etc: TempDir,
}

impl Process {
    pub async fn start(sim: &Sim, host: usize, mode: Mode, files: &Files, store: Store) -> Process {
        let transport = sim.attach(Some(&sim.hosts()[host].to_string()), None).unwrap();
        Process::start_on(transport, mode, files, store).await
    }

    pub async fn start_on(transport: Arc<dyn mad_io::Transport>, mode: Mode, files: &Files, store: Store) -> Process {
        let etc = tempfile::tempdir().unwrap();
        write(&etc, files);
        let settings = Settings::load(Default::default(), Some(etc.path().into()), Store::default()).unwrap();
        let daemon = Daemon::new(transport, mode, settings, store);
        let process = Process { task: tokio::spawn(daemon.clone().run()), daemon, etc };
        wait(2.0).await;
        process
    }

    pub async fn ask(&self, request: Request) -> Result<Plan, Refusal> {
        Ok(serde_json::from_str(self.daemon.answer(request).await?.get()).unwrap())
    }

    pub async fn plan(&self) -> Plan {
        self.ask(Request::Plan { without: Vec::new(), engines: None }).await.unwrap()
    }

    /// The SL and the MTU of each multicast group, by the names that a preview has for them.
    pub fn groups(&self) -> BTreeMap<String, String> {
        let mut settings = BTreeMap::new();
        for group in self.daemon.multicast_groups() {
            let mgid = group.mgid;
            settings.insert(format!("the SL of group {mgid}"), group.sl.to_string());
            settings.insert(format!("the MTU of group {mgid}"), group.mtu.to_string());
        }
        settings
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.task.abort();
        self.daemon.client.close();
    }
}

pub fn write(etc: &TempDir, files: &Files) {
    let folder = etc.path().join("opensm");
    let partitions = folder.join("partitions.conf");
    fs::create_dir_all(&folder).unwrap();
    fs::write(&partitions, &files.partitions).unwrap();
    fs::write(folder.join("opensm.conf"), format!("partition_config_file {}\n{}", partitions.display(), files.options))
        .unwrap();
}
