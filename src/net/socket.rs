//! A connection, or one half of it, with or without TLS.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::mem::replace;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use monoio::BufResult;
use monoio::buf::{IoBuf, IoBufMut};
use monoio::io::{AsyncReadRent, AsyncWriteRent, OwnedReadHalf, OwnedWriteHalf, Splitable};
use monoio::net::TcpStream;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use super::gather::Gather;
use super::session::TlsSession;
use crate::json::Splice;
use crate::memory::prefetch;

/// The most that one read or write copies, so that a large body never holds up a shard for long.
const TURN_BYTES_MAX: usize = 512 * 1024;
/// A splice up to this size is cheaper to copy than to write in pieces.
const COPIED_BYTES_MAX: usize = 4 * 1024;
/// Past this, the processor sees the pattern and fetches ahead by itself.
const PREFETCHED_BYTES_MAX: usize = 8 * 1024;
/// A silent peer is sent a keep-alive this often, and given up when it has answered nothing for so long.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);
const PEER_SILENCE_MAX: Duration = Duration::from_secs(30);
/// A read for a TLS handshake, or for the rest of a long record, has room for this much.
const HANDSHAKE_READ_BYTES: usize = 4 * 1024;
const RECORD_READ_BYTES: usize = 32 * 1024;

pub struct Socket<Stream = TcpStream> {
    stream: Stream,
    descriptor: RawFd,
    /// The halves share it, and never borrow it across a wait.
    tls: Option<Rc<RefCell<TlsSession>>>,
}

pub type ReadHalf = Socket<OwnedReadHalf<TcpStream>>;
pub type WriteHalf = Socket<OwnedWriteHalf<TcpStream>>;

impl Socket {
    pub fn plain(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self {
            descriptor: stream.as_raw_fd(),
            stream,
            tls: None,
        })
    }

    pub async fn secure(stream: TcpStream, mut session: TlsSession) -> io::Result<Self> {
        let mut socket = Self::plain(stream)?;
        let mut progress = Ok(());
        loop {
            // After a failure these records are the alert that tells the peer why.
            let records = session.encrypt(&[])?;
            progress.and(socket.send_raw(records, || {}).await.0)?;
            if !session.is_handshaking() {
                socket.tls = Some(Rc::new(session.into()));
                return Ok(socket);
            }
            progress = match session.has_unread_records() {
                true => session.advance(),
                false => match socket.read_records(HANDSHAKE_READ_BYTES).await? {
                    records if records.is_empty() => Err(io::ErrorKind::UnexpectedEof.into()),
                    records => session.receive(records),
                },
            };
        }
    }

    pub fn split(self) -> (ReadHalf, WriteHalf) {
        let (descriptor, tls) = (self.descriptor, self.tls);
        let (reading, writing) = self.stream.into_split();
        (
            Socket {
                stream: reading,
                descriptor,
                tls: tls.clone(),
            },
            Socket {
                stream: writing,
                descriptor,
                tls,
            },
        )
    }

    /// Makes the socket count as readable only with this much, or at its end. False if it cannot.
    #[allow(unsafe_code)]
    pub fn wake_only_at(&self, bytes: usize) -> bool {
        let bytes = libc::c_int::try_from(bytes).unwrap_or(libc::c_int::MAX);
        let (value, size) = ((&raw const bytes).cast(), size_of_val(&bytes) as _);
        let (level, option) = (libc::SOL_SOCKET, libc::SO_RCVLOWAT);
        // SAFETY: the call reads only that integer. No library wraps this option, which saves
        // four fifths of the CPU of a reply of 200 tokens at 10 ms each that is not streamed.
        let set = || unsafe { libc::setsockopt(self.descriptor, level, option, value, size) };
        !self.is_secure() && set() == 0
    }

    /// Waits until the socket is readable or the future is polled again, and then takes what has
    /// arrived. It holds no buffer while it waits.
    pub async fn read_batch(&self, bytes_max: usize) -> BufResult<usize, Vec<u8>> {
        loop {
            let (mut readable, mut is_first) = (pin!(self.stream.readable(false)), true);
            let woken = poll_fn(|cx| match replace(&mut is_first, false) {
                true => readable.as_mut().poll(cx).map(drop),
                false => Poll::Ready(()),
            });
            woken.await;
            let mut batch = Vec::with_capacity(bytes_max);
            let (socket, room) = (self.descriptor(), spare_capacity(&mut batch));
            match rustix::net::recv(socket, room, RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN) => {}
                read => return (read.map(|(len, _)| len).map_err(Into::into), batch),
            }
        }
    }
}

impl<Stream> Socket<Stream> {
    pub fn is_secure(&self) -> bool {
        self.tls.is_some()
    }

    /// False if the peer has closed the connection, or sent bytes that have not been read.
    pub fn is_quiet(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        let peeked = rustix::net::recv(self.descriptor(), &mut [0u8; 1], flags);
        matches!(peeked, Err(Errno::AGAIN))
            && (self.tls.as_ref()).is_none_or(|it| it.borrow().is_drained())
    }

    /// Makes a write wait while the kernel has this much that it could not send yet.
    pub fn limit_unsent_bytes(&self, bytes: u32) -> io::Result<()> {
        socket2::SockRef::from(&self.descriptor()).set_tcp_notsent_lowat(bytes)
    }

    /// Makes a read fail once the peer has vanished without closing, as behind a NAT or a balancer.
    pub fn notice_vanished_peer(&self) -> io::Result<()> {
        let descriptor = self.descriptor();
        let socket = socket2::SockRef::from(&descriptor);
        let keep_alive = socket2::TcpKeepalive::new().with_time(KEEP_ALIVE_INTERVAL);
        socket.set_tcp_keepalive(&keep_alive.with_interval(KEEP_ALIVE_INTERVAL))?;
        socket.set_tcp_user_timeout(Some(PEER_SILENCE_MAX))
    }

    /// monoio's streams do not implement `AsFd`.
    #[allow(unsafe_code)]
    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the stream keeps the descriptor open, and outlives this borrow.
        unsafe { BorrowedFd::borrow_raw(self.descriptor) }
    }
}

impl<Stream: AsyncReadRent> Socket<Stream> {
    /// Reads into the buffer's spare capacity, up to `len_max` in all. Zero bytes mean the end.
    pub async fn append(&mut self, buffer: Vec<u8>, len_max: usize) -> BufResult<usize, Vec<u8>> {
        let end = (buffer.capacity().min(len_max)).min(buffer.len() + TURN_BYTES_MAX);
        if self.is_secure() {
            // The future is boxed, or every plain connection would carry its state.
            return Box::pin(async move {
                let (room, mut buffer) = (end - buffer.len(), buffer);
                (self.append_decrypted(&mut buffer, room).await, buffer)
            })
            .await;
        }
        let spare = buffer.len()..end;
        let (read, spare) = self.stream.read(buffer.slice_mut(spare)).await;
        let buffer = spare.into_inner();
        prefetch(&buffer[..buffer.len().min(PREFETCHED_BYTES_MAX)]);
        (read, buffer)
    }

    async fn append_decrypted(&mut self, buffer: &mut Vec<u8>, room: usize) -> io::Result<usize> {
        let (session, mut read_bytes) = (self.tls.clone().expect("the socket is secure"), room);
        loop {
            if let Some(count) = session.borrow_mut().decrypt(buffer, room)? {
                return Ok(count);
            }
            let records = self.read_records(read_bytes).await?;
            if records.len() == read_bytes {
                read_bytes = read_bytes.max(RECORD_READ_BYTES);
            }
            session.borrow_mut().receive(records)?;
        }
    }

    async fn read_records(&mut self, bytes_max: usize) -> io::Result<Vec<u8>> {
        let (read, records) = self.stream.read(Vec::with_capacity(bytes_max)).await;
        read.map(|_| records)
    }
}

impl<Stream: AsyncWriteRent> Socket<Stream> {
    /// Calls `progressed` after each part that leaves more to do.
    pub async fn send(
        &mut self,
        buffer: Vec<u8>,
        mut progressed: impl FnMut(),
    ) -> BufResult<(), Vec<u8>> {
        match self.is_secure() {
            false => self.send_raw(buffer, progressed).await,
            true => {
                let sent = Box::pin(self.send_encrypted(&buffer, &mut progressed));
                (sent.await, buffer)
            }
        }
    }

    pub async fn send_spliced(&mut self, mut splice: Splice) -> BufResult<(), Splice> {
        let (mut from, size) = (0, splice.size());
        while from < size {
            let turn = from..size.min(from + TURN_BYTES_MAX);
            // TLS would make a record of each piece.
            let written = if size > COPIED_BYTES_MAX && !self.is_secure() {
                let (written, gather) = self.stream.writev(Gather::new(splice, turn)).await;
                splice = gather.into_inner();
                written
            } else {
                let mut copy = Vec::with_capacity(turn.len());
                splice
                    .within(turn)
                    .for_each(|it| copy.extend_from_slice(it));
                let (sent, copy) = self.send(copy, || {}).await;
                sent.map(|()| copy.len())
            };
            match written {
                Ok(0) => return (Err(io::ErrorKind::WriteZero.into()), splice),
                Ok(written) => from += written,
                Err(error) => return (Err(error), splice),
            }
        }
        (Ok(()), splice)
    }

    pub async fn shutdown(&mut self) -> io::Result<()> {
        let closing = self.tls.as_ref().map(|it| it.borrow_mut().close());
        if let Some(records) = closing.transpose()? {
            Box::pin(self.send_raw(records, || {})).await.0?;
        }
        self.stream.shutdown().await
    }

    async fn send_encrypted(
        &mut self,
        plain: &[u8],
        progressed: &mut impl FnMut(),
    ) -> io::Result<()> {
        let session = self.tls.clone().expect("the socket is secure");
        for turn in plain.chunks(TURN_BYTES_MAX) {
            let records = session.borrow_mut().encrypt(turn)?;
            self.send_raw(records, &mut *progressed).await.0?;
            progressed();
        }
        Ok(())
    }

    async fn send_raw(
        &mut self,
        mut buffer: Vec<u8>,
        mut progressed: impl FnMut(),
    ) -> BufResult<(), Vec<u8>> {
        let mut from = self.send_at_once(&buffer);
        if from == buffer.len() {
            return (Ok(()), buffer);
        }
        loop {
            let to = buffer.len().min(from + TURN_BYTES_MAX);
            let (written, rest) = self.stream.write(buffer.slice(from..to)).await;
            buffer = rest.into_inner();
            match written {
                Ok(written) if from + written == buffer.len() => return (Ok(()), buffer),
                Ok(0) => return (Err(io::ErrorKind::WriteZero.into()), buffer),
                Ok(written) => from += written,
                Err(error) => return (Err(error), buffer),
            }
            progressed();
        }
    }

    /// Sends what the socket takes without waiting, and returns how much that was. This saves the
    /// wake-up that a write through io_uring needs. An error is left for the next write to report.
    fn send_at_once(&self, bytes: &[u8]) -> usize {
        if bytes.is_empty() || bytes.len() > TURN_BYTES_MAX {
            return 0;
        }
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        rustix::net::send(self.descriptor(), bytes, flags).unwrap_or(0)
    }
}
