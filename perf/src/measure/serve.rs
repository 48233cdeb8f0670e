//! `perf serve`: one run after another, for whoever connects.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;

use super::offer::Selection;
use super::protocol::{Message, Peer, Tcp};
use super::session::Request;
use super::spec::{Allowance, Test};
use crate::error::{Error, Result};
use crate::link;
use crate::output::{print_json, print_line};

/// Connections at once: the run, and those that wait for their turn.
const MOST_CLIENTS: usize = 16;

/// Serves each client on a thread of its own, but lets only one run at a time, so that runs do not slow each other
/// down.
pub struct Server {
    selection: Selection,
    allowance: Allowance,
    json: bool,
    turn: Mutex<()>,
}

pub fn listen(address: Option<IpAddr>, port: u16) -> Result<TcpListener> {
    let bound = match address {
        Some(address) => TcpListener::bind((address, port)),
        None => TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).or_else(|error| match error.kind() {
            io::ErrorKind::AddrInUse => Err(error),
            _ => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)),
        }),
    };
    bound.map_err(|error| Error::Failed(format!("cannot listen on TCP port {port}: {error}. See -p and --bind")))
}

impl Server {
    pub fn new(selection: Selection, allowance: Allowance, json: bool) -> Server {
        Server { selection, allowance, json, turn: Mutex::new(()) }
    }

    pub fn run(self, listener: &TcpListener) -> ! {
        let server = Arc::new(self);
        loop {
            let Ok((stream, client)) = listener.accept() else {
                // Out of descriptors, perhaps: that passes as clients leave.
                thread::sleep(Duration::from_millis(100));
                continue;
            };
            let client = client.ip().to_canonical();
            if Arc::strong_count(&server) > MOST_CLIENTS {
                let busy = Error::Unreachable(format!("{MOST_CLIENTS} clients are connected already; try later"));
                if let Ok(mut tcp) = Tcp::new(stream) {
                    Peer::new(&mut tcp, "client").send(Message::Failed(busy));
                }
                continue;
            }
            let server = server.clone();
            let _ = link::spawn(move || server.log(client, server.attend(stream)));
        }
    }

    pub fn attend(&self, stream: TcpStream) -> Result<Test> {
        let dialled = stream.local_addr().ok().map(|address| address.ip().to_canonical());
        let mut tcp = Tcp::new(stream)?;
        let mut peer = Peer::new(&mut tcp, "client");
        let result = Request::receive(&mut peer, self.allowance).and_then(|request| {
            let _turn = loop {
                if let Some(turn) = self.turn.try_lock_for(Duration::from_secs(2)) {
                    break turn;
                }
                if peer.receive(Duration::ZERO)?.is_some() {
                    return Err(peer.unexpected());
                }
                peer.send(Message::Queued);
            };
            request.run_server(&mut peer, &self.selection, dialled).map(|()| request.spec.test)
        });
        peer.conclude(result)
    }

    fn log(&self, client: IpAddr, result: Result<Test>) {
        match result {
            Ok(test) if self.json => print_json(&json!({ "client": client, "test": test })),
            Err(error) if self.json => print_json(&json!({ "client": client, "error": error.to_string() })),
            Ok(test) => print_line(&format!("{client}: {test} done")),
            Err(error) => print_line(&format!("{client}: {:.500}", error.to_string())),
        };
    }
}
