//! The blocking HTTP client for hosts other than routes: downloads and searches.

use std::sync::{Arc, LazyLock};

use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

use super::tls::crypto_provider;

static SYSTEM_TLS: LazyLock<TlsConfig> = LazyLock::new(|| {
    let system = rustls_native_certs::load_native_certs().certs;
    let roots = system
        .iter()
        .map(|der| Certificate::from_der(der).to_owned());
    TlsConfig::builder()
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
        .unversioned_rustls_crypto_provider(crypto_provider())
        .build()
});

/// Trusts the system's roots, and takes no proxy from the environment.
pub fn config() -> ConfigBuilder<AgentScope> {
    ureq::Agent::config_builder()
        .tls_config(SYSTEM_TLS.clone())
        .proxy(None)
        .user_agent(concat!("keln/", env!("CARGO_PKG_VERSION")))
}

#[cfg(test)]
pub(crate) mod mock {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::net::TcpListener;
    use std::sync::{Arc, Mutex};

    /// Gives each connection the next reply, and keeps the requests.
    pub struct Server {
        pub url: String,
        requests: Arc<Mutex<Vec<String>>>,
    }

    impl Server {
        pub fn start(replies: Vec<Vec<u8>>) -> Self {
            Self::start_on("127.0.0.1", replies)
        }

        pub fn start_on(loopback: &str, replies: Vec<Vec<u8>>) -> Self {
            let listener = TcpListener::bind((loopback, 0)).unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let requests = Arc::<Mutex<Vec<String>>>::default();
            let seen = requests.clone();
            std::thread::spawn(move || {
                for reply in replies {
                    let mut client = BufReader::new(listener.accept().unwrap().0);
                    let request = read_request(&mut client);
                    seen.lock().unwrap().push(request);
                    // A client that has reached its size limit hangs up early.
                    client.get_mut().write_all(&reply).ok();
                }
            });
            Self { url, requests }
        }

        pub fn requests(&self) -> Vec<String> {
            self.requests.lock().unwrap().clone()
        }
    }

    /// `head` is a status, with any header lines after it.
    pub fn reply(head: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
        let length = body.as_ref().len();
        let head =
            format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n");
        [head.as_bytes(), body.as_ref()].concat()
    }

    fn read_request(client: &mut impl BufRead) -> String {
        let mut request = String::new();
        while client.read_line(&mut request).unwrap() > "\r\n".len() {}
        let length = request
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "));
        let length = length.map_or(0, |digits| digits.parse().unwrap());
        client.take(length).read_to_string(&mut request).unwrap();
        request
    }
}
