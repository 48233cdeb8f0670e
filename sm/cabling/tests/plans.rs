//! Plans in many spellings, against a small fabric with and without faults.

use std::io::{Cursor, Write};
use std::path::Path;

use serde_json::json;
use sm_cabling::{Coverage, Plan, PunchList, compare};
use sm_core::health::{Kind, Report, Severity};

const PLAN: &str = include_str!("samples/plan.csv");
/// A name that starts with a capital is that of a switch.
const FABRIC: &str = "gpu0 mlx5_0/1=Leaf0/1,gpu1 mlx5_0/1=Leaf0/2,gpu2 mlx5_0/1=Leaf0/3,gpu0 mlx5_1/1=Leaf1/1,\
                      gpu1 mlx5_1/1=Leaf1/2,gpu2 mlx5_1/1=Leaf1/3,Leaf0/7=Spine/1,Leaf1/7=Spine/2";

/// A name that ends in `?` stands for a node that has only its maker's description.
fn report(fabric: &str) -> Report {
    let mut names = Vec::new();
    let mut cables = Vec::new();
    for cable in fabric.split(',').filter(|cable| !cable.is_empty()) {
        let mut ends = Vec::new();
        for (name, port) in cable.split('=').map(|end| end.rsplit_once('/').unwrap()) {
            if !names.contains(&name) {
                names.push(name);
            }
            let guid = format!("{:#018x}", names.iter().position(|it| *it == name).unwrap() + 1);
            ends.push(json!({ "guid": guid, "port": port.parse::<u8>().unwrap() }));
        }
        cables.push(json!({ "ends": ends, "state": "Active", "link": "4x NDR", "mbps": 400_000, "mtu": 4096 }));
    }
    let node = |(name, guid): (&&str, u64)| {
        let is_switch = name.starts_with(char::is_uppercase);
        let is_unnamed = name.ends_with('?');
        let name = match is_switch {
            _ if is_unnamed => "MT4129 Mellanox Technologies".to_owned(),
            true => format!("MF0;{name}:MQM9700/U1"),
            false => name.to_string(),
        };
        let (kind, tier, ports) = if is_switch { ("switch", 1, 65) } else { ("host", 0, 1) };
        let guid = format!("{guid:#018x}");
        json!({ "name": name, "guid": guid, "kind": kind, "tier": tier, "num_ports": ports, "ambiguous": is_unnamed })
    };
    let nodes = names.iter().zip(1..).map(node).collect::<Vec<_>>();
    let summary = sm_core::health::Summary::default();
    let report =
        json!({ "version": 1, "time": 0, "summary": summary, "findings": [], "nodes": nodes, "cables": cables });
    serde_json::from_value(report).unwrap()
}

#[derive(Debug)]
struct Outcome {
    report: Report,
    coverage: Coverage,
    tasks: PunchList,
    notes: String,
}

impl Outcome {
    fn faults(&self) -> Vec<Kind> {
        self.report.findings.iter().filter(|it| it.severity != Severity::Note).map(|it| it.kind).collect()
    }

    fn actions(&self) -> Vec<String> {
        self.tasks.0.iter().map(|task| format!("{}: {}", task.label, task.action)).collect()
    }
}

fn check(fabric: &str, plan: impl AsRef<[u8]>) -> Result<Outcome, String> {
    let brief = |notes: &[rsm_text::Diagnostic]| notes.iter().map(|it| it.brief()).collect::<Vec<_>>().join("\n");
    let plan = Plan::parse(Path::new("plan"), plan.as_ref()).map_err(|errors| brief(&errors))?;
    let mut report = report(fabric);
    let comparison = compare(&mut report, &plan).map_err(|errors| brief(&errors))?;
    let tasks = PunchList::new(&report, Some(&comparison));
    Ok(Outcome { report, coverage: comparison.coverage, tasks, notes: brief(&plan.notes) })
}

#[test]
fn every_spelling_of_a_sound_plan_has_all_its_cables_in_place() {
    let header = |new: &str| PLAN.replace("label,from,from_port,to,to_port,speed,rack", new);
    let adapters = |new: [&str; 2]| PLAN.replace(" mlx5_0,1", new[0]).replace(" mlx5_1,1", new[1]);
    let mut spellings = vec![
        PLAN.to_owned(),
        PLAN.replace("leaf0,2", ",2").replace("leaf0,3", ",3"),
        format!(
            "\u{feff}Hall 2, row A;;\r\n;;\r\n\r\n{};;;\r\n",
            PLAN.replace(',', " ; ").replace('\n', "\r\n").to_uppercase()
        ),
        PLAN.replace(',', "\t").replace("\t7\t", "\tPort 7\t").replace("\t2\tNDR", "\t1/1/2\t400G"),
        PLAN.replace("leaf0", "MF0;Leaf0:MQM9700/U1").replace("spine", "0x0000000000000009"),
        PLAN.replace("gpu1", "gpu1.cluster.example") + "C7,spine,2,leaf1,7\n" + PLAN.lines().next().unwrap(),
        header("Cable,#StartDevice,StartPort,EndDevice,EndPort,Link speed (Gb/s),Location"),
        header("Tag,Device A,Port A,Device B,Port B,Rate,Rack A"),
        header("ID,Name,HCA/Port,Name,Port,Speed,Rack"),
        header("Label,Host,Port,Switch,Port,Speed,Rack"),
        header("label,from,to,speed,rack")
            .replace(",1,leaf", "/1,leaf")
            .replace(",7,", "/7,")
            .replace("0,1,N", "0/1,N")
            .replace("1,1,N", "1/1,N")
            .replace("e,1,N", "e/1,N")
            .replace(",2,N", "/2,N")
            .replace(",3,N", "/3,N"),
    ];
    for ports in [
        [",mlx5_0", ",mlx5_1"],
        [",HCA-1", ",hca 2"],
        [",1", ",2"],
        [",1", ",1"],
        [",", ","],
        [",mlx5_0:1", ",mlx5_1 P1"],
    ] {
        spellings.push(adapters(ports));
    }
    let workbook = include_bytes!("samples/plan.xlsx").to_vec();
    for plan in spellings.into_iter().map(String::into_bytes).chain([workbook]) {
        let shown = String::from_utf8_lossy(&plan);
        let outcome = check(FABRIC, &plan).unwrap_or_else(|error| panic!("{error}\n{shown}"));
        assert!(outcome.report.findings.is_empty(), "{:#?}\n{shown}", outcome.report.findings);
        assert_eq!((outcome.coverage.cables, outcome.coverage.in_place), (8, 8), "{shown}");
    }
}

#[test]
fn each_fault_is_one_finding_and_a_task_for_each_of_its_cables() {
    let crossed =
        FABRIC.replace("gpu1 mlx5_0", "x").replace("gpu1 mlx5_1", "gpu1 mlx5_0").replace("x/", "gpu1 mlx5_1/");
    let outcome = check(&crossed, PLAN).unwrap();
    assert_eq!(outcome.faults(), [Kind::SwappedCable]);
    let exchange = "C1 C4: Exchange the plugs in gpu1 mlx5_0/1 and gpu1 mlx5_1/1, which also fixes row 6.";
    assert_eq!(outcome.actions(), [exchange]);

    // Two plugs that are each a port off are not in each other's places.
    let ring = FABRIC.replace("Spine/1", "x").replace("Spine/2", "Spine/1").replace("=x", "=Spine/9");
    let outcome = check(&ring, PLAN).unwrap();
    assert!(outcome.actions().len() == 2 && outcome.actions().iter().all(|it| it.contains("Move the plug")));

    let outcome = check(&FABRIC.replace("Spine/2", "Spine/9"), PLAN).unwrap();
    assert_eq!(outcome.actions(), ["C7: Move the plug in Spine/9 to Spine/2."]);

    let outcome =
        check(&FABRIC.replace("gpu2 mlx5_1/1=Leaf1/3", "Leaf0/9=Leaf1/9"), PLAN.replace("1,NDR,B", "1,XDR,B")).unwrap();
    assert_eq!(outcome.faults(), [Kind::MissingCable, Kind::SlowLink, Kind::NewCable]);
    let csv = String::from_utf8(outcome.tasks.csv().unwrap()).unwrap();
    assert!(csv.contains("\r\nC5,A1,gpu2 mlx5_1,1,leaf1,3,missing_cable,Leaf1/3 has no link;"), "{csv}");
    assert_eq!(csv.lines().count(), 4);

    let without_leaf: Vec<&str> = FABRIC.split(',').filter(|cable| !cable.contains("Leaf1")).collect();
    let outcome = check(&without_leaf.join(","), PLAN).unwrap();
    assert_eq!((outcome.faults(), outcome.tasks.0.len()), (vec![Kind::MissingCable], 4));
    assert!(outcome.report.findings[0].message.starts_with("leaf1 is not on the fabric"));
}

#[test]
fn nodes_without_names_are_found_by_their_places_and_not_vouched_for() {
    let unnamed = FABRIC
        .replace("Spine", "Spine?")
        .replace("Leaf1", "Leaf1?")
        .replace("gpu2 mlx5_0", "a?")
        .replace("gpu2 mlx5_1", "b?");
    let outcome = check(&unnamed, PLAN).unwrap();
    assert_eq!((outcome.faults(), outcome.coverage.in_place, outcome.coverage.unconfirmed), (vec![], 2, 6));
    assert!(outcome.report.findings[0].message.contains("each of 4 nodes"));
    // Once a switch is known by its other cables, a wrong port on it shows.
    assert_eq!(check(&unnamed.replace("Leaf1?/2", "Leaf1?/5"), PLAN).unwrap().faults(), [Kind::SwappedCable]);
}

#[test]
fn an_unknown_name_gets_its_row_and_a_suggestion() {
    for (old, new, row, meant) in [("C4,gpu1", "C4,gup1", 6, "gpu1 mlx5_1"), ("C6,leaf0", "C6,laef0", 8, "Leaf0")] {
        let outcome = check(FABRIC, PLAN.replace(old, new)).unwrap();
        let [finding] = &outcome.report.findings[..] else { panic!("{outcome:#?}") };
        assert!(finding.message.starts_with(&format!("row {row} ")) && finding.kind == Kind::UnknownName);
        assert!(finding.action.starts_with(&format!("Did you mean `{meant}`?")), "{finding:?}");
    }
    let outcome = check(FABRIC, format!("{PLAN}C8,leaf0,8,spnie,3\nC9,leaf0,4,gpu3,mlx5_0\n")).unwrap();
    assert!(outcome.actions()[0].ends_with("did you mean `spine`?") && !outcome.actions()[1].contains("mean"));
}

#[test]
fn a_plan_of_a_part_says_what_it_does_not_cover() {
    let outcome = check(FABRIC, &PLAN[..PLAN.find("C6").unwrap()]).unwrap();
    assert_eq!((outcome.faults(), outcome.coverage.not_in_plan), (vec![], 2));
}

#[test]
fn what_is_left_out_or_refused_is_named_with_its_row() {
    for (old, new, note) in [
        ("label", "lable", "row 1: the column `lable` is unknown, and is left out; did you mean `label`?"),
        ("C2,gpu2 mlx5_0,1", "\n\nC2,,", "row 6: it does not name two nodes"),
        ("2,NDR,B", "2,fast,B", "row 9: `fast` is not a speed"),
    ] {
        let notes = check(FABRIC, PLAN.replace(old, new)).unwrap().notes;
        assert!(notes.contains(note), "{notes}");
    }
    for (old, new, error) in [
        (
            "from_port",
            "form_port",
            "row 1: the header has no column `from_port`; did you mean `from_port` by `form_port`?",
        ),
        (",to,", ",ziel,", "no column `to`; if it is one of `ziel`"),
        ("label,from,from_port,to,to_port,speed,rack\n", "", "has no header"),
        ("spine,2", "spine,66", "row 9: the port `66` of spine is not among its ports"),
        ("spine,2", "spine,1/21", "row 9: the port `1/21` of spine cannot be placed"),
        ("spine,2", "spine,1", "row 9: spine/1 has a cable in row 8 already"),
        ("2,NDR,A1", "2,NDR,\"A1", "row 3: a quote is not closed"),
    ] {
        let refusal = check(FABRIC, PLAN.replacen(old, new, 1)).unwrap_err();
        assert!(refusal.contains(error), "{refusal}");
    }
    assert!(check("a/1=B/1", PLAN).unwrap_err().contains("names no node of this fabric"));
    assert!(check(FABRIC, b"\xd0\xcf\x11\xe0").unwrap_err().contains("old format"));
    assert!(check(FABRIC, "").unwrap_err().contains("holds no cables"));
}

/// The sample with other contents for its sheet of uplinks.
fn workbook_with(sheet: &[u8]) -> Vec<u8> {
    let mut old = zip::ZipArchive::new(Cursor::new(include_bytes!("samples/plan.xlsx"))).unwrap();
    let mut new = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for index in 0..old.len() {
        let part = old.by_index(index).unwrap();
        if part.name_raw() != b"xl/worksheets/sheet3.xml" {
            new.raw_copy_file(part).unwrap();
        }
    }
    new.start_file("xl/worksheets/sheet3.xml", zip::write::SimpleFileOptions::default()).unwrap();
    new.write_all(sheet).unwrap();
    new.finish().unwrap().into_inner()
}

#[test]
fn a_workbook_cannot_take_memory_by_its_sizes() {
    let cell = |place: &str| format!("<row><c r=\"{place}\" t=\"inlineStr\"><is><t>x</t></is></c></row>");
    let corners = format!("<worksheet><sheetData>{}{}</sheetData></worksheet>", cell("A1"), cell("XFD1048576"));
    let mut bytes = workbook_with(corners.as_bytes());
    assert_eq!(check(FABRIC, &bytes).unwrap().coverage.cables, 6);

    // The last entry of the archive's directory has its part's unpacked size at this offset.
    let entry = bytes.windows(4).rposition(|magic| magic == b"PK\x01\x02").unwrap();
    bytes[entry + 24..entry + 28].copy_from_slice(&(1u32 << 30).to_le_bytes());
    assert!(check(FABRIC, &bytes).unwrap_err().contains("128 MiB when unpacked"));
    assert!(check(FABRIC, &bytes[..bytes.len() / 2]).unwrap_err().contains("as an xlsx workbook"));
}

#[test]
fn adapters_that_a_plan_counts_in_order_may_have_gaps_in_their_own_numbers() {
    let plan = PLAN.replace(" mlx5_0,1", ",1").replace(" mlx5_1,1", ",2");
    let fabric = FABRIC.replace("mlx5_1", "mlx5_4").replace("gpu2 mlx5_0/1=Leaf0/3", "");
    let outcome = check(&fabric, plan).unwrap();
    assert_eq!((outcome.faults(), outcome.coverage.in_place), (vec![Kind::MissingCable], 7));
}

#[test]
fn a_cable_to_an_unnamed_adapter_may_be_listed_from_both_ends() {
    let outcome = check(&FABRIC.replace("gpu2 mlx5_0", "a?"), format!("{PLAN}C2,leaf0,3,gpu2 mlx5_0,1\n")).unwrap();
    assert_eq!((outcome.faults(), outcome.coverage.cables), (vec![], 8));
}

#[test]
fn a_host_of_another_domain_is_another_host() {
    let outcome = check(&FABRIC.replace("gpu1", "gpu1.hall1"), PLAN.replace("gpu1", "gpu1.hall2")).unwrap();
    assert_eq!(outcome.faults(), [Kind::UnknownName]);
}

#[test]
fn a_cable_that_would_also_suit_another_network_is_checked() {
    let coverage = |kind: &str| {
        let plan = format!("from,to,type\nLeaf0/7,Spine/1,DAC\nLeaf1/7,Spine/2,{kind}\n");
        check(FABRIC, plan).unwrap().coverage.cables
    };
    for kind in ["IB/ETH", "InfiniBand or Ethernet", "NDR200 Ethernet DAC", "AOC low-power"] {
        assert_eq!(coverage(kind), 2, "{kind}");
    }
    for kind in ["Ethernet", "100G ETH", "Power"] {
        assert_eq!(coverage(kind), 1, "{kind}");
    }
}
