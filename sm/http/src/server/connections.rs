//! How many connections there may be, and which one gives way to a new one.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tokio::sync::Notify;

/// With those of the control socket and the metrics, they stay below descriptor 1024, from which ibsim's shim takes over.
const CONNECTIONS: usize = 512;
/// A browser opens up to six, so this holds 64 consoles behind one address.
const CONNECTIONS_PER_ADDRESS: usize = 384;

/// The first of these gives way first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    /// It has shown no valid token.
    Unauthenticated,
    Idle,
    /// It has a request under way, with a valid token.
    Working,
}

/// Its task holds it, and each of its requests carries it.
#[derive(Debug)]
pub struct Connection {
    /// An IPv6 host has a whole /64 to choose from, so that counts as one address.
    pub address: IpAddr,
    pub evicted: Notify,
    has_logged_in: AtomicBool,
    requests: AtomicUsize,
}

/// Marks a connection as working until it is dropped.
pub struct Work(Arc<Connection>);

impl Connection {
    pub fn begin_work(self: &Arc<Self>) -> Work {
        self.has_logged_in.store(true, Ordering::Relaxed);
        self.requests.fetch_add(1, Ordering::Relaxed);
        Work(self.clone())
    }

    fn activity(&self) -> Activity {
        if self.requests.load(Ordering::Relaxed) > 0 {
            Activity::Working
        } else if self.has_logged_in.load(Ordering::Relaxed) {
            Activity::Idle
        } else {
            Activity::Unauthenticated
        }
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The open connections, oldest first. One counts until its task has dropped it.
#[derive(Default)]
pub struct Connections(Vec<Arc<Connection>>);

impl Connections {
    /// `None` if there is no room, and none that should give way.
    pub fn admit(&mut self, peer: IpAddr) -> Option<Arc<Connection>> {
        let address = match peer.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        self.0.retain(|connection| Arc::strong_count(connection) > 1);
        if self.0.len() >= CONNECTIONS_PER_ADDRESS && !self.make_room(address) {
            return None;
        }
        let connection =
            Connection { address, evicted: Notify::new(), has_logged_in: false.into(), requests: AtomicUsize::new(0) };
        Some(self.0.push_mut(Arc::new(connection)).clone())
    }

    /// The least active goes first, then the address that has the most, then the oldest. Work is never cut off for
    /// a newcomer, who may be anyone. False if there is no room.
    fn make_room(&mut self, newcomer: IpAddr) -> bool {
        let mut held = HashMap::from([(newcomer, 0)]);
        for connection in &self.0 {
            *held.entry(connection.address).or_default() += 1;
        }
        let is_at_own_limit = held[&newcomer] >= CONNECTIONS_PER_ADDRESS;
        if !is_at_own_limit && self.0.len() < CONNECTIONS {
            return true;
        }
        let rivals = self.0.iter().enumerate().filter(|(_, rival)| !is_at_own_limit || rival.address == newcomer);
        let first_to_go = rivals.map(|(at, rival)| (rival.activity(), Reverse(held[&rival.address]), at)).min();
        let Some((Activity::Unauthenticated | Activity::Idle, _, at)) = first_to_go else { return false };
        self.0.remove(at).evicted.notify_one();
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(number: u8) -> IpAddr {
        IpAddr::from([192, 0, 2, number])
    }

    #[test]
    fn a_flood_of_strangers_pushes_out_only_strangers() {
        let mut connections = Connections::default();
        let idle = connections.admit(host(1)).unwrap();
        drop(idle.begin_work());
        let flood: Vec<_> = (0..2000).map(|number| connections.admit(host((number % 3) as u8)).unwrap()).collect();
        assert_eq!(connections.0.len(), CONNECTIONS);
        assert!(Arc::ptr_eq(&connections.0[0], &idle) && Arc::ptr_eq(connections.0.last().unwrap(), &flood[1999]));
    }

    #[test]
    fn an_address_whose_connections_all_work_gets_no_more() {
        let mut connections = Connections::default();
        let working: Vec<Work> = std::iter::from_fn(|| Some(connections.admit(host(1))?.begin_work())).collect();
        assert_eq!(working.len(), CONNECTIONS_PER_ADDRESS);
        assert!(connections.admit(host(2)).is_some());
    }
}
