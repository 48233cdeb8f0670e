//! Connections: who may ask what, and what a client that stalls or floods can take.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::unistd::geteuid;
use sm_api::{REQUEST_LIMIT, Refusal, RefusalKind, Reply, Request};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::lanes::Caller;
use super::{Answer, Control, Simulation, Socket};
use crate::control::Handles;

/// The most connections. Together they stay far below descriptor 1024, from which ibsim's shim takes over.
const OWNER_SEATS: usize = 128;
const GUEST_SEATS: usize = 64;
const SEATS_PER_GUEST: usize = 16;
/// For sending a request, and again for taking its reply.
const PATIENCE: Duration = Duration::from_secs(10);
/// Longer requests are read one at a time, which bounds the memory that they take.
const SMALL_REQUEST: usize = 64 << 10;

struct Seat {
    uid: u32,
    caller: Caller,
    /// False while the daemon waits for the client.
    working: AtomicBool,
    evicted: Notify,
}

/// Oldest first. A seat is free again once its connection has let go of it.
#[derive(Default)]
struct Seats(Vec<Arc<Seat>>);

impl Seats {
    /// Where there is no room, the oldest rival that keeps the daemon waiting has to go. Guests never take an owner's.
    fn take(&mut self, uid: u32, caller: Caller) -> Option<Arc<Seat>> {
        self.0.retain(|seat| Arc::strong_count(seat) > 1);
        let rivals = |same_user: bool| {
            self.0.iter().enumerate().filter(move |(_, seat)| seat.caller == caller && (!same_user || seat.uid == uid))
        };
        let limits: &[_] = match caller {
            Caller::Owner => &[(false, OWNER_SEATS)],
            Caller::Guest => &[(true, SEATS_PER_GUEST), (false, GUEST_SEATS)],
        };
        if let Some(&(same_user, _)) = limits.iter().find(|&&(same_user, most)| rivals(same_user).count() >= most) {
            let (at, _) = rivals(same_user).find(|(_, seat)| !seat.working.load(Ordering::Relaxed))?;
            self.0.remove(at).evicted.notify_one();
        }
        let seat = Seat { uid, caller, working: AtomicBool::new(false), evicted: Notify::new() };
        Some(self.0.push_mut(Arc::new(seat)).clone())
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
    let (mut seats, mut tasks) = (Seats::default(), JoinSet::new());
    loop {
        while tasks.try_join_next().is_some() {}
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(uid) = stream.peer_cred().map(|peer| peer.uid()) else { continue };
        let caller = if uid == 0 || uid == geteuid().as_raw() { Caller::Owner } else { Caller::Guest };
        match seats.take(uid, caller) {
            Some(seat) => drop(tasks.spawn(converse(control.clone(), stream, seat))),
            None => turn_away(&control, stream),
        }
        tokio::task::yield_now().await;
    }
}

fn turn_away(control: &Control, stream: UnixStream) {
    let _ = stream.into_std().and_then(|mut stream| std::io::Write::write(&mut stream, &encode(control, Err(busy()))));
}

fn encode(control: &Control, result: Answer) -> Vec<u8> {
    Reply { simulated: control.simulation.is_some(), result }.encode()
}

async fn converse(control: Arc<Control>, mut stream: UnixStream, seat: Arc<Seat>) {
    let received = tokio::select! {
        biased;
        () = seat.evicted.notified() => return turn_away(&control, stream),
        received = timeout(PATIENCE, receive(&control, &mut stream, seat.caller)) => received,
    };
    seat.working.store(true, Ordering::Relaxed);
    let (result, changed) = match received {
        Err(_) => (Err(Refusal::new(RefusalKind::Busy, "the request took too long to arrive")), false),
        Ok(Err(refusal)) => (Err(refusal), false),
        // A change goes on to its end, whatever becomes of the client.
        Ok(Ok((request, _turn))) if request.changes_something() => (control.answer(request, seat.caller).await, true),
        Ok(Ok((request, _turn))) => tokio::select! {
            result = control.answer(request, seat.caller) => (result, false),
            () = hung_up(&stream) => return,
        },
    };
    seat.working.store(changed, Ordering::Relaxed);
    let reply = encode(&control, result);
    tokio::select! {
        biased;
        _ = timeout(PATIENCE, stream.write_all(&reply)) => {}
        () = seat.evicted.notified() => {}
    }
}

/// A client that has only finished writing still wants its reply.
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
    let (mut reader, mut line) = (BufReader::new(stream).take(SMALL_REQUEST as u64), Vec::new());
    reader.read_until(b'\n', &mut line).await.map_err(Refusal::unreachable)?;
    if line.len() < SMALL_REQUEST || line.ends_with(b"\n") {
        return Ok((sm_api::decode_request(&line)?, None));
    }
    let turn = control.lanes.long_request(caller).await;
    reader.set_limit((REQUEST_LIMIT - SMALL_REQUEST) as u64);
    reader.read_until(b'\n', &mut line).await.map_err(Refusal::unreachable)?;
    if line.len() == REQUEST_LIMIT && !line.ends_with(b"\n") {
        return Err(Refusal::refused(format!("a request may have at most {} MiB", REQUEST_LIMIT >> 20)));
    }
    match crate::blocking::blocking(move || sm_api::decode_request(&line)).await? {
        request @ (Request::PartitionsDiff(_) | Request::PartitionsEdit(_)) => Ok((request, turn)),
        _ => Err(Refusal::usage(format!("only partitions may take more than {} KiB", SMALL_REQUEST >> 10))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn work(seat: Arc<Seat>) -> Arc<Seat> {
        seat.working.store(true, Ordering::Relaxed);
        seat
    }

    #[test]
    fn guests_cannot_crowd_out_root_or_each_other() {
        let mut seats = Seats::default();
        let flood: Vec<_> = (0..1000).map_while(|_| seats.take(1000, Caller::Guest).map(work)).collect();
        assert_eq!(flood.len(), SEATS_PER_GUEST);
        let crowd: Vec<_> = (1001..2000).map_while(|uid| seats.take(uid, Caller::Guest).map(work)).collect();
        assert_eq!(crowd.len(), GUEST_SEATS - SEATS_PER_GUEST);
        assert!(seats.take(0, Caller::Owner).is_some());
        drop(flood);
        assert!(seats.take(1000, Caller::Guest).is_some());
    }

    #[test]
    fn a_stalled_connection_gives_way_and_a_working_one_does_not() {
        let mut seats = Seats::default();
        let working = seats.take(0, Caller::Owner).map(work).unwrap();
        let stalled: Vec<_> = (0..1000).map(|_| seats.take(0, Caller::Owner).unwrap()).collect();
        assert_eq!(seats.0.len(), OWNER_SEATS);
        assert!(Arc::ptr_eq(&seats.0[0], &working) && Arc::ptr_eq(&seats.0[OWNER_SEATS - 1], &stalled[999]));
    }
}
