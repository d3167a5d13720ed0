//! A real DNS server on loopback.

use std::net::SocketAddr;
use std::process::Command;

use super::{Process, Route, free_port};

pub const DNSMASQ: &str = "/usr/sbin/dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts \
                       --bind-interfaces";
/// The server then says that an unknown name does not exist. Otherwise it refuses to answer.
pub const OWN_ZONE: &str = "--local=/cluster.local/";

pub struct DnsServer {
    address: SocketAddr,
    process: Option<Process>,
}

impl DnsServer {
    /// No other test uses these addresses, so none can take the port during a restart.
    pub fn stopped(number: u8) -> Self {
        let (address, process) = (([127, 0, 53, number], free_port()).into(), None);
        Self { address, process }
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self, options: &str) {
        self.stop();
        let (ip, port) = (self.address.ip(), self.address.port());
        let line = format!("{DNSMASQ} --listen-address={ip} --port={port} {options}");
        let mut words = line.split_whitespace();
        let mut process = Process::spawn(Command::new(words.next().unwrap()).args(words));
        process.wait_for_log("started");
        self.process = Some(process);
    }

    /// Gives `gpu.cluster.local` the hosts of these addresses.
    pub fn publish(&mut self, engines: impl IntoIterator<Item = SocketAddr>) {
        let record = |it: SocketAddr| format!("--host-record=gpu.cluster.local,{}", it.ip());
        let records = Vec::from_iter(engines.into_iter().map(record)).join(" ");
        self.restart(&format!("{OWN_ZONE} {records}"));
    }

    pub fn template(&self, url: &str, discover: &str) -> Route {
        let server = self.address;
        Route::new("pool", url).with(&format!("discover = '{discover}'\ndns_server = '{server}'"))
    }
}
