//! Connecting an [`Adapter`]'s queue pairs through rdma_cm, which finds the path from IP addresses.

use std::ffi::CStr;
use std::mem::zeroed;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use libc::c_int;
use mad_wire::Mtu;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{SockaddrLike, SockaddrStorage};

use super::bindings::*;
use super::device::is_called;
use super::library::Cm;
use super::{Adapter, Doing, Owned, Path, status};
use crate::error::{Error, Result};

const RESOLVE_MS: c_int = 4_000;
const EVENT_MS: u16 = 10_000;
/// RDMA_OPTION_ID and RDMA_OPTION_ID_TOS, whose enumerations have no name to generate them by.
const TYPE_OF_SERVICE: (c_int, c_int) = (0, 0);

/// The connections last as long as this does.
pub struct Manager {
    ids: Vec<Owned<rdma_cm_id>>,
    channel: Owned<rdma_event_channel, ()>,
    cm: &'static Cm,
    /// Sent with each request, so that the listener takes only the peer that it has agreed a run with.
    token: u64,
}

impl Manager {
    pub fn new(token: u64) -> Result<Manager> {
        let cm = Cm::get()?;
        // SAFETY: a new channel is ours to destroy.
        let channel = unsafe { Owned::new((cm.rdma_create_event_channel)(), cm.rdma_destroy_event_channel) };
        Ok(Manager { ids: Vec::new(), channel: channel.doing("open rdma_cm (is rdma_ucm loaded?)")?, cm, token })
    }

    /// Returns the port that it listens on.
    pub fn listen(&mut self, address: IpAddr, path: &Path) -> Result<u16> {
        let id = self.new_id(path)?;
        let socket = SockaddrStorage::from(SocketAddr::new(address, 0));
        // SAFETY: the id is live, and the address is copied during the call.
        unsafe {
            status((self.cm.rdma_bind_addr)(id, socket.as_ptr())).doing(&format!("bind rdma_cm to {address}"))?;
            status((self.cm.rdma_listen)(id, 8)).doing("listen with rdma_cm")?;
            Ok(u16::from_be((self.cm.rdma_get_src_port)(id)))
        }
    }

    pub fn accept(&mut self, adapter: &Adapter, device: &str, path: &Path) -> Result<()> {
        let numbers = adapter.numbers();
        let mut waiting = numbers.iter().copied().enumerate();
        // Two events for each queue pair. One's request may overtake the end of the handshake before it.
        for _ in 0..2 * numbers.len() {
            let (event, id) = self.next(&[RDMA_CM_EVENT_CONNECT_REQUEST, RDMA_CM_EVENT_ESTABLISHED])?;
            if event == RDMA_CM_EVENT_ESTABLISHED {
                continue;
            }
            let too_many = || Error::Failed("the peer connected more queue pairs than it agreed to".into());
            let (queue, number) = waiting.next().ok_or_else(too_many)?;
            self.make_ready(id, adapter, device, queue, path)?;
            // SAFETY: the id is live, and the parameters are copied during the call.
            status(unsafe { (self.cm.rdma_accept)(id, &mut self.parameters(number, path)) }).doing("accept")?;
        }
        Ok(())
    }

    /// Returns the MTU in use, which the path may have lowered.
    pub fn connect(
        &mut self,
        adapter: &Adapter,
        device: &str,
        path: &Path,
        from: IpAddr,
        to: SocketAddr,
    ) -> Result<Mtu> {
        let source = SockaddrStorage::from(SocketAddr::new(from, 0));
        let target = SockaddrStorage::from(to);
        let mut mtu = path.mtu;
        for (queue, number) in adapter.numbers().into_iter().enumerate() {
            let id = self.new_id(path)?;
            // SAFETY: the id is live, and each argument is copied during its call.
            unsafe {
                status((self.cm.rdma_resolve_addr)(id, source.as_ptr(), target.as_ptr(), RESOLVE_MS))
                    .doing(&format!("resolve {} from {from}", to.ip()))?;
                self.expect(RDMA_CM_EVENT_ADDR_RESOLVED)?;
                status((self.cm.rdma_resolve_route)(id, RESOLVE_MS)).doing("resolve the route")?;
                self.expect(RDMA_CM_EVENT_ROUTE_RESOLVED)?;
                status((self.cm.rdma_connect)(id, &mut self.parameters(number, path))).doing("connect")?;
                self.expect(RDMA_CM_EVENT_CONNECT_RESPONSE)?;
                mtu = mtu.min(self.make_ready(id, adapter, device, queue, path)?);
                status((self.cm.rdma_establish)(id)).doing("establish the connection")?;
            }
        }
        Ok(mtu)
    }

    fn new_id(&mut self, path: &Path) -> Result<*mut rdma_cm_id> {
        let mut id = null_mut();
        // SAFETY: the channel is live and outlives `ids`, and the option is the one byte that its length says.
        unsafe {
            status((self.cm.rdma_create_id)(self.channel.raw(), &mut id, null_mut(), RDMA_PS_TCP))
                .and_then(|()| Owned::new(id, self.cm.rdma_destroy_id))
                .map(|id| self.ids.push(id))
                .doing("create an rdma_cm id")?;
            if let Some(mut class) = path.traffic_class {
                let (level, name) = TYPE_OF_SERVICE;
                status((self.cm.rdma_set_option)(id, level, name, (&raw mut class).cast(), 1)).doing("set --tos")?;
            }
        }
        Ok(id)
    }

    fn parameters(&self, qp_num: u32, path: &Path) -> rdma_conn_param {
        rdma_conn_param {
            private_data: (&raw const self.token).cast(),
            private_data_len: 8,
            responder_resources: path.reads,
            initiator_depth: path.reads,
            flow_control: 0,
            retry_count: 7,
            rnr_retry_count: 7,
            srq: 0,
            qp_num,
        }
    }

    /// Takes a queue pair to ready-to-send along the path that rdma_cm found for `id`, one of `ids`.
    fn make_ready(
        &self,
        id: *mut rdma_cm_id,
        adapter: &Adapter,
        device: &str,
        queue: usize,
        path: &Path,
    ) -> Result<Mtu> {
        // SAFETY: an id with a route is bound to an open device.
        if !unsafe { is_called(adapter.device.verbs, (*(*id).verbs).device, device) && (*id).port_num == path.port } {
            return Err(Error::Failed(format!(
                "the IP routes lead rdma_cm to another port than {device}:{}",
                path.port
            )));
        }
        let mut mtu = path.mtu;
        for qp_state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS] {
            // SAFETY: zero is a valid value of this plain structure.
            let mut attributes = ibv_qp_attr { qp_state, ..unsafe { zeroed() } };
            let mut mask = 0;
            // SAFETY: the id is live.
            status(unsafe { (self.cm.rdma_init_qp_attr)(id, &mut attributes, &mut mask) }).doing("read the path")?;
            if qp_state == IBV_QPS_RTR {
                mtu = Mtu(attributes.path_mtu as u8);
            }
            adapter.modify(queue, path, attributes, mask)?;
        }
        Ok(mtu)
    }

    fn expect(&mut self, wanted: rdma_cm_event_type) -> Result<()> {
        self.next(&[wanted]).map(drop)
    }

    /// Waits for the next event, which must be among `wanted`, and returns it with its id.
    fn next(&mut self, wanted: &[rdma_cm_event_type]) -> Result<(rdma_cm_event_type, *mut rdma_cm_id)> {
        // SAFETY: the channel keeps its descriptor open.
        let descriptor = unsafe { BorrowedFd::borrow_raw((*self.channel.raw()).fd) };
        if poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], EVENT_MS) != Ok(1) {
            return Err(Error::Unreachable(format!("rdma_cm had no answer in {} s", EVENT_MS / 1000)));
        }
        let mut pointer = null_mut();
        // SAFETY: an event and its private data are live until it is acknowledged, which `Owned` does. The id of a
        // connection request is new, and ours to destroy.
        unsafe {
            let owned = status((self.cm.rdma_get_cm_event)(self.channel.raw(), &mut pointer))
                .and_then(|()| Owned::new(pointer, self.cm.rdma_ack_cm_event))
                .doing("read an rdma_cm event")?;
            let event = &*owned.raw();
            if event.event == RDMA_CM_EVENT_CONNECT_REQUEST {
                self.ids.extend(Owned::new(event.id, self.cm.rdma_destroy_id));
                let request = event.param.conn;
                if request.private_data_len < 8 || request.private_data.cast::<u64>().read_unaligned() != self.token {
                    return Err(Error::Failed("another program connected to this run's rdma_cm port".into()));
                }
            }
            if wanted.contains(&event.event) {
                return Ok((event.event, event.id));
            }
            let cause = match event.event {
                RDMA_CM_EVENT_ADDR_ERROR => "the peer's address does not answer on this port; try ping",
                RDMA_CM_EVENT_ROUTE_ERROR => "the subnet manager gave no path; check the partitions",
                RDMA_CM_EVENT_REJECTED => "the peer gave up, or the two ends default to different RoCE versions",
                _ => "the peer or the path to it is down",
            };
            let name = CStr::from_ptr((self.cm.rdma_event_str)(event.event)).to_string_lossy();
            Err(Error::Unreachable(format!("{name} (status {}): {cause}", event.status)))
        }
    }
}
