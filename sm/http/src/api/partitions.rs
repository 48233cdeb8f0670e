//! Partitions: the list, the record of changes, and the edits.

use mad_wire::{Mtu, PKey};
use rsm_text::printable;
use serde::Deserialize;
use sm_api::{
    Edit, Edited, File, History, Known, Membership, Partition, PartitionSettings, Partitions, Preview, Request,
};
use utoipa::{IntoParams, ToSchema};

use super::input::{Body, Params, bad_input, hex};
use super::paging::{Cursor, Limit, Paged, Paging};
use super::{Api, Reply};
use crate::error::Error;

const HIGHEST_SL: u8 = 15;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PartitionsQuery {
    /// Only the partition with this name or P_Key.
    name: Option<String>,
    /// With `false`, each partition has its counts and no list of members.
    members: Option<bool>,
    /// Have a standby or a watcher read the ports' P_Keys first. Otherwise its `held` is as of `fabric_read_at`.
    #[serde(default)]
    fresh: bool,
    limit: Option<Limit>,
    after: Option<Cursor>,
}

fn is_called(partition: &Partition, name: &str) -> bool {
    partition.name.eq_ignore_ascii_case(name) || name.parse().map(PKey::base) == Ok(partition.pkey)
}

/// The partitions by P_Key, with their members, and whether the ports hold them.
#[utoipa::path(get, path = "/partitions", tag = "partitions", params(PartitionsQuery),
    responses((status = 200, body = Paged<Partitions>, description = "A page of `partitions`.")))]
pub async fn partitions(api: Api, Params(query): Params<PartitionsQuery>) -> Reply {
    let paging = Paging { limit: query.limit, after: query.after };
    let shape = move |all: &Partitions, as_of| {
        let wanted = all.partitions.iter().filter(|it| query.name.as_ref().is_none_or(|name| is_called(it, name)));
        let mut page = paging.page(wanted, as_of, |key, it| key.number(it.pkey.0.into()).text(&it.name));
        if let Some(name) = &query.name
            && page.total == 0
        {
            return Err(Error::not_found(format!("there is no partition `{}`", printable(name))));
        }
        let mut members_omitted = 0;
        for partition in &mut page.reply {
            if query.members == Some(false) {
                partition.members = Vec::new();
            }
            members_omitted += partition.member_count.saturating_sub(partition.members.len());
        }
        let strays = paging.in_first_page(&all.strays);
        let file = all.file.clone();
        let unconfirmed = paging.in_first_page(&all.unconfirmed);
        Ok(page.map(|found| Partitions { file, partitions: found, strays, unconfirmed, members_omitted }))
    };
    api.listing(Known::Partitions, query.fresh.then_some(Request::Partitions), shape).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RecordQuery {
    /// Only the changes that concern this partition, server or port GUID.
    about: Option<String>,
    limit: Option<Limit>,
    after: Option<Cursor>,
}

/// The changes to the partitions: who, when, how, and which ports gained or lost what.
///
/// The first page has the latest changes, and each page is oldest first.
#[utoipa::path(get, path = "/partitions/history", tag = "partitions", params(RecordQuery),
    responses((status = 200, body = Paged<History>, description = "A page of `changes`.")))]
pub async fn partition_history(api: Api, Params(query): Params<RecordQuery>) -> Reply {
    api.cached(async {
        let as_of = api.as_of().await?;
        let all: History = api.ask(Request::PartitionsHistory { last: usize::MAX, about: query.about }).await?;
        let paging = Paging { limit: query.limit, after: query.after };
        let page = paging.page(&all.changes, as_of, |key, change| key.number(change.number).reversed());
        Ok(page.map(|mut changes| {
            changes.reverse();
            let oldest = changes.first().map_or(0, |change| change.number);
            History { changes, omitted: all.changes.iter().filter(|change| change.number < oldest).count() }
        }))
    })
    .await
}

async fn edit(api: &Api, edit: Edit, dry_run: bool) -> Reply {
    api.relay(if dry_run { Request::PartitionsDryRun(edit) } else { Request::PartitionsEdit(edit) }).await
}

/// The members that an edit names, of which there is at least one.
#[derive(Deserialize)]
#[serde(try_from = "Vec<String>")]
struct Members(Vec<String>);

impl TryFrom<Vec<String>> for Members {
    type Error = &'static str;

    /// To the manager, the removal of no members is that of the whole partition, which an empty variable must not cause.
    fn try_from(members: Vec<String>) -> Result<Members, &'static str> {
        if members.is_empty() { Err("name at least one member") } else { Ok(Members(members)) }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Addition {
    /// The partition's name or P_Key.
    #[schema(example = "blue")]
    name: String,
    /// Host lists such as `gpu[01-16]`, port GUIDs, or a switch's ports such as `leaf01/1-16`.
    #[schema(value_type = Vec<String>, min_items = 1, example = json!(["node0000[0-1]"]))]
    members: Members,
    /// A limited member reaches only full ones. The default is `full`.
    membership: Option<Membership>,
    /// The P_Key of a new partition. The default is the next that is free.
    #[serde(default, deserialize_with = "hex")]
    pkey: Option<PKey>,
    /// The MTU of a new partition's groups: 256, 512, 1024, 2048 or 4096 bytes. The default is 2048.
    #[schema(minimum = 256, maximum = 4096)]
    mtu: Option<u32>,
    /// Give a new partition an IPoIB broadcast group.
    #[serde(default)]
    ipoib: bool,
    /// Make a new partition exclusive, so that its members can be in no other exclusive one.
    #[serde(default)]
    exclusive: bool,
    /// Only show who would gain and lose.
    #[serde(default)]
    dry_run: bool,
}

fn mtu_of(bytes: u32) -> Result<Mtu, Error> {
    let exact = Mtu::from_bytes(bytes).filter(|mtu| mtu.bytes().map(u32::from) == Some(bytes));
    exact.ok_or_else(|| bad_input("in the body, mtu: write 256, 512, 1024, 2048 or 4096"))
}

/// Add hosts to a partition, which is created if need be.
#[utoipa::path(post, path = "/partitions/add", tag = "partitions", request_body = Addition,
    responses((status = 200, body = Edited, description = "The change is saved. `held` says whether the ports have it.")))]
pub async fn add_members(api: Api, Body(body): Body<Addition>) -> Reply {
    let Addition { name, members, membership, pkey, mtu, ipoib, exclusive, dry_run } = body;
    let mtu = mtu.map(mtu_of).transpose()?;
    let membership = membership.unwrap_or(Membership::Full);
    edit(&api, Edit::Add { name, members: members.0, membership, pkey, mtu, ipoib, exclusive }, dry_run).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Removal {
    /// The partition's name or P_Key.
    #[schema(example = "blue")]
    name: String,
    /// Host lists such as `gpu[01-16]`, port GUIDs, or a switch's ports such as `leaf01/1-16`.
    #[schema(value_type = Vec<String>, min_items = 1, example = json!(["node00001"]))]
    members: Members,
    /// Only show who would gain and lose.
    #[serde(default)]
    dry_run: bool,
}

/// Take hosts out of a partition.
#[utoipa::path(post, path = "/partitions/remove", tag = "partitions", request_body = Removal,
    responses((status = 200, body = Edited, description = "The change is saved. `held` says whether the ports have it.")))]
pub async fn remove_members(api: Api, Body(Removal { name, members, dry_run }): Body<Removal>) -> Reply {
    edit(&api, Edit::Remove { name, members: members.0 }, dry_run).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Transfer {
    /// The name or P_Key of the partition that they leave.
    #[schema(example = "blue")]
    from: String,
    /// The name or P_Key of the partition that they join.
    #[schema(example = "green")]
    to: String,
    /// Host lists such as `gpu[01-16]`, port GUIDs, or a switch's ports such as `leaf01/1-16`.
    #[schema(value_type = Vec<String>, min_items = 1, example = json!(["node00000"]))]
    members: Members,
    /// The default is the one that each port had.
    membership: Option<Membership>,
    /// Only show who would gain and lose.
    #[serde(default)]
    dry_run: bool,
}

/// Move hosts from one partition to another, in one change in which no port is in both.
#[utoipa::path(post, path = "/partitions/move", tag = "partitions", request_body = Transfer,
    responses((status = 200, body = Edited, description = "The change is saved. `held` says whether the ports have it.")))]
pub async fn move_members(
    api: Api,
    Body(Transfer { from, to, members, membership, dry_run }): Body<Transfer>,
) -> Reply {
    edit(&api, Edit::Move { from, to, members: members.0, membership }, dry_run).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Deletion {
    /// The partition's name or P_Key.
    #[schema(example = "blue")]
    name: String,
    /// Only show who would lose it.
    #[serde(default)]
    dry_run: bool,
}

/// Remove a partition, with all its members.
#[utoipa::path(post, path = "/partitions/delete", tag = "partitions", request_body = Deletion,
    responses((status = 200, body = Edited, description = "The change is saved. `held` says whether the ports have it.")))]
pub async fn delete_partition(api: Api, Body(Deletion { name, dry_run }): Body<Deletion>) -> Reply {
    edit(&api, Edit::Remove { name, members: Vec::new() }, dry_run).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Exclusivity {
    /// The partition's name or P_Key.
    #[schema(example = "blue")]
    name: String,
    exclusive: bool,
    /// Only check it.
    #[serde(default)]
    dry_run: bool,
}

/// Mark a partition as exclusive, so that its members can be in no other exclusive one, or take the mark away.
#[utoipa::path(post, path = "/partitions/exclusive", tag = "partitions", request_body = Exclusivity,
    responses((status = 200, body = Edited, description = "The change is saved.")))]
pub async fn mark_exclusive(api: Api, Body(Exclusivity { name, exclusive, dry_run }): Body<Exclusivity>) -> Reply {
    edit(&api, Edit::Exclusive { name, exclusive }, dry_run).await
}

/// A setting that is left out stays as it is. Give at least one.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSettings {
    /// The partition's name or P_Key.
    #[schema(example = "blue")]
    name: String,
    /// Whether it has an IPoIB broadcast group.
    #[schema(example = true)]
    ipoib: Option<bool>,
    /// Whether all of its members hold its key at index 0.
    index0: Option<bool>,
    /// The MTU of its groups: 256, 512, 1024, 2048 or 4096 bytes.
    #[schema(minimum = 256, maximum = 4096)]
    mtu: Option<u32>,
    /// The rate of its groups, such as 100. A slower link cannot join them.
    rate_gbps: Option<f64>,
    /// The service level of its paths and groups. It needs QoS.
    #[schema(maximum = 15)]
    sl: Option<u8>,
    /// Only show what would change.
    #[serde(default)]
    dry_run: bool,
}

/// Change a partition's IPoIB group, MTU, rate, service level or claim on index 0.
#[utoipa::path(post, path = "/partitions/set", tag = "partitions", request_body = NewSettings,
    responses((status = 200, body = Edited, description = "The change is saved.")))]
pub async fn set_partition(api: Api, Body(body): Body<NewSettings>) -> Reply {
    let NewSettings { name, ipoib, index0, mtu, rate_gbps, sl, dry_run } = body;
    if sl.is_some_and(|sl| sl > HIGHEST_SL) {
        return Err(bad_input(format!("in the body, sl: give a number from 0 to {HIGHEST_SL}")));
    }
    let wrong_rate = || bad_input("in the body, rate_gbps: write a link's rate, such as 10, 56, 100 or 400");
    let rate = rate_gbps.map(|gbps| sm_api::rate_of_gbps(gbps).ok_or_else(wrong_rate)).transpose()?;
    let settings = PartitionSettings { ipoib, index0, mtu: mtu.map(mtu_of).transpose()?, rate, sl };
    if settings == PartitionSettings::default() {
        return Err(bad_input("in the body, give at least one of ipoib, index0, mtu, rate_gbps and sl"));
    }
    edit(&api, Edit::Set { name, settings }, dry_run).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Restoration {
    /// That of a change in `/partitions/history`.
    #[schema(example = 1)]
    number: u64,
    /// Only show who would gain and lose.
    #[serde(default)]
    dry_run: bool,
}

/// Put the partitions back as they were after an earlier change.
#[utoipa::path(post, path = "/partitions/restore", tag = "partitions", request_body = Restoration,
    responses((status = 200, body = Edited, description = "The change is saved. `held` says whether the ports have it.")))]
pub async fn restore_partitions(api: Api, Body(Restoration { number, dry_run }): Body<Restoration>) -> Reply {
    edit(&api, Edit::Restore { number }, dry_run).await
}

fn file(name: Option<String>, text: String) -> File {
    File { name: name.unwrap_or_else(|| "the text".into()), text }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Replacement {
    /// A whole partitions.conf, or an rsm.toml with partitions.
    #[schema(example = "Default=0x7fff, ipoib : ALL=full ;\n")]
    text: String,
    /// What to call the file in messages and in the record.
    name: Option<String>,
    /// Only show who would gain and lose.
    #[serde(default)]
    dry_run: bool,
}

/// Replace all partitions by those of a file.
#[utoipa::path(post, path = "/partitions/apply", tag = "partitions", request_body = Replacement,
    responses((status = 200, body = Edited, description = "The change is saved. `held` says whether the ports have it.")))]
pub async fn apply_partitions(api: Api, Body(Replacement { text, name, dry_run }): Body<Replacement>) -> Reply {
    edit(&api, Edit::Apply(file(name, text)), dry_run).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PartitionFile {
    /// A whole partitions.conf, or an rsm.toml with partitions.
    #[schema(example = "Default=0x7fff, ipoib : ALL=full ;\n")]
    text: String,
    /// What to call the file in messages.
    name: Option<String>,
}

/// Show who would gain and lose under a file. It changes nothing.
#[utoipa::path(post, path = "/partitions/diff", tag = "partitions", request_body = PartitionFile,
    responses((status = 200, body = Preview, description = "The partitions that would change.")))]
pub async fn diff_partitions(api: Api, Body(PartitionFile { text, name }): Body<PartitionFile>) -> Reply {
    api.relay(Request::PartitionsDiff(file(name, text))).await
}
