//! The least that any proxy can do: each client gets one upstream socket, and bytes are copied
//! between the two on io_uring, with multishot receives, provided buffers and batched sends.

#![allow(unsafe_code, reason = "io_uring has no safe interface this cheap")]

use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::atomic::{AtomicU16, Ordering::Release};

use io_uring::types::{BufRingEntry, Fd};
use io_uring::{IoUring, cqueue, opcode, squeue};

const BUFFERS: u16 = 1024;
const BUFFER_BYTES: usize = 128 * 1024;
/// The odd size keeps the starts of the buffers from sharing a set of the processor's cache.
const BUFFER_STRIDE: usize = BUFFER_BYTES + 320;

/// An operation's kind is the low half of its tag, and its socket or buffer the high half.
const ACCEPT: u64 = 0;
const RECEIVE: u64 = 1;
const SEND: u64 = 2;

#[derive(clap::Args)]
pub struct Options {
    listen: SocketAddr,
    upstream: SocketAddr,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let listener = TcpListener::bind(options.listen)?;
    socket2::SockRef::from(&listener).listen(4096)?;
    let mut ring = Ring::new()?;
    ring.push(
        opcode::AcceptMulti::new(Fd(listener.as_raw_fd())).build(),
        ACCEPT,
        0,
    )?;

    // Each socket is kept with the descriptor of its other end, while that is open.
    let mut sockets: HashMap<RawFd, (TcpStream, Option<RawFd>)> = HashMap::new();
    let mut completions = Vec::new();
    loop {
        ring.ring.submit_and_wait(1)?;
        completions.extend(ring.ring.completion());
        for done in completions.drain(..) {
            let (number, result) = ((done.user_data() >> 32) as RawFd, done.result());
            match (done.user_data() & 0xff, cqueue::buffer_select(done.flags())) {
                (SEND, _) => ring.provide(number as u16),
                (ACCEPT, _) => {
                    anyhow::ensure!(result >= 0, io::Error::from_raw_os_error(-result));
                    // SAFETY: the accept has just made the descriptor, and nothing else owns it.
                    let client = unsafe { TcpStream::from_raw_fd(result) };
                    let upstream = TcpStream::connect(options.upstream)?;
                    let others = [upstream.as_raw_fd(), result];
                    for (socket, other) in [client, upstream].into_iter().zip(others) {
                        socket.set_nodelay(true)?;
                        ring.receive(socket.as_raw_fd())?;
                        sockets.insert(socket.as_raw_fd(), (socket, Some(other)));
                    }
                }
                (_, Some(buffer)) if result > 0 => {
                    match sockets[&number].1 {
                        Some(other) => ring.send(other, buffer, result as u32)?,
                        None => ring.provide(buffer),
                    }
                    if !cqueue::more(done.flags()) {
                        ring.receive(number)?;
                    }
                }
                _ if result == -libc::ENOBUFS => ring.receive(number)?,
                _ => {
                    // The last send must leave before the other end is closed.
                    ring.ring.submit()?;
                    let other = sockets.remove(&number).and_then(|(_, other)| other);
                    if let Some((socket, other)) = other.and_then(|it| sockets.get_mut(&it)) {
                        *other = None;
                        socket.shutdown(Shutdown::Both).ok();
                    }
                }
            }
        }
    }
}

/// The kernel keeps pointers into the buffers and their list, so neither is ever freed.
struct Ring {
    ring: IoUring,
    list: *mut BufRingEntry,
    buffers: *mut u8,
    tail: u16,
}

#[repr(align(4096))]
struct BufferList(#[expect(dead_code, reason = "the kernel reads it")] [u128; BUFFERS as usize]);

impl Ring {
    fn new() -> io::Result<Self> {
        let mut builder = IoUring::builder();
        let ring = builder
            .setup_single_issuer()
            .setup_defer_taskrun()
            .build(4096)?;
        let list = Box::into_raw(Box::new(BufferList([0; _]))).cast::<BufRingEntry>();
        // SAFETY: the list is page-aligned, has that many entries, and lives for ever.
        unsafe {
            ring.submitter()
                .register_buf_ring(list as u64, BUFFERS, 0)?
        };
        let buffers = vec![0; usize::from(BUFFERS) * BUFFER_STRIDE]
            .leak()
            .as_mut_ptr();
        let mut ring = Self {
            ring,
            list,
            buffers,
            tail: 0,
        };
        (0..BUFFERS).for_each(|buffer| ring.provide(buffer));
        Ok(ring)
    }

    fn provide(&mut self, buffer: u16) {
        let address = self.address(buffer) as u64;
        // SAFETY: the index is within the list, and the kernel reads no entry past the tail.
        let entry = unsafe { &mut *self.list.add(usize::from(self.tail % BUFFERS)) };
        entry.set_addr(address);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(buffer);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned field of the list's first entry.
        let tail = unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.list).cast_mut()) };
        tail.store(self.tail, Release);
    }

    fn receive(&mut self, socket: RawFd) -> io::Result<()> {
        self.push(
            opcode::RecvMulti::new(Fd(socket), 0).build(),
            RECEIVE,
            socket as u64,
        )
    }

    fn send(&mut self, socket: RawFd, buffer: u16, length: u32) -> io::Result<()> {
        let send = opcode::Send::new(Fd(socket), self.address(buffer), length);
        let send = send.flags(libc::MSG_WAITALL | libc::MSG_NOSIGNAL);
        self.push(send.build(), SEND, buffer.into())
    }

    fn address(&self, buffer: u16) -> *const u8 {
        self.buffers
            .wrapping_add(usize::from(buffer) * BUFFER_STRIDE)
    }

    fn push(&mut self, entry: squeue::Entry, kind: u64, number: u64) -> io::Result<()> {
        let entry = entry.user_data(number << 32 | kind);
        // SAFETY: an entry points only into the buffers, which live for ever.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.ring.submit()?;
        }
        Ok(())
    }
}
