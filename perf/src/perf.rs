//! The arguments of `rsmctl perf`, with perftest's names.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use mad_wire::{Mtu, PKey};

use crate::error::{Error, Result};
use crate::measure::client::{self, Style};
use crate::measure::serve::{Server, listen};
use crate::measure::{Allowance, Length, Selection, Spec, Test};
use crate::output::remark;
use crate::{Context, check, fleet};

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    check: check::Args,
}

#[derive(clap::Subcommand, Debug)]
enum Command {
    /// Be the server for the tests below, one client at a time
    Serve(Serve),
    /// The bandwidth of RDMA writes
    WriteBw(Client),
    /// The bandwidth of RDMA reads
    ReadBw(Client),
    /// The bandwidth of sends
    SendBw(Client),
    /// The rate of atomic additions
    AtomicBw(Client),
    /// The latency of RDMA writes
    WriteLat(Client),
    /// The latency of RDMA reads
    ReadLat(Client),
    /// The latency of sends
    SendLat(Client),
    /// The latency of atomic additions
    AtomicLat(Client),
    /// Whether a host can be reached over RDMA
    Ping(Client),
    /// Take orders from `rsmctl perf --hosts`, on standard input
    #[command(hide = true)]
    Agent,
}

/// What each end chooses for itself.
#[derive(clap::Args, Debug)]
struct Local {
    /// The adapter, such as mlx5_0 or mlx5_0:1 [default: the one that suits the peer]
    #[arg(short = 'd', long, value_name = "DEVICE")]
    ib_dev: Option<String>,
    /// The adapter's port
    #[arg(short = 'i', long, value_name = "PORT")]
    ib_port: Option<u8>,
    /// The GID [default: by address and RoCE version]
    #[arg(short = 'x', long, value_name = "INDEX")]
    gid_index: Option<u8>,
    /// The largest MTU to use [default: the lower of the two ports']
    #[arg(short, long, value_name = "BYTES", value_parser = mtu)]
    mtu: Option<Mtu>,
    /// The server's TCP port
    #[arg(short, long, default_value_t = 18515)]
    port: u16,
    /// The transport. Accepted for perftest's sake: only RC is supported
    #[arg(short, long, value_parser = ["RC"], ignore_case = true)]
    connection: Option<String>,
    /// Accepted and not needed: times come from the monotonic clock
    #[arg(short = 'F', long = "CPU-freq")]
    cpu_freq: bool,
}

/// What the client chooses for both ends.
#[derive(clap::Args, Debug, Default, PartialEq)]
#[command(next_help_heading = "The run, which the client chooses")]
struct Run {
    /// The size of a message, such as 4096 or 1M [default: 64K for bandwidth, 2 for latency]
    #[arg(short, long, value_parser = size)]
    size: Option<u64>,
    /// Every size from 2 bytes to 8 MiB
    #[arg(short, long, conflicts_with = "size")]
    all: bool,
    /// Messages on each queue pair [default: 5000 for write-bw, 10 for ping, else 1000]
    #[arg(short = 'n', long)]
    iters: Option<u32>,
    /// Run each size for this long
    #[arg(short = 'D', long, value_name = "SECONDS", conflicts_with = "iters")]
    duration: Option<u32>,
    /// Queue pairs [default: 1]
    #[arg(short, long, value_name = "COUNT")]
    qp: Option<u32>,
    /// Messages under way on each queue pair [default: 128]
    #[arg(short, long, value_name = "COUNT")]
    tx_depth: Option<u32>,
    /// Send both ways at once, and add the two
    #[arg(short, long)]
    bidirectional: bool,
    /// Connect the queue pairs with rdma_cm
    #[arg(short = 'R', long = "rdma_cm")]
    rdma_cm: bool,
    /// The service level
    #[arg(short = 'S', long)]
    sl: Option<u8>,
    /// The traffic class: the DSCP times four, plus the ECN bits
    #[arg(short = 'T', long, alias = "tclass", value_name = "CLASS")]
    tos: Option<u8>,
    /// The partition, by its P_Key's value, such as 0x8001
    #[arg(long)]
    pkey: Option<PKey>,
    /// Show Gb/s in place of MiB/s
    #[arg(long = "report_gbits")]
    report_gbits: bool,
}

#[derive(clap::Args, Debug)]
struct Client {
    /// Where `rsmctl perf serve` runs
    host: String,
    #[command(flatten)]
    local: Local,
    #[command(flatten)]
    run: Run,
}

#[derive(clap::Args, Debug)]
struct Serve {
    /// Listen on this address only [default: all]
    #[arg(long, value_name = "ADDRESS")]
    bind: Option<IpAddr>,
    /// The most memory that a run may take
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = size)]
    max_memory: u64,
    /// The longest that a run may take
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    max_time: u32,
    #[command(flatten)]
    local: Local,
    #[command(flatten)]
    run: Run,
}

fn size(text: &str) -> std::result::Result<u64, &'static str> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale = match unit.to_ascii_uppercase().as_str() {
        "" | "B" => Some(1),
        "K" | "KB" | "KIB" => Some(1 << 10),
        "M" | "MB" | "MIB" => Some(1 << 20),
        "G" | "GB" | "GIB" => Some(1 << 30),
        _ => None,
    };
    let bytes = digits.parse::<u64>().ok().zip(scale).and_then(|(number, scale)| number.checked_mul(scale));
    bytes.ok_or("write a whole number of bytes, or of K, M or G")
}

fn mtu(text: &str) -> std::result::Result<Mtu, &'static str> {
    size(text)
        .ok()
        .and_then(|bytes| Mtu::from_bytes(bytes.try_into().ok()?))
        .ok_or("write 256, 512, 1024, 2048 or 4096")
}

impl Local {
    fn selection(&self) -> Selection {
        Selection { device: self.ib_dev.clone(), port: self.ib_port, gid_index: self.gid_index, mtu: None }
    }
}

impl Client {
    fn spec(&self, test: Test) -> Spec {
        let run = &self.run;
        let plain = Spec::new(test);
        let sizes = match run.size {
            _ if run.all => (1..=23).map(|power| 1 << power).collect(),
            Some(size) => vec![size.try_into().unwrap_or(u32::MAX)],
            None => plain.sizes,
        };
        Spec {
            test,
            sizes,
            length: run.duration.map(Length::Seconds).or(run.iters.map(Length::Iterations)).unwrap_or(plain.length),
            queues: run.qp.unwrap_or(plain.queues),
            depth: run.tx_depth.unwrap_or(plain.depth),
            bidirectional: run.bidirectional,
            rdma_cm: run.rdma_cm,
            mtu: self.local.mtu,
            sl: run.sl,
            traffic_class: run.tos,
            pkey: run.pkey,
        }
    }
}

impl Serve {
    fn run(&self, json: bool) -> Result<bool> {
        let selection = Selection { mtu: self.local.mtu, ..self.local.selection() };
        let ports: Vec<_> = selection.offers(None)?.iter().map(|offer| offer.port.name()).collect();
        let listener = listen(self.bind, self.local.port)?;
        if self.run != Run::default() {
            remark(
                "note: each client chooses its own run, so of perftest's options only -d, -i, -x, -m and -p count here",
            );
        }
        let address = listener.local_addr().map_or_else(|error| error.to_string(), |address| address.to_string());
        remark(&format!("Serving {} to anyone who can reach TCP {address}. Stop with Ctrl-C", ports.join(", ")));
        let allowance = Allowance { memory: self.max_memory, time: Duration::from_secs(self.max_time.into()) };
        Server::new(selection, allowance, json).run(&listener)
    }
}

impl Args {
    /// Refuses the check's options together with a test's name. clap could refuse them too, but would then also refuse
    /// the global options in that place.
    fn check_order(&self) -> Result<()> {
        if self.command.is_some() && !self.check.are_defaults() {
            return Err(Error::Usage(
                "put a test's options after its name. Those before it are only for `rsmctl perf` with no test".into(),
            ));
        }
        Ok(())
    }
}

/// Runs the check, the server or one test. Gives `false` if the check found a fault.
pub fn run(args: &Args, context: &Context) -> Result<bool> {
    args.check_order()?;
    let (test, client) = match &args.command {
        None => return check::run(&args.check, context),
        Some(Command::Serve(serve)) => return serve.run(context.json),
        Some(Command::Agent) => return fleet::agent::serve(io::stdin(), io::stdout()).map(|()| true),
        Some(Command::WriteBw(client)) => (Test::WriteBw, client),
        Some(Command::ReadBw(client)) => (Test::ReadBw, client),
        Some(Command::SendBw(client)) => (Test::SendBw, client),
        Some(Command::AtomicBw(client)) => (Test::AtomicBw, client),
        Some(Command::WriteLat(client)) => (Test::WriteLat, client),
        Some(Command::ReadLat(client)) => (Test::ReadLat, client),
        Some(Command::SendLat(client)) => (Test::SendLat, client),
        Some(Command::AtomicLat(client)) => (Test::AtomicLat, client),
        Some(Command::Ping(client)) => (Test::Ping, client),
    };
    let style = Style { json: context.json, gbits: client.run.report_gbits };
    client::run(&client.host, client.local.port, &client.spec(test), &client.local.selection(), style).map(|()| true)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[arg(long, global = true)]
        json: bool,
        #[command(subcommand)]
        command: crate::Command,
    }

    fn parse(line: &str) -> Option<Args> {
        match Line::try_parse_from(format!("rsmctl perf {line}").split_whitespace()).ok()?.command {
            crate::Command::Perf(args) => Some(*args),
            _ => None,
        }
    }

    fn spec(options: &str) -> Option<Spec> {
        let Command::WriteBw(client) = parse(&format!("write-bw n1 {options}"))?.command? else { return None };
        Some(client.spec(Test::WriteBw)).filter(|spec| spec.validate().is_ok())
    }

    #[test]
    fn perftests_options_keep_their_letters_and_long_names() {
        let short = "-d mlx5_0 -i 1 -x 3 -s 1M -n 7 -q 4 -t 64 -b -m 4092 -R -S 2 -p 9 -F -c RC -T 106 --pkey 0x8001";
        let long = "--ib-dev=mlx5_0 --ib-port=1 --gid-index=3 --size=1048576 --iters=7 --qp=4 --tx-depth=64 \
                    --bidirectional --mtu=4096 --rdma_cm --sl=2 --port=9 --CPU-freq --connection=rc --tclass=106 \
                    --pkey=32769 --report_gbits";
        let expected = Spec {
            test: Test::WriteBw,
            sizes: vec![1 << 20],
            length: Length::Iterations(7),
            queues: 4,
            depth: 64,
            bidirectional: true,
            rdma_cm: true,
            mtu: Some(Mtu::B4096),
            sl: Some(2),
            traffic_class: Some(106),
            pkey: Some(PKey(0x8001)),
        };
        assert_eq!([spec(short), spec(long)], [Some(expected.clone()), Some(expected)]);
        assert!(parse(&format!("serve {short}")).is_some());
        assert_eq!(spec("-a -D 2").map(|spec| (spec.largest(), spec.length)), Some((8 << 20, Length::Seconds(2))));
    }

    #[test]
    fn impossible_runs_are_wrong_usage() {
        for options in
            ["-s 0", "-s 5G", "-s 1.5M", "-n 0", "-q 0", "-t 0", "-m 9000", "-c UD", "-S 16", "--pkey 0", "-a -s 2"]
        {
            assert_eq!(spec(options), None, "{options}");
        }
    }

    #[test]
    fn json_may_stand_before_the_test_and_other_options_are_not_lost_there() {
        assert!(matches!(parse("-d mlx5_1 serve").unwrap().check_order(), Err(Error::Usage(_))));
        assert!(parse("--json write-bw n1").unwrap().check.are_defaults());
    }
}
