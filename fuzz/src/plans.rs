//! Cabling plans, as CSV files and workbooks.

use std::path::Path;

use sm_cabling::{Plan, PunchList, compare};
use sm_core::health::Report;

use crate::reports::TODAY;
use crate::{Inputs, Used, accepted, sample, show};

pub fn plan(input: &[u8]) -> Used {
    let plan = accepted(Plan::parse(Path::new("plan"), input))?;
    show(&plan.notes);
    let mut report: Report = serde_json::from_str(&TODAY).unwrap();
    // A plan that was read may still be that of another fabric.
    if let Some(comparison) = accepted(compare(&mut report, &plan)) {
        let tasks = PunchList::new(&report, Some(&comparison));
        let csv = String::from_utf8(tasks.csv().unwrap()).unwrap();
        let findings: String = report.findings.iter().flat_map(|it| [&*it.message, &it.action]).collect();
        assert!(![&csv, &findings, &tasks.text()].iter().any(|text| text.contains(['\x1b', '\x07'])));
        assert!(![",=", ";=", "\n=", ",\"="].iter().any(|formula| csv.contains(formula)), "{csv}");
    }
    Some(())
}

pub fn seeds() -> Inputs {
    let ring = "Hall 2;;\nCable;Device A;Port A;Device B;Port B;Speed\nC1;node00000;mlx5_0;SW000;Port 1;EDR\n\
                C2;node00001 mlx5_0;1;sw002;1;400G\nC3;sw000;2;sw01;2;\n=C4;\"node9\";HCA-2;sw001;1/7;2x HDR\n";
    vec![ring.into(), sample("sm/cabling/tests/samples/plan.csv"), sample("sm/cabling/tests/samples/plan.xlsx")]
}
