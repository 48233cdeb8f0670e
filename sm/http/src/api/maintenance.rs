//! Taking cables and switches out of service, and acting on ports.

use serde::{Deserialize, Serialize};
use sm_api::{AsOf, Done, DrainRecord, Known, Plan, PortAction, Request, Serviced, Status};
use utoipa::ToSchema;

use super::input::{Body, Nothing, Params};
use super::{Api, Reply};

#[derive(Serialize, ToSchema)]
struct Drains {
    drains: Vec<DrainRecord>,
    as_of: AsOf,
}

/// What has been drained, by whom, when and why.
#[utoipa::path(get, path = "/drains", tag = "ports",
    responses((status = 200, body = Drains, description = "The drains.")))]
pub async fn drains(api: Api, _: Params<Nothing>) -> Reply {
    api.listing(Known::Status, None, |status: &Status, as_of| Ok(Drains { drains: status.drains.clone(), as_of })).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DrainOrder {
    /// A cable as `NODE/PORT`, several as `SWITCH/1-4,7`, or a whole `SWITCH`.
    #[schema(example = "leaf00-00/3")]
    target: String,
    /// It is kept with the drain.
    reason: Option<String>,
    /// Do it even if some traffic has no other way.
    #[serde(default)]
    force: bool,
    /// Only show what would change.
    #[serde(default)]
    dry_run: bool,
}

/// The result of a drain, or for a dry run what it would change.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes the manager's own JSON")]
enum Drained {
    Done(Serviced),
    DryRun(Box<Plan>),
}

/// Move the routes off a cable or a switch, so that it can be worked on. Its links stay up.
#[utoipa::path(post, path = "/ports/drain", tag = "ports", request_body = DrainOrder,
    responses((status = 200, body = Drained, description = "The routes have moved, or would.")))]
pub async fn drain(api: Api, Body(DrainOrder { target, reason, force, dry_run }): Body<DrainOrder>) -> Reply {
    let request =
        if dry_run { Request::PlanDrain { port: target, force } } else { Request::Drain { target, reason, force } };
    api.relay(request).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ServiceOrder {
    /// A cable as `NODE/PORT`, several as `SWITCH/1-4,7`, or a whole `SWITCH`. It may be away.
    #[schema(example = "leaf00-00/3")]
    target: String,
    /// It is kept with the event.
    reason: Option<String>,
}

/// End a drain, or a hold for flapping.
#[utoipa::path(post, path = "/ports/release", tag = "ports", request_body = ServiceOrder,
    responses((status = 200, body = Serviced, description = "Routes may use it again.")))]
pub async fn release(api: Api, Body(ServiceOrder { target, reason }): Body<ServiceOrder>) -> Reply {
    api.relay(Request::Release { target, reason }).await
}

/// Stop expecting a cable or a switch that is missing.
#[utoipa::path(post, path = "/ports/forget", tag = "ports", request_body = ServiceOrder,
    responses((status = 200, body = Serviced, description = "It is no fault any more.")))]
pub async fn forget(api: Api, Body(ServiceOrder { target, reason }): Body<ServiceOrder>) -> Reply {
    api.relay(Request::Forget { target, reason }).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PortOrder {
    /// One port, as `NODE/PORT`.
    #[schema(example = "leaf00-00/3")]
    target: String,
    /// Do it even if that cuts off hosts or the manager.
    #[serde(default)]
    force: bool,
}

impl PortOrder {
    fn request(self, action: PortAction) -> Request {
        Request::Port { port: self.target, action, force: self.force }
    }
}

/// Turn a port off.
#[utoipa::path(post, path = "/ports/disable", tag = "ports", request_body = PortOrder,
    responses((status = 200, body = Done, description = "The port is off.")))]
pub async fn disable(api: Api, Body(order): Body<PortOrder>) -> Reply {
    api.relay(order.request(PortAction::Disable)).await
}

/// Turn a port on again.
#[utoipa::path(post, path = "/ports/enable", tag = "ports", request_body = PortOrder,
    responses((status = 200, body = Done, description = "The port is on.")))]
pub async fn enable(api: Api, Body(order): Body<PortOrder>) -> Reply {
    api.relay(order.request(PortAction::Enable)).await
}

/// Take a link down, and let it train again.
#[utoipa::path(post, path = "/ports/reset", tag = "ports", request_body = PortOrder,
    responses((status = 200, body = Done, description = "The link was reset.")))]
pub async fn reset(api: Api, Body(order): Body<PortOrder>) -> Reply {
    api.relay(order.request(PortAction::Reset)).await
}
