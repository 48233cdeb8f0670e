//! The names that scripts rely on, against the list of those that are released.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::sandbox::{RSM, Run, Sandbox, wait_until};

const LIST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/surface.txt");

/// The names under each heading of the list.
#[derive(Default)]
struct Surface(BTreeMap<String, BTreeSet<String>>);

impl Surface {
    fn add(&mut self, heading: &str, names: impl IntoIterator<Item = impl Into<String>>) {
        self.0.entry(heading.into()).or_default().extend(names.into_iter().map(Into::into));
    }

    fn parse(text: &str) -> Surface {
        let mut surface = Surface::default();
        let mut heading = "";
        for line in text.lines().filter(|line| !line.starts_with('#') && !line.is_empty()) {
            match line.strip_suffix(':') {
                Some(next) => heading = next,
                None => surface.add(heading, line.split_whitespace()),
            }
        }
        surface
    }

    fn render(&self) -> String {
        let mut lines = Vec::new();
        for (heading, names) in self.0.iter().filter(|(_, names)| !names.is_empty()) {
            lines.extend([String::new(), format!("{heading}:"), " ".into()]);
            for name in names {
                match lines.last_mut().filter(|line| line.len() + name.len() < 120) {
                    Some(line) => *line += &format!(" {name}"),
                    None => lines.push(format!("  {name}")),
                }
            }
        }
        lines.join("\n") + "\n"
    }

    fn missing_from(&self, other: &Surface) -> Vec<String> {
        let names = self.0.iter().flat_map(|(heading, names)| names.iter().map(move |name| (heading, name)));
        let only = names.filter(|(heading, name)| !other.0.get(*heading).is_some_and(|names| names.contains(*name)));
        only.map(|(heading, name)| format!("{heading}: {name}")).collect()
    }
}

fn add_flags(surface: &mut Surface, path: &str, command: &clap::Command) {
    let heading = format!("arguments of {path}");
    for argument in command.get_arguments().filter(|argument| argument.get_long() != Some("write-manuals")) {
        let longs = argument.get_long().into_iter().chain(argument.get_all_aliases().unwrap_or_default());
        let short = argument.get_short().map(|short| format!("-{short}"));
        let env = argument.get_env().map(|name| format!("${}", name.display()));
        surface.add(&heading, longs.map(|long| format!("--{long}")).chain(short).chain(env));
        if let Some(long) = argument.get_long()
            && argument.get_action().takes_values()
        {
            let values = argument.get_possible_values();
            surface.add(&heading, values.iter().map(|value| format!("--{long}={}", value.get_name())));
        }
    }
    for next in command.get_subcommands().filter(|next| !next.is_hide_set()) {
        surface.add(&heading, [next.get_name()]);
        add_flags(surface, &format!("{path} {}", next.get_name()), next);
    }
}

/// As `hops.ports.guid`. The keys of some objects are data, such as the names of counters.
fn fields(prefix: &str, value: &Value) -> Vec<String> {
    let field = |(name, value): (&String, &Value)| {
        let is_data = ["errors", "recent_errors", "held", "dscp_to_priority"].contains(&name.as_str())
            && !value.is_array()
            || name == "fields" && prefix.ends_with("events.");
        let inner = if is_data { Vec::new() } else { fields(&format!("{prefix}{name}."), value) };
        if inner.is_empty() { vec![format!("{prefix}{name}")] } else { inner }
    };
    match value {
        Value::Object(object) => object.iter().flat_map(field).collect(),
        Value::Array(items) => items.iter().flat_map(|item| fields(prefix, item)).collect(),
        _ => Vec::new(),
    }
}

/// A RoCE port with a PCIe link.
fn write_sysfs(sandbox: &Sandbox) {
    let gid = "0000:0000:0000:0000:0000:ffff:c000:0201";
    let port = [("link_layer", "Ethernet"), ("state", "4: ACTIVE"), ("rate", "100 Gb/sec (4X EDR)"), ("gids/0", gid)];
    let port = port.into_iter().chain([("gid_attrs/types/0", "RoCE v2"), ("gid_attrs/ndevs/0", "eth0")]);
    let pcie = [("current_link_speed", "8.0 GT/s"), ("current_link_width", "8")];
    let pcie = pcie.into_iter().chain([("max_link_speed", "16.0 GT/s"), ("max_link_width", "16")]);
    let port = port.map(|(file, text)| (format!("infiniband/mlx5_0/ports/1/{file}"), text));
    let pcie = pcie.map(|(file, text)| (format!("infiniband/mlx5_0/device/{file}"), text));
    for (file, text) in port.chain(pcie).chain([("net/eth0/mtu".into(), "1500")]) {
        let path = sandbox.path("sys/class").join(file);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
}

/// Each command with its arguments, in an order that leaves few of their lists empty.
const COMMANDS: &[(&str, &str)] = &[
    ("sim", "errors node00001 --rate 100"),
    ("port", "disable leaf02-00/3"),
    ("port", "drain leaf01-00/3"),
    ("sweep", ""),
    ("reload", ""),
    ("token create", "ci --role viewer"),
    ("token list", ""),
    ("token revoke", "ci"),
    ("smquery state", ""),
    ("smquery nodeinfo", "node00001"),
    ("smquery portinfo", "node00001"),
    ("smquery switchinfo", "leaf00-00"),
    ("smquery pkeys", "node00001"),
    ("smquery lft", "leaf00-00"),
    ("smquery sl2vl", "leaf00-00/1"),
    ("smquery vlarb", "leaf00-00/1"),
    ("nodes", ""),
    ("links", ""),
    ("servers", ""),
    ("groups", ""),
    ("events", ""),
    ("topology", ""),
    ("dump", "dumps"),
    ("capture", "fabric.capture"),
    ("perf", "--burn-in 1m --dry-run"),
    ("path", "node00000 node00001"),
    ("plan", "--without leaf03-00"),
    ("plan", "--topology ring:5 -R minhop"),
    ("partitions", ""),
    ("partitions why", "node00000 node00001"),
    ("partitions isolation", ""),
    ("partitions check", "index0.conf"),
    ("partitions diff", "index0.conf"),
    ("counters", "node00001 --interval 0.25"),
    ("cables", "leaf00-00 --interval 0.25"),
    ("top", "--interval 0.25"),
    ("top", "--interval 0.25 --hosts node0000[0-3]"),
    ("doctor", "--interval 0.25"),
    ("doctor", "--interval 0.25 --hosts node0000[0-3]"),
    ("doctor", "--interval 0.25 --topology plan.csv"),
    ("history", "node00001"),
    ("import-opensm", "opensm.conf"),
    ("host", "--sysfs sys"),
    ("roce", "--sysfs sys"),
];

/// Reads and writes a sample of `T`, to list the fields that it has.
fn fields_of<T: Serialize + DeserializeOwned>(prefix: &str, sample: &Value) -> Vec<String> {
    fields(prefix, &json!(serde_json::from_value::<T>(sample.clone()).unwrap()))
}

/// What a small simulation with one manager and no traffic leaves empty.
fn add_rare_fields(surface: &mut Surface) {
    let port = json!({ "node": "a", "guid": "0x0000000000000001", "port": 1 });
    let with_port = |mut more: Value| {
        more.as_object_mut().unwrap().extend(port.as_object().unwrap().clone());
        more
    };
    let [lid, pkeys] = [json!(1), json!(["0xffff"])].map(|value| with_port(json!({ "before": value, "after": value })));
    let takeover = json!({ "tables_refused": null, "lids": [lid], "pkeys": [pkeys], "warnings": [] });
    surface.add("JSON of plan", fields_of::<sm_api::Takeover>("takeover.", &takeover));
    let setting = json!({ "subject": "other", "setting": "", "before": null, "after": null, "ports": [port] });
    let gap = json!({ "subjects": [], "reason": "", "ports": [port] });
    let changes = json!({ "lids": [lid], "pkeys": [pkeys], "settings": [setting], "not_compared": [gap] });
    surface.add("JSON of plan", fields_of::<sm_api::Changes>("changes.", &changes));
    surface.add("JSON of plan", fields_of::<sm_api::Drain>("drain.", &json!({ "ports": [port], "still_used": false })));
    let standby = json!({ "name": "", "port_guid": port["guid"], "has_policy": true, "reason": null });
    surface.add("JSON of partitions add, remove and apply", fields_of::<sm_api::Standby>("standbys.", &standby));
    let lag = json!({ "name": "", "port_guid": port["guid"], "reason": "" });
    for heading in ["JSON of token create", "JSON of token list", "JSON of token revoke"] {
        surface.add(heading, fields_of::<sm_api::TokenLag>("behind.", &lag));
    }
    let stray = json!({ "pkey": "0x0001", "ports": [port] });
    surface.add("JSON of partitions", fields_of::<sm_api::Stray>("strays.", &stray));
    surface.add("JSON of partitions", fields_of::<sm_api::Port>("unconfirmed.", &port));
    let member = with_port(json!({ "port_guid": port["guid"], "join_states": [] }));
    surface.add("JSON of groups", fields_of::<sm_api::GroupMember>("groups.members.", &member));
    let problem = json!({ "kind": "", "severity": "error", "message": "", "action": "", "ports": [port] });
    surface.add("JSON of status", fields_of::<sm_api::Problem>("problems.", &problem));
    let tenant = json!({ "name": "", "pkey": "0x0001", "ports_read": 0, "absent": [] });
    let pair = json!({ "tenants": ["0x0001", "0x0002"], "through": "0x0001", "ports": [port, port] });
    let unread = with_port(json!({ "reason": "" }));
    surface.add("JSON of partitions isolation", fields_of::<sm_api::Tenant>("tenants.", &tenant));
    surface.add("JSON of partitions isolation", fields_of::<sm_api::OpenPair>("open_pairs.", &pair));
    surface.add("JSON of partitions isolation", fields_of::<sm_api::Unread>("unread.", &unread));
    let missing = json!({ "rail": 0, "device": "", "port": 1, "belongs_on": port });
    surface.add("JSON of servers", fields_of::<sm_api::MissingRail>("servers.missing_rails.", &missing));
    surface.add("JSON of servers", fields_of::<sm_api::Port>("servers.ports.belongs_on.", &port));
    let crowded = json!({ "from": port, "to": port, "routes": 0, "crowding": 0 });
    for heading in ["JSON of doctor", "JSON of top"] {
        surface.add(heading, fields_of::<sm_core::health::CrowdedLink>("job.crowded.", &crowded));
    }
    let slow = json!({ "attribute": "", "outcome": "slow", "requests": 0, "nodes": 0, "example": port });
    surface.add("JSON of capture", fields_of::<sm_api::CaptureException>("exceptions.", &slow));
    surface.add("JSON of capture", fields_of::<sm_api::Port>("unreached.", &port));
    surface.add("JSON of counters", fields_of::<sm_api::Port>("silent.", &port));
    let counted = json!({ "from": "", "to": "", "errors": {} });
    let finding = json!({
        "key": "", "kind": "", "severity": "note", "message": "", "action": "", "ports": [port], "ports_omitted": 0,
        "began": "", "may_be_older": false, "may_have_lasted": false,
    });
    let cable = json!({ "vendor": "", "part": "", "serial": "" });
    let past = json!({
        "since": "", "until": "", "nodes": [], "findings": [finding], "findings_omitted": 0,
        "events": [{ "number": 0, "time": "", "severity": "note", "kind": "", "message": "", "ports": [port] }],
        "event_counts": [{ "kind": "", "severity": "note", "count": 0 }],
        "errors": [with_port(json!({ "from": "", "to": "", "errors": {}, "series": [counted] }))], "errors_omitted": 0,
        "traffic": { "from": [], "to": [], "ports": [] },
        "cables": [with_port(json!({ "cable": cable, "first_seen": "", "readings": [{ "time": "" }] }))],
        "unrecorded": [],
    });
    surface.add("JSON of history", fields_of::<sm_api::Timeline>("", &past));
}

fn add_json_fields(surface: &mut Surface, sandbox: &Sandbox) {
    add_rare_fields(surface);
    write_sysfs(sandbox);
    sandbox.write("index0.conf", "first=0x0005, indx0 : ALL_CAS=full ;\n");
    sandbox.write("plan.csv", "from,to,length\nnode00000,leaf00-00/2,3 m\n");
    sandbox.write("opensm.conf", "virt_enabled 2\n");
    let mut ask = |heading: &str, words: &str| {
        surface
            .add(&format!("JSON of {heading}"), fields("", &sandbox.run(&format!("--json {}", words.trim())).json()));
    };
    for (command, arguments) in COMMANDS {
        ask(command, &format!("{command} {arguments}"));
    }
    ask("a failure", "partitions check opensm.conf");
    ask("partitions add, remove and apply", "partitions apply index0.conf");
    ask("partitions history", "partitions history");
    wait_until("the grade", || sandbox.json("status")["routing"]["quality"].is_object());
    ask("status", "status");
    // It holds what the JSON of history does.
    let has_history = sandbox.run("--json doctor --since 1h").json()["history"].is_object();
    surface.add("JSON of doctor", has_history.then_some("history"));
    // A list or an object that was empty in one place says nothing more than its fields in another.
    for names in surface.0.iter_mut().filter(|(heading, _)| heading.starts_with("JSON")).map(|(_, names)| names) {
        let all = names.clone();
        names.retain(|name| !all.iter().any(|other| other.starts_with(&format!("{name}."))));
    }
}

fn add_metrics(surface: &mut Surface, address: &str) {
    let mut page = String::new();
    wait_until("the grade among the metrics", || {
        page.clear();
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut page)).unwrap();
        page.contains("rsm_shift_worst")
    });
    surface.add("metrics", page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()));
    let series = page.lines().filter(|line| line.starts_with("infiniband_") || line.starts_with("rsm_"));
    let labels = series.filter_map(|line| line.split_once('{')).flat_map(|(_, labels)| labels.split("\","));
    surface.add("labels of metrics", labels.filter_map(|label| Some(label.split_once('=')?.0)));
}

/// Adds each key of the sample file and of the released list that rsm knows. It tries each with a wrong value, since
/// the error then tells a known key from an unknown one without the test knowing any right values.
fn add_config_keys(surface: &mut Surface, sandbox: &Sandbox, released: &Surface) {
    let mut keys = released.0["keys of rsm.toml"].clone();
    let mut table = "";
    for line in sm_config::sample().lines().map(|line| line.trim_start_matches(['#', ' '])) {
        if line.starts_with('[') && line.ends_with(']') {
            table = line.trim_matches(['[', ']']);
        } else if let Some((key, _)) = line.split_once(" = ").filter(|(key, _)| !key.contains(' ') && !table.is_empty())
        {
            keys.insert(format!("{table}.{key}"));
        }
    }
    let is_known = |key: &String| {
        let (table, key) = key.rsplit_once('.').unwrap();
        let header = match table {
            "partition" => "[[partition]]".into(),
            "partition.group" => "[[partition]]\nname = 'a'\npkey = 1\n[[partition.group]]".into(),
            _ => format!("[{table}]"),
        };
        sandbox.write("key.toml", &format!("{header}\n{key} = [[]]\n"));
        let run = Run::of(sandbox.program(RSM).args(["--simulate", "--check", "-F", "key.toml"])).exits(1);
        !run.err.contains("unknown key")
    };
    assert!(!is_known(&"manager.misspelt".into()) && !is_known(&"partition.group.misspelt".into()));
    surface.add("keys of rsm.toml", keys.into_iter().filter(is_known));
}

/// Nothing lists the kinds, so only the loss of one is seen.
fn add_finding_kinds(surface: &mut Surface, released: &Surface) {
    let again = |name: &String| serde_json::from_value::<sm_core::health::Kind>(json!(name)).map(|kind| json!(kind));
    let is_known = |name: &&String| again(name).is_ok_and(|again| again == **name);
    surface.add("kinds of findings", released.0["kinds of findings"].iter().filter(is_known));
    surface.add("counters", sm_core::counters::Counter::ALL.map(|counter| counter.name()));
}

#[test]
fn no_released_name_goes_away_and_no_new_one_goes_unlisted() {
    let text = fs::read_to_string(LIST).unwrap();
    let released = Surface::parse(&text);
    let mut found = Surface::default();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let sandbox = Sandbox::simulating(&format!("fat-tree:4 --metrics {address}"));
    add_flags(&mut found, "rsm", &rsm::daemon::command());
    add_flags(&mut found, "rsmctl", &rsm::ctl::command());
    add_json_fields(&mut found, &sandbox);
    add_metrics(&mut found, &address);
    add_config_keys(&mut found, &sandbox, &released);
    add_finding_kinds(&mut found, &released);

    let gone = released.missing_from(&found);
    let new = found.missing_from(&released);
    assert!(gone.is_empty(), "scripts rely on these, and they are gone: {gone:#?}");
    if std::env::var_os("RSM_EXTEND").is_some() {
        let preface: String = text.split_inclusive('\n').take_while(|line| line.starts_with('#')).collect();
        fs::write(LIST, preface + &found.render()).unwrap();
    } else {
        assert!(new.is_empty(), "these would be promised for ever. If that is meant, run with RSM_EXTEND=1: {new:#?}");
    }
}
