//! The agents of a check, and runs between them. Their messages pass through here, so the hosts need no IP
//! connection to each other.

pub mod agent;
mod launch;
mod placement;

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use sm_api::EndCounters;

use self::agent::{Job, Order, Reply, TOLERANCE};
pub use self::launch::{Hosts, names};
use crate::error::{Error, Result};
use crate::host_info::{HostInfo, HostInfos, own_name};
use crate::link::{self, Inbox, Outbox};
use crate::measure::{Measurement, Selection, Spec};
use crate::progress::Progress;

const LOGINS_AT_ONCE: usize = 32;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

/// Where an agent's replies go, by job; or why there will be no more.
type Jobs = Arc<Mutex<Result<HashMap<Job, Sender<Reply>>>>>;

/// The connection to the agent on one host.
struct Agent {
    outbox: Outbox<Order>,
    jobs: Jobs,
}

/// The agents on all hosts of a check. [`Fleet::start`] logs in to each, and then [`Fleet::measure`] runs a test
/// between any two. Several threads may measure at once. Dropping it ends every agent.
#[derive(Default)]
pub struct Fleet {
    agents: HashMap<String, Agent>,
    launchers: Vec<Child>,
    next_job: AtomicU64,
}

impl Agent {
    /// Stops passing on the replies for a job.
    fn forget(&self, job: Job) {
        if let Ok(jobs) = &mut *self.jobs.lock() {
            jobs.remove(&job);
        }
    }

    fn connect(reader: impl Read + Send + 'static, writer: impl Write + Send + 'static) -> Result<(Agent, HostInfo)> {
        let (inbox, outbox, _) = link::open(reader, writer, TOLERANCE)?;
        let Some(Reply::HostInfo(info)) = inbox.receive(LOGIN_TIMEOUT)? else {
            return Err(Error::Unreachable(format!(
                "rsmctl did not start in {} s: the login is slow, or the host is busy",
                LOGIN_TIMEOUT.as_secs()
            )));
        };
        let info = info?;
        let jobs = Arc::new(Mutex::new(Ok(HashMap::new())));
        let shared = jobs.clone();
        link::spawn(move || dispatch(&inbox, &shared))?;
        Ok((Agent { outbox, jobs }, info))
    }

    fn launch(mut command: Command, launchers: &Mutex<Vec<Child>>) -> Result<(Agent, HostInfo)> {
        let program = command.get_program().display().to_string();
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child =
            started.map_err(|e| Error::Unreachable(format!("cannot run {program}: {e}; see --launcher")))?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        launchers.lock().push(child);
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else { unreachable!("all three are piped") };
        let error_line = link::spawn(move || last_line(stderr))?;
        Agent::connect(stdout, stdin).map_err(|error| match join_soon(error_line) {
            Some(line) if error.to_string().contains("without a greeting") => Error::Unreachable(line),
            _ => error,
        })
    }
}

/// Reads a launcher's standard error to its end, and gives the line most likely to say why it failed.
fn last_line(stream: impl Read) -> Option<String> {
    let mut stream = BufReader::new(stream);
    let lines = stream.by_ref().take(1 << 16).lines().map_while(io::Result::ok);
    let lines: Vec<_> = lines.filter(|line| !line.trim().is_empty()).collect();
    let _ = io::copy(&mut stream, &mut io::sink());
    // An rsmctl that does not know the command gives the reason first and its usage after.
    lines.iter().find(|line| line.starts_with("error")).or(lines.last()).map(|line| format!("{:.300}", line.trim()))
}

/// Polls `done` for at most `time`, and says whether it came true.
fn wait_until(time: Duration, mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() > time {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
    true
}

fn join_soon(thread: JoinHandle<Option<String>>) -> Option<String> {
    if wait_until(EXIT_TIMEOUT, || thread.is_finished()) { thread.join().ok()? } else { None }
}

/// Passes each of an agent's replies to the run that waits for it. When the connection fails, it ends all those runs.
fn dispatch(inbox: &Inbox<Reply>, jobs: &Jobs) {
    let error = loop {
        match inbox.receive(Duration::from_secs(1)) {
            Ok(Some(reply @ (Reply::Forward(job, _) | Reply::Ended(job, _) | Reply::Counted(job, _)))) => {
                if let Ok(jobs) = &*jobs.lock()
                    && let Some(run) = jobs.get(&job)
                {
                    let _ = run.send(reply);
                }
            }
            Ok(_) => {}
            Err(error) => break error,
        }
    };
    for (job, run) in std::mem::replace(&mut *jobs.lock(), Err(error.clone())).into_iter().flatten() {
        let _ = run.send(Reply::Ended(job, Err(error.clone())));
    }
}

impl Fleet {
    /// This host alone, with its agent in a thread.
    pub fn local() -> Result<(Fleet, HostInfos)> {
        let pipe = || io::pipe().map_err(|error| Error::Failed(format!("cannot make a pipe: {error}")));
        let (order_reader, order_writer) = pipe()?;
        let (reply_reader, reply_writer) = pipe()?;
        link::spawn(move || agent::serve(order_reader, reply_writer))?;
        let (agent, info) = Agent::connect(reply_reader, order_writer)?;
        let mut fleet = Fleet::default();
        fleet.agents.insert(own_name(), agent);
        Ok((fleet, vec![(own_name(), Ok(info))]))
    }

    pub fn start(
        hosts: &[String],
        command: impl Fn(&str) -> Command + Sync,
        progress: &Progress,
    ) -> (Fleet, HostInfos) {
        // Each host takes three descriptors.
        let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
        progress.stage("Starting rsmctl on the hosts", hosts.len());
        let next = AtomicUsize::new(0);
        let launchers = Mutex::default();
        let launched = Mutex::new(HashMap::new());
        thread::scope(|scope| {
            for _ in 0..LOGINS_AT_ONCE.min(hosts.len()) {
                scope.spawn(|| {
                    while let Some(host) = hosts.get(next.fetch_add(1, Ordering::Relaxed)) {
                        let result = Agent::launch(command(host), &launchers);
                        launched.lock().insert(host, result);
                        progress.advance(1);
                    }
                });
            }
        });
        let mut fleet = Fleet::default();
        let mut launched = launched.into_inner();
        fleet.launchers = launchers.into_inner();
        let mut host_infos = Vec::new();
        for host in hosts {
            match launched.remove(host) {
                Some(Ok((agent, info))) => {
                    fleet.agents.insert(host.clone(), agent);
                    host_infos.push((host.clone(), Ok(info)));
                }
                Some(Err(error)) => host_infos.push((host.clone(), Err(error))),
                None => {}
            }
        }
        (fleet, host_infos)
    }

    /// Has a host read the counters of one of its Ethernet ports.
    pub fn count(&self, host: &str, port: String) -> Result<EndCounters> {
        let agent = &self.agents[host];
        let job = self.next_job.fetch_add(1, Ordering::Relaxed);
        let (sender, replies) = mpsc::channel();
        agent.jobs.lock().as_mut().map_err(|error| error.clone())?.insert(job, sender);
        let _ = agent.outbox.send(Order::Count(job, port));
        let reply = replies.recv_timeout(LOGIN_TIMEOUT);
        agent.forget(job);
        match reply {
            Ok(Reply::Counted(_, counters)) => counters,
            _ => Err(Error::Unreachable(format!("{host} did not give its counters"))),
        }
    }

    /// Runs `spec` from the first of two ports, each a host with a selection, to the second.
    pub fn measure(&self, ends: [(&str, Selection); 2], spec: &Spec) -> Result<Measurement> {
        let first = self.next_job.fetch_add(2, Ordering::Relaxed);
        let agents = ends.each_ref().map(|end| &self.agents[end.0]);
        let jobs = [first, first + 1];
        let (run, replies) = mpsc::channel();
        let relay_messages = || {
            for side in 0..2 {
                let mut waiting = agents[side].jobs.lock();
                waiting.as_mut().map_err(|error| error.clone().at(ends[side].0))?.insert(jobs[side], run.clone());
            }
            // The server first, so that its job exists when the client's request comes.
            for side in [1, 0] {
                let selection = ends[side].1.clone();
                let peer = ends[1 - side].0.to_owned();
                let spec = (side == 0).then(|| spec.clone());
                let _ = agents[side].outbox.send(Order::Start { job: jobs[side], selection, peer, spec });
            }
            let mut measurement = None;
            let mut ended = 0;
            while ended < 2 {
                match replies.recv() {
                    Ok(Reply::Forward(job, message)) => {
                        let other = usize::from(job == first);
                        let _ = agents[other].outbox.send(Order::Deliver(jobs[other], message));
                    }
                    Ok(Reply::Ended(job, result)) => {
                        measurement =
                            result.map_err(|error| error.at(ends[usize::from(job != first)].0))?.or(measurement);
                        ended += 1;
                    }
                    _ => break,
                }
            }
            measurement.map(|boxed| *boxed).ok_or_else(|| Error::Failed("the run ended without a result".into()))
        };
        let result = relay_messages();
        for (agent, job) in agents.into_iter().zip(jobs) {
            agent.forget(job);
            let _ = agent.outbox.send(Order::Abandon(job));
        }
        result
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.agents.clear();
        // srun cancels its step on SIGTERM, and cannot on SIGKILL.
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            wait_until(EXIT_TIMEOUT, || {
                self.launchers.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
                self.launchers.is_empty()
            });
            for child in &self.launchers {
                let _ = kill(Pid::from_raw(child.id() as i32), signal);
            }
        }
        for child in &mut self.launchers {
            let _ = child.wait();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::Test;

    /// Each host is a shell script that stands for ssh and what it starts.
    fn fleet(scripts: &[&str]) -> (Fleet, HostInfos) {
        let hosts: Vec<_> = (0..scripts.len()).map(|index| index.to_string()).collect();
        let command = |host: &str| {
            let mut shell = Command::new("sh");
            shell.args(["-c", scripts[host.parse::<usize>().unwrap()]]);
            shell
        };
        Fleet::start(&hosts, command, &Progress::hidden())
    }

    const ARRIVES: &str =
        r#"echo Welcome; echo rsm-perf protocol 1; echo '{"survey":{"Ok":{"kernel":"6.1","ports":[]}}}'"#;

    #[test]
    fn a_host_that_does_not_start_gives_its_own_reason() {
        let refused = "echo 'Permission denied (publickey).' >&2; exit 255";
        let (_, host_infos) = fleet(&[refused, "echo rsm-perf protocol 9", ARRIVES]);
        assert_eq!(host_infos[0].1.as_ref().unwrap_err().to_string(), "Permission denied (publickey).");
        assert!(host_infos[1].1.as_ref().unwrap_err().to_string().contains("version 9"));
        assert_eq!(host_infos[2].1.as_ref().unwrap().kernel.as_deref(), Some("6.1"));
    }

    #[test]
    fn a_host_that_dies_in_a_run_is_named_and_nothing_is_left_running() {
        let (fleet, _) = fleet(&[&format!("{ARRIVES}; cat > /dev/null"), &format!("{ARRIVES}; grep -q start")]);
        let ends = ["0", "1"].map(|host| (host, Selection::default()));
        for _ in 0..2 {
            let error = fleet.measure(ends.clone(), &Spec::new(Test::Ping)).unwrap_err();
            assert!(error.to_string().starts_with("1: the connection was closed"), "{error}");
        }
        let processes: Vec<_> = fleet.launchers.iter().map(|child| Pid::from_raw(child.id() as i32)).collect();
        drop(fleet);
        assert!(processes.into_iter().all(|process| kill(process, None).is_err()));
    }
}
