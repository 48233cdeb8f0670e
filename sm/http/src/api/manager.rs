//! The manager itself: its state, and the commands to it.

use mad_wire::{Guid, PortNum};
use serde::{Deserialize, Serialize};
use sm_api::{AsOf, Done, Known, Managers, Plan, Request, Status, TokenList, TokenRevoked, TokenRole};
use utoipa::ToSchema;

use super::call::json;
use super::input::{Body, Nothing, Params};
use super::{Api, Reply};

#[derive(Serialize, ToSchema)]
struct Identity {
    /// The token's name, under which its changes are recorded.
    name: String,
    role: TokenRole,
    /// The fabric is that of `rsm --simulate`.
    simulated: bool,
}

/// The name and the role of the token.
#[utoipa::path(get, path = "/whoami", tag = "manager",
    responses((status = 200, body = Identity, description = "The token.")))]
pub async fn whoami(api: Api, _: Params<Nothing>) -> Reply {
    let holder = api.client.holder();
    json(Identity { name: holder.name.clone(), role: holder.role, simulated: api.client.is_simulated() })
}

/// The manager and its subnet, as `rsmctl status --json` prints them.
///
/// It brings the findings up to date, has the routes graded, and looks at this host's other subnets. A dashboard that
/// polls should use `/overview`.
#[utoipa::path(get, path = "/status", tag = "manager",
    responses((status = 200, body = MarkedStatus, description = "The status.")))]
pub async fn status(api: Api, _: Params<Nothing>) -> Reply {
    json(MarkedStatus { simulated: api.client.is_simulated(), status: api.ask(Request::Status).await? })
}

#[derive(Serialize, ToSchema)]
struct MarkedStatus {
    /// The fabric is that of `rsm --simulate`.
    simulated: bool,
    #[serde(flatten)]
    status: Status,
}

#[derive(Serialize, ToSchema)]
struct Overview {
    /// Its findings have their counts and no list. The quality of the routes is there only if it is known already.
    status: Status,
    /// The fabric is that of `rsm --simulate`.
    simulated: bool,
    as_of: AsOf,
}

/// The status from memory, without the list of findings.
#[utoipa::path(get, path = "/overview", tag = "manager",
    responses((status = 200, body = Overview, description = "The status, and how old it is.")))]
pub async fn overview(api: Api, _: Params<Nothing>) -> Reply {
    let simulated = api.client.is_simulated();
    let shape = move |known: &Status, as_of| Ok(Overview { status: known.clone(), simulated, as_of });
    api.listing(Known::Status, None, shape).await
}

/// Ask each subnet manager on the fabric for its state.
#[utoipa::path(get, path = "/managers", tag = "manager",
    responses((status = 200, body = Managers, description = "The managers.")))]
pub async fn managers(api: Api, _: Params<Nothing>) -> Reply {
    api.relay(Request::Managers).await
}

#[derive(Serialize, ToSchema)]
struct LocalPort {
    /// Such as `mlx5_0`.
    device: String,
    port: PortNum,
    port_guid: Guid,
}

/// The port by which this manager reaches the fabric.
#[utoipa::path(get, path = "/local-port", tag = "manager",
    responses((status = 200, body = LocalPort, description = "The port.")))]
pub async fn local_port(api: Api, _: Params<Nothing>) -> Reply {
    let (device, port, port_guid) = api.ask(Request::LocalPort).await?;
    json(LocalPort { device, port, port_guid })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SweepOptions {
    /// Route from scratch. Otherwise only the routes that have to move do.
    #[serde(default)]
    reroute: bool,
}

/// Read the whole fabric again, and repair what differs.
#[utoipa::path(post, path = "/sweep", tag = "manager", request_body = Option<SweepOptions>,
    responses((status = 200, body = Done, description = "The sweep has ended.")))]
pub async fn sweep(api: Api, Body(body): Body<SweepOptions>) -> Reply {
    api.relay(Request::Sweep { reroute: body.reroute }).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    /// Only say what would happen.
    #[serde(default)]
    dry_run: bool,
}

/// The result of a reload, or for a dry run what it would change.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes the manager's own JSON")]
enum Reloaded {
    Done(Done),
    DryRun(Box<Plan>),
}

/// Read the configuration's files again, all or nothing.
#[utoipa::path(post, path = "/reload", tag = "manager", request_body = Option<Trial>,
    responses((status = 200, body = Reloaded, description = "The fabric has the configuration, or would.")))]
pub async fn reload(api: Api, Body(body): Body<Trial>) -> Reply {
    api.relay(if body.dry_run { Request::PlanReload } else { Request::Reload }).await
}

/// Make a standby the master.
///
/// A dry run gives a note for each thing that the handover would put at risk.
#[utoipa::path(post, path = "/handover", tag = "manager", request_body = Option<Trial>,
    responses((status = 200, body = Done, description = "The result.")))]
pub async fn handover(api: Api, Body(body): Body<Trial>) -> Reply {
    api.relay(if body.dry_run { Request::HandoverRisks } else { Request::Handover }).await
}

/// The tokens in force, without their secrets.
///
/// No route makes one, so that a stolen token cannot make another. `rsmctl token create` does, on the manager's host.
#[utoipa::path(get, path = "/tokens", tag = "manager",
    responses((status = 200, body = TokenList, description = "The tokens.")))]
pub async fn tokens(api: Api, _: Params<Nothing>) -> Reply {
    api.relay(Request::Tokens).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Revocation {
    /// The token's name.
    #[schema(example = "tenants")]
    name: String,
}

/// Revoke a token, which also ends its streams.
#[utoipa::path(post, path = "/tokens/revoke", tag = "manager", request_body = Revocation,
    responses((status = 200, body = TokenRevoked, description = "This manager refuses the token from now on.")))]
pub async fn revoke_token(api: Api, Body(Revocation { name }): Body<Revocation>) -> Reply {
    api.relay(Request::TokenRevoke { name }).await
}
