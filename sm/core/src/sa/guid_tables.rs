//! Decides the SMPs that put alias GUIDs into the ports' GUID tables. Aliases follow hosts' requests and not the plan,
//! so the SA writes these tables, and not the reconciler.

use mad_wire::smp::GuidInfo;
use mad_wire::{Guid, Mad, Method, Status};

use super::aliases::{AliasRefusal, GuidBlock, Pending};
use super::{Changes, Registry};
use crate::smp::DIRECTED;

impl Registry {
    fn pending(&self, block: GuidBlock) -> Option<Pending> {
        self.aliases.ports.get(&block.port)?.pending.get(&block.number).copied()
    }

    /// The SMP that a block of [`Changes::guid_blocks`] still needs.
    pub fn guid_smp(&self, block: GuidBlock) -> Option<Mad> {
        match self.pending(block)? {
            Pending::Write => Some(Mad::set(DIRECTED, block.number.into(), &self.aliases.block(block))),
            Pending::Check => Some(Mad::get::<GuidInfo>(DIRECTED, block.number.into())),
            Pending::Refused => None,
        }
    }

    /// Takes the reply to that SMP, which may be a refusal.
    pub fn on_guid_reply(&mut self, block: GuidBlock, request: &Mad, reply: &Mad, changes: &mut Changes) {
        // A request that came meanwhile has its own SMP to come.
        if self.guid_smp(block).as_ref() != Some(request) {
            return;
        }
        let wanted = self.aliases.block(block);
        let held = reply.attribute::<GuidInfo>();
        let Some(port) = self.aliases.ports.get_mut(&block.port) else { return };
        port.pending.remove(&block.number);
        changes.unsaved = true;
        let is_accepted = reply.status() == Status::OK;
        if request.method() == Method::Set {
            if !is_accepted || held != wanted {
                port.pending.insert(block.number, Pending::Refused);
                changes.alias_refusals.push((block.port, AliasRefusal::NotTaken));
            }
        } else if is_accepted {
            let is_gone = |&(index, alias): &(u8, Guid)| {
                GuidBlock::holding(block.port, index) == block
                    && held.guids[usize::from(index) % held.guids.len()] != alias
            };
            for (index, _) in port.in_use().filter(is_gone).collect::<Vec<_>>() {
                self.aliases.reserve(block.port, index);
            }
            self.forget_retired_aliases(changes);
        }
    }

    /// The ports that do not take the alias GUIDs which they were granted.
    pub fn ports_without_their_aliases(&self) -> impl Iterator<Item = Guid> {
        let refusing =
            self.aliases.ports.iter().filter(|(_, port)| port.pending.values().any(|it| *it == Pending::Refused));
        refusing.map(|(guid, _)| *guid)
    }

    /// A block of the port's table as the SA has granted it, or `None` if the port has asked this SA for no alias.
    pub(super) fn guid_block(&self, block: GuidBlock) -> Option<GuidInfo> {
        if self.aliases.ports.contains_key(&block.port) { Some(self.aliases.block(block)) } else { None }
    }
}
