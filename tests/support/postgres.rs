//! A PostgreSQL server of a test's own, with TLS and a password.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use super::{Certificate, Outcome, Process, Signal, free_port};

pub struct Postgres {
    server: Option<Process>,
    folder: TempDir,
    /// The user and group to run as, since PostgreSQL refuses root.
    owner: Option<(u32, u32)>,
    pub port: u16,
}

/// The server's processes, which go on when this is dropped.
pub struct Frozen(Vec<Pid>);

impl Postgres {
    pub const PASSWORD: &str = "only-for-tests";

    pub fn start() -> Self {
        Self::start_after(|postgres| {
            let options = "data --username=keln --pwfile=password --auth=scram-sha-256 \
                           --encoding=UTF8 --no-locale --no-sync";
            Outcome::of(postgres.command("initdb").args(options.split(' '))).ok();
        })
    }

    /// A server that follows this one, and takes no writes until it is promoted.
    pub fn start_standby(&self) -> Self {
        Self::start_after(|standby| {
            let options =
                "--pgdata=data --write-recovery-conf --checkpoint=fast --no-sync --dbname";
            let mut command = standby.command("pg_basebackup");
            Outcome::of(
                command
                    .args(options.split(' '))
                    .arg(Self::url_at(self.port)),
            )
            .ok();
        })
    }

    fn start_after(make_data: impl FnOnce(&Self)) -> Self {
        let id = |flag| {
            let id = Outcome::of(Command::new("id").args([flag, "postgres"]));
            id.ok().trim().parse().unwrap()
        };
        let is_root = rustix::process::geteuid().is_root();
        let mut postgres = Self {
            server: None,
            folder: TempDir::new().unwrap(),
            owner: is_root.then(|| (id("-u"), id("-g"))),
            port: free_port(),
        };
        let certificate = Certificate::for_loopback();
        postgres.hand_over(postgres.folder.path(), 0o700);
        for (name, contents) in [
            ("ca.pem", certificate.authority.as_str()),
            ("cert.pem", &certificate.certificate),
            ("key.pem", &certificate.key),
            ("password", Self::PASSWORD),
        ] {
            let path = postgres.folder.path().join(name);
            fs::write(&path, contents).unwrap();
            postgres.hand_over(&path, 0o600);
        }
        make_data(&postgres);
        postgres.resume();
        postgres
    }

    /// The folder of the server's socket.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Restarts, and then lets in only clients that have a certificate from this authority.
    pub fn require_client_certificate(&mut self, authority: &str) {
        self.crash();
        let data = self.folder().join("data");
        fs::write(data.join("clients.pem"), authority).unwrap();
        self.hand_over(&data.join("clients.pem"), 0o600);
        fs::write(
            data.join("postgresql.auto.conf"),
            "ssl_ca_file = 'clients.pem'",
        )
        .unwrap();
        let rule = "hostssl all keln 127.0.0.1/32 trust clientcert=verify-ca";
        fs::write(data.join("pg_hba.conf"), rule).unwrap();
        self.resume();
    }

    /// With verified TLS.
    pub fn url(&self) -> String {
        let authority = self.folder.path().join("ca.pem");
        let address = Self::url_at(self.port);
        format!("{address}?sslrootcert={}", authority.display())
    }

    /// With no options, and so without TLS.
    pub fn url_at(port: u16) -> String {
        format!(
            "postgres://keln:{}@127.0.0.1:{port}/postgres",
            Self::PASSWORD
        )
    }

    pub fn connect(&self) -> postgres::Client {
        postgres::Client::connect(&Self::url_at(self.port), postgres::NoTls).unwrap()
    }

    /// Stops at once with no checkpoint, so that it has to recover.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take()
            && server.exit().is_none()
        {
            server.signal(Signal::QUIT);
            server.wait();
        }
    }

    /// Stops answering, while its connections stay open and the kernel accepts new ones.
    pub fn freeze(&self) -> Frozen {
        let mut client = self.connect();
        let server = self.server.as_ref().unwrap();
        server.signal(Signal::STOP);
        let mut frozen = Frozen(Vec::from_iter(Pid::from_raw(server.id() as i32)));
        let others = "SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()";
        let rows = client.query(others, &[]).unwrap();
        let sessions = rows.iter().filter_map(|row| Pid::from_raw(row.get(0)));
        let stopped = sessions.filter(|&pid| kill_process(pid, Signal::STOP).is_ok());
        frozen.0.extend(stopped);
        frozen
    }

    pub fn resume(&mut self) {
        let options = format!(
            "-D data -p {} --listen_addresses=127.0.0.1 --unix_socket_directories={} --ssl=on \
             --ssl_cert_file=../cert.pem --ssl_key_file=../key.pem --shared_buffers=16MB",
            self.port,
            self.folder().display()
        );
        let mut server = Process::spawn(self.command("postgres").args(options.split(' ')));
        server.wait_for_log("ready to accept");
        self.server = Some(server);
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(programs().join(program));
        command.current_dir(self.folder.path());
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        command
    }

    fn hand_over(&self, path: &Path, mode: u32) {
        let (user, group) = self.owner.unzip();
        chown(path, user, group).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        for &pid in self.0.iter().rev() {
            kill_process(pid, Signal::CONT).ok();
        }
    }
}

impl Drop for Postgres {
    /// A killed server would leave its shared memory behind.
    fn drop(&mut self) {
        self.crash();
    }
}

/// Where Debian keeps the newest installed version.
fn programs() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("Debian's postgresql package");
    let programs = versions.map(|version| version.unwrap().path().join("bin"));
    let servers = programs.filter(|folder| folder.join("initdb").exists());
    servers.max().expect("Debian's postgresql package")
}
