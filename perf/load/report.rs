//! The results of a comparison, as Markdown.

use std::fs;

use clap::ValueEnum;

use crate::meter::median;
use crate::peer::Peer;
use crate::rig::Rig;
use crate::workload::Workload;

pub struct Report {
    pub peers: Vec<Peer>,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub workload: Workload,
    /// One for each peer.
    pub cells: Vec<Cell>,
}

#[derive(Clone, Default)]
pub struct Cell {
    /// One for each run that yielded a figure.
    pub figures: Vec<f64>,
    pub failed: u64,
}

impl Report {
    pub fn table(&self) -> String {
        let peers: String = self
            .peers
            .iter()
            .map(|&peer| format!(" {} |", name(peer)))
            .collect();
        let rule = " ---: |".repeat(self.peers.len());
        let mut table = format!("| Workload | Figure |{peers}\n| --- | --- |{rule}\n");
        for row in &self.rows {
            let figure = row.workload.shape().figure;
            let cells: String = (0..row.cells.len())
                .map(|peer| format!(" {} |", row.text(peer)))
                .collect();
            table += &format!("| {} | {} |{cells}\n", name(row.workload), figure.name());
        }
        table
    }

    /// What a reader needs to judge the table.
    pub fn setting(&self, rig: &Rig, runs: usize, seconds: u64) -> String {
        let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let processor = processors
            .lines()
            .find_map(|line| line.strip_prefix("model name\t: "));
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let mut versions: Vec<_> = self.peers.iter().map(|peer| peer.version(rig)).collect();
        versions.dedup();
        format!(
            "Medians of {runs} alternating runs of {seconds} s. {}, Linux {}. {}.",
            processor.unwrap_or(std::env::consts::ARCH),
            kernel.trim(),
            versions.join(", "),
        )
    }

    pub fn failed_by_keln(&self) -> u64 {
        let cells = self
            .rows
            .iter()
            .flat_map(|row| self.peers.iter().zip(&row.cells));
        cells
            .filter(|(peer, _)| matches!(peer, Peer::Keln | Peer::KelnEpoll | Peer::KelnTraced))
            .map(|(_, cell)| cell.failed)
            .sum()
    }
}

impl Row {
    /// To the first peer.
    pub fn ratio(&self, peer: usize) -> Option<f64> {
        Some(self.median(peer)? / self.median(0)?)
    }

    pub fn text(&self, peer: usize) -> String {
        let unit = self.workload.shape().figure.unit();
        let mut text = self.median(peer).map_or("not run".to_owned(), |value| {
            format!("{} {unit}", rounded(value))
        });
        if let Some(ratio) = self.ratio(peer).filter(|_| peer > 0) {
            text += &format!(" ({}×)", rounded(ratio));
        }
        if let failed @ 1.. = self.cells[peer].failed {
            text += &format!(", {failed} failed");
        }
        text
    }

    fn median(&self, peer: usize) -> Option<f64> {
        median(self.cells[peer].figures.iter().copied())
    }
}

/// As it is typed on the command line.
pub fn name(value: impl ValueEnum) -> String {
    value
        .to_possible_value()
        .expect("no value is hidden")
        .get_name()
        .to_owned()
}

/// To about three digits.
fn rounded(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}
