//! Every host port that the manager has seen or that a tenant names, with the server that it belongs to.
//!
//! A host writes its own NodeDescription, so it could take the name of another tenant's server and be given that
//! tenant's partitions by the next edit that names the server. The inventory remembers which name each port was
//! admitted under, and marks the ports whose name is in doubt until an administrator decides on them by GUID.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use mad_wire::{Guid, PKey, PortNum};
use rsm_text::printable;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use sm_config::{Member, Policy, PolicyText};

use sm_core::fabric::{Fabric, PortId, server_name};

/// A port that is in no tenant is forgotten when it has been away for this many days.
const DAYS_REMEMBERED: i64 = 7;
/// Such ports are also forgotten while there are more of them than this, since a host can make up GUIDs.
const MOST_ABSENT: usize = 50_000;

fn is_false(flag: &bool) -> bool {
    !flag
}

/// One port of an adapter. A *tenant* is any partition but the default one that names it by its GUID.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub(crate) struct Adapter {
    /// It follows what the host says only while the port is in no tenant. Untrusted.
    pub name: Arc<str>,
    /// What it last called itself, if that names another server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<Arc<str>>,
    /// The server that it was last trusted to be in, before the one of its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    former: Option<Box<str>>,
    /// Its name is only a comment that `add` did not write, which may be about anything.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_guess: bool,
    /// The adapter's own GUID, if it has been seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Guid>,
    pub port: PortNum,
    /// The far end of its cable when it was last seen. `None` if only a comment in the policy tells of it.
    pub cabled_to: Option<PortId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tenants: Vec<PKey>,
    /// The day on which it was first missed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub absent_since: Option<i64>,
    /// It has appeared under the name of a server that was in a tenant, or has left one known server for another, and
    /// nobody has admitted it there.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_new: bool,
    /// An administrator has decided on it, without making it part of the server that it names. That ends its finding.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_rejected: bool,
    /// It is away, and another adapter has its cable or its whole name.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_replaced: bool,
    /// The tenants that the rest of its server has left while it was away.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_in: Vec<PKey>,
}

impl Adapter {
    fn called(name: Arc<str>, port: PortNum) -> Adapter {
        Adapter {
            name,
            alias: None,
            former: None,
            is_guess: false,
            node: None,
            is_rejected: false,
            port,
            cabled_to: None,
            tenants: Vec::new(),
            absent_since: None,
            is_new: false,
            is_replaced: false,
            left_in: Vec::new(),
        }
    }

    pub fn server(&self) -> Option<&str> {
        server_name(&self.name)
    }

    /// `gpu07 mlx5_1/1`, safe to print.
    pub fn label(&self) -> String {
        let name = if self.name.is_empty() { "(none)" } else { self.name.trim() };
        format!("{}/{}", printable(name), self.port)
    }

    /// The server that it says it is in.
    fn claimed_server(&self) -> Option<&str> {
        server_name(self.alias.as_ref().unwrap_or(&self.name))
    }

    /// Believes `name`. True if that is another server's.
    fn rename(&mut self, name: Arc<str>) -> bool {
        let is_arrival = self.server() != server_name(&name);
        if is_arrival && !self.is_new && !self.is_guess {
            self.former = self.server().map(Box::from);
        }
        self.is_rejected &= !is_arrival && self.is_new;
        self.name = name;
        self.alias = None;
        self.is_guess = false;
        is_arrival
    }

    /// Notes `name` without believing it.
    fn doubt(&mut self, name: Arc<str>) {
        self.is_rejected &= self.claimed_server() == server_name(&name);
        self.alias = Some(name);
    }
}

/// The known host ports, by port GUID. [`Inventory::update`] follows the fabric and the policy, and
/// [`Inventory::confirm`] takes an administrator's decisions.
#[derive(Clone, Debug, Default, Hash, Serialize, Deserialize)]
pub(crate) struct Inventory(pub BTreeMap<Guid, Adapter>);

fn tenants_by_port(policy: &Policy) -> FxHashMap<Guid, Vec<PKey>> {
    let mut tenants = FxHashMap::<Guid, Vec<PKey>>::default();
    for partition in policy.partitions.iter().filter(|partition| partition.pkey != PKey::DEFAULT) {
        for (member, _) in &partition.members {
            if let Member::Port(guid) = member {
                tenants.entry(*guid).or_default().push(partition.pkey);
            }
        }
    }
    for pkeys in tenants.values_mut() {
        pkeys.sort_unstable();
        pkeys.dedup();
    }
    tenants
}

/// For each server, its tenants.
type Tenancies = FxHashMap<Box<str>, Vec<PKey>>;

/// A member that had no known server, and the name that it has taken.
type FirstName = (Guid, Arc<str>);

/// What one pass over the fabric's host ports has found.
#[derive(Default)]
struct Seen {
    present: FxHashSet<Guid>,
    /// Those that have taken the name of another server than before.
    arrivals: FxHashSet<Guid>,
    /// The names that have yet to be judged.
    first_names: Vec<FirstName>,
}

/// The ports that edits have named by GUID.
#[derive(Default)]
pub(crate) struct Decided {
    /// By `add` or `move`.
    pub admitted: FxHashSet<Guid>,
    pub removed: FxHashSet<Guid>,
}

impl Decided {
    pub fn guids(&self) -> impl Iterator<Item = Guid> {
        self.admitted.iter().chain(&self.removed).copied()
    }
}

impl Inventory {
    /// The ports of the server with this name, or else with that name in other letter case.
    pub fn of_server(&self, name: &str) -> Vec<(Guid, &Adapter)> {
        let named = |same: fn(&str, &str) -> bool| -> Vec<_> {
            // The first test only saves time.
            let is_it = |adapter: &Adapter| {
                adapter.name.trim_start().get(..name.len()).is_some_and(|start| same(start, name))
                    && adapter.server().is_some_and(|server| same(server, name))
            };
            self.0.iter().filter(|(_, adapter)| is_it(adapter)).map(|(guid, adapter)| (*guid, adapter)).collect()
        };
        let exact = named(str::eq);
        if exact.is_empty() { named(str::eq_ignore_ascii_case) } else { exact }
    }

    /// The ports that were admitted as part of another server, and last said that they were in this one.
    pub fn claimants_of(&self, name: &str) -> Vec<(Guid, &Adapter)> {
        let claims = |adapter: &Adapter| {
            adapter.alias.as_deref().and_then(server_name).is_some_and(|it| it.eq_ignore_ascii_case(name))
        };
        self.0.iter().filter(|(_, adapter)| claims(adapter)).map(|(guid, adapter)| (*guid, adapter)).collect()
    }

    /// Notes what is on the fabric and in the policy now. True if anything has changed.
    pub fn update(&mut self, fabric: &Fabric, policy: &Policy, text: &PolicyText, today: i64) -> bool {
        let before = FxBuildHasher.hash_one(&*self);
        let earlier = self.tenancies();
        let tenants = tenants_by_port(policy);
        let Seen { present, mut arrivals, first_names } = self.note_fabric(fabric, &tenants);
        self.judge_first_names(first_names, &tenants, &mut arrivals);
        self.learn_from_comments(&tenants, text);
        let mut left = Vec::new();
        let mut decided = Decided::default();
        for (guid, adapter) in &mut self.0 {
            let now = tenants.get(guid).map_or(&[][..], Vec::as_slice);
            if adapter.tenants != now {
                for &pkey in adapter.tenants.iter().filter(|pkey| !now.contains(pkey)) {
                    left.push((adapter.name.clone(), pkey));
                }
                if adapter.is_new && now.iter().any(|pkey| !adapter.tenants.contains(pkey)) {
                    decided.admitted.insert(*guid);
                }
                adapter.tenants = now.into();
                adapter.left_in.retain(|pkey| now.contains(pkey));
            }
            adapter.absent_since = if present.contains(guid) { None } else { adapter.absent_since.or(Some(today)) };
        }
        self.mark_new(&earlier, &arrivals);
        self.confirm(&decided);
        self.mark_replaced();
        self.mark_left_behind(&left);
        self.forget_expired(today);
        FxBuildHasher.hash_one(&*self) != before
    }

    /// Records each host port's cable, and believes or doubts the name that it has now.
    fn note_fabric(&mut self, fabric: &Fabric, tenants: &FxHashMap<Guid, Vec<PKey>>) -> Seen {
        let mut seen = Seen::default();
        for (id, node, port) in fabric.end_ports().filter(|(_, node, _)| node.is_host()) {
            if !seen.present.insert(port.guid) {
                continue;
            }
            let adapter = self.0.entry(port.guid).or_insert_with(|| Adapter::called(Arc::default(), id.port));
            if adapter.name != node.name {
                let old = adapter.server();
                let new = server_name(&node.name);
                if old == new || (new.is_some() && !tenants.contains_key(&port.guid)) {
                    if adapter.rename(node.name.clone()) {
                        seen.arrivals.insert(port.guid);
                    }
                } else if new.is_none() {
                    // A host that is being installed has no name for a while, and is still the same server.
                } else if adapter.alias.is_none() && (old.is_none() || adapter.is_guess) {
                    seen.first_names.push((port.guid, node.name.clone()));
                } else {
                    adapter.doubt(node.name.clone());
                }
            } else {
                adapter.alias = None;
                adapter.is_guess = false;
            }
            adapter.node = Some(id.node);
            adapter.port = id.port;
            adapter.is_replaced = false;
            adapter.cabled_to = port.peer.or(adapter.cabled_to).or(Some(id));
        }
        seen
    }

    /// The ports that are trusted to be in each server, but for those in `arrivals`.
    fn by_server(&self, arrivals: &FxHashSet<Guid>) -> FxHashMap<Box<str>, Vec<Guid>> {
        let mut servers = FxHashMap::<Box<str>, Vec<Guid>>::default();
        for (guid, adapter) in self.0.iter().filter(|(guid, it)| !it.is_new && !it.is_guess && !arrivals.contains(guid))
        {
            if let Some(server) = adapter.server() {
                servers.entry(server.into()).or_default().push(*guid);
            }
        }
        servers
    }

    /// A member's first name is believed, unless it is that of a known server whose adapters have other tenants.
    fn judge_first_names(
        &mut self,
        names: Vec<FirstName>,
        tenants: &FxHashMap<Guid, Vec<PKey>>,
        arrivals: &mut FxHashSet<Guid>,
    ) {
        if names.is_empty() {
            return;
        }
        let servers = self.by_server(arrivals);
        for (guid, name) in names {
            let Some(adapter) = self.0.get_mut(&guid) else { continue };
            let siblings = server_name(&name).and_then(|server| servers.get(server));
            if siblings.is_none_or(|siblings| siblings.iter().any(|other| tenants.get(other) == tenants.get(&guid))) {
                adapter.rename(name);
                arrivals.insert(guid);
            } else {
                adapter.doubt(name);
            }
        }
    }

    /// A member that has been down or nameless since this manager's first start is known only by the comment on its
    /// line.
    fn learn_from_comments(&mut self, tenants: &FxHashMap<Guid, Vec<PKey>>, text: &PolicyText) {
        if tenants.keys().all(|guid| self.0.get(guid).is_some_and(|adapter| adapter.server().is_some())) {
            return;
        }
        for (guid, comment) in text.comments() {
            let label = comment.rsplit_once('/').and_then(|(name, port)| Some((name, PortNum(port.parse().ok()?))));
            let (name, port) = label.unwrap_or((comment, PortNum(1)));
            if tenants.contains_key(&guid) && server_name(name).is_some() {
                let adapter = self.0.entry(guid).or_insert_with(|| Adapter::called(Arc::default(), port));
                if adapter.server().is_none() {
                    adapter.name = name.into();
                    adapter.is_guess = label.is_none();
                    if let Some(alias) = adapter.alias.take_if(|alias| server_name(alias) == server_name(name)) {
                        adapter.rename(alias);
                    }
                }
            }
        }
    }

    /// The tenants of each server that has any.
    fn tenancies(&self) -> Tenancies {
        let mut tenancies = Tenancies::default();
        for adapter in self.0.values().filter(|adapter| !adapter.tenants.is_empty() && !adapter.is_new) {
            if let Some(server) = adapter.server() {
                let pkeys = tenancies.entry(server.into()).or_default();
                pkeys.extend(&adapter.tenants);
                pkeys.sort_unstable();
                pkeys.dedup();
            }
        }
        tenancies
    }

    /// Marks the arrivals that have taken the name of a server in a tenant, or have moved into another known server.
    /// `earlier` is from before this update.
    fn mark_new(&mut self, earlier: &Tenancies, arrivals: &FxHashSet<Guid>) {
        if arrivals.is_empty() {
            return;
        }
        let servers = self.by_server(&FxHashSet::default());
        let is_new = |guid: &Guid| {
            let Some(adapter) = self.0.get(guid).filter(|adapter| adapter.tenants.is_empty()) else { return false };
            let Some(server) = adapter.server() else { return false };
            // The adapters of a server that is renamed all come from one server.
            let is_stranger = |other: &Guid| {
                other != guid && self.0.get(other).is_some_and(|it| it.former.is_none() || it.former != adapter.former)
            };
            let has_moved = (adapter.is_new || adapter.former.is_some()) && adapter.former.as_deref() != Some(server);
            earlier.contains_key(server)
                || (has_moved && servers.get(server).is_some_and(|it| it.iter().any(is_stranger)))
        };
        let verdicts: Vec<(Guid, bool)> = arrivals.iter().map(|guid| (*guid, is_new(guid))).collect();
        for (guid, is_new) in verdicts {
            self.0.entry(guid).and_modify(|adapter| adapter.is_new = is_new);
        }
    }

    /// Marks the absent ports whose cable or whole name a present port has now.
    fn mark_replaced(&mut self) {
        let is_in_question = |adapter: &Adapter| adapter.absent_since.is_some() && !adapter.is_replaced;
        if !self.0.values().any(is_in_question) {
            return;
        }
        let present = || self.0.values().filter(|adapter| adapter.absent_since.is_none());
        let cables: FxHashSet<PortId> = present().filter_map(|adapter| adapter.cabled_to).collect();
        let names: FxHashSet<(Arc<str>, PortNum)> =
            present().filter(|adapter| !adapter.is_guess).map(|adapter| (adapter.name.clone(), adapter.port)).collect();
        for adapter in self.0.values_mut().filter(|adapter| is_in_question(adapter)) {
            let has_lost_its_name = adapter.server().is_some() && names.contains(&(adapter.name.clone(), adapter.port));
            adapter.is_replaced = has_lost_its_name || adapter.cabled_to.is_some_and(|cable| cables.contains(&cable));
        }
    }

    /// Marks the absent ports whose server has left a tenant without them. `left` has the name of each adapter that has
    /// just left one.
    fn mark_left_behind(&mut self, left: &[(Arc<str>, PKey)]) {
        if left.is_empty() && self.0.values().all(|adapter| adapter.left_in.is_empty()) {
            return;
        }
        let left: FxHashSet<(&str, PKey)> =
            left.iter().filter_map(|(name, pkey)| Some((server_name(name)?, *pkey))).collect();
        let mut stayed = FxHashSet::<(Box<str>, PKey)>::default();
        for adapter in self.0.values().filter(|adapter| adapter.absent_since.is_none()) {
            let own = adapter.tenants.iter().filter(|pkey| !adapter.left_in.contains(pkey));
            stayed.extend(own.filter_map(|pkey| Some((adapter.server()?.into(), *pkey))));
        }
        for adapter in self.0.values_mut() {
            let Some(server) = server_name(&adapter.name) else { continue };
            for &pkey in &adapter.tenants {
                if adapter.absent_since.is_some() && left.contains(&(server, pkey)) && !adapter.left_in.contains(&pkey)
                {
                    adapter.left_in.push(pkey);
                }
            }
            adapter.left_in.retain(|pkey| !stayed.contains(&(server.into(), *pkey)));
        }
    }

    fn forget_expired(&mut self, today: i64) {
        let mut room = MOST_ABSENT;
        self.0.retain(|_, adapter| match adapter.absent_since {
            Some(since) if adapter.tenants.is_empty() => {
                room = room.saturating_sub(1);
                let is_worth_keeping =
                    !adapter.is_replaced && adapter.cabled_to.is_some() && adapter.server().is_some();
                is_worth_keeping && room > 0 && today.saturating_sub(since) <= DAYS_REMEMBERED
            }
            _ => true,
        });
    }

    /// Whether [`Inventory::confirm`] would change anything for this port.
    pub fn awaits_decision(&self, guid: Guid) -> bool {
        self.0
            .get(&guid)
            .is_some_and(|adapter| adapter.is_new || !adapter.left_in.is_empty() || adapter.alias.is_some())
    }

    /// An administrator has named these ports by GUID. Taking one out of a tenant says nothing for the name that it
    /// has.
    pub fn confirm(&mut self, decided: &Decided) {
        for guid in &decided.removed {
            self.0.entry(*guid).and_modify(|adapter| adapter.is_rejected |= adapter.is_new);
        }
        if !decided.admitted.iter().any(|guid| self.awaits_decision(*guid)) {
            return;
        }
        let servers = self.by_server(&FxHashSet::default());
        for guid in &decided.admitted {
            let fits = self.0.get(guid).is_some_and(|adapter| self.fits_its_claim(adapter, &servers));
            let Some(adapter) = self.0.get_mut(guid) else { continue };
            adapter.left_in.clear();
            if fits {
                if let Some(alias) = adapter.alias.take() {
                    adapter.rename(alias);
                }
                adapter.is_new = false;
            }
            adapter.is_rejected = adapter.is_new || adapter.alias.is_some();
        }
    }

    /// Whether admitting a port to its tenants also says that it is in the server that it names. One that has been in
    /// another server or tenant must now have the same tenants as an adapter of that server.
    fn fits_its_claim(&self, adapter: &Adapter, servers: &FxHashMap<Box<str>, Vec<Guid>>) -> bool {
        let Some(server) = adapter.claimed_server() else { return false };
        if adapter.tenants.is_empty() {
            return false;
        }
        let origin = if adapter.is_new { adapter.former.as_deref() } else { adapter.server() };
        if origin == Some(server) || (origin.is_none() && adapter.alias.is_none()) {
            return true;
        }
        let is_alike = |other: &Adapter| {
            other.tenants == adapter.tenants || (origin.is_some() && other.former.as_deref() == origin)
        };
        servers.get(server).is_none_or(|siblings| siblings.iter().filter_map(|guid| self.0.get(guid)).any(is_alike))
    }

    /// What a look at the fabric would not tell again: the tenants' servers, and the ports that are new or away.
    pub fn worth_saving(&self) -> Inventory {
        let tenancies = self.tenancies();
        let is_worth_it = |adapter: &Adapter| {
            let has_tenants = || adapter.server().is_some_and(|server| tenancies.contains_key(server));
            adapter.is_new
                || adapter.absent_since.is_some()
                || !adapter.tenants.is_empty()
                || (!tenancies.is_empty() && has_tenants())
        };
        Inventory(self.0.iter().filter(|(_, it)| is_worth_it(it)).map(|(guid, it)| (*guid, it.clone())).collect())
    }
}
