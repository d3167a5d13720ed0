//! A client's connection: requests in, bytes out.

use std::future::poll_fn;
use std::io;
use std::mem::take;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use monoio::net::TcpStream;
use rustls::ServerConnection;

use super::session::TlsSession;
use super::socket::{ReadHalf, Socket, WriteHalf};
use super::{BodyDecoder, BodyFraming, HEAD_BYTES_MAX, HeadScanner, Malformed, RequestHead};

/// This is small, since a pending read holds the buffer for as long as the connection is open.
const IDLE_BUFFER_BYTES: usize = 768;
const BUSY_BUFFER_BYTES: usize = 2 * HEAD_BYTES_MAX;
const BLANK_READS_MAX: usize = 8;
/// A connection yields after this many reads that did not wait. Pipelined requests never wait, nor
/// does a ready socket on epoll, so a fast sender could otherwise keep the shard to itself.
const READY_READS_MAX: u8 = 16;
/// Yielding is a short sleep, since monoio runs a task that wakes itself again at once.
const YIELD: Duration = Duration::from_micros(1);
/// The kernel would otherwise queue megabytes, and take no more until a third of them had left. A
/// slow reader would then seem to have stopped.
const UNSENT_BYTES_MAX: u32 = 64 * 1024;

pub type ClientWriter = WriteHalf;

pub async fn accept(
    stream: TcpStream,
    tls: Option<Arc<rustls::ServerConfig>>,
) -> io::Result<(ClientReader, ClientWriter)> {
    let socket = match tls {
        // The future is boxed, or every plain connection would carry the handshake's state.
        Some(config) => {
            let handshake = async {
                let connection = ServerConnection::new(config).map_err(io::Error::other)?;
                Socket::secure(stream, TlsSession::new(connection)).await
            };
            Box::pin(handshake).await?
        }
        None => Socket::plain(stream)?,
    };
    // Some sandboxes lack the option, and a connection works without it.
    socket.limit_unsent_bytes(UNSENT_BYTES_MAX).ok();
    let (half, writer) = socket.split();
    let buffer = Vec::new();
    let reader = YieldingReader {
        half,
        ready_reads: 0,
    };
    Ok((ClientReader { reader, buffer }, writer))
}

/// The reading half. After dropping one of its futures, drop the connection too.
pub struct ClientReader {
    reader: YieldingReader,
    /// Bytes that have arrived and belong to no finished message yet.
    buffer: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadError {
    Closed,
    Malformed(Malformed),
}

impl From<Malformed> for ReadError {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

impl ClientReader {
    /// Waits for the first byte of the next request, or for the client to leave.
    pub async fn next_request(&mut self) -> Result<(), ReadError> {
        // Some clients send a line end after a body.
        for _ in 0..BLANK_READS_MAX {
            if self
                .buffer
                .iter()
                .any(|byte| !matches!(byte, b'\r' | b'\n'))
            {
                break;
            }
            self.buffer.clear();
            self.fill().await?;
        }
        Ok(())
    }

    async fn fill(&mut self) -> Result<(), ReadError> {
        if self.buffer.is_empty() && self.buffer.capacity() != IDLE_BUFFER_BYTES {
            self.buffer = Vec::with_capacity(IDLE_BUFFER_BYTES);
        } else if self.buffer.len() == self.buffer.capacity() {
            self.buffer.reserve(self.buffer.len());
        }
        self.reader.append(&mut self.buffer, usize::MAX).await
    }

    pub async fn head(&mut self) -> Result<RequestHead, ReadError> {
        self.reader.yield_if_due().await;
        let mut scanner = HeadScanner::default();
        loop {
            if let Some((head, len)) = scanner.scan(&self.buffer)? {
                let head = RequestHead::parse(head)?;
                self.buffer.drain(..len);
                return Ok(head);
            }
            self.fill().await?;
        }
    }

    /// Reads a body. `arrived` is told its size so far after each read, and may refuse the rest.
    ///
    /// The caller has checked a declared length.
    pub async fn body<E: From<ReadError>>(
        &mut self,
        framing: BodyFraming,
        mut arrived: impl FnMut(usize) -> Result<(), E>,
    ) -> Result<Vec<u8>, E> {
        let mut body = Vec::new();
        if let BodyFraming::Length(len) = framing {
            let len = len as usize;
            // A body that is only declared takes no memory.
            if len > 0 && self.buffer.is_empty() {
                self.fill().await?;
            }
            arrived(len.min(self.buffer.len()))?;
            body.reserve_exact(len);
            body.extend(self.buffer.drain(..len.min(self.buffer.len())));
            while body.len() < len {
                self.reader.append(&mut body, len).await?;
                arrived(body.len())?;
            }
            return Ok(body);
        }
        let mut decoder = BodyDecoder::new(framing);
        loop {
            let mut input = &self.buffer[..];
            while let Some(run) = decoder
                .next(&mut input, usize::MAX)
                .map_err(ReadError::from)?
            {
                body.extend_from_slice(run);
            }
            self.buffer.drain(..self.buffer.len() - input.len());
            arrived(body.len())?;
            if decoder.is_done() {
                return Ok(body);
            }
            self.buffer.reserve(BUSY_BUFFER_BYTES);
            self.reader.append(&mut self.buffer, usize::MAX).await?;
        }
    }

    /// Throws away a body that has arrived whole. False if some of it is still to come.
    pub fn skip_body(&mut self, framing: BodyFraming) -> bool {
        match framing {
            BodyFraming::Length(len) if len <= self.buffer.len() as u64 => {
                self.buffer.drain(..len as usize);
                true
            }
            _ => false,
        }
    }

    /// Discards input until the client closes. Closing with bytes unread would reset the
    /// connection, and the client could lose the error that it was sent.
    pub async fn linger(&mut self) {
        self.buffer = Vec::with_capacity(BUSY_BUFFER_BYTES);
        while self
            .reader
            .append(&mut self.buffer, usize::MAX)
            .await
            .is_ok()
        {
            self.buffer.clear();
        }
    }
}

/// Reads from the client, and lets other tasks run if the reads never wait.
struct YieldingReader {
    half: ReadHalf,
    /// How many reads and heads in a row have not had to wait.
    ready_reads: u8,
}

impl YieldingReader {
    async fn yield_if_due(&mut self) {
        self.ready_reads += 1;
        if self.ready_reads > READY_READS_MAX {
            self.ready_reads = 0;
            Box::pin(monoio::time::sleep(YIELD)).await;
        }
    }

    async fn append(&mut self, buffer: &mut Vec<u8>, len_max: usize) -> Result<(), ReadError> {
        self.yield_if_due().await;
        let mut reading = pin!(self.half.append(take(buffer), len_max));
        let read;
        (read, *buffer) = poll_fn(|cx| {
            let poll = reading.as_mut().poll(cx);
            if poll.is_pending() {
                self.ready_reads = 0;
            }
            poll
        })
        .await;
        match read {
            Ok(1..) => Ok(()),
            _ => Err(ReadError::Closed),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::io::Write;

    use super::*;

    /// How often `read` let other tasks run, though all that it read had arrived.
    fn yields_during(sent: &[u8], read: impl AsyncFnOnce(&mut ClientReader)) -> usize {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.write_all(sent).unwrap();
        let (served, _) = listener.accept().unwrap();
        served.set_nonblocking(true).unwrap();

        let builder = monoio::RuntimeBuilder::<monoio::LegacyDriver>::new();
        builder.enable_timer().build().unwrap().block_on(async {
            let served = TcpStream::from_std(served).unwrap();
            let (mut inbound, _writer) = accept(served, None).await.unwrap();
            inbound.fill().await.unwrap();
            let (mut reading, polls) = (pin!(read(&mut inbound)), Cell::new(0));
            poll_fn(|cx| {
                polls.set(polls.get() + 1);
                reading.as_mut().poll(cx)
            })
            .await;
            polls.get() - 1
        })
    }

    #[test]
    fn a_slow_reader_shows_progress_long_before_it_has_read_a_megabyte() {
        use std::io::Read;
        use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let receiver = socket2::SockRef::from(&client);
        receiver.set_recv_buffer_size(64 * 1024).unwrap();
        let (served, _) = listener.accept().unwrap();
        served.set_nonblocking(true).unwrap();
        static READ: AtomicUsize = AtomicUsize::new(0);
        let reader = std::thread::spawn(move || {
            while let Ok(bytes @ 1..) = client.read(&mut [0; 16 * 1024]) {
                READ.fetch_add(bytes, SeqCst);
                std::thread::sleep(Duration::from_millis(1));
            }
        });

        let mut read_at_progress = vec![0];
        let builder = monoio::RuntimeBuilder::<monoio::LegacyDriver>::new();
        builder.enable_timer().build().unwrap().block_on(async {
            let served = TcpStream::from_std(served).unwrap();
            let (_inbound, mut writer) = accept(served, None).await.unwrap();
            let progressed = || read_at_progress.push(READ.load(SeqCst));
            writer.send(vec![0; 8 << 20], progressed).await.0.unwrap();
        });
        reader.join().unwrap();
        read_at_progress.push(READ.load(SeqCst));
        let gaps = read_at_progress.windows(2).map(|pair| pair[1] - pair[0]);
        let longest = gaps.max().unwrap();
        assert!(longest < 1 << 20, "{longest} bytes were read unnoticed");
    }

    #[test]
    fn pipelined_requests_do_not_keep_the_shard() {
        let count = 3 * usize::from(READY_READS_MAX);
        let sent = b"GET / HTTP/1.1\r\n\r\n".repeat(count);
        let yields = yields_during(&sent, async |inbound| {
            for _ in 0..count {
                inbound.head().await.unwrap();
            }
        });
        assert_eq!(yields, 2);
    }

    #[test]
    fn a_socket_that_is_always_ready_does_not_keep_the_shard() {
        let count = 3 * usize::from(READY_READS_MAX);
        let yields = yields_during(
            &vec![b'x'; (count + 1) * IDLE_BUFFER_BYTES],
            async |inbound| {
                for _ in 0..count {
                    inbound.buffer.clear();
                    inbound.fill().await.unwrap();
                }
            },
        );
        assert_eq!(yields, 2);
    }
}
