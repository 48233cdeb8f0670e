//! One port's MAD traffic: requests with their replies, and handlers for what arrives unasked.

use std::sync::Arc;
use std::time::Duration;

use mad_wire::{Class, Packet};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::exchange::Exchange;
use crate::{LocalPort, Received, Stats, Timing, Transport};

type Handler = Arc<dyn Fn(&Client, Packet) + Send + Sync>;

pub(crate) struct Shared {
    pub transport: Arc<dyn Transport>,
    pub exchange: Mutex<Exchange>,
    handlers: RwLock<FxHashMap<Class, Handler>>,
    closed: watch::Sender<Option<String>>,
}

/// The MAD traffic of one local port. Clones share the port.
///
/// Send requests with [`Client::batch`] or [`Client::request`]. Take what arrives unasked with [`Client::on_request`],
/// and answer it with [`Client::respond`]. Sets leave only under the lease that [`Client::allow_sets_until`] grants.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Shared>);

impl Client {
    /// Starts the transport. The client refuses to send a Set until [`Client::allow_sets_until`].
    pub fn new(transport: Arc<dyn Transport>, timing: Timing) -> Client {
        let exchange = Mutex::new(Exchange::new(transport.clone(), timing));
        let shared =
            Arc::new(Shared { transport, exchange, handlers: RwLock::default(), closed: watch::channel(None).0 });
        let weak = Arc::downgrade(&shared);
        shared.transport.start(Arc::new(move |received| {
            if let Some(shared) = weak.upgrade() {
                Client(shared).receive(received);
            }
        }));
        Client(shared)
    }

    fn receive(&self, received: Received) {
        match received {
            Received::Packet(packet) if packet.mad.method().is_response() => self.0.exchange.lock().reply(packet.mad),
            Received::Packet(packet) => {
                let handler = self.0.handlers.read().get(&packet.mad.class()).cloned();
                match handler {
                    Some(handler) => handler(self, packet),
                    None => self.count_unexpected(),
                }
            }
            Received::Lost { class, tid } => self.0.exchange.lock().lost(class, tid),
            Received::Malformed => self.0.exchange.lock().stats.malformed += 1,
            Received::Closed(error) => {
                self.0.closed.send_replace(Some(error.to_string()));
            }
        }
    }

    pub fn local_port(&self) -> &LocalPort {
        self.0.transport.local_port()
    }

    /// See [`Transport::host_ports`].
    pub fn host_ports(&self) -> Vec<crate::HostPort> {
        self.0.transport.host_ports()
    }

    /// A client of its own on another port of this host. The caller closes it.
    pub fn open_beside(&self, port: &LocalPort, timing: Timing) -> std::io::Result<Client> {
        Ok(Client::new(self.0.transport.open_beside(port)?, timing))
    }

    /// See [`Transport::claim_sm`].
    pub fn claim_sm(&self) -> std::io::Result<()> {
        self.0.transport.claim_sm()
    }

    /// Applies to batches made from now on.
    pub fn set_timing(&self, timing: Timing) {
        self.0.exchange.lock().timing = timing;
    }

    /// Sets the most SMPs that are in flight at once, from all batches together.
    pub fn set_smp_window(&self, size: usize) {
        self.0.exchange.lock().window.resize(size);
    }

    /// How many SMPs are sent at once at present. It is less than what was set while the fabric drops them under load.
    pub fn smp_window(&self) -> usize {
        self.0.exchange.lock().window.limit()
    }

    /// Lets Sets that change a device go out until `deadline`. The check is made as each one leaves, so a process that
    /// was frozen past its lease sends none of those that it had queued. SMInfo and the SA are exempt.
    pub fn allow_sets_until(&self, deadline: Option<Instant>) {
        self.0.exchange.lock().sets_until = deadline;
    }

    /// Makes a lease that still runs last `time` from now. False if it had run out, which ends it.
    pub fn extend_sets(&self, time: Duration) -> bool {
        let mut exchange = self.0.exchange.lock();
        let now = Instant::now();
        let has_run_out = exchange.sets_until.take_if(|deadline| *deadline < now).is_some();
        if let Some(deadline) = &mut exchange.sets_until {
            *deadline = now + time;
        }
        !has_run_out
    }

    /// Has `handler` called for each request or trap of `class`. It runs on the thread that receives, so it must not
    /// block; in return it is never held up by a sweep.
    pub fn on_request(&self, class: Class, handler: impl Fn(&Client, Packet) + Send + Sync + 'static) {
        self.0.handlers.write().insert(class, Arc::new(handler));
    }

    /// Sends a response, or anything else that awaits no reply. The peer asks again if it is lost.
    pub fn respond(&self, packet: &Packet) {
        if let Err(error) = self.0.transport.send(packet, None) {
            tracing::debug!("cannot send {:?}: {error}", packet.mad);
        }
    }

    /// Counts a request that its handler dropped.
    pub fn count_unexpected(&self) {
        self.0.exchange.lock().stats.unexpected += 1;
    }

    pub fn stats(&self) -> Stats {
        self.0.exchange.lock().stats
    }

    /// Waits until the device goes away, and gives the cause.
    pub async fn closed(&self) -> String {
        let mut closed = self.0.closed.subscribe();
        closed.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone()).unwrap_or_default()
    }

    /// Releases the port, and the handlers with all that they hold.
    pub fn close(&self) {
        self.allow_sets_until(None);
        self.0.transport.close();
        self.0.handlers.write().clear();
    }
}
