//! One thread's keep-alive connections to upstreams.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use monoio::net::TcpStream;
use monoio::time::timeout;
use rustls::ClientConnection;

use super::Endpoint;
use super::proxy::Proxy;
use super::session::TlsSession;
use super::socket::Socket;

const CONNECT_WAIT_MAX: Duration = Duration::from_secs(5);
/// Self-hosted engines close an idle connection after 5 s.
const PLAIN_IDLE_MAX: Duration = Duration::from_secs(4);
/// A handshake costs more than the occasional connection found closed.
const TLS_IDLE_MAX: Duration = Duration::from_secs(50);
const IDLE_PER_ENDPOINT_MAX: usize = 1024;

#[derive(Default)]
pub struct ConnectionPool {
    /// Each endpoint's connections with their expiry times, the most recently used last.
    idle: RefCell<BTreeMap<u64, Vec<(UpstreamConnection, Instant)>>>,
}

impl ConnectionPool {
    /// Closes the connections that have been idle too long.
    pub fn sweep(&self, now: Instant) {
        self.idle.borrow_mut().retain(|_, idle| {
            idle.retain(|&(_, expires)| now < expires);
            !idle.is_empty()
        });
    }

    /// An idle connection, or else a new one.
    pub(super) async fn connect(&self, endpoint: &Endpoint) -> io::Result<UpstreamConnection> {
        match self.take(endpoint) {
            Some(connection) => Ok(connection),
            // The future is boxed, or every request would carry the handshake's state.
            None => Box::pin(UpstreamConnection::open(endpoint)).await,
        }
    }

    /// Skips any connection that the upstream has closed, or on which it has sent stray bytes,
    /// since those would reach the next client.
    pub(super) fn take(&self, endpoint: &Endpoint) -> Option<UpstreamConnection> {
        let mut idle = self.idle.borrow_mut();
        let idle = idle.get_mut(&endpoint.id)?;
        std::iter::from_fn(|| idle.pop())
            .map(|(connection, _)| connection)
            .find(|connection| connection.socket.is_quiet())
    }

    /// Closes the idle connections that lead to the same endpoint as this one.
    pub(super) fn close_idle_like(&self, connection: &UpstreamConnection) {
        self.idle.borrow_mut().remove(&connection.endpoint);
    }

    pub(super) fn put(&self, mut connection: UpstreamConnection) {
        connection.is_reused = true;
        let idle_max = match connection.socket.is_secure() {
            true => TLS_IDLE_MAX,
            false => PLAIN_IDLE_MAX,
        };
        let mut idle = self.idle.borrow_mut();
        let idle = idle.entry(connection.endpoint).or_default();
        if idle.len() < IDLE_PER_ENDPOINT_MAX {
            idle.push((connection, Instant::now() + idle_max));
        }
    }
}

pub(super) struct UpstreamConnection {
    pub socket: Socket,
    pub is_reused: bool,
    endpoint: u64,
}

impl UpstreamConnection {
    /// Tries each of the endpoint's addresses in turn.
    pub async fn open(endpoint: &Endpoint) -> io::Result<Self> {
        let mut failure = io::Error::other("host not found");
        let addresses = endpoint.addresses.load_full();
        let first = endpoint.first_address.load(Relaxed);
        for index in first..first + addresses.list.len() {
            let demotion = DemoteOnDrop { endpoint, index };
            let address = addresses.list[index % addresses.list.len()];
            let opening = Self::open_at(address, addresses.proxy.as_ref(), endpoint);
            failure = match timeout(CONNECT_WAIT_MAX, opening).await {
                Ok(Ok(connection)) => {
                    std::mem::forget(demotion);
                    return Ok(connection);
                }
                Ok(Err(error)) => error,
                Err(_) => io::ErrorKind::TimedOut.into(),
            };
        }
        Err(failure)
    }

    async fn open_at(
        address: SocketAddr,
        proxy: Option<&Proxy>,
        endpoint: &Endpoint,
    ) -> io::Result<Self> {
        let stream = match proxy {
            Some(proxy) => proxy.tunnel(address, &endpoint.base).await?,
            None => TcpStream::connect_addr(address).await?,
        };
        let socket = match endpoint.tls.clone() {
            Some((config, name)) => {
                let connection = ClientConnection::new(config, name).map_err(io::Error::other)?;
                Box::pin(Socket::secure(stream, TlsSession::new(connection))).await?
            }
            None => Socket::plain(stream)?,
        };
        socket.notice_vanished_peer()?;
        Ok(Self {
            socket,
            is_reused: false,
            endpoint: endpoint.id,
        })
    }
}

/// Moves an address to the end of the order. It acts on drop, so that it covers both an address
/// that fails and one so slow that the attempt is cancelled.
struct DemoteOnDrop<'a> {
    endpoint: &'a Endpoint,
    index: usize,
}

impl Drop for DemoteOnDrop<'_> {
    fn drop(&mut self) {
        self.endpoint
            .first_address
            .fetch_max(self.index + 1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::sync::Arc;

    use super::*;
    use crate::net::proxy::Addresses;

    #[test]
    fn the_kernel_watches_for_a_peer_that_vanishes() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let endpoint = Endpoint::new(&url.parse().unwrap(), None, None).unwrap();
        endpoint.resolve().unwrap();

        let builder = monoio::RuntimeBuilder::<monoio::LegacyDriver>::new();
        builder.enable_timer().build().unwrap().block_on(async {
            let connection = UpstreamConnection::open(&endpoint).await.unwrap();
            let descriptor = connection.socket.descriptor();
            let socket = socket2::SockRef::from(&descriptor);
            let given_up_after = socket.tcp_user_timeout().unwrap().unwrap();
            assert!(socket.keepalive().unwrap());
            assert!(socket.tcp_keepalive_time().unwrap() < given_up_after);
        });
    }

    #[test]
    fn the_address_that_worked_is_tried_first() {
        let [dead, live] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = [&dead, &live].map(|it| it.local_addr().unwrap());
        drop(dead);
        let endpoint = Endpoint::new(&"http://engine".parse().unwrap(), None, None).unwrap();
        let (list, proxy) = (addresses.into(), None);
        endpoint
            .addresses
            .store(Arc::new(Addresses { list, proxy }));

        let builder = monoio::RuntimeBuilder::<monoio::LegacyDriver>::new();
        let mut runtime = builder.enable_timer().build().unwrap();
        for _ in 0..2 {
            runtime
                .block_on(UpstreamConnection::open(&endpoint))
                .unwrap();
            assert_eq!(endpoint.first_address.load(Relaxed), 1);
        }
    }
}
