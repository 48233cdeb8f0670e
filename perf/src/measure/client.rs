//! The client of `rsmctl perf TEST HOST`, which connects to a server and prints the rows as they come.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};
use std::{io, thread};

use rsm_text::count;

use super::offer::Selection;
use super::protocol::{Peer, SILENCE_TIMEOUT, Tcp};
use super::row::Row;
use super::session::{Event, run_client};
use super::spec::{Spec, Test};
use crate::error::{Error, Result};
use crate::output::{print_json, print_line, remark};

/// A script starts the server and the client together, so a refusal is tried again for this long.
const CONNECT_RETRY_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Style {
    pub json: bool,
    pub gbits: bool,
}

pub fn dial(host: &str, port: u16) -> Result<TcpStream> {
    let addresses = (host, port).to_socket_addrs();
    let addresses: Vec<_> = addresses.map_err(|e| Error::Unreachable(format!("cannot find {host}: {e}")))?.collect();
    let start = Instant::now();
    let share = SILENCE_TIMEOUT / addresses.len().max(1) as u32;
    let mut last = io::Error::other("it has no address");
    loop {
        for address in &addresses {
            match TcpStream::connect_timeout(address, share) {
                Ok(stream) => return Ok(stream),
                Err(error) => last = error,
            }
        }
        if start.elapsed() > CONNECT_RETRY_TIME {
            return Err(Error::Unreachable(format!(
                "cannot reach {host} on TCP port {port}: {last}. Run `rsmctl perf serve` there, and check the firewall"
            )));
        }
        thread::sleep(Duration::from_millis(100));
    }
}

pub fn run(host: &str, port: u16, spec: &Spec, selection: &Selection, style: Style) -> Result<()> {
    spec.validate()?;
    let mut offers = selection.offers(None)?;
    let stream = dial(host, port)?;
    let dialled = stream.local_addr().ok().map(|address| address.ip().to_canonical());
    for offer in &mut offers {
        offer.dialled = dialled;
    }
    let mut tcp = Tcp::new(stream)?;
    let mut peer = Peer::new(&mut tcp, host);
    let mut waited = false;
    let result = run_client(&mut peer, spec, offers, &mut |event| match event {
        Event::Queued if !waited => {
            waited = true;
            remark(&format!("{host} is busy; waiting for our turn"));
        }
        Event::Connected(route) if !style.json => {
            let ways = if spec.bidirectional { ", both directions" } else { "" };
            let by = if spec.rdma_cm { " by rdma_cm" } else { "" };
            let queues = count(spec.queues as usize, "RC queue pair");
            print_line(&format!("{}: {queues}{by}, MTU {}{ways}", spec.test, route.mtu));
            print_line(&format!("  from {}", route.client));
            print_line(&format!("  to   {} on {host}", route.server));
            for note in &route.notes {
                print_line(&format!("note: {note}"));
            }
            if spec.test != Test::Ping {
                print_line(&Row::heading(spec.test, style.gbits));
            }
        }
        Event::Measured(row) if !style.json => {
            print_line(&match spec.test {
                Test::Ping => {
                    let messages = count(row.iterations as usize, "message");
                    format!(
                        "{host} answered {messages} of {} bytes, typically {:.2} us one way",
                        row.bytes,
                        row.headline()
                    )
                }
                _ => row.line(style.gbits),
            });
        }
        _ => {}
    });
    let measurement = peer.conclude(result)?;
    if style.json {
        print_json(&measurement);
    }
    Ok(())
}
