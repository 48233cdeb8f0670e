//! What the tests share: a temporary folder, a simulation that runs in it, and the outcome of a command.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const RSM: &str = env!("CARGO_BIN_EXE_rsm");
pub const RSMCTL: &str = env!("CARGO_BIN_EXE_rsmctl");

/// The outcome of one command. Its assertions return it, so that they can be chained.
#[derive(Debug)]
pub struct Run {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Run {
        let output = command.output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Run { status: output.status.code().unwrap(), out, err }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Run {
        assert_eq!(self.status, status, "{}{}", self.out, self.err);
        self
    }

    /// Asserts that the text is on standard output or standard error.
    #[track_caller]
    pub fn says(self, text: &str) -> Run {
        assert!(self.out.contains(text) || self.err.contains(text), "no `{text}` in:\n{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// A temporary folder in which commands run, with its own control socket and at most one `rsm --simulate`. Dropping it
/// ends the simulation and removes the folder.
pub struct Sandbox {
    folder: TempDir,
    daemon: Option<Child>,
}

/// Polls until `done` holds. The time limit is generous, since it is only there to end a test that hangs.
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !done() {
        assert!(began.elapsed() < Duration::from_secs(60), "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Splits a command line as a shell would.
#[track_caller]
pub fn words(line: &str) -> Vec<String> {
    shlex::split(line).unwrap_or_else(|| panic!("a quote is left open in `{line}`"))
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list"))
}

impl Sandbox {
    pub fn new() -> Sandbox {
        Sandbox { folder: tempfile::tempdir().unwrap(), daemon: None }
    }

    /// `arguments` follow `rsm --simulate`.
    pub fn simulating(arguments: &str) -> Sandbox {
        Sandbox::new().simulate(arguments)
    }

    pub fn simulate(mut self, arguments: &str) -> Sandbox {
        let log = File::create(self.path("log")).unwrap();
        let mut rsm = self.program(RSM);
        rsm.arg("--simulate").args(words(arguments)).stdout(log.try_clone().unwrap()).stderr(log);
        let mut daemon = rsm.spawn().unwrap();
        wait_until("the first sweep", || {
            assert!(daemon.try_wait().unwrap().is_none(), "rsm ended: {}", self.read("log"));
            self.run("status --json").json()["last_sweep"].is_object()
        });
        self.daemon = Some(daemon);
        self
    }

    pub fn with(self, name: &str, text: &str) -> Sandbox {
        self.write(name, text);
        self
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Prepares a command that runs in the folder. It names the socket, so that no test can reach another daemon.
    pub fn program(&self, program: impl Into<PathBuf>) -> Command {
        let mut command = Command::new(program.into());
        command.current_dir(self.folder.path()).env("RSM_SOCKET", self.path("socket")).stdin(Stdio::null());
        command
    }

    /// Runs `rsmctl` with these arguments, which are split as a shell would split them.
    pub fn run(&self, arguments: &str) -> Run {
        Run::of(self.program(RSMCTL).args(words(arguments)))
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --json")).exits(0).json()
    }

    /// The keys in use, read from the port.
    #[track_caller]
    pub fn pkeys(&self, port: &str) -> Vec<String> {
        let table = self.json(&format!("smquery pkeys {port}"));
        items(&table["pkeys"]).iter().map(|entry| entry["pkey"].as_str().unwrap().into()).collect()
    }

    /// Ends the simulation with SIGKILL, as a crash would.
    pub fn kill(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            let _ = daemon.kill().and_then(|()| daemon.wait());
        }
    }

    pub fn daemon_id(&self) -> u32 {
        self.daemon.as_ref().unwrap().id()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.kill();
    }
}
