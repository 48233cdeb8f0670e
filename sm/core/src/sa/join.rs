//! MCMemberRecord requests: create, join, leave and list.

use mad_wire::sa::{Components, JoinState, McMemberRecord as R};
use mad_wire::{Gid, Guid, Lid, Mad, Method, Mtu, PKey, Rate, Status};
use sm_config::Multicast;

use super::groups::{Group, Groups, Member, with_exact_selectors};
use super::link::{Capacity, mtus, with_allowed_code};
use super::record_set::{Constraint, RecordSet, given};
use super::refusal::Refusal;
use super::requester::{EndPort, is_local};
use super::{Answer, Cause, Changes, JoinOutcome, Requester, limits, mgid};

/// An MCMemberRecord request, decoded. `R` is that record throughout this file.
struct Request<'a> {
    mad: &'a Mad,
    requester: &'a Requester<'a>,
    asked: R,
    mtu: Constraint<Mtu>,
    rate: Constraint<Rate>,
}

impl<'a> Request<'a> {
    fn new(mad: &'a Mad, requester: &'a Requester) -> Result<Self, Status> {
        let asked: R = mad.attribute();
        let mtu = Constraint::of(mad, R::MTU_SELECTOR | R::MTU, asked.mtu_selector, asked.mtu);
        let rate = Constraint::of(mad, R::RATE_SELECTOR | R::RATE, asked.rate_selector, asked.rate);
        let mtu = mtu.checked(|mtu| mtu.bytes().is_some())?;
        let rate = rate.checked(|rate| rate.mbps().is_some())?;
        Ok(Request { mad, requester, asked, mtu, rate })
    }

    fn settings(&self) -> &Multicast {
        &self.requester.snapshot.config.multicast
    }

    /// The port that joins or leaves.
    fn port(&self) -> Result<EndPort<'a>, Status> {
        let snapshot = self.requester.snapshot;
        if !self.mad.components().has(R::MGID | R::PORT_GID | R::JOIN_STATE) {
            return Err(Status::INSUFFICIENT_COMPONENTS);
        }
        if !is_local(snapshot, self.asked.port_gid) {
            return Err(Status::INVALID_GID);
        }
        if self.asked.join_state.is_empty() {
            return Err(Status::REQUEST_INVALID);
        }
        let port = self.requester.port_by_gid(self.asked.port_gid);
        port.filter(|port| self.requester.sees(port)).ok_or(Status::REQUEST_INVALID)
    }

    /// Whether the requester may change this port's membership. The port itself always may, and so may a holder of the
    /// SA key. Another member of the partition may act as its proxy, unless the port has joined by itself.
    fn may_change(&self, port: &EndPort, group: &R, held: Option<&Member>) -> bool {
        let by_proxy = || self.requester.sees_partition(group.pkey) && held.is_none_or(|member| member.is_proxy);
        port.id == self.requester.end.id || self.requester.is_trusted || by_proxy()
    }

    /// The first parameter in which the request contradicts a group, with both values.
    fn contradiction(&self, group: &R) -> Option<(String, String)> {
        let asked = &self.asked;
        let mut components = self.mad.components();
        if self.mad.method() == Method::Set && self.settings().sl.is_some() {
            components = components.without(R::SL);
        }
        let numbers = [
            (R::PKEY, "P_Key", asked.pkey.full().0.into(), group.pkey.full().0.into()),
            (R::QKEY, "Q_Key", asked.qkey, group.qkey),
            (R::SL, "SL", asked.sl.into(), group.sl.into()),
            (R::TRAFFIC_CLASS, "traffic class", asked.traffic_class.into(), group.traffic_class.into()),
            (R::FLOW_LABEL, "flow label", asked.flow_label, group.flow_label),
            (R::HOP_LIMIT, "hop limit", asked.hop_limit.into(), group.hop_limit.into()),
        ];
        match numbers.into_iter().find(|&(component, _, ours, theirs)| components.has(component) && ours != theirs) {
            // A Q_Key is a secret of the group's members.
            Some((R::QKEY, ..)) => Some(("one Q_Key".into(), "another Q_Key".into())),
            Some((R::PKEY, name, ours, theirs)) => {
                Some((format!("{name} {ours:#06x}"), format!("{name} {theirs:#06x}")))
            }
            Some((_, name, ours, theirs)) => Some((format!("{name} {ours}"), format!("{name} {theirs}"))),
            None => None,
        }
    }

    /// The MTU or the rate that the request demands and the group lacks, with both values.
    fn unmet_constraint(&self, group: &R) -> Option<(String, String)> {
        if !self.mtu.admits(group.mtu) {
            Some((format!("MTU {}", self.mtu), format!("MTU {}", group.mtu)))
        } else if !self.rate.admits(group.rate) {
            Some((format!("rate {}", self.rate), format!("rate {}", group.rate)))
        } else {
            None
        }
    }

    /// Refuses a request that a group's parameters do not satisfy.
    fn agree_with(&self, group: &R) -> Result<(), Refusal> {
        let difference = self.contradiction(group).or_else(|| self.unmet_constraint(group));
        difference.map_or(Ok(()), |(asked, held)| Err(Refusal::because(Cause::Parameters, asked, held)))
    }

    /// As [`Request::agree_with`], unless joins are not checked. The MTU and the rate count even then, as in OpenSM.
    fn may_join(&self, group: &R) -> Result<(), Refusal> {
        if self.settings().check_joins {
            return self.agree_with(group);
        }
        let difference = self.unmet_constraint(group);
        difference.map_or(Ok(()), |(asked, held)| Err(Refusal::because(Cause::Parameters, asked, held)))
    }

    /// The parameters of a new group that takes them from the request, and not from a broadcast group. It has no MLID
    /// yet.
    fn chosen_group(&self, mgid: Gid, link: Capacity) -> Result<R, Refusal> {
        let asked = &self.asked;
        let usual_life = self.requester.snapshot.config.subnet.subnet_timeout;
        let life = Constraint::of(self.mad, R::LIFE_SELECTOR | R::LIFE, asked.life_selector, asked.life);
        // A default gives way to a request that wants more.
        let usual_mtu = self.settings().default_mtu.and_then(|mtu| self.mtu.fit(mtu.min(link.mtu), mtus()));
        let usual_rate = self.settings().default_rate.and_then(|it| self.rate.fit(it.min(link.rate()), Rate::all()));
        let mtu = usual_mtu.or_else(|| self.mtu.fit(link.mtu, mtus())).ok_or_else(|| too_narrow(self.mtu, link))?;
        let rate = usual_rate.or_else(|| self.rate.fit(link.rate(), Rate::all()));
        let rate = rate.ok_or_else(|| too_slow(self.rate, link))?;
        Ok(R {
            mgid,
            qkey: asked.qkey,
            mtu,
            traffic_class: asked.traffic_class,
            pkey: asked.pkey,
            rate: with_allowed_code(rate, &self.requester.snapshot.config),
            life: life.fit(usual_life, 0..64).unwrap_or(usual_life),
            sl: asked.sl,
            flow_label: asked.flow_label,
            hop_limit: asked.hop_limit,
            scope: mgid::scope(mgid),
            ..with_exact_selectors()
        })
    }

    fn response(&self, group: &R, member: Member) -> Mad {
        let record = R { port_gid: self.asked.port_gid, join_state: member.state, ..*group };
        self.mad.sa_record(&R { proxy_join: member.is_proxy, ..record })
    }
}

fn no_broadcast_group(mgid: Gid, status: Status) -> Refusal {
    let needed = format!("the IPoIB broadcast group of partition {}", mgid::partition(mgid).base());
    Refusal { status, ..Refusal::because(Cause::NoGroup, needed, "no such group".into()) }
}

fn too_narrow(mtu: impl std::fmt::Display, link: Capacity) -> Refusal {
    Refusal::because(Cause::Mtu, format!("MTU {mtu}"), format!("MTU {}", link.mtu))
}

fn too_slow(rate: impl std::fmt::Display, link: Capacity) -> Refusal {
    Refusal::because(Cause::Rate, format!("rate {rate}"), format!("rate {}", link.rate()))
}

fn check_partition(port: &EndPort, pkey: PKey) -> Result<(), Refusal> {
    const SHOWN: usize = 8;
    if port.holds(pkey) {
        return Ok(());
    }
    let mut held: Vec<_> = port.keys.iter().filter(|key| key.is_valid()).map(|key| key.base().to_string()).collect();
    if held.len() > SHOWN {
        held.splice(SHOWN.., ["...".into()]);
    }
    let held = if held.is_empty() { "no partition".into() } else { format!("only {}", held.join(", ")) };
    Err(Refusal::because(Cause::Partition, format!("partition {}", pkey.base()), held))
}

fn check_limit(used: usize, most: usize, what: &str) -> Result<(), Refusal> {
    let refusal = || Refusal::because(Cause::Limit, format!("{} {what}", used + 1), format!("a limit of {most}"));
    if used < most { Ok(()) } else { Err(refusal()) }
}

impl Groups {
    pub fn join(&mut self, mad: &Mad, requester: &Requester, changes: &mut Changes) -> Answer {
        let request = Request::new(mad, requester)?;
        let port = request.port()?;
        let guid = port.port.guid;
        let mgid = request.asked.mgid;
        // Only a port's own refusals are recorded. Otherwise a host could have another blamed for a join that it never
        // asked for.
        let is_on_record = guid == requester.guid() || requester.is_trusted;
        let (group, member) = self.admit(&request, &port).map_err(|Refusal { status, objection }| {
            if is_on_record && objection.is_some() {
                changes.join_outcomes.push(JoinOutcome { port: guid, mgid, objection });
            }
            status
        })?;
        if self.get(group.mgid).is_none() {
            self.create(group, Some(requester.guid()), changes);
        }
        self.set_member(group.mgid, port.guid, member, changes);
        changes.join_outcomes.push(JoinOutcome { port: guid, mgid, objection: None });
        Ok(request.response(&group, member))
    }

    /// Checks a join. Gives the group, which may be still to create, and the membership that the port will have.
    fn admit(&self, request: &Request, port: &EndPort) -> Result<(R, Member), Refusal> {
        let existing = self.get(request.asked.mgid);
        let link = Capacity::of(request.requester.snapshot, port.id);
        let group = match existing {
            Some(group) => group.record,
            None => self.new_group(request, port, link)?,
        };
        let held = existing.and_then(|group| group.members.get(&port.guid));
        if !request.may_change(port, &group, held) {
            return Err(Status::REQUEST_INVALID.into());
        }
        check_partition(port, group.pkey)?;
        request.may_join(&group)?;
        if group.mtu > link.mtu {
            return Err(too_narrow(group.mtu, link));
        } else if group.rate > link.rate() {
            return Err(too_slow(group.rate, link));
        }
        let state = request.asked.join_state | held.map_or(JoinState::empty(), |member| member.state);
        let is_proxy = port.id != request.requester.end.id && held.is_none_or(|member| member.is_proxy);
        if held.is_none_or(|member| member.is_proxy != is_proxy) {
            self.check_room(port.port.guid, is_proxy, request.requester.is_trusted)?;
        }
        Ok((group, Member { port: port.port.guid, state, is_proxy }))
    }

    /// Whether a port may have one more membership.
    fn check_room(&self, port: Guid, is_proxy: bool, is_trusted: bool) -> Result<(), Refusal> {
        let held = self.joined_by(port, is_proxy);
        if is_proxy && !is_trusted {
            check_limit(held, limits::PROXY_MEMBERSHIPS_PER_PORT, "memberships by proxy for one port")?;
            check_limit(self.proxy_memberships, limits::PROXY_MEMBERSHIPS, "memberships by proxy in all")?;
        }
        if is_proxy || held >= limits::RESERVED_MEMBERSHIPS {
            check_limit(self.memberships, limits::MEMBERSHIPS, "memberships in all")?;
        }
        check_limit(held, limits::MEMBERSHIPS_PER_PORT, "memberships for one port")
    }

    /// The group that a join would create.
    fn new_group(&self, request: &Request, port: &EndPort, link: Capacity) -> Result<R, Refusal> {
        let asked = &request.asked;
        let config = &request.requester.snapshot.config;
        let is_checked = config.multicast.check_new_groups;
        let is_well_formed = if is_checked { mgid::may_be_chosen(asked.mgid) } else { asked.mgid.is_multicast() };
        if !asked.join_state.sustains() {
            return Err(Status::REQUEST_INVALID.into());
        } else if !request.mad.components().has(R::QKEY | R::PKEY | R::SL | R::FLOW_LABEL | R::TRAFFIC_CLASS) {
            let status = Status::INSUFFICIENT_COMPONENTS;
            return Err(if mgid::is_broadcast(asked.mgid) {
                no_broadcast_group(asked.mgid, status)
            } else {
                status.into()
            });
        } else if !asked.pkey.is_valid() || asked.mgid != Gid(0) && !is_well_formed {
            return Err(Status::REQUEST_INVALID.into());
        }
        check_partition(port, asked.pkey)?;
        // Without this check a host could take another partition's MGID, and keep its members out.
        if mgid::is_foreign(asked.mgid, asked.pkey) {
            return Err(Status::REQUEST_INVALID.into());
        }
        let mgid = if asked.mgid == Gid(0) { self.unused_mgid(request)? } else { asked.mgid };
        let group = match mgid::broadcast_of(mgid) {
            // IPoIB joins with exactly the broadcast group's MTU and rate, so any others would keep every host out.
            Some(broadcast) if is_checked && broadcast != mgid => {
                let parent = self.get(broadcast).ok_or_else(|| no_broadcast_group(mgid, Status::REQUEST_INVALID))?;
                request.agree_with(&parent.record)?;
                R { mgid, ..parent.record }
            }
            _ => request.chosen_group(mgid, link)?,
        };
        let mlid = match self.shared_mlid(mgid, config) {
            Some(shared) => shared,
            None => self.own_mlid(request.requester.guid())?,
        };
        Ok(R { mlid, sl: config.multicast.sl.unwrap_or(group.sl), ..group })
    }

    /// For a request that leaves the MGID to the SA.
    fn unused_mgid(&self, request: &Request) -> Result<Gid, Status> {
        let scope = given(request.mad, R::SCOPE, request.asked.scope).unwrap_or(mgid::LINK_LOCAL);
        let prefix = request.requester.snapshot.prefix();
        let mut all = (1..=u32::MAX).map(|serial| mgid::assigned(scope, prefix, serial));
        all.find(|&mgid| self.get(mgid).is_none()).ok_or(Status::NO_RESOURCES)
    }

    /// A free MLID for a group that `founder` creates. The last few go only to ports that have taken few.
    fn own_mlid(&self, founder: Guid) -> Result<Lid, Refusal> {
        if (1..=limits::reserved_mlids(self.mlid_capacity)).contains(&self.free_mlids()) {
            let what = "groups created by one port while few MLIDs are left";
            check_limit(self.mlids_taken_by(founder), limits::RESERVED_MLIDS_PER_PORT, what)?;
        }
        let none = || format!("none left of the {} that the switches hold", self.mlid_capacity);
        self.free_mlid().ok_or_else(|| Refusal::because(Cause::NoMlid, "a free MLID".into(), none()))
    }

    pub fn leave(&mut self, mad: &Mad, requester: &Requester, changes: &mut Changes) -> Answer {
        let request = Request::new(mad, requester)?;
        let port = request.port()?;
        let leaving = request.asked.join_state;
        let Group { record, members, .. } = self.get(request.asked.mgid).ok_or(Status::REQUEST_INVALID)?;
        let held = members.get(&port.guid).filter(|held| held.state.contains(leaving));
        let held = held.filter(|held| request.may_change(&port, record, Some(held))).ok_or(Status::REQUEST_INVALID)?;
        let group = *record;
        let member = Member { state: held.state - leaving, ..*held };
        self.set_member(group.mgid, port.guid, member, changes);
        self.delete_if_abandoned(group.mgid, changes);
        let state = if self.get(group.mgid).is_some() { member.state } else { JoinState::empty() };
        Ok(request.response(&group, Member { state, ..member }))
    }

    /// With the SA key, a record for each member. Without it, one for each group, which names no member.
    pub fn query(&self, mad: &Mad, requester: &Requester) -> Answer {
        let request = Request::new(mad, requester)?;
        let asked = &request.asked;
        let snapshot = requester.snapshot;
        let port = given(mad, R::PORT_GID, asked.port_gid.guid());
        let state = given(mad, R::JOIN_STATE, asked.join_state);
        let compared = Components(mad.components().0 & (R::MLID | R::SCOPE | R::PROXY_JOIN).0);
        let mut table = RecordSet::new::<R>(mad, mad.components().without(compared));
        let groups: Vec<_> = match given(mad, R::MGID, asked.mgid) {
            Some(mgid) => self.get(mgid).into_iter().collect(),
            None => self.iter().collect(),
        };
        if port.is_some_and(|port| !requester.port_by_guid(port).is_some_and(|end| requester.sees(&end))) {
            return table.finish();
        }
        for Group { record, members, .. } in groups.into_iter().filter(|it| requester.sees_partition(it.record.pkey)) {
            if request.agree_with(record).is_err() {
                continue;
            }
            let candidates = members.range(port.map_or(Guid(0)..=Guid(u64::MAX), |port| port..=port));
            let mut matching = candidates.filter(|(_, member)| state.is_none_or(|state| member.state == state));
            if requester.is_trusted {
                for (port, member) in matching {
                    let port_gid = Gid::new(snapshot.prefix(), *port);
                    table.offer(&R { port_gid, join_state: member.state, proxy_join: member.is_proxy, ..*record })?;
                }
            } else if port.is_none() && state.is_none_or(|it| it == JoinState::FULL) || matching.next().is_some() {
                table.offer(record)?;
            }
        }
        table.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_can_bring_ipoib_up_when_others_hold_every_membership() {
        let mut groups = Groups::default();
        let mut changes = Changes::default();
        let port = Guid(7);
        groups.memberships = limits::MEMBERSHIPS;
        let mut granted = 0;
        while granted < 1000 && groups.check_room(port, false, false).is_ok() {
            granted += 1;
            groups.create(R { mgid: Gid(granted), ..with_exact_selectors() }, None, &mut changes);
            groups.set_member(
                Gid(granted),
                port,
                Member { port, state: JoinState::FULL, is_proxy: false },
                &mut changes,
            );
        }
        assert_eq!((granted, groups.check_room(port, true, true).is_ok()), (32, false));
    }
}
