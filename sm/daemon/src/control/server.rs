//! Connections: who may ask what, and what a client that stalls or floods can take.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::unistd::geteuid;
use sm_api::{REQUEST_LIMIT, Refusal, RefusalKind, Reply, Request, SMALL_REQUEST};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::queues::Caller;
use super::{Answer, Control, Identity, Simulation, Socket};
use crate::control::Handles;

/// The most connections. Together they stay far below descriptor 1024, from which ibsim's shim takes over.
const OWNER_CONNECTIONS: usize = 128;
const GUEST_CONNECTIONS: usize = 64;
const CONNECTIONS_PER_GUEST: usize = 16;
/// For sending a request, and again for taking its reply.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

/// A client's connection, as far as the limits on their number need to know it.
struct Connection {
    uid: u32,
    caller: Caller,
    /// False while the daemon waits for the client.
    working: AtomicBool,
    evicted: Notify,
}

/// The open connections, oldest first. One counts until its task has dropped it.
#[derive(Default)]
struct Connections(Vec<Arc<Connection>>);

impl Connections {
    /// Adds a connection. At a limit it evicts the oldest one under that limit that keeps the daemon waiting, or else
    /// gives `None`. Guests and owners count apart, so a guest never evicts an owner.
    fn admit(&mut self, uid: u32, caller: Caller) -> Option<Arc<Connection>> {
        self.0.retain(|connection| Arc::strong_count(connection) > 1);
        let of_class = |other: &Connection| other.caller == caller;
        let of_user = |other: &Connection| other.caller == caller && other.uid == uid;
        match caller {
            Caller::Owner if self.count(of_class) >= OWNER_CONNECTIONS => self.evict(of_class)?,
            Caller::Guest if self.count(of_user) >= CONNECTIONS_PER_GUEST => self.evict(of_user)?,
            Caller::Guest if self.count(of_class) >= GUEST_CONNECTIONS => self.evict(of_class)?,
            _ => {}
        }
        let connection = Connection { uid, caller, working: AtomicBool::new(false), evicted: Notify::new() };
        Some(self.0.push_mut(Arc::new(connection)).clone())
    }

    fn count(&self, among: impl Fn(&Connection) -> bool) -> usize {
        self.0.iter().filter(|connection| among(connection)).count()
    }

    /// `None` if the daemon is working for all of them.
    fn evict(&mut self, among: impl Fn(&Connection) -> bool) -> Option<()> {
        let oldest = self.0.iter().position(|it| among(it) && !it.working.load(Ordering::Relaxed))?;
        self.0.remove(oldest).evicted.notify_one();
        Some(())
    }
}

fn busy() -> Refusal {
    Refusal::new(RefusalKind::Busy, "the daemon has too many connections. Try again")
}

/// Answers requests until it is dropped, which also ends the connections and removes the socket.
pub(crate) async fn serve(handles: Handles, socket: Socket, simulation: Option<Arc<dyn Simulation>>) {
    let listener = match socket.listener.try_clone().and_then(UnixListener::from_std) {
        Ok(listener) => listener,
        Err(error) => return tracing::error!("cannot serve the control socket: {error}"),
    };
    let control = Arc::new(Control::new(handles, simulation));
    let mut connections = Connections::default();
    let mut tasks = JoinSet::new();
    loop {
        while tasks.try_join_next().is_some() {}
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(uid) = stream.peer_cred().map(|peer| peer.uid()) else { continue };
        let caller = if uid == 0 || uid == geteuid().as_raw() { Caller::Owner } else { Caller::Guest };
        match connections.admit(uid, caller) {
            Some(connection) => {
                tasks.spawn(serve_connection(control.clone(), stream, connection));
            }
            None => refuse_as_busy(&control, stream),
        }
        tokio::task::yield_now().await;
    }
}

fn refuse_as_busy(control: &Control, stream: UnixStream) {
    if let Ok(mut stream) = stream.into_std() {
        // One try that cannot block is all that this client gets.
        let _ = std::io::Write::write(&mut stream, &encode(control, Err(busy())));
    }
}

fn encode(control: &Control, result: Answer) -> Vec<u8> {
    Reply { simulated: control.simulation.is_some(), result }.encode()
}

/// Receives one request, answers it and sends the reply.
async fn serve_connection(control: Arc<Control>, mut stream: UnixStream, connection: Arc<Connection>) {
    let received = tokio::select! {
        biased;
        () = connection.evicted.notified() => return refuse_as_busy(&control, stream),
        received = timeout(CLIENT_TIMEOUT, receive(&control, &mut stream, connection.caller)) => received,
    };
    connection.working.store(true, Ordering::Relaxed);
    let identity = Identity::Process { uid: connection.uid, pid: stream.peer_cred().ok().and_then(|peer| peer.pid()) };
    let (result, changed) = match received {
        Err(_) => (Err(Refusal::new(RefusalKind::Busy, "the request took too long to arrive")), false),
        Ok(Err(refusal)) => (Err(refusal), false),
        // A change goes on to its end, whatever becomes of the client.
        Ok(Ok((request, _turn))) if request.is_for_owner() => {
            (control.answer(request, connection.caller, identity).await, true)
        }
        Ok(Ok((request, _turn))) => tokio::select! {
            result = control.answer(request, connection.caller, identity) => (result, false),
            () = hung_up(&stream) => return,
        },
    };
    // The reply to a change must not be lost to an eviction. That to a query may be.
    connection.working.store(changed, Ordering::Relaxed);
    let reply = encode(&control, result);
    tokio::select! {
        biased;
        _ = timeout(CLIENT_TIMEOUT, stream.write_all(&reply)) => {}
        () = connection.evicted.notified() => {}
    }
}

/// Ends when the client has closed its end. One that has only finished writing still wants its reply.
async fn hung_up(stream: &UnixStream) {
    while stream.ready(tokio::io::Interest::WRITABLE).await.is_ok_and(|ready| !ready.is_write_closed()) {
        sleep(Duration::from_millis(100)).await;
    }
}

/// The request and, for a long one, its turn, which it keeps until it is answered.
async fn receive<'a>(
    control: &'a Control,
    stream: &mut UnixStream,
    caller: Caller,
) -> Result<(Request, Option<tokio::sync::SemaphorePermit<'a>>), Refusal> {
    let mut reader = BufReader::new(stream).take(SMALL_REQUEST as u64);
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line).await.map_err(Refusal::unreachable)?;
    if line.len() < SMALL_REQUEST || line.ends_with(b"\n") {
        return Ok((sm_api::decode_request(&line)?, None));
    }
    // Longer requests are read one at a time, which bounds the memory that they take.
    let turn = control.queues.long_request(caller).await;
    reader.set_limit((REQUEST_LIMIT - SMALL_REQUEST) as u64);
    reader.read_until(b'\n', &mut line).await.map_err(Refusal::unreachable)?;
    if line.len() == REQUEST_LIMIT && !line.ends_with(b"\n") {
        return Err(Refusal::refused(format!("a request may have at most {} MiB", REQUEST_LIMIT >> 20)));
    }
    let request = crate::blocking::blocking(move || sm_api::decode_request(&line)).await?;
    request.check_length()?;
    Ok((request, turn))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn work(connection: Arc<Connection>) -> Arc<Connection> {
        connection.working.store(true, Ordering::Relaxed);
        connection
    }

    #[test]
    fn guests_cannot_crowd_out_root_or_each_other() {
        let mut connections = Connections::default();
        let flood: Vec<_> = (0..1000).map_while(|_| connections.admit(1000, Caller::Guest).map(work)).collect();
        assert_eq!(flood.len(), CONNECTIONS_PER_GUEST);
        let crowd: Vec<_> = (1001..2000).map_while(|uid| connections.admit(uid, Caller::Guest).map(work)).collect();
        assert_eq!(crowd.len(), GUEST_CONNECTIONS - CONNECTIONS_PER_GUEST);
        assert!(connections.admit(0, Caller::Owner).is_some());
        drop(flood);
        assert!(connections.admit(1000, Caller::Guest).is_some());
    }

    #[test]
    fn a_stalled_connection_gives_way_and_a_working_one_does_not() {
        let mut connections = Connections::default();
        let working = connections.admit(0, Caller::Owner).map(work).unwrap();
        let stalled: Vec<_> = (0..1000).map(|_| connections.admit(0, Caller::Owner).unwrap()).collect();
        assert_eq!(connections.0.len(), OWNER_CONNECTIONS);
        assert!(
            Arc::ptr_eq(&connections.0[0], &working)
                && Arc::ptr_eq(&connections.0[OWNER_CONNECTIONS - 1], &stalled[999])
        );
    }
}
