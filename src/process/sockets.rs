//! The listening sockets: bound here, or taken over from the process that this one replaces.

use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Result, anyhow};
use socket2::{Domain, Socket, Type};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG_MAX: i32 = 65_535;
/// How long a start waits for what a killed gateway still holds. The kernel takes an io_uring apart
/// after its process has gone, and until then a pending accept keeps the listener open.
const RELEASE_WAIT_MAX: Duration = Duration::from_secs(2);
const RELEASE_POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Sockets {
    /// At least one for each shard, and more if the previous process had more shards: closing one
    /// would reset the connections queued on it.
    pub public: Vec<TcpListener>,
    pub admin: TcpListener,
}

impl Sockets {
    pub fn open(
        public: SocketAddr,
        admin: SocketAddr,
        shards: usize,
        mut inherited_public: Vec<TcpListener>,
        inherited_admin: Option<TcpListener>,
    ) -> Result<Self> {
        inherited_public.retain(|listener| is_at(listener, public));
        let public = group(public, shards, inherited_public)
            .map_err(|error| explain(&error, public, "listen"))?;
        let admin = match inherited_admin.filter(|listener| is_at(listener, admin)) {
            Some(listener) => listener,
            None => bind_first(admin).map_err(|error| explain(&error, admin, "admin_listen"))?,
        };
        Ok(Self { public, admin })
    }

    /// Copies of the public listeners that belong to one of `shards` shards.
    pub fn share(&self, shard: usize, shards: usize) -> io::Result<Vec<TcpListener>> {
        let share = self.public.iter().skip(shard).step_by(shards);
        share.map(TcpListener::try_clone).collect()
    }
}

fn is_at(listener: &TcpListener, wanted: SocketAddr) -> bool {
    let bound = listener.local_addr();
    bound.is_ok_and(|bound| bound.ip() == wanted.ip() && [0, bound.port()].contains(&wanted.port()))
}

/// The first socket listens before it gets `SO_REUSEPORT`. So it fails on a port that anyone else
/// holds, even another gateway starting at the same moment, and only ours join it.
fn group(
    address: SocketAddr,
    count: usize,
    mut listeners: Vec<TcpListener>,
) -> io::Result<Vec<TcpListener>> {
    if listeners.is_empty() {
        let first = bind_first(address)?;
        socket2::SockRef::from(&first).set_reuse_port(true)?;
        listeners.push(first);
    }
    let address = listeners[0].local_addr()?;
    while listeners.len() < count {
        listeners.push(bind(address, true)?);
    }
    Ok(listeners)
}

/// Binds an address that no other socket may have.
fn bind_first(address: SocketAddr) -> io::Result<TcpListener> {
    let is_held = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
    retry_while_held(|| bind(address, false), is_held)
}

/// Repeats `take` for a short while, in case the holder is a gateway that has just been killed.
pub fn retry_while_held<T, E>(
    mut take: impl FnMut() -> Result<T, E>,
    is_held: impl Fn(&E) -> bool,
) -> Result<T, E> {
    let deadline = Instant::now() + RELEASE_WAIT_MAX;
    loop {
        match take() {
            Err(error) if is_held(&error) && Instant::now() < deadline => {
                thread::sleep(RELEASE_POLL_INTERVAL);
            }
            outcome => return outcome,
        }
    }
}

fn bind(address: SocketAddr, joins_group: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(joins_group)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG_MAX)?;
    Ok(socket.into())
}

fn explain(error: &io::Error, address: SocketAddr, key: &str) -> anyhow::Error {
    let cause = match error.kind() {
        io::ErrorKind::AddrInUse => "it is already in use. Stop what is listening there".into(),
        io::ErrorKind::AddrNotAvailable => "it is not this machine's address. Correct it".into(),
        io::ErrorKind::PermissionDenied => {
            "the port needs privileges. Grant CAP_NET_BIND_SERVICE".into()
        }
        _ => format!("{error}. Mend that"),
    };
    let flag = key.replace('_', "-");
    anyhow!("cannot listen on {address}: {cause}, or choose another with --{flag} or `{key}`")
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    fn any_port() -> SocketAddr {
        "127.0.0.1:0".parse().unwrap()
    }

    fn open(public: SocketAddr, shards: usize, inherited: Vec<TcpListener>) -> Result<Sockets> {
        Sockets::open(public, any_port(), shards, inherited, None)
    }

    #[test]
    fn every_shard_gets_connections_and_a_second_gateway_none() {
        let sockets = open(any_port(), 2, Vec::new()).unwrap();
        let address = sockets.public[0].local_addr().unwrap();
        let refusal = open(address, 2, Vec::new()).err().unwrap().to_string();
        assert!(refusal.contains("already in use") && refusal.contains("--listen"));

        let _clients: Vec<_> = (0..64).map(|_| TcpStream::connect(address)).collect();
        for listener in &sockets.public {
            listener.set_nonblocking(true).unwrap();
            assert!(listener.accept().is_ok());
        }
    }

    #[test]
    fn a_successor_serves_every_inherited_listener_whatever_its_shard_count() {
        let first = open(any_port(), 2, Vec::new()).unwrap();
        let address = first.public[0].local_addr().unwrap();

        let grown = open(any_port(), 3, first.public).unwrap();
        let at_address = grown.public.iter().filter(|l| is_at(l, address));
        assert_eq!(at_address.count(), 3);

        let shrunk = open(address, 2, grown.public).unwrap();
        let shares = [0, 1].map(|shard| shrunk.share(shard, 2).unwrap().len());
        assert_eq!(shares, [2, 1]);
    }
}
