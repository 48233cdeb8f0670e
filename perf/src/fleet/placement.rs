//! Running on the CPUs nearest to an adapter. From another socket, a sound link can fall short of its limits.

use std::path::Path;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::inventory::read;

/// The calling thread, to the system calls.
const THIS_THREAD: Pid = Pid::from_raw(0);

/// Those of the `allowed` CPUs that are in a list such as `0-15,32-47`. `None` if there are none.
fn among(list: &str, allowed: &CpuSet) -> Option<CpuSet> {
    let mut near = CpuSet::new();
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let cpus = first.parse().ok()?..=last.parse::<usize>().ok()?.min(CpuSet::count());
        for cpu in cpus {
            if allowed.is_set(cpu) == Ok(true) {
                near.set(cpu).ok()?;
            }
        }
    }
    (near != CpuSet::new()).then_some(near)
}

/// Keeps this thread, and so the memory that it goes on to touch, near a port such as `mlx5_0:1`. Where that cannot be
/// done it stays as it is.
pub fn stay_near(sysfs: &Path, port: &str) {
    let device = port.rsplit_once(':').map_or(port, |(device, _)| device);
    if let Some(list) = read(sysfs.join("class/infiniband").join(device).join("device/local_cpulist"))
        && let Ok(allowed) = sched_getaffinity(THIS_THREAD)
        && let Some(near) = among(&list, &allowed)
    {
        let _ = sched_setaffinity(THIS_THREAD, &near);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    fn cpus(set: &CpuSet) -> Vec<usize> {
        (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect()
    }

    #[test]
    fn only_cpus_that_the_job_may_use_are_taken() {
        let mut allowed = CpuSet::new();
        for cpu in [2, 3, 8, 33] {
            allowed.set(cpu).unwrap();
        }
        assert_eq!(among("0-7,33", &allowed).map(|near| cpus(&near)), Some(vec![2, 3, 33]));
        assert_eq!(["16-31", "", "0-x"].map(|list| among(list, &allowed)), [None; 3]);
    }

    #[test]
    fn a_run_moves_to_its_adapters_cpus() {
        let last = *cpus(&sched_getaffinity(THIS_THREAD).unwrap()).last().unwrap();
        let tree = Tree::new().infiniband("mlx5_0");
        tree.device("mlx5_0", "device/local_cpulist", &last.to_string());
        let run = std::thread::spawn(move || {
            stay_near(tree.root(), "mlx5_0:1");
            sched_getaffinity(THIS_THREAD).unwrap()
        });
        assert_eq!(cpus(&run.join().unwrap()), [last]);
    }
}
