//! Carrying one client's MADs between its socket and the subnet.

use std::io;
use std::os::unix::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use mad_io::{Received, Transport};
use mad_wire::{Address, Class, Field, Lid, MAD_SIZE, Mad, Method, PKey, Packet};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::Socket;
use crate::Sim;
use crate::attachment::Attachment;

/// The shim has no timers: it counts on hearing that a request was lost, and libibmad waits a second for that.
const REPLY_TIMEOUT: Duration = Duration::from_millis(700);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const ETIMEDOUT: u32 = 110;
/// The MADs that may wait for a client to read them, and the requests that it may have outstanding.
const BACKLOG: usize = 1 << 16;

/// Where each big-endian field of the header starts, in bits.
const DLID: usize = 0;
const SLID: usize = 32;
const DQP: usize = 64;
const SQP: usize = 96;
const STATUS: usize = 128;
const LENGTH: usize = 192;
const HEADER: usize = 32;

type Frame = [u8; HEADER + MAD_SIZE];

/// A table that is longer than one MAD is cut short, since the shim knows no RMPP.
fn frame(Packet { address, mad }: &Packet, status: u32) -> Frame {
    let mut frame = [0; HEADER + MAD_SIZE];
    let length = mad.bytes().len().min(MAD_SIZE);
    address.lid.put(&mut frame, SLID, 16);
    address.qpn.put(&mut frame, SQP, 32);
    status.put(&mut frame, STATUS, 32);
    (length as u64).put(&mut frame, LENGTH, 64);
    frame[HEADER..][..length].copy_from_slice(&mad.bytes()[..length]);
    frame
}

fn key(mad: &Mad) -> (Class, u32) {
    (mad.class(), mad.tid() as u32)
}

pub(super) struct Session {
    sim: Sim,
    attachment: Arc<Attachment>,
    socket: Socket,
    peer: SocketAddr,
    /// Each unanswered request as the client sent it, and when.
    requests: FxHashMap<(Class, u32), (Packet, Instant)>,
}

impl Session {
    pub fn new(sim: Sim, attachment: Arc<Attachment>, socket: Socket, peer: SocketAddr) -> io::Result<Self> {
        socket.plain.connect_addr(&peer)?;
        Ok(Session { sim, attachment, socket, peer, requests: FxHashMap::default() })
    }

    /// Ends when the client has gone.
    pub async fn run(mut self) {
        let (sender, mut arrivals) = mpsc::channel(BACKLOG);
        self.attachment.start(Arc::new(move |received| drop(sender.try_send(received))));
        let mut checks = interval(CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut frame = [0; HEADER + MAD_SIZE];
        let mut alive = Ok(());
        while alive.is_ok() {
            alive = tokio::select! {
                biased;
                received = arrivals.recv() => match received {
                    Some(Received::Packet(packet)) => self.deliver(packet).await,
                    _ => break,
                },
                _ = checks.tick() => self.check_client().await,
                size = self.socket.waiting.recv(&mut frame) => {
                    size.map(|size| self.forward(&frame[..size]))
                }
            };
        }
    }

    async fn write(&self, frame: Frame) -> io::Result<()> {
        self.socket.waiting.send(&frame).await.map(drop)
    }

    /// What is no MAD, or what the kernel would refuse, goes nowhere: the shim has no way to say so.
    fn forward(&mut self, frame: &[u8]) {
        let length = u64::get(frame, LENGTH, 64).min(MAD_SIZE as u64) as usize;
        let Some(Ok(mad)) = frame.get(HEADER..HEADER + length).map(|bytes| Mad::parse(bytes.to_vec())) else { return };
        let lid = Lid::get(frame, DLID, 16);
        let address = if mad.class().is_smp() {
            Address::smp(lid)
        } else {
            Address { qpn: u32::get(frame, DQP, 32), pkey_index: self.default_pkey_index(), ..Address::gsi(lid) }
        };
        let packet = Packet { address, mad };
        let wants_reply = !packet.mad.method().is_response() && packet.mad.method() != Method::Send;
        if wants_reply && self.requests.len() >= BACKLOG {
            return;
        }
        let _ = self.attachment.send(&packet, wants_reply.then_some(REPLY_TIMEOUT));
        if wants_reply {
            self.requests.entry(key(&packet.mad)).or_insert((packet, Instant::now()));
        }
    }

    /// The protocol carries no P_Key.
    fn default_pkey_index(&self) -> u16 {
        let world = self.sim.lock();
        let keys = world.fabric[self.attachment.port].tables.pkeys();
        keys.iter().position(|key| key.base() == PKey::DEFAULT).unwrap_or(0) as u16
    }

    async fn deliver(&mut self, mut packet: Packet) -> io::Result<()> {
        if packet.mad.method().is_response() {
            // The shim finds its agent by the top half of the TID.
            let Some((request, _)) = self.requests.remove(&key(&packet.mad)) else { return Ok(()) };
            packet.mad.set_tid(request.mad.tid());
        }
        self.write(frame(&packet, 0)).await
    }

    /// Notices a client that was killed, and reports lost requests.
    async fn check_client(&mut self) -> io::Result<()> {
        self.socket.plain.connect_addr(&self.peer)?;
        let lost: Vec<_> = self.requests.extract_if(|_, (_, sent)| sent.elapsed() > REPLY_TIMEOUT).collect();
        for (_, (request, _)) in lost {
            self.write(frame(&request, ETIMEDOUT)).await?;
        }
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.attachment.close();
    }
}
