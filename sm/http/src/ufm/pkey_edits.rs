//! Changing partitions. Each route is one [`Provision`], and its success is a 200 with no body.

use axum::body::Bytes;
use axum::extract::Path;
use axum::response::Response;
use mad_wire::{Guid, Mtu, PKey, Rate};
use rsm_text::{Severity, hostlist};
use sm_api::{
    Edit, Edited, Membership, Memberships, PartitionSettings, Provision, ProvisionMembers, ProvisionStep, Request,
    TokenRole, rate_of_gbps,
};

use super::input::{self, Fields, bad, choose, quoted};
use super::pkeys::RATES;
use super::with_warnings;
use crate::Client;
use crate::error::Error;

const MEMBERSHIPS: [(&str, Membership); 2] = [("full", Membership::Full), ("limited", Membership::Limited)];
/// The settings of a new partition, as UFM's manual gives them.
const DEFAULTS: PartitionSettings =
    PartitionSettings { ipoib: Some(true), index0: None, mtu: None, rate: Some(Rate::SLOWEST), sl: None };

/// An edit as far as it has been read from the request.
struct Change {
    pkey: PKey,
    name: Option<String>,
    settings: PartitionSettings,
}

impl Change {
    fn of_key(text: &str) -> Result<Change, Error> {
        let pkey = input::pkey(text)?;
        if pkey == PKey::DEFAULT {
            return Err(bad("pkey", "is the default partition, which only rsmctl and the partition file can change"));
        }
        Ok(Change { pkey, name: None, settings: PartitionSettings::default() })
    }

    fn of_body(body: &Fields) -> Result<Change, Error> {
        let change = Change::of_key(body.required_text("pkey")?)?;
        let name = body.text("partition_name")?.filter(|name| !name.is_empty());
        if let Some(Err(error)) = name.map(sm_config::edit::check_name) {
            return Err(bad("partition_name", format!("cannot be used: {}", error.brief())));
        }
        let settings =
            PartitionSettings { ipoib: body.flag("ip_over_ib")?, index0: body.flag("index0")?, ..qos(body)? };
        Ok(Change { name: name.map(str::to_owned), settings, ..change })
    }

    async fn make(self, client: &Client, step: ProvisionStep) -> Result<Edited, Error> {
        let Change { pkey, name, settings } = self;
        let new_name = name.unwrap_or_else(|| format!("api_pkey_{:#x}", pkey.0));
        let provision = Provision { pkey, step, settings, new_name, new_settings: DEFAULTS };
        client.ask(Request::PartitionsEdit(Edit::Provision(provision))).await
    }

    async fn answer(self, client: &Client, step: ProvisionStep) -> Result<Response, Error> {
        self.make(client, step).await.map(success)
    }

    /// The manager's refusal does not say which kind of wrong usage it was, so a second request finds that out.
    async fn configure(self, client: &Client) -> Result<Response, Error> {
        let pkey = self.pkey;
        let outcome = self.answer(client, ProvisionStep::Configure).await;
        if outcome.as_ref().is_err_and(|error| error.status.is_client_error()) {
            let found: Memberships = client.ask(Request::Memberships { pkey: Some(pkey), with_ports: false }).await?;
            if found.partitions.is_empty() {
                return Err(no_partition(pkey));
            }
        }
        outcome
    }
}

fn no_partition(pkey: PKey) -> Error {
    Error::not_found(format!("no partition has the `pkey` {:#x}", pkey.0))
}

/// The policy has the change. The warnings say which ports or standbys may not, and who cannot join the groups.
fn success(edited: Edited) -> Response {
    let mut warnings = Vec::new();
    if !edited.held {
        warnings.push(edited.message);
    }
    warnings.extend(edited.preview.problems.into_iter().map(|problem| problem.message));
    warnings.extend(edited.preview.notes.into_iter().filter(|it| it.severity != Severity::Note).map(|it| it.message));
    with_warnings((), warnings)
}

/// The role comes first, so that a client learns that it may not before it learns what else is wrong.
fn body_of(client: &Client, body: &Bytes) -> Result<Fields, Error> {
    client.require(TokenRole::Tenants)?;
    Fields::of_body(body)
}

fn qos(body: &Fields) -> Result<PartitionSettings, Error> {
    let mtu = |kib: f64| match kib {
        2.0 => Some(Mtu::B2048),
        4.0 => Some(Mtu::B4096),
        _ => None,
    };
    let rate = |gbps| if RATES.contains(&gbps) { rate_of_gbps(gbps) } else { None };
    let sl = |number| (0..=15).find(|sl| f64::from(*sl) == number);
    let rates = format!("one of {}", RATES.map(|rate| rate.to_string()).join(", "));
    Ok(PartitionSettings {
        mtu: body.number("mtu_limit", "2 or 4, in KiB", mtu)?,
        rate: body.number("rate_limit", &rates, rate)?,
        sl: body.number("service_level", "a whole number from 0 to 15", sl)?,
        ..PartitionSettings::default()
    })
}

fn guids<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Vec<Guid>, Error> {
    texts.into_iter().map(|text| input::guid("guids", text)).collect()
}

/// A membership for each GUID may be under either name, and then no single one may be given.
fn members(body: &Fields) -> Result<ProvisionMembers, Error> {
    let guids = guids(body.required_list("guids")?)?;
    let is_list = body.get("membership").is_some_and(|value| value.is_array());
    let (field, words) = match body.list("memberships")?.filter(|words| !words.is_empty()) {
        Some(_) if body.get("membership").is_some() => return Err(bad("memberships", "excludes `membership`")),
        Some(words) => ("memberships", words),
        None if is_list => ("membership", body.required_list("membership")?),
        None => ("membership", vec![body.text("membership")?.unwrap_or("full"); guids.len()]),
    };
    if words.len() != guids.len() {
        return Err(bad(field, "must have as many items as `guids`"));
    }
    let mut ports = Vec::new();
    for (guid, word) in guids.into_iter().zip(words) {
        ports.push((guid, choose(field, word, &MEMBERSHIPS)?));
    }
    Ok(ProvisionMembers::Ports(ports))
}

/// The step that takes these ports out of a partition.
fn removal_of(guids: Vec<Guid>) -> ProvisionStep {
    ProvisionStep::Remove(ProvisionMembers::Ports(guids.into_iter().map(|guid| (guid, Membership::Limited)).collect()))
}

fn servers(list: &str, membership: Membership) -> Result<ProvisionMembers, Error> {
    match hostlist::expand(list) {
        Ok(names) if !names.is_empty() => Ok(ProvisionMembers::Servers { list: list.into(), membership }),
        Ok(_) => Err(bad("hosts_names", "names no host")),
        Err(_) => Err(bad("hosts_names", format!("is {}, and no list such as node[01-16]", quoted(list)))),
    }
}

/// The manager speaks of a name that it does not know, and not of the field that had it.
fn in_hosts_names(mut error: Error) -> Error {
    if error.refusal.kind == sm_api::RefusalKind::Usage {
        error.refusal.message.insert_str(0, "`hosts_names`: ");
    }
    error
}

pub async fn add(client: Client, body: Bytes) -> Result<Response, Error> {
    let body = body_of(&client, &body)?;
    Change::of_body(&body)?.answer(&client, ProvisionStep::Add(members(&body)?)).await
}

/// One client sets QoS by this route, with no `guids`. That must not be taken for an empty list.
pub async fn replace(client: Client, body: Bytes) -> Result<Response, Error> {
    let body = body_of(&client, &body)?;
    let change = Change::of_body(&body)?;
    if body.get("guids").is_none() && qos(&body)? != PartitionSettings::default() {
        let settings = PartitionSettings { index0: None, ..change.settings };
        return Change { settings, ..change }.configure(&client).await;
    }
    change.answer(&client, ProvisionStep::Replace(members(&body)?)).await
}

pub async fn create(client: Client, body: Bytes) -> Result<Response, Error> {
    let body = body_of(&client, &body)?;
    let change = Change::of_body(&body)?;
    if body.list("guids")?.is_some_and(|guids| !guids.is_empty()) {
        return Err(bad("guids", "has no place here. Create the partition, and then add them"));
    }
    change.answer(&client, ProvisionStep::Create).await
}

pub async fn set_qos(client: Client, body: Bytes) -> Result<Response, Error> {
    let body = body_of(&client, &body)?;
    let change = Change { settings: qos(&body)?, ..Change::of_key(body.required_text("pkey")?)? };
    if change.settings == PartitionSettings::default() {
        return Err(bad("mtu_limit", "is missing, and so are `service_level` and `rate_limit`"));
    }
    change.configure(&client).await
}

pub async fn add_hosts(client: Client, body: Bytes) -> Result<Response, Error> {
    let body = body_of(&client, &body)?;
    let change = Change::of_body(&body)?;
    let membership = body.choice("membership", &MEMBERSHIPS)?.unwrap_or(Membership::Full);
    let step = ProvisionStep::Add(servers(body.required_text("hosts_names")?, membership)?);
    change.answer(&client, step).await.map_err(in_hosts_names)
}

pub async fn remove(client: Client, body: Bytes) -> Result<Response, Error> {
    let body = body_of(&client, &body)?;
    let change = Change::of_key(body.required_text("pkey")?)?;
    change.answer(&client, removal_of(guids(body.required_list("guids")?)?)).await
}

pub async fn remove_listed(client: Client, Path((pkey, list)): Path<(String, String)>) -> Result<Response, Error> {
    client.require(TokenRole::Tenants)?;
    Change::of_key(&pkey)?.answer(&client, removal_of(guids(list.split(','))?)).await
}

pub async fn remove_hosts(client: Client, Path((pkey, list)): Path<(String, String)>) -> Result<Response, Error> {
    client.require(TokenRole::Tenants)?;
    let change = Change::of_key(&pkey)?;
    let step = ProvisionStep::Remove(servers(&list, Membership::Limited)?);
    change.answer(&client, step).await.map_err(in_hosts_names)
}

pub async fn delete(client: Client, Path(pkey): Path<String>) -> Result<Response, Error> {
    client.require(TokenRole::Tenants)?;
    let change = Change::of_key(&pkey)?;
    let pkey = change.pkey;
    let edited = change.make(&client, ProvisionStep::Delete).await?;
    if edited.number.is_none() {
        return Err(no_partition(pkey));
    }
    Ok(success(edited))
}
