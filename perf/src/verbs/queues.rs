//! Reliable queue pairs that share one buffer and one completion queue.

use std::ffi::CStr;
use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;

use libc::c_int;
use mad_wire::{Gid, Lid, Mtu};
use serde::{Deserialize, Serialize};

use super::bindings::*;
use super::{Device, Doing, Owned, status};
use crate::error::{Error, Result};
use crate::inventory::memlock_limit;
use crate::output::size;

/// The most completions that one poll returns.
pub const BATCH: usize = 16;
const PAGE: usize = 4096;
/// The code for 0.64 ms, for which a sender waits when no receive is posted. As in perftest.
const RNR_TIMER: u8 = 12;
/// The code for a quarter of a second.
const ACK_TIMEOUT: u8 = 16;
/// Soft-RoCE takes 7 to mean for ever.
const RETRIES: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Write,
    Read,
    Send,
    /// Fetch and add one.
    Atomic,
}

/// A work request. Places are offsets in the two ends' buffers.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub id: u64,
    pub queue: usize,
    pub local: usize,
    pub remote: usize,
    pub length: u32,
    pub signaled: bool,
}

/// What the timed loops need of an adapter. No call allocates unless it fails.
pub trait Queues {
    fn post(&mut self, work: Work) -> Result<()>;
    fn post_receive(&mut self, work: Work) -> Result<()>;
    /// Fills in the ids of finished requests, and says how many.
    fn poll(&mut self, ids: &mut [u64; BATCH]) -> Result<usize>;
    /// The buffer, which the adapter may write at any time.
    fn memory(&self) -> &[AtomicU64];
}

/// The queues and the buffer that an [`Adapter`] is to have.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub verb: Verb,
    pub queues: usize,
    pub send_depth: u32,
    pub receive_depth: u32,
    pub bytes: usize,
    /// Messages up to this size travel in the work request, if the adapter can do that.
    pub inline: u32,
    /// Whether the peer may use `verb` on the buffer. It can never use another.
    pub exposed: bool,
    /// Whether PCIe may reorder the adapter's writes, which some CPUs need for full bandwidth.
    pub relaxed: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RemoteMemory {
    address: u64,
    key: u32,
}

/// The way to the peer.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub port: u8,
    pub pkey_index: u16,
    pub mtu: Mtu,
    pub lid: Lid,
    /// Our GID's index and the peer's GID, where packets carry a GRH.
    pub global: Option<(u8, Gid)>,
    pub sl: Option<u8>,
    pub traffic_class: Option<u8>,
    pub reads: u8,
}

type Post<T> = unsafe extern "C" fn(*mut ibv_qp, *mut T, *mut *mut T) -> c_int;

/// One end's queue pairs, with their buffer and completion queue. The ends exchange [`Adapter::numbers`] and
/// [`Adapter::exposed_memory`], and connect. The timed loops then use it as [`Queues`].
pub struct Adapter {
    pairs: Vec<Owned<ibv_qp>>,
    completions: Owned<ibv_cq>,
    region: Owned<ibv_mr>,
    _domain: Owned<ibv_pd>,
    pub(super) device: Device,
    /// The registered buffer is the whole pages within this.
    allocation: Vec<AtomicU64>,
    first_word: usize,
    shape: Shape,
    local: ibv_sge,
    remote: RemoteMemory,
    request: ibv_send_wr,
    finished: [ibv_wc; BATCH],
    // ibv_post_send, ibv_post_recv and ibv_poll_cq are inline functions that call these entries of the context.
    post_send: Post<ibv_send_wr>,
    post_recv: Post<ibv_recv_wr>,
    poll_cq: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
}

impl Shape {
    fn remote_access(&self) -> ibv_access_flags {
        match self.verb {
            Verb::Write if self.exposed => IBV_ACCESS_REMOTE_WRITE,
            Verb::Read if self.exposed => IBV_ACCESS_REMOTE_READ,
            Verb::Atomic if self.exposed => IBV_ACCESS_REMOTE_ATOMIC,
            _ => 0,
        }
    }
}

impl Adapter {
    pub fn new(device: Device, mut shape: Shape) -> Result<Adapter> {
        let verbs = device.verbs;
        let context = device.context.raw();
        let mut allocation = Vec::new();
        let words = (shape.bytes + PAGE) / 8;
        let short = |_| Error::Failed(format!("cannot allocate {}", size(shape.bytes as u64)));
        allocation.try_reserve_exact(words).map_err(short)?;
        allocation.resize_with(words, AtomicU64::default);
        let first_word = allocation.as_ptr().addr().wrapping_neg() % PAGE / 8;
        let start = allocation[first_word..].as_ptr().cast_mut();
        let access = IBV_ACCESS_LOCAL_WRITE | shape.remote_access();
        let ordering = if shape.relaxed { IBV_ACCESS_RELAXED_ORDERING } else { 0 };
        let entries = shape.queues as u32 * (shape.send_depth + shape.receive_depth);
        let locking = |error| memory_error(&error, shape.bytes);

        // SAFETY: the context is open. Each object is made from live ones, and is destroyed before them, here by
        // the order of the variables and later by that of the fields. The registered bytes lie in `allocation`,
        // whose atomics may be written through a shared reference.
        unsafe {
            let domain = Owned::new((verbs.ibv_alloc_pd)(context), verbs.ibv_dealloc_pd);
            let domain = domain.doing("allocate a protection domain")?;
            let register = |access| {
                let region = (verbs.ibv_reg_mr)(domain.raw(), start.cast(), shape.bytes, access as c_int);
                Owned::new(region, verbs.ibv_dereg_mr)
            };
            // An old library or kernel refuses the flag.
            let region = register(access | ordering).or_else(|_| register(access)).map_err(locking)?;
            let completions = (verbs.ibv_create_cq)(context, entries as c_int, null_mut(), null_mut(), 0);
            let completions = Owned::new(completions, verbs.ibv_destroy_cq).doing(&format!(
                "create a completion queue of {entries} entries (lower -q or -t, or raise ulimit -l)"
            ))?;
            let create = |inline| {
                let mut wanted = ibv_qp_init_attr {
                    send_cq: completions.raw(),
                    recv_cq: completions.raw(),
                    qp_type: IBV_QPT_RC,
                    cap: ibv_qp_cap {
                        max_send_wr: shape.send_depth,
                        max_recv_wr: shape.receive_depth,
                        max_send_sge: 1,
                        max_recv_sge: 1,
                        max_inline_data: inline,
                    },
                    ..zeroed()
                };
                Owned::new((verbs.ibv_create_qp)(domain.raw(), &mut wanted), verbs.ibv_destroy_qp)
            };
            // No query gives the largest inline size, so it is found by trying.
            while shape.inline > 0 && create(shape.inline).is_err() {
                shape.inline /= 2;
            }
            let pairs = (0..shape.queues).map(|_| create(shape.inline)).collect::<std::io::Result<_>>();
            let pairs = pairs.doing("create a queue pair (lower -q or -t, or raise ulimit -l)")?;
            let ops = &(*context).ops;
            let (Some(post_send), Some(post_recv), Some(poll_cq)) = (ops.post_send, ops.post_recv, ops.poll_cq) else {
                return Err(Error::Failed("the device's provider cannot post work requests".into()));
            };
            let opcode = match shape.verb {
                Verb::Write => IBV_WR_RDMA_WRITE,
                Verb::Read => IBV_WR_RDMA_READ,
                Verb::Send => IBV_WR_SEND,
                Verb::Atomic => IBV_WR_ATOMIC_FETCH_AND_ADD,
            };
            Ok(Adapter {
                local: ibv_sge { addr: start as u64, length: 0, lkey: (*region.raw()).lkey },
                remote: RemoteMemory::default(),
                request: ibv_send_wr { opcode, num_sge: 1, ..zeroed() },
                finished: zeroed(),
                pairs,
                completions,
                region,
                _domain: domain,
                device,
                allocation,
                first_word,
                shape,
                post_send,
                post_recv,
                poll_cq,
            })
        }
    }

    pub fn numbers(&self) -> Vec<u32> {
        // SAFETY: the queue pairs are live.
        self.pairs.iter().map(|pair| unsafe { (*pair.raw()).qp_num }).collect()
    }

    /// What the peer needs to reach the buffer, if it may.
    pub fn exposed_memory(&self) -> RemoteMemory {
        // SAFETY: the region is live.
        let memory = RemoteMemory { address: self.local.addr, key: unsafe { (*self.region.raw()).rkey } };
        if self.shape.remote_access() == 0 { RemoteMemory::default() } else { memory }
    }

    pub fn set_remote_memory(&mut self, remote: RemoteMemory) {
        self.remote = remote;
    }

    /// Connects each queue pair to the peer's of the same rank. Both ends start at the packet sequence number `psn`.
    pub fn connect(&self, path: &Path, theirs: &[u32], psn: u32) -> Result<()> {
        let (sgid_index, gid) = path.global.unwrap_or_default();
        let grh = ibv_global_route {
            dgid: ibv_gid { raw: gid.0.to_be_bytes() },
            flow_label: 0,
            sgid_index,
            hop_limit: 64,
            traffic_class: path.traffic_class.unwrap_or(0),
        };
        let ah_attr = ibv_ah_attr {
            grh,
            dlid: path.lid.0,
            sl: 0,
            src_path_bits: 0,
            static_rate: 0,
            is_global: path.global.is_some().into(),
            port_num: path.port,
        };
        for (queue, &dest_qp_num) in theirs.iter().enumerate().take(self.pairs.len()) {
            let attributes = ibv_qp_attr {
                port_num: path.port,
                pkey_index: path.pkey_index,
                path_mtu: path.mtu.0.into(),
                ah_attr,
                dest_qp_num,
                rq_psn: psn & 0xff_ffff,
                sq_psn: psn & 0xff_ffff,
                rnr_retry: 7,
                // SAFETY: zero is a valid value of this plain structure.
                ..unsafe { zeroed() }
            };
            let init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
            let receive = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
            let receive = receive | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
            let send = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
            for (qp_state, mask) in [(IBV_QPS_INIT, init), (IBV_QPS_RTR, receive), (IBV_QPS_RTS, send)] {
                self.modify(queue, path, ibv_qp_attr { qp_state, ..attributes }, (mask | IBV_QP_STATE) as c_int)?;
            }
        }
        Ok(())
    }

    /// Moves a queue pair to its next state, with the settings that are ours to choose whoever found the path.
    pub(super) fn modify(&self, queue: usize, path: &Path, mut attributes: ibv_qp_attr, mask: c_int) -> Result<()> {
        attributes.qp_access_flags = self.shape.remote_access();
        attributes.path_mtu = attributes.path_mtu.min(path.mtu.0.into());
        attributes.ah_attr.sl = path.sl.unwrap_or(attributes.ah_attr.sl);
        attributes.max_rd_atomic = path.reads;
        attributes.max_dest_rd_atomic = path.reads;
        attributes.min_rnr_timer = RNR_TIMER;
        attributes.timeout = attributes.timeout.max(ACK_TIMEOUT);
        attributes.retry_cnt = RETRIES;
        // SAFETY: the queue pair is live, and the kernel checks the attributes.
        let result =
            status(unsafe { (self.device.verbs.ibv_modify_qp)(self.pairs[queue].raw(), &mut attributes, mask) });
        match result.as_ref().err().and_then(std::io::Error::raw_os_error) {
            Some(libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH) => Err(Error::Unreachable(
                "the peer's GID cannot be reached from this port. Check the addresses, routes and VLAN with ping, \
                 or choose with -d and -x"
                    .into(),
            )),
            _ => result.doing("connect a queue pair"),
        }
    }

    fn segment(&self, work: &Work) -> ibv_sge {
        // The CPU copies inline data itself, with no check by the adapter.
        assert!(work.local + work.length as usize <= self.shape.bytes);
        ibv_sge { addr: self.local.addr + work.local as u64, length: work.length, ..self.local }
    }

    #[cold]
    fn failure(&self, status: ibv_wc_status) -> Error {
        // SAFETY: it returns a static string for any value.
        let name = unsafe { CStr::from_ptr((self.device.verbs.ibv_wc_status_str)(status)) }.to_string_lossy();
        let cause = match status {
            IBV_WC_RETRY_EXC_ERR => {
                "Nothing came back: the peer died, a link or route is down, a switch drops this partition or MTU \
                 (try -m 1024), or the ports are on different networks"
            }
            IBV_WC_RNR_RETRY_EXC_ERR => "The peer stopped posting receives: its CPU is overloaded",
            IBV_WC_REM_ACCESS_ERR | IBV_WC_REM_OP_ERR => "The peer has ended its run, or its IOMMU refuses the buffer",
            IBV_WC_REM_INV_REQ_ERR => "The peer's adapter does not allow this operation or size",
            IBV_WC_LOC_PROT_ERR | IBV_WC_LOC_ACCESS_ERR => {
                "The adapter cannot reach the buffer: see dmesg for the IOMMU"
            }
            IBV_WC_WR_FLUSH_ERR => "The queue pair was shut down: the port went down or the adapter was reset",
            _ => "The adapter or its driver is at fault: see dmesg",
        };
        let message = format!("a work request failed: {name} (status {status}). {cause}");
        if status == IBV_WC_RETRY_EXC_ERR { Error::Unreachable(message) } else { Error::Failed(message) }
    }
}

fn memory_error(error: &std::io::Error, bytes: usize) -> Error {
    let cause = match (error.raw_os_error(), memlock_limit()) {
        (Some(libc::ENOMEM | libc::EPERM), Some(limit)) => format!(
            "the limit on locked memory (ulimit -l) is {}. \
             Raise memlock in /etc/security/limits.conf, or lower -s or -q",
            size(limit)
        ),
        _ => error.to_string(),
    };
    Error::Failed(format!("cannot register the {} that this test needs: {cause}", size(bytes as u64)))
}

impl Queues for Adapter {
    #[inline]
    fn post(&mut self, work: Work) -> Result<()> {
        let mut segment = self.segment(&work);
        let remote_addr = self.remote.address.wrapping_add(work.remote as u64);
        let rkey = self.remote.key;
        let request = &mut self.request;
        request.wr_id = work.id;
        request.sg_list = &mut segment;
        request.send_flags = if work.signaled { IBV_SEND_SIGNALED } else { 0 }
            | if work.length <= self.shape.inline { IBV_SEND_INLINE } else { 0 };
        if self.shape.verb == Verb::Atomic {
            request.wr.atomic = ibv_send_wr__bindgen_ty_2__bindgen_ty_2 { remote_addr, compare_add: 1, swap: 0, rkey };
        } else {
            request.wr.rdma = ibv_send_wr__bindgen_ty_2__bindgen_ty_1 { remote_addr, rkey };
        }
        // SAFETY: the request is copied during the call, and its segment lies in the buffer, which outlives the pair.
        status(unsafe { (self.post_send)(self.pairs[work.queue].raw(), request, &mut null_mut()) }).doing("post a send")
    }

    #[inline]
    fn post_receive(&mut self, work: Work) -> Result<()> {
        let mut segment = self.segment(&work);
        let mut request = ibv_recv_wr { wr_id: work.id, next: null_mut(), sg_list: &mut segment, num_sge: 1 };
        // SAFETY: as for a send.
        status(unsafe { (self.post_recv)(self.pairs[work.queue].raw(), &mut request, &mut null_mut()) })
            .doing("post a receive")
    }

    #[inline]
    fn poll(&mut self, ids: &mut [u64; BATCH]) -> Result<usize> {
        // SAFETY: the queue is live, and `finished` has room for BATCH entries.
        let count = unsafe { (self.poll_cq)(self.completions.raw(), BATCH as c_int, self.finished.as_mut_ptr()) };
        let count = usize::try_from(count).map_err(|_| self.failure(IBV_WC_GENERAL_ERR))?;
        for (id, completion) in ids.iter_mut().zip(&self.finished[..count]) {
            if completion.status != IBV_WC_SUCCESS {
                return Err(self.failure(completion.status));
            }
            *id = completion.wr_id;
        }
        Ok(count)
    }

    #[inline]
    fn memory(&self) -> &[AtomicU64] {
        &self.allocation[self.first_word..][..self.shape.bytes / 8]
    }
}
