//! Just enough HTTP/1.1 for the engines and the clients, cheap enough to outrun the gateway.

use std::io::{self, ErrorKind};
use std::sync::LazyLock;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::yield_now;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::support::Certificate;

/// Every gateway and engine that speaks TLS has this one.
pub static CERTIFICATE: LazyLock<Certificate> = LazyLock::new(Certificate::for_loopback);

const READ_BYTES: usize = 32 * 1024;

/// A huge body moves in slices, so that it does not hold up the streams whose pauses are measured.
const SLICE_BYTES: usize = 128 * 1024;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Wire {
    socket: BufReader<Box<dyn Stream>>,
    line: Vec<u8>,
}

pub struct Head {
    /// A request's path, or a reply's status.
    pub subject: String,
    pub closes: bool,
    /// Nothing for a chunked body.
    length: Option<usize>,
}

impl Wire {
    pub fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self::over(socket))
    }

    pub async fn accept_secure(socket: TcpStream) -> io::Result<Self> {
        static ACCEPTOR: LazyLock<TlsAcceptor> =
            LazyLock::new(|| CERTIFICATE.server_config().into());
        socket.set_nodelay(true)?;
        Ok(Self::over(ACCEPTOR.accept(socket).await?))
    }

    pub async fn connect_secure(socket: TcpStream) -> io::Result<Self> {
        static CONNECTOR: LazyLock<TlsConnector> =
            LazyLock::new(|| CERTIFICATE.client_config().into());
        socket.set_nodelay(true)?;
        let name = socket.peer_addr()?.ip().into();
        Ok(Self::over(CONNECTOR.connect(name, socket).await?))
    }

    fn over(stream: impl Stream + 'static) -> Self {
        Self {
            socket: BufReader::with_capacity(READ_BYTES, Box::new(stream)),
            line: Vec::new(),
        }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        for slice in bytes.chunks(SLICE_BYTES) {
            self.socket.write_all(slice).await?;
            if slice.len() == SLICE_BYTES {
                yield_now().await;
            }
        }
        self.socket.flush().await
    }

    pub async fn read_head(&mut self) -> io::Result<Head> {
        let subject = self
            .read_line()
            .await?
            .split(' ')
            .nth(1)
            .unwrap_or_default()
            .to_owned();
        let mut head = Head {
            subject,
            closes: false,
            length: Some(0),
        };
        while let Some((name, value)) = self.read_line().await?.split_once(':') {
            if name.eq_ignore_ascii_case("content-length") {
                head.length = Some(value.trim().parse().map_err(io::Error::other)?);
            } else if name.eq_ignore_ascii_case("transfer-encoding") {
                head.length = None;
            } else if name.eq_ignore_ascii_case("connection") {
                head.closes = value.trim().eq_ignore_ascii_case("close");
            }
        }
        Ok(head)
    }

    pub async fn read_body(&mut self, head: &Head, mut sink: impl FnMut(&[u8])) -> io::Result<()> {
        if let Some(length) = head.length {
            return self.read_exactly(length, &mut sink).await;
        }
        loop {
            let size =
                usize::from_str_radix(self.read_line().await?, 16).map_err(io::Error::other)?;
            self.read_exactly(size, &mut sink).await?;
            self.read_line().await?;
            if size == 0 {
                return Ok(());
            }
        }
    }

    async fn read_exactly(
        &mut self,
        mut left: usize,
        sink: &mut impl FnMut(&[u8]),
    ) -> io::Result<()> {
        while left > 0 {
            let buffered = self.socket.fill_buf().await?;
            let taken = buffered.len().min(left);
            if taken == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            sink(&buffered[..taken]);
            self.socket.consume(taken);
            left -= taken;
            if left > SLICE_BYTES {
                yield_now().await;
            }
        }
        Ok(())
    }

    async fn read_line(&mut self) -> io::Result<&str> {
        self.line.clear();
        self.socket.read_until(b'\n', &mut self.line).await?;
        let line = self
            .line
            .strip_suffix(b"\r\n")
            .ok_or(ErrorKind::UnexpectedEof)?;
        str::from_utf8(line).map_err(io::Error::other)
    }
}
