//! Choosing the kernel agent that sends a MAD.
//!
//! Since Linux 6.17 an agent may have only so many requests that await a reply. The kernel queues the rest unsent,
//! where they would pass for lost, or leave after the lease on Sets has run out. Each try to a silent node takes such a
//! place, so a file gets more agents as they fill.

use std::io;

use mad_wire::{Class, Mad, Method};

use super::abi::Agent;

/// The kernel allows a file 32 agents. The rest are kept for the first of each class, and for a manager's.
const MOST_SPARES: usize = 20;

/// How many requests of this class one agent may have outstanding, with the default size of the kernel's receive queue.
fn places(class: Class) -> usize {
    match class {
        Class::SubnDirected | Class::SubnLid => 128,
        Class::SubnAdm => 16,
        _ => usize::MAX,
    }
}

/// An agent that sends requests, and takes only their responses.
struct Requester {
    class: Class,
    agent: Agent,
    /// The requests for which the kernel has reported neither a reply nor a timeout.
    awaited: usize,
}

/// The kernel agents of one umad file.
#[derive(Default)]
pub struct Agents {
    requesters: Vec<Requester>,
    /// The agents that take requests. Only a manager has any.
    servers: Vec<(Class, Agent)>,
    /// How many agents were added because the others were full.
    spares: usize,
}

impl Agents {
    pub fn add(&mut self, class: Class, methods: &[Method], agent: Agent) {
        match methods {
            [] => self.requesters.push(Requester { class, agent, awaited: 0 }),
            _ => self.servers.push((class, agent)),
        }
    }

    /// The agent for a MAD that awaits no reply. The kernel hands the ACKs of an RMPP response to the agent that takes
    /// the request's method, so a table that any other agent sends stalls after its first segment.
    pub fn for_one_way(&self, mad: &Mad) -> Option<Agent> {
        if mad.class() == Class::SubnAdm
            && mad.method().is_response()
            && let Some(&(_, server)) = self.servers.iter().find(|(class, _)| *class == Class::SubnAdm)
        {
            return Some(server);
        }
        self.requesters.iter().find(|requester| requester.class == mad.class()).map(|requester| requester.agent)
    }

    /// The agent for a request, which holds one of its places until [`Agents::release`]. When no more can be had from
    /// `register`, the kernel queues the request at the agent that is least busy.
    pub fn for_request(&mut self, class: Class, register: impl FnOnce() -> io::Result<Agent>) -> Option<Agent> {
        let is_full =
            self.least_busy(class).map(|requester| requester.awaited >= places(class) && !requester.agent.is_shim())?;
        if is_full
            && self.spares < MOST_SPARES
            && let Ok(agent) = register()
        {
            tracing::debug!("many requests of class {:#04x} await replies: opened one more kernel agent", class.code());
            self.spares += 1;
            self.add(class, &[], agent);
        }
        let requester = self.least_busy(class)?;
        requester.awaited += 1;
        Some(requester.agent)
    }

    fn least_busy(&mut self, class: Class) -> Option<&mut Requester> {
        self.requesters
            .iter_mut()
            .filter(|requester| requester.class == class)
            .min_by_key(|requester| requester.awaited)
    }

    /// Frees a place of the agent with this number. Whatever comes to a requester ends one of its requests.
    pub fn release(&mut self, id: u32) {
        if let Some(requester) = self.requesters.iter_mut().find(|requester| requester.agent.id == id) {
            requester.awaited = requester.awaited.saturating_sub(1);
        }
    }

    /// Any of the agents. All of one file have the same kind of header.
    pub fn any(&self) -> Option<Agent> {
        self.requesters.first().map(|requester| requester.agent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agent(id: u32) -> Agent {
        Agent { id, header: 64 }
    }

    fn manager() -> Agents {
        let mut agents = Agents::default();
        agents.add(Class::SubnDirected, &[], agent(0));
        agents.add(Class::SubnAdm, &[], agent(1));
        agents.add(Class::Perf, &[], agent(2));
        agents.add(Class::SubnAdm, &[Method::GetTable], agent(3));
        agents
    }

    /// How many of `count` requests each agent gets, by its number.
    fn ask(agents: &mut Agents, class: Class, count: usize) -> Vec<usize> {
        let mut got = vec![0; 32];
        for _ in 0..count {
            let next = agent((agents.requesters.len() + agents.servers.len()) as u32);
            got[agents.for_request(class, || Ok(next)).unwrap().id as usize] += 1;
        }
        got
    }

    #[test]
    fn a_table_goes_out_by_the_agent_that_gets_its_acks() {
        let by = |class, method| manager().for_one_way(&Mad::new(class, method, 0, 0)).map(|agent| agent.id);
        assert_eq!(by(Class::SubnAdm, Method::GetTableResp), Some(3));
        assert_eq!([by(Class::SubnDirected, Method::GetResp), by(Class::Vendor, Method::GetResp)], [Some(0), None]);
    }

    #[test]
    fn no_agent_gets_more_requests_than_the_kernel_would_send() {
        let mut agents = manager();
        assert_eq!(ask(&mut agents, Class::SubnDirected, 300)[..7], [128, 0, 0, 0, 128, 44, 0]);
        assert_eq!(ask(&mut agents, Class::SubnAdm, 40)[..9], [0, 16, 0, 0, 0, 0, 16, 8, 0]);
        assert_eq!(ask(&mut agents, Class::Perf, 1000)[2], 1000);
    }

    #[test]
    fn a_place_that_was_released_is_used_before_another_agent_is_made() {
        let mut agents = manager();
        ask(&mut agents, Class::SubnAdm, 16);
        for id in [1, 1, 3] {
            agents.release(id);
        }
        assert_eq!(ask(&mut agents, Class::SubnAdm, 3)[..5], [0, 2, 0, 0, 1]);
    }

    #[test]
    fn with_no_agent_left_the_requests_are_shared_out() {
        let mut agents = manager();
        let got = ask(&mut agents, Class::SubnAdm, 21 * 20);
        assert_eq!(got.into_iter().filter(|&count| count > 0).collect::<Vec<_>>(), [20; 21]);
        let mut agents = manager();
        assert!((0..20).all(|_| agents.for_request(Class::SubnAdm, || Err(io::ErrorKind::Other.into())).is_some()));
    }
}
