//! What carries MADs to and from one local port: the kernel, ibsim's shim, or a simulation.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use mad_wire::smp::PortState;
use mad_wire::{Class, Guid, Lid, Packet, PortNum};

/// The port that a transport sends from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalPort {
    /// The adapter, such as `mlx5_0`.
    pub device: String,
    pub number: PortNum,
    pub guid: Guid,
}

impl LocalPort {
    /// By its device, as `mlx5_0:1`, or by its GUID.
    pub fn is_named(&self, name: &str) -> bool {
        let guid = name.parse().ok().or_else(|| u64::from_str_radix(name, 16).ok().map(Guid));
        name == self.device || name == self.to_string() || guid == Some(self.guid)
    }
}

impl std::fmt::Display for LocalPort {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.device, self.number)
    }
}

/// A port of this host, as its own driver shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    pub port: LocalPort,
    pub state: PortState,
    /// Where it was last told that its manager is.
    pub sm_lid: Lid,
}

/// What a transport hands to its [`Sink`].
#[derive(Debug)]
pub enum Received {
    /// A request, a trap or a response. Only the low 32 bits of a response's TID are as they were sent.
    Packet(Packet),
    /// The transport gave up on a request. A transport need not report this: requests also time out.
    Lost { class: Class, tid: u32 },
    /// Bytes that are no MAD.
    Malformed,
    /// The device went away, and nothing more will come.
    Closed(io::Error),
}

/// Takes what arrives, on whichever thread or task the transport receives. It does not block, and it may send.
pub type Sink = Arc<dyn Fn(Received) + Send + Sync>;

pub trait Transport: Send + Sync {
    fn local_port(&self) -> &LocalPort;

    /// The ports of this host, on any adapter, that have a link. Each may lead to another subnet.
    fn host_ports(&self) -> Vec<HostPort> {
        Vec::new()
    }

    /// A second transport, on one of [`Transport::host_ports`].
    fn open_beside(&self, _port: &LocalPort) -> io::Result<Arc<dyn Transport>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Starts to deliver. The sink is never called from inside [`Transport::send`].
    fn start(&self, sink: Sink);

    /// Sends one MAD, or one whole RMPP table. `reply_within` is how long a response is wanted; it is `None` for a
    /// packet that has no response. Success does not mean that the packet arrived.
    fn send(&self, packet: &Packet, reply_within: Option<Duration>) -> io::Result<()>;

    /// Sets IsSM on the port until [`Transport::close`], and has SMInfo, traps, SA requests and the vendor class
    /// delivered. Fails with [`io::ErrorKind::WouldBlock`] if another manager holds the port.
    fn claim_sm(&self) -> io::Result<()>;

    /// Stops delivering, drops the sink and clears IsSM.
    fn close(&self);
}
