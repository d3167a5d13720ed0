//! A child process that cannot outlive its test.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{fs, thread};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};

use super::wait_for;

/// Dropping it kills it and whatever it started. If the test is failing, its log is shown.
pub struct Process {
    child: Child,
    /// Leads the process group, and kills it if the tests die without unwinding, as on Ctrl-C.
    watchdog: Child,
    /// It has no name, so nothing is left behind if this is never dropped.
    log: File,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut watchdog = Command::new("sh");
        watchdog
            .args(["-c", "read -r _; kill -KILL 0"])
            .stdin(Stdio::piped())
            .process_group(0);
        let watchdog = watchdog.spawn().unwrap();
        let log = tempfile::tempfile().unwrap();
        let output = || log.try_clone().unwrap();
        command.process_group(watchdog.id() as i32);
        let child = command
            .stdin(Stdio::null())
            .stdout(output())
            .stderr(output())
            .spawn();
        let child = child.unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
        Self {
            child,
            watchdog,
            log,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The process group that it shares with whatever it starts.
    pub fn group(&self) -> u32 {
        self.watchdog.id()
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        let path = format!("/proc/self/fd/{}", self.log.as_raw_fd());
        String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
    }

    /// Waits for a whole line of the log that holds `text`, and returns what follows the text.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) -> String {
        wait_for(text, || {
            let exit = self.exit();
            let log = self.log();
            let line = log
                .split_once(text)
                .and_then(|(_, rest)| rest.split_once('\n'));
            assert!(
                line.is_some() || exit.is_none(),
                "it exited without saying {text:?}"
            );
            line.map(|(line, _)| line.to_owned())
        })
    }

    /// Prints the end of the log.
    pub fn show_log(&self) {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(60)..].join("\n");
        eprintln!("--- the log of process {} ends:\n{tail}", self.id());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// `kill -9`, and waits until it is gone.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn exit(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process to exit", || self.exit())
    }

    /// Its peak resident memory.
    pub fn memory_bytes_peak(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let (_, rest) = status.split_once("VmHWM:").unwrap();
        rest.split_whitespace()
            .next()
            .unwrap()
            .parse::<usize>()
            .unwrap()
            * 1024
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.id()))
            .unwrap()
            .count()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.watchdog), Signal::KILL);
        let _ = (self.child.kill(), self.child.wait(), self.watchdog.wait());
        if thread::panicking() {
            self.show_log();
        }
    }
}
