//! The transport over Linux's `ib_umad`. The same code runs under ibsim's `LD_PRELOAD` shim.

mod abi;
mod agents;
mod nvlink;
mod ports;
mod sys;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use mad_wire::smp::MlnxCapabilities;
use mad_wire::{Attribute, Class, Guid, MAD_SIZE, Mad, Method, Packet};
use parking_lot::{Mutex, RwLock};

use crate::{HostPort, LocalPort, Received, Sink, Transport};
use agents::Agents;
pub use nvlink::is_nvlink_bridge;
use ports::SysfsPort;
use sys::Fd;

const SYSFS: &str = "/sys/class";
/// Being woken for each MAD costs more than handling it. So a reader that has just found this many waiting lets the
/// next ones gather for a moment, as a network driver does with interrupts. A MAD that comes alone is taken at once.
const FLOOD: u64 = 4;
const GATHER: Duration = Duration::from_micros(30);
const CLASSES: [Class; 7] = [
    Class::SubnDirected,
    Class::SubnLid,
    Class::SubnAdm,
    Class::Perf,
    Class::Mellanox,
    Class::Congestion,
    Class::Vendor,
];

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "no InfiniBand adapter was found{passed_over}. Check `ibstat` and that the adapter's driver is loaded, or try \
         `rsm --simulate`, which needs no hardware"
    )]
    NoAdapter { passed_over: String },
    #[error("{device} has no umad device. Run `modprobe ib_umad`")]
    NoUmad { device: String },
    #[error("no InfiniBand port is `{wanted}`. This host has {known}")]
    NoSuchPort { wanted: String, known: String },
    #[error("the link of {ports} is down. Check the cable and the switch, or choose another port with -g")]
    LinkDown { ports: String },
    #[error("no permission to open {}. Run as root, or give this user access to /dev/infiniband", path.display())]
    Permission { path: PathBuf },
    #[error("cannot open {}: {source}", path.display())]
    Open { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Register(io::Error),
}

impl OpenError {
    /// Whether waiting may help, because a driver or a link that is late would explain it.
    pub fn may_pass(&self) -> bool {
        match self {
            OpenError::Permission { .. } | OpenError::Register(_) => false,
            OpenError::Open { source, .. } => source.kind() == io::ErrorKind::NotFound,
            _ => true,
        }
    }
}

/// The GUIDs of this host's ports that go by this name. On ConnectX-8 two devices share a GUID, and either names both.
pub fn guids_named(name: &str) -> Vec<Guid> {
    ports::guids_named(Path::new(SYSFS), name)
}

/// This host's InfiniBand ports from which a subnet can be managed.
pub fn ports() -> Vec<LocalPort> {
    ports::manageable(Path::new(SYSFS)).into_iter().map(|it| it.port).collect()
}

/// Those of [`ports`] that have a link.
pub fn linked_ports() -> Vec<LocalPort> {
    ports::manageable(Path::new(SYSFS)).into_iter().filter(|it| it.state.is_up()).map(|it| it.port).collect()
}

/// One open umad file.
struct Device {
    fd: Fd,
    name: String,
    /// The classes that go through it.
    classes: Vec<Class>,
    agents: Mutex<Agents>,
}

impl Device {
    fn open(sysfs_port: &SysfsPort, classes: Vec<Class>) -> Result<Device, OpenError> {
        let path = sysfs_port.device_file("umad");
        let fd = Fd::open(&path).map_err(|source| match source.kind() {
            io::ErrorKind::PermissionDenied => OpenError::Permission { path: path.clone() },
            _ => OpenError::Open { path: path.clone(), source },
        })?;
        let device = Device { fd, name: sysfs_port.port.to_string(), classes, agents: Mutex::default() };
        device.register(|_| Some(&[])).map_err(OpenError::Register)?;
        Ok(device)
    }

    fn register(&self, methods_of: impl Fn(Class) -> Option<&'static [Method]>) -> io::Result<()> {
        for (class, methods) in self.classes.iter().filter_map(|&class| Some((class, methods_of(class)?))) {
            let agent = abi::register(&self.fd, class, methods).map_err(|error| {
                // The kernel gives each method of a class to one agent on a port.
                let taken = !methods.is_empty() && error.kind() == io::ErrorKind::InvalidInput;
                let message = format!("cannot register class {:#04x} on {}: {error}", class.code(), self.name);
                io::Error::new(if taken { io::ErrorKind::WouldBlock } else { error.kind() }, message)
            })?;
            self.agents.lock().add(class, methods, agent);
        }
        Ok(())
    }

    fn is_shim(&self) -> bool {
        self.agents.lock().any().is_some_and(|agent| agent.is_shim())
    }

    fn send(&self, packet: &Packet, reply_within: Option<Duration>) -> io::Result<()> {
        let class = packet.mad.class();
        let agent = match reply_within {
            Some(_) => self.agents.lock().for_request(class, || abi::register(&self.fd, class, &[])),
            None => self.agents.lock().for_one_way(&packet.mad),
        };
        let agent = agent.ok_or(io::ErrorKind::NotConnected)?;
        let written = self.fd.write(&abi::encode(packet, agent, reply_within));
        if written.is_err() && reply_within.is_some() {
            self.agents.lock().release(agent.id);
        }
        written
    }

    /// The loop of a reader thread. It runs until `stop` is set or the device goes away.
    fn receive(&self, sink: &Sink, stop: &AtomicBool) {
        let Some(header) = self.agents.lock().any().map(|agent| agent.header) else { return };
        let mut buffer = vec![0; header + 2 * MAD_SIZE];
        let mut in_a_row = 0;
        while !stop.load(Ordering::Relaxed) {
            match self.fd.read(&mut buffer) {
                Ok(Some(len)) => {
                    in_a_row += 1;
                    self.agents.lock().release(abi::agent_id(&buffer));
                    if let Some(received) = abi::decode(&buffer[..len], header) {
                        sink(received);
                    }
                }
                Ok(None) => {
                    if in_a_row >= FLOOD {
                        std::thread::sleep(GATHER);
                    } else {
                        self.fd.wait(Duration::from_millis(50));
                    }
                    in_a_row = 0;
                }
                // A transfer of many segments stays first in the queue until there is room for it.
                Err(error) if error.raw_os_error() == Some(libc::ENOSPC) => {
                    buffer.resize(abi::length(&buffer).max(buffer.len() * 2), 0);
                }
                Err(error) => return sink(Received::Closed(error)),
            }
        }
    }
}

/// One local port, opened through `/dev/infiniband`. Each of its umad files has a thread that reads it.
pub struct Umad {
    port: LocalPort,
    issm_path: PathBuf,
    issm: Mutex<Option<Fd>>,
    /// Two where SMPs and other MADs go through separate devices, as on ConnectX-8.
    devices: RwLock<Vec<Arc<Device>>>,
    stop: Arc<AtomicBool>,
    readers: Mutex<Vec<JoinHandle<()>>>,
}

impl Umad {
    /// Opens the port with this GUID or name (`mlx5_0:1`), or else the first InfiniBand port whose link is up.
    pub fn open(wanted: Option<&str>) -> Result<Umad, OpenError> {
        let (smi, gsi) = ports::choose(Path::new(SYSFS), wanted)?;
        let (smp, other) = CLASSES.into_iter().partition(|class| class.is_smp());
        let devices = match gsi {
            Some(gsi) => vec![Device::open(&smi, smp)?, Device::open(&gsi, other)?],
            None => vec![Device::open(&smi, CLASSES.into())?],
        };
        Ok(Umad {
            issm_path: smi.device_file("issm"),
            port: smi.port,
            issm: Mutex::default(),
            devices: RwLock::new(devices.into_iter().map(Arc::new).collect()),
            stop: Arc::default(),
            readers: Mutex::default(),
        })
    }

    fn held_by_another(&self) -> io::Error {
        let holder = sys::holder_of(&self.issm_path).unwrap_or_else(|| "another subnet manager".into());
        let message = format!("{holder} already manages {}. Stop it, or choose another port with -g", self.port);
        io::Error::new(io::ErrorKind::WouldBlock, message)
    }
}

/// ibsim does not refuse what its devices lack. It hands that to whichever program is on the port, whose shim crashes
/// on a class that it has not registered, or else drops it.
fn suits_ibsim(mad: &Mad) -> bool {
    mad.class() != Class::Mellanox && !(mad.class().is_smp() && mad.attribute_id() == MlnxCapabilities::ID)
}

/// What a manager takes unasked.
fn manager_methods(class: Class) -> Option<&'static [Method]> {
    use Method::{Delete, Get, GetMulti, GetTable, GetTraceTable, Set, Trap};
    match class {
        Class::SubnDirected | Class::Vendor => Some(&[Get, Set]),
        Class::SubnLid => Some(&[Get, Set, Trap]),
        Class::SubnAdm => Some(&[Get, Set, GetTable, GetTraceTable, GetMulti, Delete]),
        _ => None,
    }
}

impl Transport for Umad {
    fn local_port(&self) -> &LocalPort {
        &self.port
    }

    fn host_ports(&self) -> Vec<HostPort> {
        ports::manageable(Path::new(SYSFS)).into_iter().filter(|port| port.state.is_up()).collect()
    }

    fn open_beside(&self, port: &LocalPort) -> io::Result<Arc<dyn Transport>> {
        Ok(Arc::new(Umad::open(Some(&port.guid.to_string())).map_err(io::Error::other)?))
    }

    fn start(&self, sink: Sink) {
        for device in self.devices.read().clone() {
            let reader_sink = sink.clone();
            let stop = self.stop.clone();
            match std::thread::Builder::new().name("umad".into()).spawn(move || device.receive(&reader_sink, &stop)) {
                Ok(reader) => self.readers.lock().push(reader),
                Err(error) => sink(Received::Closed(error)),
            }
        }
    }

    fn send(&self, packet: &Packet, reply_within: Option<Duration>) -> io::Result<()> {
        let devices = self.devices.read();
        let device = devices.iter().find(|device| device.classes.contains(&packet.mad.class()));
        let device = device.filter(|device| suits_ibsim(&packet.mad) || !device.is_shim());
        device.ok_or(io::ErrorKind::NotConnected)?.send(packet, reply_within)
    }

    fn claim_sm(&self) -> io::Result<()> {
        let explain = |error: io::Error| match error.kind() {
            io::ErrorKind::WouldBlock => self.held_by_another(),
            _ => error,
        };
        // Agents first: requests come as soon as IsSM is set.
        for device in self.devices.read().iter() {
            device.register(manager_methods).map_err(explain)?;
        }
        let issm = Fd::open(&self.issm_path).map_err(|error| {
            explain(io::Error::new(error.kind(), format!("cannot open {}: {error}", self.issm_path.display())))
        })?;
        *self.issm.lock() = Some(issm);
        Ok(())
    }

    /// Waits for the readers, because the shim frees what they use when the process exits.
    fn close(&self) {
        self.issm.lock().take();
        self.stop.store(true, Ordering::Relaxed);
        let readers = std::mem::take(&mut *self.readers.lock());
        for reader in readers.into_iter().filter(|reader| reader.thread().id() != std::thread::current().id()) {
            let _ = reader.join();
        }
        for device in self.devices.write().drain(..) {
            // The shim crashes on a MAD for a closed file, and late ones do come. It has no kernel state to release.
            if device.is_shim() {
                std::mem::forget(device);
            }
        }
    }
}

impl Drop for Umad {
    fn drop(&mut self) {
        self.close();
    }
}
