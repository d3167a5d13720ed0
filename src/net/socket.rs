//! A connection, or one half of it, with or without TLS.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use monoio::BufResult;
use monoio::buf::{IoBuf, IoBufMut};
use monoio::io::{AsyncReadRent, AsyncWriteRent, OwnedReadHalf, OwnedWriteHalf, Split, Splitable};
use monoio::net::TcpStream;
use rustix::net::{RecvFlags, SendFlags};

use super::gather::Gather;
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

pub struct Socket<Plain, Tls> {
    stream: Transport<Plain, Tls>,
    descriptor: RawFd,
}

enum Transport<Plain, Tls> {
    Plain(Plain),
    /// The stream and its futures are boxed, or every plain connection would carry their state.
    Tls(Box<Tls>),
}

pub type ReadHalf<Tls> = Socket<OwnedReadHalf<TcpStream>, OwnedReadHalf<Tls>>;
pub type WriteHalf<Tls> = Socket<OwnedWriteHalf<TcpStream>, OwnedWriteHalf<Tls>>;

impl<Tls: Split + AsyncWriteRent> Socket<TcpStream, Tls> {
    pub fn plain(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self {
            descriptor: stream.as_raw_fd(),
            stream: Transport::Plain(stream),
        })
    }

    /// What `handshake` returns must own the stream, since `descriptor` relies on it staying open.
    pub async fn secure<E: Into<io::Error>>(
        stream: TcpStream,
        handshake: impl AsyncFnOnce(TcpStream) -> Result<Tls, E>,
    ) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self {
            descriptor: stream.as_raw_fd(),
            stream: Transport::Tls(Box::new(handshake(stream).await.map_err(E::into)?)),
        })
    }

    pub fn split(self) -> (ReadHalf<Tls>, WriteHalf<Tls>) {
        let (reading, writing) = match self.stream {
            Transport::Plain(stream) => {
                let (reading, writing) = stream.into_split();
                (Transport::Plain(reading), Transport::Plain(writing))
            }
            Transport::Tls(stream) => {
                let (reading, writing) = (*stream).into_split();
                (
                    Transport::Tls(reading.into()),
                    Transport::Tls(writing.into()),
                )
            }
        };
        let descriptor = self.descriptor;
        (
            Socket {
                stream: reading,
                descriptor,
            },
            Socket {
                stream: writing,
                descriptor,
            },
        )
    }
}

impl<Plain, Tls> Socket<Plain, Tls> {
    pub fn is_secure(&self) -> bool {
        matches!(self.stream, Transport::Tls(_))
    }

    /// False if the peer has closed the connection, or sent bytes that have not been read.
    pub fn is_quiet(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        let peeked = rustix::net::recv(self.descriptor(), &mut [0u8; 1], flags);
        matches!(peeked, Err(rustix::io::Errno::AGAIN))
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

impl<Plain: AsyncReadRent, Tls: AsyncReadRent> Socket<Plain, Tls> {
    /// Reads into the buffer's spare capacity, up to `len_max` in all. Zero bytes mean the end.
    pub async fn append(&mut self, buffer: Vec<u8>, len_max: usize) -> BufResult<usize, Vec<u8>> {
        let len_max = len_max.min(buffer.len() + TURN_BYTES_MAX);
        let spare = buffer.len()..buffer.capacity().min(len_max);
        let spare = buffer.slice_mut(spare);
        let (read, spare) = match &mut self.stream {
            Transport::Plain(stream) => stream.read(spare).await,
            Transport::Tls(stream) => Box::pin(stream.read(spare)).await,
        };
        let buffer = spare.into_inner();
        prefetch(&buffer[..buffer.len().min(PREFETCHED_BYTES_MAX)]);
        (read, buffer)
    }
}

impl<Plain: AsyncWriteRent, Tls: AsyncWriteRent> Socket<Plain, Tls> {
    /// Calls `progressed` after each part that leaves more to do.
    pub async fn send(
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
            let rest = buffer.slice(from..to);
            let (written, rest) = match &mut self.stream {
                Transport::Plain(stream) => stream.write(rest).await,
                Transport::Tls(stream) => Box::pin(stream.write(rest)).await,
            };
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

    pub async fn send_spliced(&mut self, mut splice: Splice) -> BufResult<(), Splice> {
        let (mut from, size) = (0, splice.size());
        while from < size {
            let turn = from..size.min(from + TURN_BYTES_MAX);
            let written = match &mut self.stream {
                Transport::Plain(stream) if size > COPIED_BYTES_MAX => {
                    let (written, gather) = stream.writev(Gather::new(splice, turn)).await;
                    splice = gather.into_inner();
                    written
                }
                // TLS would make a record of each piece.
                _ => {
                    let mut copy = Vec::with_capacity(turn.len());
                    splice
                        .within(turn)
                        .for_each(|it| copy.extend_from_slice(it));
                    let (sent, copy) = self.send(copy, || {}).await;
                    sent.map(|()| copy.len())
                }
            };
            match written {
                Ok(0) => return (Err(io::ErrorKind::WriteZero.into()), splice),
                Ok(written) => from += written,
                Err(error) => return (Err(error), splice),
            }
        }
        (Ok(()), splice)
    }

    /// Sends what the socket takes without waiting, and returns how much that was. This saves the
    /// wake-up that a write through io_uring needs. An error is left for the next write to report.
    fn send_at_once(&self, bytes: &[u8]) -> usize {
        if self.is_secure() || bytes.len() > TURN_BYTES_MAX {
            return 0;
        }
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        rustix::net::send(self.descriptor(), bytes, flags).unwrap_or(0)
    }

    pub async fn shutdown(&mut self) -> io::Result<()> {
        match &mut self.stream {
            Transport::Plain(stream) => stream.shutdown().await,
            Transport::Tls(stream) => Box::pin(stream.shutdown()).await,
        }
    }
}
