//! Reading and editing 1,000 partitions over 3,456 hosts: `cargo bench -p sm-config`.

use std::hint::black_box;
use std::time::Instant;

use mad_wire::Guid;
use rsm_text::Source;
use sm_config::edit::{self, NewPartition};
use sm_config::{Membership, Policy, parse_policy};

const HOSTS: u64 = 3456;
const PARTITIONS: u64 = 1000;

fn file(members: u64, is_toml: bool) -> Source {
    let rule = |pkey: u64| {
        let guids = (0..members).map(|member| Guid(0x0002_c903_0000_0000 + (pkey * members + member) % HOSTS));
        let list = guids.map(|guid| guid.to_string()).collect::<Vec<_>>();
        if is_toml {
            format!("[[partition]]\nname = 't{pkey}'\npkey = {pkey}\nipoib = true\nfull = {list:?}\n")
        } else {
            format!("t{pkey}={pkey:#x}, ipoib, defmember=full : {} ;\n", list.join(", "))
        }
    };
    Source::new("bench", &(1..=PARTITIONS).map(rule).collect::<String>())
}

fn best_ms<T>(work: impl Fn() -> T) -> f64 {
    let once = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed().as_secs_f64() * 1e3
    };
    (0..20).map(once).fold(f64::MAX, f64::min)
}

fn main() {
    for (format, is_toml) in [("partitions.conf", false), ("rsm.toml", true)] {
        for members in [4, 32, 128] {
            let source = file(members, is_toml);
            let parse = || parse_policy(&source, &Policy::default()).expect("the file is sound").0;
            let policy = parse();
            let new = [(Guid(1), "new".to_owned())];
            let add = || edit::add(&source, "t500", &new, Membership::Full, &NewPartition::default()).expect("it fits");
            let parse = best_ms(parse);
            let digest = best_ms(|| policy.digest());
            let add = best_ms(add);
            println!("{format}, {members} members each: parse {parse:.2} ms, digest {digest:.2} ms, add {add:.2} ms");
        }
    }
}
