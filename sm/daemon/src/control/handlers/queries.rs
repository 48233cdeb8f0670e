//! The queries that need only a snapshot, and a queue to wait in.

use std::sync::Arc;

use mad_wire::PKey;
use mad_wire::smp::SmState;
use rsm_text::Source;
use sm_api::{File, Note, Preview, Refusal};
use sm_config::{Member, Policy};
use sm_core::Snapshot;

use super::{isolation, partition_file};
use crate::control::queues::Caller;
use crate::control::views::partitions::{self, preview};
use crate::control::views::{listings, names, port_states};
use crate::control::{Answer, Control, discovered, json};

/// Each message repeats the file's name.
const LONGEST_NAME: usize = 4096;
/// The most memberships that a guest's file may make the daemon work out.
const GUEST_WORK: usize = 5_000_000;

/// How many members are keywords or switch ports, each of which takes a pass over the whole fabric to resolve.
fn broad_members(policy: &Policy) -> usize {
    let entries = policy.partitions.iter().flat_map(|partition| &partition.members);
    entries.filter(|(member, _)| !matches!(member, Member::Port(_) | Member::Manager)).count()
}

impl Control {
    pub async fn groups(&self, caller: Caller) -> Answer {
        let handles = self.handles.clone();
        self.list(caller, move |snapshot| match handles.published.state() {
            SmState::Master => Ok(listings::groups(snapshot, handles.sa.multicast_groups())),
            _ => Err(Refusal::refused("only the master knows the groups. `rsmctl smquery state` says where it is")),
        })
        .await
    }

    pub async fn named_ports(&self, caller: Caller, from: String, to: String) -> Answer {
        let tenancy = self.handles.tenancy.clone();
        let snapshot = discovered(&self.handles)?;
        let find = move || json(names::named_ports(&snapshot.fabric, &tenancy.inventory(&snapshot), [from, to])?);
        self.queues.listing.run(caller, find).await
    }

    /// The subnet with `SELF` as the master. A standby reads the P_Keys again, since it does not see them change.
    async fn as_the_master_has_it(&self, caller: Caller) -> Result<Arc<Snapshot>, Refusal> {
        let handles = &self.handles;
        let snapshot = discovered(handles)?;
        let has_other_master = snapshot.peers.iter().any(|peer| peer.is(SmState::Master));
        if !has_other_master || handles.published.state() == SmState::Master {
            return Ok(snapshot);
        }
        let (mut fabric, config) = if handles.published.state() == SmState::Standby {
            let _turn = self.queues.preview(caller).await;
            (isolation::read(handles).await?.fabric, handles.settings.config())
        } else {
            (snapshot.fabric.clone(), snapshot.config.clone())
        };
        partitions::take_master_for_self(&mut fabric, &snapshot);
        Ok(Arc::new(Snapshot::new(fabric, Arc::default(), config)))
    }

    pub async fn partitions(&self, caller: Caller) -> Answer {
        let file = partition_file(&self.handles);
        let snapshot = self.as_the_master_has_it(caller).await?;
        self.queues.listing.run(caller, move || json(partitions::list(&snapshot, file))).await
    }

    /// The policy is that of the settings, which has an edit before the snapshot does.
    pub async fn memberships(&self, caller: Caller, pkey: Option<PKey>, with_ports: bool) -> Answer {
        let settings = self.handles.settings.clone();
        self.list(caller, move |snapshot| {
            Ok(partitions::memberships(snapshot, &settings.config().policy, pkey, with_ports))
        })
        .await
    }

    pub async fn port_states(&self, caller: Caller) -> Answer {
        let tenancy = self.handles.tenancy.clone();
        let snapshot = discovered(&self.handles)?;
        self.queues.listing.run(caller, move || json(port_states::list(&snapshot, &tenancy.inventory(&snapshot)))).await
    }

    pub async fn diff(&self, caller: Caller, file: File) -> Answer {
        let snapshot = self.as_the_master_has_it(caller).await?;
        let job = move || {
            let source = Source::new(file.name.chars().take(LONGEST_NAME).collect::<String>(), &file.text);
            let (policy, notes) = sm_config::parse_policy(&source, &snapshot.config.policy)
                .map_err(|errors| partitions::name_ports(Refusal::bad_file(errors), &snapshot, None))?;
            if caller == Caller::Guest && broad_members(&policy) * snapshot.fabric.nodes().len() > GUEST_WORK {
                return Err(Refusal::refused("only root or the daemon's user may preview so many partitions of ALL"));
            }
            json(Preview { notes: Note::list(&notes), ..preview(&snapshot, &policy) })
        };
        self.queues.costly.run(caller, job).await
    }
}
