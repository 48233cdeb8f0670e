//! The jobs that actions have started. A manager keeps its own, in memory.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::extract::Path;
use axum::response::Response;
use axum::{Extension, Json};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sm_api::{Refusal, RefusalKind, Request, Serviced};

use super::input::{Fields, quoted};
use super::ufm_time;
use super::unhealthy::refuse_if_watching;
use crate::Client;
use crate::error::Error;

const MOST_KEPT: usize = 1000;
const MOST_RUNNING: usize = 64;
const LONGEST_TEXT: usize = 400;

/// What a job is to do to one port or switch. It is reported as a sub-job.
pub struct Task {
    pub object: String,
    pub request: Request,
}

/// The latest jobs, oldest first. Clones share them.
#[derive(Clone, Default)]
pub struct Jobs(Arc<Mutex<VecDeque<Job>>>);

struct Job {
    id: i64,
    operation: String,
    description: String,
    created_by: String,
    created: Timestamp,
    updated: Timestamp,
    sub_jobs: Vec<SubJob>,
}

struct SubJob {
    object: String,
    /// The manager's words, once it has answered.
    outcome: Option<Result<String, String>>,
}

fn cut_short(text: &str) -> String {
    text.chars().take(LONGEST_TEXT).collect()
}

impl Job {
    fn is_running(&self) -> bool {
        self.sub_jobs.iter().any(|sub_job| sub_job.outcome.is_none())
    }

    /// Describes the whole job if it is given all the sub-jobs, and otherwise the one that it is given.
    fn describe(&self, id: String, sub_jobs: &[SubJob]) -> Value {
        let outcomes: Vec<_> = sub_jobs.iter().filter_map(|sub_job| sub_job.outcome.as_ref()).collect();
        let status = if outcomes.len() < sub_jobs.len() {
            "Running"
        } else if outcomes.iter().any(|outcome| outcome.is_err()) {
            "Completed With Errors"
        } else {
            "Completed"
        };
        let words: Vec<&str> = outcomes.iter().map(|(Ok(words) | Err(words))| words.as_str()).collect();
        json!({
            "ID": id,
            "Status": status,
            "Progress": 100 * outcomes.len() / sub_jobs.len().max(1),
            "Summary": words.join("\n"),
            "Description": self.description,
            "Created": ufm_time(&self.created.to_string()),
            "LastUpdated": ufm_time(&self.updated.to_string()),
            "CreatedBy": self.created_by,
            "Operation": self.operation,
            "RelatedObjects": sub_jobs.iter().map(|sub_job| &sub_job.object).collect::<Vec<_>>(),
        })
    }

    fn describe_whole(&self) -> Value {
        self.describe(self.id.to_string(), &self.sub_jobs)
    }

    fn describe_sub_jobs(&self) -> impl Iterator<Item = Value> {
        self.sub_jobs
            .chunks(1)
            .zip(1..)
            .map(|(sub_job, number)| self.describe(format!("{}.{number}", self.id), sub_job))
    }
}

impl Jobs {
    /// Gives the job's id, and works through its tasks in the background.
    pub fn start(&self, client: Client, operation: &str, description: &str, tasks: Vec<Task>) -> Result<i64, Error> {
        let mut jobs = self.0.lock();
        if jobs.iter().filter(|job| job.is_running()).count() >= MOST_RUNNING {
            let message = format!("{MOST_RUNNING} jobs are running, so nothing was done. Try again");
            return Err(Refusal::new(RefusalKind::Busy, message).into());
        }
        if jobs.len() >= MOST_KEPT
            && let Some(oldest) = jobs.iter().position(|job| !job.is_running())
        {
            jobs.remove(oldest);
        }
        // Ids start from the time, so that one from before a restart does not name another job.
        let now = Timestamp::now();
        let id = jobs.back().map_or(0, |last| last.id + 1).max(now.as_second());
        jobs.push_back(Job {
            id,
            operation: operation.into(),
            description: cut_short(description),
            created_by: client.holder().name.clone(),
            created: now,
            updated: now,
            sub_jobs: tasks.iter().map(|task| SubJob { object: task.object.clone(), outcome: None }).collect(),
        });
        tokio::spawn(self.clone().run(client, id, tasks));
        Ok(id)
    }

    async fn run(self, client: Client, id: i64, tasks: Vec<Task>) {
        for (position, task) in tasks.into_iter().enumerate() {
            // The reply to a command on a port reads as a `Serviced` too.
            let reply = client.ask::<Serviced>(task.request).await;
            let outcome = match reply.and_then(|reply| refuse_if_watching(&reply).map(|()| reply)) {
                Ok(reply) => Ok(cut_short(&reply.message)),
                Err(error) => Err(cut_short(&error.refusal.message)),
            };
            if let Some(job) = self.0.lock().iter_mut().find(|job| job.id == id) {
                job.sub_jobs[position].outcome = Some(outcome);
                job.updated = Timestamp::now();
            }
        }
    }

    fn with<T>(&self, id: &str, read: impl FnOnce(&Job) -> Option<T>) -> Result<T, Error> {
        let parent = id.split('.').next().and_then(|number| number.parse().ok());
        let found = self.0.lock().iter().find(|job| Some(job.id) == parent).and_then(read);
        found.ok_or_else(|| Error::not_found(format!("this manager has no job {}", quoted(id))))
    }
}

pub async fn list(_: Client, Extension(jobs): Extension<Jobs>, query: Fields) -> Result<Response, Error> {
    let rows: Vec<Value> = match query.text("parent_id")? {
        Some(id) => jobs.with(id, |job| Some(job.describe_sub_jobs().collect()))?,
        None => jobs.0.lock().iter().map(Job::describe_whole).collect(),
    };
    query.page(&rows, rows.len())
}

pub async fn one(_: Client, Extension(jobs): Extension<Jobs>, Path(id): Path<String>) -> Result<Json<Value>, Error> {
    jobs.with(&id, |job| std::iter::once(job.describe_whole()).chain(job.describe_sub_jobs()).find(|it| it["ID"] == id))
        .map(Json)
}
