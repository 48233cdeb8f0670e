//! Captures, and the twins that they make.

use mad_capture::Capture;
use simfabric::{Blueprint, Managers, Sim, Twin};
use sm_api::{Captured, Request};
use sm_config::Config;
use sm_daemon::Store;

use crate::lab::{Manager, simulate, wait};
use crate::{Inputs, Used};

/// The lines before the first record.
const HEAD: usize = 7;

/// A last line that counts the records is added if there is none, since hardly any mutant would have the right one.
fn read(input: &[u8]) -> Option<Capture> {
    Capture::read(input).ok().or_else(|| {
        let lines = input.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty()).count();
        let end = format!("\nend {}\n", lines.saturating_sub(HEAD));
        let refused = Capture::read(&[input, end.as_bytes()].concat()[..]);
        refused.inspect_err(|error| assert!(!error.to_string().contains(char::is_control), "{error}")).ok()
    })
}

pub fn twin(input: &[u8]) -> Used {
    let capture = read(input)?;
    let mut anonymous = capture.clone();
    anonymous.anonymize();
    assert_eq!(Capture::read(&anonymous.pack().unwrap()[..]).unwrap(), anonymous);
    let twin = Twin::new(capture).ok()?;
    let managers = if input.len().is_multiple_of(2) { Managers::Present } else { Managers::Stopped };
    assert!(!twin.gaps(managers).is_empty());
    simulate(async {
        let manager = Manager::start(&twin.start(managers), Config::default(), Store::default());
        wait(0.5).await;
        let _ = manager.ask(Request::Capture { full: false, anonymize: true }).await;
        let _ = manager.ask(Request::BurnInPairs { ports: None }).await;
        manager.assert_alive().await;
    });
    Some(())
}

/// One host on one switch, since an input has 8 KiB at most.
pub fn seeds() -> Inputs {
    let mut blueprint = Blueprint::default();
    let host = blueprint.host("n1 mlx5_0", 1);
    let switch = blueprint.switch("MF0;leaf1:MQM8700/U1", 2);
    blueprint.cable(host, switch);
    let Captured { file, .. } = simulate(async {
        let manager = Manager::start(&Sim::new(&blueprint, 1), Config::default(), Store::default());
        wait(1.0).await;
        serde_json::from_str(manager.ask(Request::Capture { full: false, anonymize: false }).await.unwrap().get())
            .unwrap()
    });
    let lines = Capture::read(&file[..]).unwrap().lines().filter(|line| !line.starts_with("end")).collect::<Vec<_>>();
    let text = lines.join("\n").into_bytes();
    vec![[&text[..], b"\n"].concat(), text, file]
}
