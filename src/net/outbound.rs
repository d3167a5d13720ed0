//! One request to an upstream, and its response as it arrives.

use std::io;
use std::mem::take;
use std::time::Duration;

use super::pool::UpstreamConnection;
use super::{BodyDecoder, ConnectionPool, Endpoint, HeadScanner, Malformed, ResponseHead, tls};
use crate::json::Splice;

/// A pending read holds its buffer, so the buffer follows the size of recent reads.
const BUFFER_BYTES_FIRST: usize = 8 * 1024;
const BUFFER_BYTES_MIN: usize = 512;
const BUFFER_BYTES_MAX: usize = 64 * 1024;
const INTERIM_RESPONSES_MAX: usize = 8;
/// These bound the wait for the end of a body that nobody needs, which only saves a connection.
const TRAILING_WAIT_MAX: Duration = Duration::from_secs(1);
const TRAILING_READS_MAX: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error("could not connect: {0}")]
    Connect(io::Error),
    #[error("the connection closed with no reply")]
    Unanswered,
    /// The upstream probably closed it just as the request went out, which says nothing about the
    /// upstream's health. The pool now has no connection to it, so another try connects anew.
    #[error("a reused connection closed with no reply")]
    ClosedWhileIdle,
    #[error("the connection closed in mid-reply")]
    Cut,
    #[error("the reply is not valid HTTP/1.1")]
    Malformed,
}

impl From<Malformed> for UpstreamError {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

/// A response's body. Dropping it closes the connection, which cancels the upstream's work.
pub struct UpstreamBody {
    connection: UpstreamConnection,
    decoder: BodyDecoder,
    keep_alive: bool,
    buffer: Vec<u8>,
    consumed: usize,
    /// The last read held some of the body, so its size says something about the next.
    saw_payload: bool,
    is_batched: bool,
}

impl UpstreamBody {
    /// Sends a request, once, and waits for the final head. It calls `sent` once all has been written.
    pub async fn fetch(
        endpoint: &Endpoint,
        pool: &ConnectionPool,
        request: Splice,
        sent: impl FnOnce(),
    ) -> Result<(ResponseHead, Self), UpstreamError> {
        let connection = pool
            .connect(endpoint)
            .await
            .map_err(UpstreamError::Connect)?;
        Self::send(connection, pool, request, sent).await
    }

    pub(super) async fn send(
        mut connection: UpstreamConnection,
        pool: &ConnectionPool,
        request: Splice,
        sent: impl FnOnce(),
    ) -> Result<(ResponseHead, Self), UpstreamError> {
        // A failed write may follow an early refusal, which is still there to be read.
        let sent_whole = connection.socket.send_spliced(request).await.0.is_ok();
        if sent_whole {
            sent();
        }
        Self::read_head(connection, pool, sent_whole).await
    }

    async fn read_head(
        mut connection: UpstreamConnection,
        pool: &ConnectionPool,
        sent_whole: bool,
    ) -> Result<(ResponseHead, Self), UpstreamError> {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES_FIRST);
        let (mut scanner, mut consumed, mut interim) = (HeadScanner::default(), 0, 0);
        while interim <= INTERIM_RESPONSES_MAX {
            if let Some((head, len)) = scanner.scan(&buffer[consumed..])? {
                let head = ResponseHead::parse(head)?;
                (scanner, consumed) = (HeadScanner::default(), consumed + len);
                if head.status.is_informational() {
                    interim += 1;
                    continue;
                }
                let body = Self {
                    connection,
                    decoder: BodyDecoder::new(head.framing),
                    keep_alive: head.keep_alive && sent_whole,
                    buffer,
                    consumed,
                    saw_payload: false,
                    is_batched: false,
                };
                return Ok((head, body));
            }
            buffer.reserve(BUFFER_BYTES_MIN);
            let read;
            (read, buffer) = connection.socket.append(buffer, usize::MAX).await;
            match read {
                Ok(1..) => {}
                _ if !buffer.is_empty() => return Err(UpstreamError::Cut),
                _ if connection.is_reused => {
                    // The others have been idle for longer, so the upstream may be closing them too.
                    pool.close_idle_like(&connection);
                    return Err(UpstreamError::ClosedWhileIdle);
                }
                // In TLS 1.3, a server refuses a client after the client's handshake has ended.
                Err(error) if tls::is_tls_error(&error) => {
                    return Err(UpstreamError::Connect(error));
                }
                _ => return Err(UpstreamError::Unanswered),
            }
        }
        Err(UpstreamError::Malformed)
    }

    /// The next run of the body that has already arrived.
    pub fn buffered(&mut self, bytes_max: usize) -> Result<Option<&[u8]>, UpstreamError> {
        let mut input = &self.buffer[self.consumed..];
        let run = self.decoder.next(&mut input, bytes_max)?;
        self.consumed = self.buffer.len() - input.len();
        self.saw_payload |= run.is_some();
        Ok(run)
    }

    pub fn closes_at_end(&self) -> bool {
        !self.keep_alive
    }

    /// From now on the task is woken only by a full batch, or by the close. [`Self::fill`] takes
    /// what has arrived whenever it is polled again, so the caller decides how long that may wait.
    pub fn read_in_batches(&mut self) {
        self.is_batched = self.connection.socket.wake_only_at(BUFFER_BYTES_MAX);
    }

    /// Waits for more, once [`Self::buffered`] has none left. Gives false at the end of a whole body.
    pub async fn fill(&mut self) -> Result<bool, UpstreamError> {
        if self.decoder.is_done() {
            return Ok(false);
        }
        let (buffer, read);
        (buffer, self.consumed) = (self.next_buffer(), 0);
        let socket = &mut self.connection.socket;
        (read, self.buffer) = match self.is_batched {
            false => socket.append(buffer, usize::MAX).await,
            true => Box::pin(socket.read_batch(BUFFER_BYTES_MAX)).await,
        };
        match read {
            Ok(1..) => Ok(true),
            Ok(0) if self.decoder.may_close() => Ok(false),
            _ => Err(UpstreamError::Cut),
        }
    }

    fn next_buffer(&mut self) -> Vec<u8> {
        let mut buffer = take(&mut self.buffer);
        let (used, capacity) = (buffer.len(), buffer.capacity());
        let next_capacity = match take(&mut self.saw_payload) {
            _ if self.is_batched => 0,
            _ if used == capacity => (4 * capacity).min(BUFFER_BYTES_MAX),
            true if used <= capacity / 2 => {
                (used + used / 4).next_power_of_two().max(BUFFER_BYTES_MIN)
            }
            _ => capacity,
        };
        if next_capacity != capacity {
            return Vec::with_capacity(next_capacity);
        }
        buffer.clear();
        buffer
    }

    /// Pools the connection if the body ends soon with nothing after it.
    ///
    /// If the end has not arrived yet, it returns the body for the caller to finish.
    pub fn release(mut self, pool: &ConnectionPool) -> Option<UnfinishedBody> {
        while self.buffered(usize::MAX).ok()?.is_some() {}
        if self.keep_alive && !self.decoder.is_done() {
            return Some(UnfinishedBody(self));
        }
        if self.keep_alive && self.consumed == self.buffer.len() {
            pool.put(self.connection);
        }
        None
    }
}

/// A body that is no longer needed, and whose last framing bytes are still to come.
pub struct UnfinishedBody(UpstreamBody);

impl UnfinishedBody {
    pub async fn finish(self, pool: &ConnectionPool) {
        let drained = async {
            let mut rest = self;
            for _ in 0..TRAILING_READS_MAX {
                rest.0.fill().await.ok()?;
                rest = rest.0.release(pool)?;
            }
            Some(())
        };
        // Running out of time only closes the connection.
        let _ = monoio::time::timeout(TRAILING_WAIT_MAX, drained).await;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_reused_connection_that_closes_fails_its_request_and_the_next_connects_anew() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let endpoint = Endpoint::new(&url.parse().unwrap(), None, None).unwrap();
        endpoint.resolve().unwrap();
        // The upstream closes each connection when a request begins on it.
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten().take(3) {
                std::thread::spawn(move || stream.read(&mut [0]));
            }
        });

        let builder = monoio::RuntimeBuilder::<monoio::LegacyDriver>::new();
        builder.enable_timer().build().unwrap().block_on(async {
            let pool = ConnectionPool::default();
            for _ in 0..2 {
                pool.put(UpstreamConnection::open(&endpoint).await.unwrap());
            }
            let fail = async || {
                let request = endpoint.post("/", Splice::default());
                let fetched = UpstreamBody::fetch(&endpoint, &pool, request, || {}).await;
                fetched.err().unwrap()
            };
            assert!(matches!(fail().await, UpstreamError::ClosedWhileIdle));
            assert!(matches!(fail().await, UpstreamError::Unanswered));
        });
    }
}
