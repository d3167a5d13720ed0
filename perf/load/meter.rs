//! What a gateway uses, over all its processes and threads, as the kernel counts it.

use std::fs;
use std::time::Duration;

use crate::support::Process;

/// Linux reports CPU time in these on every architecture.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// User and system time.
    pub cpu: Duration,
    pub resident_kib: u64,
}

pub fn usage(process: &Process) -> Usage {
    members(process).fold(Usage::default(), |sum, (pid, stat)| Usage {
        cpu: sum.cpu + TICK * (field(&stat, 14) + field(&stat, 15)),
        resident_kib: sum.resident_kib + resident_kib(&pid).unwrap_or(0),
    })
}

pub fn descriptors(process: &Process) -> usize {
    let folders =
        members(process).filter_map(|(pid, _)| fs::read_dir(format!("/proc/{pid}/fd")).ok());
    folders.map(Iterator::count).sum()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let below = values.get(values.len().checked_sub(1)? / 2)?;
    Some((below + values[values.len() / 2]) / 2.0)
}

/// The id and `stat` file of each process in its group.
fn members(process: &Process) -> impl Iterator<Item = (String, String)> {
    let entries = fs::read_dir("/proc").expect("Linux").flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names
        .filter(|name| name.parse::<u32>().is_ok())
        .filter_map(|pid| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
            (field(&stat, 5) == process.group()).then_some((pid, stat))
        })
}

/// Numbered as in proc(5). The second field, the program's name, may hold spaces.
fn field(stat: &str, number: usize) -> u32 {
    let after_name = stat.rsplit_once(") ").map_or("", |(_, rest)| rest);
    after_name
        .split(' ')
        .nth(number - 3)
        .and_then(|field| field.parse().ok())
        .unwrap_or(0)
}

fn resident_kib(pid: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status
        .split_once("VmRSS:")?
        .1
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}
