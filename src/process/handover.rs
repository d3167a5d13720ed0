//! A binary upgrade: the running gateway starts its successor and passes it the open sockets.
//!
//! The successor's standard input is a Unix socket. Over it go descriptors, each with a byte that
//! says what it is, and back comes one byte when the successor accepts connections. Versions old
//! and new must agree on these bytes for good.
//!
//! systemd waits at a stop, and notices a crash, only if the main process is its own child. So under
//! systemd the successor starts itself once more and exits, which makes systemd the parent.

use std::env;
use std::fs::{self, File};
use std::io::{self, BufReader, IoSlice, IoSliceMut, Read, Seek, Write};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{self, Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::fs::{MemfdFlags, OFlags, memfd_create};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::sockets::Sockets;
use super::systemd;
use crate::routing::WarmPrefixes;

const MARKER_VARIABLE: &str = "KELN_HANDOVER";
/// The marker of a successor's second start is this, and then the id of the first.
const STARTED_BY: &str = "started by ";
const ADOPTION_WAIT_MAX: Duration = Duration::from_secs(10);
const ADOPTION_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// A successor may have to download a tokenizer before it serves.
const START_WAIT_MAX: Duration = Duration::from_secs(120);

const PUBLIC: u8 = b'P';
const ADMIN: u8 = b'A';
const LOCK: u8 = b'L';
/// A file in memory. Hashes of prompts must never reach a disk.
const PREFIXES: u8 = b'W';
const END: u8 = b'.';
const READY: u8 = b'R';

/// The descriptors to pass on. They are copies, so that the wait can have a thread of its own.
pub struct HandoverSender(Vec<(u8, OwnedFd)>);

impl HandoverSender {
    pub fn new(sockets: &Sockets, lock: Option<&File>) -> io::Result<Self> {
        let public = sockets.public.iter().map(|socket| (PUBLIC, socket.as_fd()));
        let all = public
            .chain([(ADMIN, sockets.admin.as_fd())])
            .chain(lock.map(|file| (LOCK, file.as_fd())));
        let copies = all.map(|(kind, fd)| Ok((kind, fd.try_clone_to_owned()?)));
        copies.collect::<io::Result<_>>().map(Self)
    }

    pub fn with_prefixes(mut self, prefixes: &WarmPrefixes) -> io::Result<Self> {
        let mut file = File::from(memfd_create("prefixes", MemfdFlags::CLOEXEC)?);
        file.write_all(&serde_json::to_vec(prefixes)?)?;
        file.rewind()?;
        self.0.push((PREFIXES, file.into()));
        Ok(self)
    }

    /// Runs this process's own command line again. Returns once the new process is serving.
    pub fn start_successor(self) -> Result<Successor> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = own_command_line("1")?;
        if systemd::is_manager() {
            command.process_group(0);
        }
        command.stdin(OwnedFd::from(theirs));
        let mut successor = Successor(spawn(command)?);
        if self.send_and_await_ready(ours).is_ok() {
            return Ok(successor);
        }
        successor.signal(Signal::KILL);
        successor.0.wait()?;
        bail!("the new process did not start serving; see its message above")
    }

    fn send_and_await_ready(self, mut channel: UnixStream) -> io::Result<()> {
        channel.set_write_timeout(Some(START_WAIT_MAX))?;
        channel.set_read_timeout(Some(START_WAIT_MAX))?;
        for (kind, fd) in self.0 {
            send(&channel, kind, fd.as_fd())?;
        }
        channel.write_all(&[END])?;
        channel.read_exact(&mut [0])
    }
}

/// The process that was started. Under systemd it has exited, and the successor is in its group.
pub struct Successor(Child);

impl Successor {
    pub fn signal(&self, signal: Signal) {
        let id = Pid::from_child(&self.0);
        (kill_process_group(id, signal).or_else(|_| kill_process(id, signal))).ok();
    }
}

/// Makes a successor a child of systemd. Returns whether another process goes on in this one's place.
pub fn leave_to_systemd() -> Result<bool> {
    let (Ok(marker), true) = (env::var(MARKER_VARIABLE), systemd::is_manager()) else {
        return Ok(false);
    };
    let Some(starter) = marker.strip_prefix(STARTED_BY) else {
        spawn(own_command_line(&format!("{STARTED_BY}{}", process::id()))?)?;
        return Ok(true);
    };
    let deadline = Instant::now() + ADOPTION_WAIT_MAX;
    while starter.parse() == Ok(parent_id()) && Instant::now() < deadline {
        thread::sleep(ADOPTION_POLL_INTERVAL);
    }
    Ok(false)
}

fn own_command_line(marker: &str) -> Result<Command> {
    // The program is run by name, since /proc/self/exe stays the old file after an install.
    let mut arguments = env::args_os();
    let mut command = Command::new(arguments.next().context("the command line is empty")?);
    command.args(arguments).env(MARKER_VARIABLE, marker);
    Ok(command)
}

/// The command is dropped, since it holds the child's end of the channel open.
fn spawn(mut command: Command) -> Result<Child> {
    let child = command.spawn();
    child.with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// What a predecessor passed on. It is empty in an ordinary start.
#[derive(Default)]
pub struct InheritedSockets {
    pub public: Vec<TcpListener>,
    pub admin: Option<TcpListener>,
    pub lock: Option<File>,
    pub prefixes: Option<WarmPrefixes>,
    pub predecessor: Option<Predecessor>,
}

impl InheritedSockets {
    pub fn receive() -> io::Result<Self> {
        let mut inherited = Self::default();
        if env::var_os(MARKER_VARIABLE).is_none() {
            return Ok(inherited);
        }
        close_leaked_descriptors()?;
        let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        while let Some((kind, fd)) = receive(&channel)? {
            match kind {
                PUBLIC => inherited.public.push(fd.into()),
                ADMIN => inherited.admin = Some(fd.into()),
                LOCK => inherited.lock = Some(fd.into()),
                PREFIXES => {
                    let file = BufReader::new(File::from(fd));
                    inherited.prefixes = serde_json::from_reader(file).ok();
                }
                _ => {}
            }
        }
        inherited.predecessor = Some(Predecessor(channel));
        Ok(inherited)
    }
}

pub struct Predecessor(UnixStream);

impl Predecessor {
    /// Tells the predecessor to stop accepting. The write fails only if it has already exited.
    pub fn signal_ready(mut self) {
        self.0.write_all(&[READY]).ok();
    }
}

/// On io_uring, monoio accepts without close-on-exec. So a successor starts with a copy of every
/// client's socket, and would hold each one open for good. `close_range` cannot tell these from
/// the descriptors that this process has opened itself.
#[allow(unsafe_code)]
fn close_leaked_descriptors() -> io::Result<()> {
    for entry in fs::read_dir("/proc/self/fdinfo")? {
        let entry = entry?;
        // Another thread may have closed one of ours since it was listed.
        let info = fs::read_to_string(entry.path()).unwrap_or_default();
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:"));
        let flags = flags.and_then(|octal| u32::from_str_radix(octal.trim(), 8).ok());
        let is_inherited = flags.is_some_and(|flags| flags & OFlags::CLOEXEC.bits() == 0);
        if is_inherited && let Ok(descriptor @ 3..) = entry.file_name().to_string_lossy().parse() {
            // SAFETY: all that this process has opened so far is close-on-exec, so nothing owns it.
            drop(unsafe { OwnedFd::from_raw_fd(descriptor) });
        }
    }
    Ok(())
}

fn send(channel: &UnixStream, kind: u8, fd: BorrowedFd<'_>) -> io::Result<()> {
    let fds = [fd];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&fds));
    let (kind, flags) = ([kind], SendFlags::NOSIGNAL);
    sendmsg(channel, &[IoSlice::new(&kind)], &mut ancillary, flags)?;
    Ok(())
}

/// Gives `None` at the first byte that comes with no descriptor.
fn receive(channel: &UnixStream) -> io::Result<Option<(u8, OwnedFd)>> {
    let mut kind = [END];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let data = &mut [IoSliceMut::new(&mut kind)];
    recvmsg(channel, data, &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
    let fd = ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    Ok(fd.map(|fd| (kind[0], fd)))
}
