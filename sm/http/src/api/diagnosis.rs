//! The questions that read the devices or make a plan: the doctor, paths, isolation and previews.

use axum::body::Bytes;
use axum::http::HeaderMap;
use mad_wire::PKey;
use serde::{Deserialize, Serialize};
use sm_api::{
    Ask, Isolation, Note, PathReply, Plan, Poller, Ports, Refusal, RefusalKind, Request, Scope, Timeline, Traffic,
    WhyReply,
};
use sm_cabling::{Coverage, PunchList};
use sm_core::health::Report;
use utoipa::{IntoParams, ToSchema};

use super::call::{BlockingClient, json};
use super::input::{Params, Time, bad_input, comma_list, hex, media_type, wrong_media_type};
use super::{Api, Reply};

/// The media types of a cabling plan: CSV and Excel.
const PLAN_TYPES: [&str; 2] = ["text/csv", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"];
const LARGEST_QOS_CLASS: u16 = 4095;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DoctorQuery {
    /// Only what concerns the servers of this host list, and the routes between them.
    hosts: Option<String>,
    /// Also give what has happened since then.
    since: Option<Time>,
    /// With `false`, the lists of nodes and cables are empty, which makes the reply far smaller.
    cabling: Option<bool>,
}

/// The doctor's report.
#[derive(Serialize, ToSchema)]
struct Diagnosis {
    /// No finding is worse than a note, and neither is anything in `history`.
    healthy: bool,
    #[serde(flatten)]
    report: Report,
    /// Only with `since`.
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<Timeline>,
    /// How much of the cabling plan is in place. This and the next two are only given for a plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<Coverage>,
    /// The work for the installer.
    #[serde(skip_serializing_if = "Option::is_none")]
    punch_list: Option<PunchList>,
    /// What was left out of the plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    notes: Option<Vec<Note>>,
}

/// Does what `rsmctl doctor` does: watches the counters, gets the report, and compares it with the plan in `file`.
fn examine(requester: &BlockingClient, query: DoctorQuery, file: Option<Bytes>) -> Result<Diagnosis, Refusal> {
    let bad_file = |errors| Refusal { kind: RefusalKind::Usage, ..Refusal::bad_file(errors) };
    // A wrong file is refused before the wait.
    let intended =
        file.map(|bytes| sm_cabling::Plan::parse("the plan".as_ref(), &bytes)).transpose().map_err(bad_file)?;
    let is_narrow = query.hosts.is_some() || query.since.is_some();
    let ports = if is_narrow { Ports::Sparingly(query.hosts.clone()) } else { Ports::Named(None) };
    let mut poller = Poller::new(requester, ports);
    let first = poller.poll()?;
    poller.finish_doctors_watch(first, None)?;
    let cabling = query.cabling != Some(false) || intended.is_some();
    let mut report: Report = requester.ask(&match query.hosts.clone() {
        Some(hosts) => Request::JobDoctor { hosts, cabling },
        None => Request::Doctor { cabling },
    })?;
    let comparison = intended.as_ref().map(|it| sm_cabling::compare(&mut report, it)).transpose().map_err(bad_file)?;
    if let Some(job) = &mut report.job {
        job.narrow(&mut report.findings);
        job.scope = None;
    }
    let punch_list = comparison.as_ref().map(|comparison| PunchList::new(&report, Some(comparison)));
    if query.cabling == Some(false) {
        report.nodes.clear();
        report.cables.clear();
    }
    let mut history: Option<Timeline> = None;
    if let Some(Time(since)) = query.since {
        let scope = Scope { since: Some(since), hosts: query.hosts, ..Scope::default() };
        history = Some(requester.ask(&Request::Timeline(scope))?);
    }
    Ok(Diagnosis {
        healthy: report.is_healthy() && !history.as_ref().is_some_and(Timeline::has_faults),
        report,
        history,
        plan: comparison.as_ref().map(|comparison| comparison.coverage),
        punch_list,
        notes: intended.as_ref().map(|intended| Note::list(&intended.notes)),
    })
}

/// Read the counters and the devices now, and look for faults.
///
/// It takes seconds. `/findings` has what the manager found last, at no cost.
#[utoipa::path(get, path = "/doctor", tag = "health", params(DoctorQuery),
    responses((status = 200, body = Diagnosis, description = "The report, whether or not there are faults.")))]
pub async fn doctor(api: Api, Params(query): Params<DoctorQuery>) -> Reply {
    json(api.composed(move |requester| examine(requester, query, None)).await?)
}

/// Look for faults, and compare the cables with a cabling plan. It changes nothing.
///
/// The body is the spreadsheet, with the columns `from`, `from_port`, `to` and `to_port`.
#[utoipa::path(post, path = "/doctor", tag = "health", params(DoctorQuery),
    request_body(content(
        (String = "text/csv", example = "from,from_port,to,to_port\nnode00000,1,node00001,1\n"),
        ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    )),
    responses((status = 200, body = Diagnosis, description = "The report, whether or not there are faults.")))]
pub async fn doctor_with_plan(api: Api, Params(query): Params<DoctorQuery>, headers: HeaderMap, file: Bytes) -> Reply {
    if !PLAN_TYPES.contains(&media_type(&headers).as_str()) {
        return Err(wrong_media_type(&PLAN_TYPES));
    }
    json(api.composed(move |requester| examine(requester, query, Some(file))).await?)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PathQuery {
    /// A server, a node, or `NODE/PORT`.
    #[param(example = "node00000")]
    from: String,
    /// Another.
    #[param(example = "node00003")]
    to: String,
    /// Give the service level for this service ID, such as `0x10603db` for Lustre.
    #[serde(default, deserialize_with = "hex")]
    #[param(value_type = Option<String>, pattern = "^0x[0-9a-fA-F]{1,16}$")]
    service_id: Option<mad_wire::Guid>,
    /// Give the service level for this QoS class.
    #[param(maximum = 4095)]
    qos_class: Option<u16>,
    /// Give the service level for a query that names this P_Key.
    #[serde(default, deserialize_with = "hex")]
    pkey: Option<PKey>,
}

/// Each hop between two ports, with its rate, MTU and errors, and the partitions that they share.
#[utoipa::path(get, path = "/path", tag = "fabric", params(PathQuery),
    responses((status = 200, body = PathReply, description = "The path, whether or not it works.")))]
pub async fn trace_path(api: Api, Params(query): Params<PathQuery>) -> Reply {
    if query.qos_class.is_some_and(|class| class > LARGEST_QOS_CLASS) {
        return Err(bad_input(format!("qos_class: give a number from 0 to {LARGEST_QOS_CLASS}")));
    }
    // A service ID has 64 bits, and is written as a GUID is.
    let traffic = Traffic { service_id: query.service_id.map(|id| id.0), qos_class: query.qos_class, pkey: query.pkey };
    json(api.composed(move |requester| sm_api::paths_between(requester, &query.from, &query.to, traffic)).await?)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhyQuery {
    /// A server, a node, or `NODE/PORT`.
    #[param(example = "node00000")]
    from: String,
    /// Another.
    #[param(example = "node00003")]
    to: String,
}

/// Why two hosts can or cannot talk.
#[utoipa::path(get, path = "/partitions/why", tag = "partitions", params(WhyQuery),
    responses((status = 200, body = WhyReply, description = "The answer, with its reasons.")))]
pub async fn why(api: Api, Params(WhyQuery { from, to }): Params<WhyQuery>) -> Reply {
    json(api.composed(move |requester| sm_api::why_between(requester, &from, &to)).await?)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct IsolationQuery {
    /// The partitions to compare, by name or P_Key and with commas between. Without it, all but the default one.
    names: Option<String>,
}

/// Read from the devices whether members of different partitions can talk.
#[utoipa::path(get, path = "/partitions/isolation", tag = "partitions", params(IsolationQuery),
    responses((status = 200, body = Isolation, description = "The verdict is `isolated`.")))]
pub async fn isolation(api: Api, Params(query): Params<IsolationQuery>) -> Reply {
    api.relay(Request::Isolation { names: comma_list(query.names.as_deref()) }).await
}

/// Plan the routes, and say what would change and how good they would be. It changes nothing.
#[utoipa::path(get, path = "/plan", tag = "fabric",
    params(
        ("without" = Option<Vec<String>>, Query,
            description = "Plan as if this node, or the cable in this `NODE/PORT`, were gone. Repeat it for several."),
        ("engines" = Option<String>, Query,
            description = "Route from scratch with this engine or list of them, such as `ftree,updn`."),
    ),
    responses((status = 200, body = Plan, description = "The plan.")))]
pub async fn plan(api: Api, Params(pairs): Params<Vec<(String, String)>>) -> Reply {
    let mut without = Vec::new();
    let mut engines = None;
    // A name may hold a comma, so this parameter is repeated, which a struct of parameters cannot take.
    for (name, value) in pairs {
        match name.as_str() {
            "without" => without.push(value),
            "engines" if engines.is_none() => engines = Some(value),
            _ => return Err(bad_input(format!("in the query, `{name}` is neither `without` nor the one `engines`"))),
        }
    }
    api.relay(Request::Plan { without, engines }).await
}
