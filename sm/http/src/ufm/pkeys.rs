//! Reading partitions.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use mad_wire::PKey;
use serde_json::{Value, json};
use sm_api::{History, Membership, Memberships, PartitionMemberships, PortMembership, Request};

use super::bare_guid;
use super::fabric::UfmFabric;
use super::input::{self, Fields};
use crate::Client;
use crate::blocking::blocking;
use crate::error::Error;

/// The rates that UFM has, in Gb/s. NICo fails on a listing in which any partition has another.
pub const RATES: [f64; 17] =
    [2.5, 5.0, 10.0, 14.0, 20.0, 25.0, 30.0, 40.0, 56.0, 60.0, 80.0, 100.0, 112.0, 120.0, 168.0, 200.0, 300.0];

/// What a query asks to see of each partition.
struct Detail {
    guids: bool,
    qos: bool,
    /// With `port_info`, where each member is.
    fabric: Option<UfmFabric>,
    most_ports: usize,
}

impl Detail {
    async fn of(client: &Client, query: &Fields) -> Result<Detail, Error> {
        let qos = query.is_set("qos_conf")?;
        let has_port_info = query.is_set("port_info")?;
        let guids = query.is_set("guids_data")? || has_port_info;
        let most_ports = match query.count("max_ports")? {
            Some(most) if has_port_info => most,
            _ => usize::MAX,
        };
        let fabric = if has_port_info { Some(UfmFabric::read(client).await?) } else { None };
        Ok(Detail { guids, qos, fabric, most_ports })
    }

    fn partition(&self, partition: &PartitionMemberships) -> Value {
        let is_default = partition.pkey == PKey::DEFAULT;
        let name = if is_default { "management" } else { &partition.name };
        let mut fields = json!({ "partition": name, "ip_over_ib": partition.ipoib });
        if let Some(membership) = partition.of_any_adapter {
            fields["membership"] = word(membership).into();
            fields["index0"] = partition.index0.into();
        }
        if self.qos {
            fields["qos_conf"] = qos_conf(partition);
        }
        if self.guids {
            fields["guids"] = partition.ports.iter().take(self.most_ports).map(|port| self.member(port)).collect();
        }
        fields
    }

    fn member(&self, member: &PortMembership) -> Value {
        let mut fields = json!({
            "guid": bare_guid(member.port_guid),
            "index0": member.index0,
            "membership": word(member.membership),
        });
        let Some(fabric) = &self.fabric else { return fields };
        let port = member.port.as_ref().and_then(|port| fabric.port(port.guid, port.port));
        fields["port_type"] = if port.is_some() { "physical" } else { "N/A" }.into();
        fields["ip"] = "0.0.0.0".into();
        fields["port_number"] = port.map_or("N/A".into(), |port| port.status.port.0.into());
        fields["dname"] = port.map_or("N/A".into(), |port| port.dname()).into();
        fields["hostname"] = port.map_or("N/A", |port| &port.system.name).into();
        fields["node_description"] = port.map_or("N/A".into(), |port| port.description()).into();
        fields
    }
}

/// `both` reaches every member, as `full` does, and NICo cannot read it.
fn word(membership: Membership) -> &'static str {
    if membership == Membership::Limited { "limited" } else { "full" }
}

/// A value that UFM lacks is given as its nearest, and as it is in a field of rsm's own.
fn qos_conf(partition: &PartitionMemberships) -> Value {
    let kib = if partition.mtu > 2048 { 4 } else { 2 };
    let rate = RATES.into_iter().rfind(|rate| *rate <= partition.rate_gbps).unwrap_or(RATES[0]);
    let rate_limit = if rate.fract() == 0.0 { json!(rate as u32) } else { json!(rate) };
    let mut fields = json!({ "mtu_limit": kib, "service_level": partition.sl, "rate_limit": rate_limit });
    if partition.mtu != kib * 1024 {
        fields["rsm_mtu_bytes"] = partition.mtu.into();
    }
    if rate != partition.rate_gbps {
        fields["rsm_rate_gbps"] = partition.rate_gbps.into();
    }
    fields
}

fn key(partition: &PartitionMemberships) -> String {
    format!("{:#x}", partition.pkey.0)
}

pub async fn list(client: Client, query: Fields) -> Result<Response, Error> {
    let detail = Detail::of(&client, &query).await?;
    let is_by_key = detail.guids || detail.qos || query.is_set("sharp_state")?;
    let reply: Memberships = client.ask(Request::Memberships { pkey: None, with_ports: detail.guids }).await?;
    blocking(move || {
        if !is_by_key {
            let keys: Vec<String> = reply.partitions.iter().map(key).collect();
            return query.page(&keys, keys.len());
        }
        let by_key: BTreeMap<_, _> = reply.partitions.iter().map(|it| (key(it), detail.partition(it))).collect();
        Ok(Json(by_key).into_response())
    })
    .await
}

/// An unknown key gets a 200 with just the two bytes `{}`, which clients compare as text.
pub async fn one(client: Client, Path(pkey): Path<String>, query: Fields) -> Result<Json<Value>, Error> {
    let pkey = Some(input::pkey(&pkey)?);
    let detail = Detail::of(&client, &query).await?;
    let reply: Memberships = client.ask(Request::Memberships { pkey, with_ports: detail.guids }).await?;
    Ok(Json(reply.partitions.first().map_or_else(|| json!({}), |partition| detail.partition(partition))))
}

/// It has milliseconds, so that a client that compares it sees each change.
pub async fn last_updated(client: Client) -> Result<Json<Value>, Error> {
    let history: History = client.ask(Request::PartitionsHistory { last: 1, about: None }).await?;
    Ok(Json(json!({ "last_updated": history.changes.last().map_or("N/A", |change| &change.time) })))
}
