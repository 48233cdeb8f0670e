//! Managers that have real files, for the stories of tenants.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mad_io::Transport;
use mad_wire::smp::SmState;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use simfabric::Sim;
use sm_api::{Edit, Edited, History, Membership, PolicyChange, Problem, Refusal, Request, Status};
use sm_daemon::{Mode, Settings, Store};
use tempfile::TempDir;

use crate::lab::{Manager, shape, wait};

/// Two servers, and two tenants that have one each.
pub const GPU07: [&str; 2] = ["node00006", "node00009"];
pub const GPU08: [&str; 1] = ["node00007"];
pub const A: u16 = 0x8001;
pub const B: u16 = 0x8002;
pub const C: u16 = 0x8003;

/// A fat tree whose adapters keep the names of its shape in the tests, while some call themselves otherwise.
pub struct Site {
    pub sim: Sim,
    hosts: Vec<simfabric::PortRef>,
    watches: Arc<Mutex<Vec<Arc<Watch>>>>,
}

/// Notes after each Set whether a port holds all of some keys.
pub struct Watch {
    port: simfabric::PortRef,
    keys: Vec<u16>,
    has_happened: AtomicBool,
}

impl Watch {
    pub fn has_happened(&self) -> bool {
        self.has_happened.load(Ordering::Relaxed)
    }
}

impl Site {
    pub fn new() -> Site {
        let sim = Sim::new(&shape("fat-tree:4"), 1);
        let hosts = (0..16).map(|number| sim.port(&format!("node{number:05}/1")).unwrap()).collect();
        let site = Site { sim, hosts, watches: Arc::default() };
        let watches = site.watches.clone();
        site.sim.on_set(move |sim, _| {
            for watch in watches.lock().iter() {
                let holds_all = watch.keys.iter().all(|&key| sim.pkeys(watch.port).contains(&mad_wire::PKey(key)));
                watch.has_happened.fetch_or(holds_all, Ordering::Relaxed);
            }
        });
        site.describe(GPU07[0], "gpu07 mlx5_0");
        site.describe(GPU07[1], "gpu07 mlx5_1");
        site.describe(GPU08[0], "gpu08 mlx5_0");
        site
    }

    pub fn port(&self, host: &str) -> simfabric::PortRef {
        self.hosts[host[4..].parse::<usize>().unwrap()]
    }

    pub fn watch(&self, host: &str, keys: &[u16]) -> Arc<Watch> {
        let watch = Watch { port: self.port(host), keys: keys.into(), has_happened: AtomicBool::new(false) };
        self.watches.lock().push_mut(Arc::new(watch)).clone()
    }

    pub fn guid(&self, host: &str) -> String {
        self.sim.port_guid(self.port(host)).to_string()
    }

    pub fn describe(&self, host: &str, description: &str) {
        self.sim.set_description(self.port(host).node, description);
    }

    /// The keys that a port holds, but for the default partition's.
    pub fn tenants(&self, host: &str) -> Vec<u16> {
        let keys = self.sim.pkeys(self.port(host)).into_iter();
        keys.filter(|key| key.is_valid() && key.base() != mad_wire::PKey::DEFAULT).map(|key| key.0).collect()
    }

    /// A file with these members of the tenants a, b and c.
    pub fn policy(&self, members: [&[&str]; 3]) -> String {
        let mut text = String::from("Default=0x7fff : ALL=limited, SELF=full ;\n");
        for ((name, hosts), pkey) in ["a", "b", "c"].into_iter().zip(members).zip(1..) {
            let guids: Vec<String> = hosts.iter().map(|host| self.guid(host)).collect();
            text += &format!("{name}={pkey}, defmember=full : {} ;\n", guids.join(", "));
        }
        text
    }

    pub fn first_policy(&self) -> String {
        self.policy([&GPU08, &GPU07, &[]])
    }

    /// Starts a manager on a host, with the first policy in its file.
    pub async fn manager(&self, host: &str, priority: u8) -> SmHost {
        let mut sm = self.sm_host(host, priority);
        sm.start().await;
        sm
    }

    pub fn sm_host(&self, host: &str, priority: u8) -> SmHost {
        let etc = tempfile::tempdir().unwrap();
        fs::create_dir(etc.path().join("rsm")).unwrap();
        fs::write(etc.path().join("rsm/rsm.toml"), format!("[manager]\npriority = {priority}\n")).unwrap();
        let sm = SmHost {
            sim: self.sim.clone(),
            host: self.port(host).node.to_string(),
            etc,
            store: Store::default(),
            manager: None,
        };
        sm.write(&self.first_policy());
        sm
    }

    /// A master on the first host, and a standby on the last.
    pub async fn pair(&self) -> (SmHost, SmHost) {
        let pair = (self.manager("node00000", 5).await, self.manager("node00015", 1).await);
        assert_eq!((pair.0.state(), pair.1.state()), (SmState::Master, SmState::Standby));
        pair
    }

    /// Cuts the last pod, with node00012 to node00015, off the rest, or joins it again.
    pub async fn set_split(&self, is_split: bool) {
        for port in ["spine03-00/3", "spine03-00/4", "spine03-01/3", "spine03-01/4"] {
            let port = self.sim.port(port).unwrap();
            if is_split { self.sim.cut(port) } else { self.sim.mend(port) }
        }
        wait(20.0).await;
    }
}

/// A host with a manager's files and state, which outlast its process.
pub struct SmHost {
    sim: Sim,
    host: String,
    pub etc: TempDir,
    pub store: Store,
    manager: Option<Manager>,
}

impl std::ops::Deref for SmHost {
    type Target = Manager;

    fn deref(&self) -> &Manager {
        self.manager.as_ref().unwrap()
    }
}

impl SmHost {
    pub fn file(&self) -> PathBuf {
        self.etc.path().join("rsm/partitions.conf")
    }

    pub fn write(&self, text: &str) {
        fs::write(self.file(), text).unwrap();
    }

    pub fn read(&self) -> String {
        fs::read_to_string(self.file()).unwrap()
    }

    pub async fn start(&mut self) {
        self.start_on(|wire| wire).await;
    }

    /// Starts the manager on what `wrap` makes of its port's transport.
    pub async fn start_on(&mut self, wrap: impl FnOnce(Arc<dyn Transport>) -> Arc<dyn Transport>) {
        self.launch(wrap);
        wait(5.0).await;
    }

    /// The same, without waiting for the manager to settle.
    pub fn launch(&mut self, wrap: impl FnOnce(Arc<dyn Transport>) -> Arc<dyn Transport>) {
        self.manager = None;
        let settings = Settings::load(Default::default(), Some(self.etc.path().into()), self.store.clone()).unwrap();
        let transport = wrap(self.sim.attach(Some(&self.host), None).unwrap());
        self.manager = Some(Manager::with_settings(transport, Mode::Manage, settings, self.store.clone()));
    }

    pub async fn die(&mut self) {
        self.manager = None;
        wait(5.0).await;
    }

    /// As `systemctl restart` does, with a handover first.
    pub async fn restart(&mut self) {
        self.daemon.command(sm_daemon::Command::Stop).await.unwrap();
        self.start().await;
    }

    pub fn state(&self) -> SmState {
        self.daemon.state()
    }

    pub async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T, Refusal> {
        Ok(serde_json::from_str(self.daemon.answer(request).await?.get()).unwrap())
    }

    /// Takes the words that follow `rsmctl partitions`.
    pub async fn try_edit(&self, command: &str) -> Result<Edited, Refusal> {
        let words: Vec<String> = command.split(' ').map(String::from).collect();
        let name = words[1].clone();
        let rest = words[2..].to_vec();
        let membership = Membership::Full;
        let pkey = None;
        let mtu = None;
        let edit = match &words[0][..] {
            "add" => Edit::Add { name, members: rest, membership, pkey, mtu, ipoib: false, exclusive: false },
            "remove" => Edit::Remove { name, members: rest },
            "move" => Edit::Move { from: name, to: rest[0].clone(), members: rest[1..].into(), membership: None },
            "exclusive" => Edit::Exclusive { name, exclusive: true },
            "restore" => Edit::Restore { number: name.parse().unwrap() },
            "apply" => Edit::Apply(sm_api::File { name: name.clone(), text: fs::read_to_string(name).unwrap() }),
            _ => panic!("{command}"),
        };
        self.ask(Request::PartitionsEdit(edit)).await
    }

    pub async fn edit(&self, command: &str) -> Edited {
        self.try_edit(command).await.unwrap()
    }

    /// Gives the warnings.
    pub async fn reload(&self) -> String {
        let done: sm_api::Done = self.ask(Request::Reload).await.unwrap();
        wait(2.0).await;
        done.notes.iter().map(|note| note.message.clone()).collect()
    }

    pub async fn history(&self) -> Vec<PolicyChange> {
        self.ask::<History>(Request::PartitionsHistory { last: usize::MAX, about: None }).await.unwrap().changes
    }

    pub async fn findings(&self) -> Vec<Problem> {
        self.ask::<Status>(Request::Status).await.unwrap().problems
    }

    pub async fn kinds(&self) -> Vec<String> {
        self.findings().await.into_iter().map(|problem| problem.kind).collect()
    }

    /// Runs the first command that a finding's action gives.
    pub async fn obey(&self, finding: &Problem) -> Edited {
        self.edit(finding.action.split('`').nth(1).unwrap().trim_start_matches("rsmctl partitions ")).await
    }
}
