//! The questions that take several requests. `rsmctl` and the HTTP API both ask them through these functions.

use std::time::{Duration, Instant};

use mad_wire::Guid;
use rsm_text::printable;
use serde::Serialize;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;

use crate::{CablePage, CounterPage, NamedPort, NamedPorts, Path, Polled, Refusal, RefusalKind, Request, Traffic, Why};

/// Long enough for the doctor to tell rising errors from old ones.
pub const DOCTORS_WATCH: Duration = Duration::from_secs(2);

/// A client of a daemon, over the control socket or inside the HTTP server. It blocks, and so does every function here.
pub trait Ask {
    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Refusal>;

    /// Tells a person who is waiting something that is in no reply.
    fn remark(&self, text: &str);
}

/// The ports whose counters a [`Poller`] has the daemon read.
pub enum Ports {
    /// Those of a node or a port, or else all.
    Named(Option<String>),
    /// All, or on a large fabric only those round the job with this host list.
    Sparingly(Option<String>),
}

/// Has the daemon read the counters. A rate needs two readings, which [`Poller::watch`] takes.
pub struct Poller<'a, A> {
    client: &'a A,
    ports: Ports,
    last: Option<Instant>,
}

impl<'a, A: Ask> Poller<'a, A> {
    pub fn new(client: &'a A, ports: Ports) -> Poller<'a, A> {
        Poller { client, ports, last: None }
    }

    pub fn poll(&mut self) -> Result<Polled, Refusal> {
        let since = self.last.map_or(Duration::ZERO, |last| last.elapsed());
        self.last = Some(Instant::now());
        let request = match &self.ports {
            Ports::Named(name) => Request::Poll { name: name.clone(), since },
            Ports::Sparingly(hosts) => Request::PollSparingly { hosts: hosts.clone(), since },
        };
        self.client.ask(&request)
    }

    /// Reads the counters so that they have been watched for at least `least`, or twice if there is an `interval`.
    pub fn watch(&mut self, interval: Option<Duration>, least: Duration) -> Result<Polled, Refusal> {
        let first = self.poll()?;
        self.finish_watch(first, interval, least)
    }

    /// Takes the second reading that the doctor needs, if it needs one. A few new errors may be the first of many, so
    /// they are watched before they are called harmless.
    pub fn finish_doctors_watch(&mut self, first: Polled, interval: Option<Duration>) -> Result<Polled, Refusal> {
        let interval = if first.few_new_errors { interval.or(Some(DOCTORS_WATCH)) } else { interval };
        self.finish_watch(first, interval, DOCTORS_WATCH)
    }

    /// The rest of [`Poller::watch`], after its first reading.
    pub fn finish_watch(
        &mut self,
        first: Polled,
        interval: Option<Duration>,
        least: Duration,
    ) -> Result<Polled, Refusal> {
        let pause = interval.unwrap_or(if first.watched < least { least } else { Duration::ZERO });
        if first.ports > 0 && !pause.is_zero() {
            if pause >= Duration::from_secs(5) {
                self.client.remark(&format!("watching the counters for {} s", pause.as_secs()));
            }
            std::thread::sleep(pause);
        } else if !first.doubts {
            return Ok(first);
        }
        self.poll()
    }
}

/// Has the counters of a node or a port read, or else those of all.
pub fn read_counters(client: &impl Ask, name: Option<String>, interval: Option<Duration>) -> Result<Polled, Refusal> {
    // One node is worth a second's wait for its rates. The whole fabric is read once unless told otherwise.
    let least = if name.is_some() { Duration::from_secs(1) } else { Duration::ZERO };
    Poller::new(client, Ports::Named(name)).watch(interval, least)
}

/// Every page of the counters, as they were last read.
pub fn all_counters(client: &impl Ask, name: Option<String>, errors_only: bool) -> Result<CounterPage, Refusal> {
    let mut all = CounterPage::default();
    let mut next = Some(Guid(0));
    while let Some(from) = next {
        let page: CounterPage = client.ask(&Request::Counters { name: name.clone(), errors_only, from })?;
        all.ports.extend(page.ports);
        all.silent.extend(page.silent);
        next = page.next;
    }
    Ok(all)
}

/// Every page of the cables and sensors, as they were last read.
pub fn all_cables(client: &impl Ask, name: Option<String>) -> Result<CablePage, Refusal> {
    let mut all = CablePage::default();
    let mut next = Some(Guid(0));
    while let Some(from) = next {
        let page: CablePage = client.ask(&Request::Cables { name: name.clone(), from })?;
        all.ports.extend(page.ports);
        all.switches.extend(page.switches);
        next = page.next;
    }
    Ok(all)
}

/// The path between two ports, or the paths between two servers that have several.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum PathReply {
    OfPorts(Box<Path>),
    OfServers(ServerPaths),
}

/// A path for each rail of two servers.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ServerPaths {
    pub paths: Vec<Path>,
    /// The servers' ports that are down or renamed, and so in no path.
    pub absent: Vec<String>,
}

/// Whether two ports can talk, or two servers that have several.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum WhyReply {
    OfPorts(Why),
    OfServers(ServersWhy),
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ServersWhy {
    /// Two servers can talk if any of their ports can, so that a no is a no for all of them.
    pub can_talk: bool,
    pub pairs: Vec<Why>,
    /// The servers' ports that are down or renamed, and so in no pair.
    pub absent: Vec<String>,
}

pub fn paths_between(client: &impl Ask, from: &str, to: &str, traffic: Traffic) -> Result<PathReply, Refusal> {
    Ok(match between(client, from, to, Pairing::ByRail, |from, to| Request::Path { from, to, traffic })? {
        Replies::OfPorts(path) => PathReply::OfPorts(Box::new(path)),
        Replies::OfServers { replies, absent } => PathReply::OfServers(ServerPaths { paths: replies, absent }),
    })
}

pub fn why_between(client: &impl Ask, from: &str, to: &str) -> Result<WhyReply, Refusal> {
    Ok(match between::<Why>(client, from, to, Pairing::All, |from, to| Request::Why { from, to })? {
        Replies::OfPorts(why) => WhyReply::OfPorts(why),
        Replies::OfServers { replies: pairs, absent } => {
            WhyReply::OfServers(ServersWhy { can_talk: pairs.iter().any(|pair| pair.can_talk), pairs, absent })
        }
    })
}

/// The reply for two ports, or those for the pairs of two servers' ports.
enum Replies<T> {
    OfPorts(T),
    OfServers { replies: Vec<T>, absent: Vec<String> },
}

/// A line that names the ports which are in no pair, if there are any.
pub fn left_out(absent: &[String]) -> String {
    if absent.is_empty() {
        return String::new();
    }
    format!("Left out, as down or renamed: {}\n", printable(&absent.join(", ")))
}

/// Which pairs of two servers' ports are asked about.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pairing {
    All,
    /// Each adapter with the other server's adapter of the same name, which is on the same rail. One that has no such
    /// partner is paired with all.
    ByRail,
}

/// `request` makes the question for two names that each mean one port.
fn between<T: DeserializeOwned>(
    client: &impl Ask,
    from: &str,
    to: &str,
    pairing: Pairing,
    request: impl Fn(String, String) -> Request,
) -> Result<Replies<T>, Refusal> {
    let find_ports = || client.ask::<NamedPorts>(&Request::NamedPorts { from: from.into(), to: to.into() });
    match client.ask(&request(from.into(), to.into())) {
        // A name that means several ports is a usage error, so the ports are then asked about pair by pair.
        Err(Refusal { kind: RefusalKind::Usage, .. }) => {}
        Err(refusal) => return Err(refusal),
        Ok(reply) => {
            // A server with one port that is up may have more. A daemon of 0.1.0 does not know.
            if let Ok(named) = find_ports() {
                client.remark(&left_out(&named.absent));
            }
            return Ok(Replies::OfPorts(reply));
        }
    }
    let named = find_ports()?;
    let mut replies = Vec::new();
    for [from, to] in pairs(&named, pairing) {
        replies.push(client.ask(&request(from.port_guid.to_string(), to.port_guid.to_string()))?);
    }
    Ok(Replies::OfServers { replies, absent: named.absent })
}

/// What identifies a port's rail within its server: `mlx5_1` and port 1 for `gpu07 mlx5_1`.
fn rail(named: &NamedPort) -> (&str, u8) {
    let name = named.port.name.as_ref().unwrap_or(&named.port.node).trim();
    (name.split_once(char::is_whitespace).map_or("", |(_, adapter)| adapter), named.port.port.0)
}

fn pairs(NamedPorts { from, to, .. }: &NamedPorts, pairing: Pairing) -> Vec<[&NamedPort; 2]> {
    let has_partner = |port: &NamedPort, others: &[NamedPort]| others.iter().any(|other| rail(other) == rail(port));
    // Within one server, a port's partner would be the port itself.
    let is_by_rail = pairing == Pairing::ByRail && from.iter().all(|port| !to.contains(port));
    let mut pairs = Vec::new();
    for a in from {
        for b in to {
            let is_on_another_rail = rail(a) != rail(b) && has_partner(a, to) && has_partner(b, from);
            let is_the_same_port = a == b && from.len() + to.len() > 2;
            let is_skipped = is_the_same_port || (is_by_rail && is_on_another_rail);
            if !is_skipped {
                pairs.push([a, b]);
            }
        }
    }
    pairs
}
