//! What a gateway uses, over all its processes and threads, as the kernel counts it.

use std::fs;
use std::time::Duration;

use crate::support::Process;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// User and system time.
    pub cpu: Duration,
    pub resident_kib: u64,
}

pub fn usage(process: &Process) -> Usage {
    members(process).fold(Usage::default(), |sum, pid| Usage {
        cpu: sum.cpu + cpu_time(&pid).unwrap_or_default(),
        resident_kib: sum.resident_kib + resident_kib(&pid).unwrap_or(0),
    })
}

pub fn descriptors(process: &Process) -> usize {
    let folders = members(process).filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok());
    folders.map(Iterator::count).sum()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let below = values.get(values.len().checked_sub(1)? / 2)?;
    Some((below + values[values.len() / 2]) / 2.0)
}

/// The id of each process in its group.
fn members(process: &Process) -> impl Iterator<Item = String> {
    let entries = fs::read_dir("/proc").expect("Linux").flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names
        .filter(|name| name.parse::<u32>().is_ok())
        .filter(|pid| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat"));
            stat.is_ok_and(|stat| field(&stat, 5) == process.group())
        })
}

/// `/proc` counts in steps of 10 ms, which is too coarse for a few hundred requests.
#[allow(unsafe_code)]
fn cpu_time(pid: &str) -> Option<Duration> {
    let (pid, mut clock, mut time) = (pid.parse().ok()?, 0, libc::timespec::default());
    // SAFETY: each call writes only to the local that it is given.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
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
