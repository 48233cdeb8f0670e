//! A host that talks to the SA as the kernel does.

use std::sync::Arc;

use mad_io::{Client, Failure, Timing};
use mad_wire::sa::{Components, JoinState, McMemberRecord as Member, PathRecord, Record, Selector};
use mad_wire::{Address, Attribute, Gid, Guid, Key, Lid, Mad, Method, PKey, Packet, Status};
use simfabric::{PortRef, Sim};
use sm_config::{Config, Group, Membership, Partition};

pub const SA_KEY: Key = Key(1);
/// No SA gives this status.
const NO_REPLY: Status = Status(0xffff);

pub fn broadcast(pkey: u16) -> Gid {
    Group::ipoib_broadcast(PKey(pkey)).mgid
}

/// An IPv4 group of the default partition.
pub fn ipv4_group(number: u32) -> Gid {
    Gid(broadcast(0x7fff).0 >> 32 << 32 | u128::from(number))
}

/// Every port a limited member of the default partition, and IPoIB partitions 1, 2 and so on of these ports.
pub fn tenants(partitions: &[&[(Guid, Membership)]]) -> Config {
    let mut config = Config::default();
    config.policy.partitions[0].members =
        vec![(sm_config::Member::All, Membership::Limited), (sm_config::Member::Manager, Membership::Full)];
    for (members, pkey) in partitions.iter().zip((1..).map(PKey)) {
        let members = members.iter().map(|&(guid, kind)| (sm_config::Member::Port(guid), kind)).collect();
        let name = format!("tenant{}", pkey.0);
        let groups = vec![Group::ipoib_broadcast(pkey)];
        config.policy.partitions.push(Partition { name, pkey, members, groups, ..config.policy.partitions[0].clone() });
    }
    config
}

pub struct Host {
    sim: Sim,
    pub port: PortRef,
    pub guid: Guid,
    pub client: Client,
    /// What its requests present.
    pub key: Key,
}

impl Host {
    /// `node00007` for 7.
    pub fn new(sim: &Sim, number: usize) -> Host {
        let name = format!("node{number:05}");
        let port = sim.port(&name).unwrap();
        let transport = sim.attach(Some(&name), None).unwrap();
        let client = Client::new(Arc::clone(&transport), Timing::default());
        Host { sim: sim.clone(), port, guid: sim.port_guid(port), client, key: Key(0) }
    }

    pub fn several<const N: usize>(sim: &Sim, numbers: [usize; N]) -> [Host; N] {
        numbers.map(|number| Host::new(sim, number))
    }

    pub fn trusted(mut self) -> Host {
        self.key = SA_KEY;
        self
    }

    pub fn gid(&self) -> Gid {
        Gid::new(Gid::DEFAULT_PREFIX, self.guid)
    }

    pub fn lid(&self) -> Lid {
        self.sim.lid(self.port)
    }

    pub fn packet(&self, mad: Mad) -> Packet {
        Packet { address: Address::gsi(self.sim.port_info(self.port).master_sm_lid), mad: mad.with_sa_key(self.key) }
    }

    pub async fn send(&self, mad: Mad) -> Result<Mad, Failure> {
        self.client.request(self.packet(mad)).await
    }

    pub async fn ask<A: Attribute>(&self, method: Method, components: Components, value: &A) -> Result<A, Status> {
        let reply = self.send(Mad::sa_request(method, components, value)).await;
        reply.map(|mad| mad.attribute()).map_err(|failure| failure.status().unwrap_or(NO_REPLY))
    }

    pub async fn table<R: Record>(&self, components: Components, value: &R) -> Result<Vec<R>, Status> {
        let reply = self.send(Mad::sa_request(Method::GetTable, components, value)).await;
        reply.map(|mad| mad.records().collect()).map_err(|failure| failure.status().expect("the SA answers"))
    }

    pub async fn all<R: Record + Default>(&self) -> Vec<R> {
        self.table(Components::NONE, &R::default()).await.unwrap()
    }

    pub async fn path_to(&self, other: &Host) -> Result<PathRecord, Status> {
        let asked = PathRecord { sgid: self.gid(), dgid: other.gid(), ..PathRecord::default() };
        self.ask(Method::Get, PathRecord::SGID | PathRecord::DGID, &asked).await
    }

    pub fn member(&self, mgid: Gid, join_state: JoinState) -> Member {
        Member { mgid, port_gid: self.gid(), pkey: PKey((mgid.0 >> 80) as u16), join_state, ..Member::default() }
    }

    /// IPoIB's first join, which cannot create a group.
    pub async fn join_broadcast(&self, pkey: u16) -> Result<Member, Status> {
        self.ask(Method::Set, Components(0x10083), &self.member(broadcast(pkey), JoinState::FULL)).await
    }

    /// IPoIB's other joins, with the parameters of a default broadcast group.
    pub async fn join(&self, mgid: Gid, state: JoinState) -> Result<Member, Status> {
        let Group { qkey, mtu, rate, .. } = Group::ipoib_broadcast(PKey::DEFAULT);
        let mtu_selector = Selector::Exactly;
        let rate_selector = Selector::Exactly;
        let asked = Member { qkey, mtu, rate, mtu_selector, rate_selector, ..self.member(mgid, state) };
        self.ask(Method::Set, Components(0x173f7), &asked).await
    }

    pub async fn leave(&self, mgid: Gid, state: JoinState) -> Result<Member, Status> {
        self.ask(Method::Delete, Components(0x10003), &self.member(mgid, state)).await
    }

    /// The ports that get a packet of this host's to `mlid`, once for each copy.
    #[track_caller]
    pub fn reaches(&self, mlid: Lid) -> Vec<PortRef> {
        let copies = self.sim.multicast(self.port, mlid).unwrap();
        copies.into_iter().flat_map(|(port, copies)| std::iter::repeat_n(port, copies)).collect()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.client.close();
    }
}

/// In the order of [`Host::reaches`].
pub fn ports<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> Vec<PortRef> {
    let mut ports: Vec<_> = hosts.into_iter().map(|host| host.port).collect();
    ports.sort();
    ports
}
