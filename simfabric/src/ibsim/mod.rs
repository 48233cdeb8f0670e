//! The socket protocol of ibsim 0.10, by which its shim `libumad2sim.so` attaches the stock tools and OpenSM.
//!
//! A client asks on the control socket for a connection, and then trades MADs on a socket of its own. The messages are
//! C structures in the machine's byte order.

mod session;

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;

use mad_io::Transport;
use mad_wire::smp::{NodeInfo, PKeyBlock};
use mad_wire::{Guid, Layout, PKey};
use tokio::task::{AbortHandle, JoinSet};

use self::session::Session;
use crate::Sim;
use crate::attachment::Attachment;
use crate::device::blocks::read_block;

const MAGIC: u32 = 0xdead_beef;
const MOST_CLIENTS: usize = 64;
/// The magic number, the client's number, the request and the data's length, then the data.
const CONTROL_SIZE: usize = 16 + 64;

/// The requests that the shim makes.
mod request {
    /// In a reply, in place of the request.
    pub const ERROR: u32 = 0;
    pub const CONNECT: u32 = 1;
    pub const DISCONNECT: u32 = 2;
    pub const GET_VENDOR: u32 = 4;
    pub const GET_NODE_INFO: u32 = 7;
    pub const GET_PORT_INFO: u32 = 8;
    pub const SET_IS_SM: u32 = 9;
    pub const GET_PKEYS: u32 = 10;
}

/// Lets programs that run under ibsim's shim, with `IBSIM_SOCKNAME` set to `socket_name`, attach to `sim`, until the
/// future is dropped. The sockets are abstract, so any process in this network namespace may attach.
///
/// Returns only on an error; at once, if the name is taken.
pub async fn serve_ibsim(sim: Sim, socket_name: &str) -> io::Result<()> {
    let control = bind(&format!("{socket_name}:ctl")).map_err(|error| {
        let message = format!("cannot serve ibsim's protocol as `{socket_name}`: {error}. Choose another name");
        io::Error::new(error.kind(), message)
    })?;
    let mut server = Server { sim, name: socket_name, clients: vec![None; MOST_CLIENTS], tasks: JoinSet::new() };
    let mut buffer = [0; CONTROL_SIZE + 1];
    loop {
        let (size, from) = control.waiting.recv_from(&mut buffer).await?;
        let message = &mut buffer[..size];
        if size != CONTROL_SIZE || word(message, 0) != MAGIC {
            continue;
        }
        let id = word(message, 1) as usize;
        let request = word(message, 2);
        if server.answer(id, request, &mut message[16..]).is_none() {
            set_word(message, 2, request::ERROR);
        }
        // A client that has gone, or reads nothing, must not hold up the others.
        let _ = control.plain.send_to_addr(message, &from.into());
    }
}

/// ibsim counts the string's final NUL as part of the name.
fn address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{name}\0"))
}

/// One socket by two descriptors: tokio waits on it, and the standard library knows abstract addresses.
struct Socket {
    waiting: tokio::net::UnixDatagram,
    plain: UnixDatagram,
}

fn bind(name: &str) -> io::Result<Socket> {
    let plain = UnixDatagram::bind_addr(&address(name)?)?;
    plain.set_nonblocking(true)?;
    Ok(Socket { waiting: plain.try_clone()?.try_into()?, plain })
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_ne_bytes(bytes.as_chunks().0[index])
}

fn set_word(bytes: &mut [u8], index: usize, value: u32) {
    bytes.as_chunks_mut().0[index] = value.to_ne_bytes();
}

struct Server<'a> {
    sim: Sim,
    name: &'a str,
    clients: Vec<Option<(Arc<Attachment>, AbortHandle)>>,
    tasks: JoinSet<()>,
}

impl Server<'_> {
    /// Writes the reply over `data`, or gives `None` to refuse.
    fn answer(&mut self, id: usize, request: u32, data: &mut [u8]) -> Option<()> {
        if request == request::CONNECT {
            return self.connect(data);
        }
        let (attachment, task) = self.clients.get(id)?.as_ref()?;
        let port = attachment.port;
        let node = self.sim.lock().fabric.node_info(port);
        match request {
            request::DISCONNECT => {
                attachment.close();
                task.abort();
            }
            request::SET_IS_SM if word(data, 0) != 0 => attachment.claim_sm().ok()?,
            request::SET_IS_SM => self.sim.change(|world| world.set_is_sm(attachment.id, false)),
            request::GET_VENDOR => {
                let vendor = [node.vendor_id, node.device_id.into(), node.revision];
                for (index, value) in vendor.into_iter().enumerate() {
                    set_word(data, index, value);
                }
                data[16..24].copy_from_slice(&1u64.to_ne_bytes());
            }
            // The shim takes the port's GUID to be the node's plus the port's number, and a manager finds its own port
            // by it. Only the shim's sysfs shows this node GUID.
            request::GET_NODE_INFO => {
                NodeInfo { node_guid: Guid(node.port_guid.0.wrapping_sub(node.local_port.0.into())), ..node }
                    .encode(data);
            }
            request::GET_PORT_INFO => {
                let port = self.sim.lock().fabric.port_ref(port);
                self.sim.port_info(port).encode(data);
            }
            request::GET_PKEYS => {
                PKeyBlock { keys: read_block(self.sim.lock().fabric[port].tables.pkeys(), 0, PKey::EMPTY) }
                    .encode(data);
            }
            _ => return None,
        }
        Some(())
    }

    /// `data` has the client's process ID, a queue pair, whether it is a manager, and its node's name.
    fn connect(&mut self, data: &mut [u8]) -> Option<()> {
        while self.tasks.try_join_next().is_some() {}
        let process = word(data, 0);
        let is_sm = word(data, 2) != 0;
        let node = String::from_utf8_lossy(data[12..44].split(|&byte| byte == 0).next()?).into_owned();
        let attachment = Arc::new(self.sim.open(Some(node.as_str()).filter(|node| !node.is_empty()), None).ok()?);
        if is_sm && self.sim.lock().has_manager(attachment.port) {
            return None;
        }
        let id = self.clients.iter().position(|slot| slot.as_ref().is_none_or(|(_, task)| task.is_finished()))?;
        let socket = bind(&format!("{}:out{id}", self.name)).ok()?;
        let peer = address(&format!("{}:in{process}", self.name)).ok()?;
        let session = Session::new(self.sim.clone(), attachment.clone(), socket, peer).ok()?;
        set_word(data, 0, id as u32);
        // The shim prints where it was put, unless that is the name that it gave.
        if node.is_empty() {
            let description = self.sim.lock().fabric.node_of(attachment.port).spec.description.clone();
            for (slot, byte) in data[12..43].iter_mut().zip(rsm_text::printable(&description).bytes()) {
                *slot = byte;
            }
        }
        self.clients[id] = Some((attachment, self.tasks.spawn(session.run())));
        Some(())
    }
}
