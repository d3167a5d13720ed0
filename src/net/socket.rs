//! One half of a connection, with or without TLS.

use std::io;

use monoio::BufResult;
use monoio::buf::{IoBuf, IoBufMut};
use monoio::io::{AsyncReadRent, AsyncWriteRent, OwnedReadHalf, OwnedWriteHalf, Split, Splitable};
use monoio::net::TcpStream;

/// The most that one read or write copies, so that a large body never holds up a shard for long.
const TURN_BYTES_MAX: usize = 512 * 1024;

pub enum Half<Plain, Tls> {
    Plain(Plain),
    Tls(Tls),
}

pub type ReadHalf<Tls> = Half<OwnedReadHalf<TcpStream>, OwnedReadHalf<Tls>>;
pub type WriteHalf<Tls> = Half<OwnedWriteHalf<TcpStream>, OwnedWriteHalf<Tls>>;

impl<Tls: Split + AsyncWriteRent> Half<TcpStream, Tls> {
    pub fn split(self) -> (ReadHalf<Tls>, WriteHalf<Tls>) {
        match self {
            Self::Plain(stream) => {
                let (reading, writing) = stream.into_split();
                (Half::Plain(reading), Half::Plain(writing))
            }
            Self::Tls(stream) => {
                let (reading, writing) = stream.into_split();
                (Half::Tls(reading), Half::Tls(writing))
            }
        }
    }
}

impl<Plain: AsyncReadRent, Tls: AsyncReadRent> Half<Plain, Tls> {
    /// Reads into the buffer's spare capacity, up to `len_max` in all. Zero bytes mean the end.
    pub async fn append(&mut self, buffer: Vec<u8>, len_max: usize) -> BufResult<usize, Vec<u8>> {
        let len_max = len_max.min(buffer.len() + TURN_BYTES_MAX);
        let spare = buffer.len()..buffer.capacity().min(len_max);
        let spare = buffer.slice_mut(spare);
        let (read, spare) = match self {
            Self::Plain(half) => half.read(spare).await,
            Self::Tls(half) => half.read(spare).await,
        };
        (read, spare.into_inner())
    }
}

impl<Plain: AsyncWriteRent, Tls: AsyncWriteRent> Half<Plain, Tls> {
    /// Writes `buffer[from..]`, calling `progressed` after each part that leaves more to do.
    pub async fn send(
        &mut self,
        mut buffer: Vec<u8>,
        mut from: usize,
        mut progressed: impl FnMut(),
    ) -> BufResult<(), Vec<u8>> {
        loop {
            let to = buffer.len().min(from + TURN_BYTES_MAX);
            let rest = buffer.slice(from..to);
            let (written, rest) = match self {
                Self::Plain(half) => half.write(rest).await,
                Self::Tls(half) => half.write(rest).await,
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

    pub async fn shutdown(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(half) => half.shutdown().await,
            Self::Tls(half) => half.shutdown().await,
        }
    }
}
