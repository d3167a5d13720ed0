//! The Debian package, installed under a real systemd.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use crate::shutdown::gated;
use crate::support::*;

/// A throwaway view of this machine with a systemd of its own. Its `/mnt` is the home's folder.
struct Machine {
    process: Process,
    /// The id of its systemd, as seen from outside.
    pid: String,
    home: Home,
}

impl Machine {
    fn boot(home: &Home) -> Self {
        let script = tools::repository().join("tests/gateway/install/boot");
        let mut process = Process::spawn(as_root("env").arg(script).arg(home.path()));
        let pid = wait_for("systemd to start", || {
            assert_eq!(process.exit(), None);
            let pid = fs::read_to_string(home.path().join("pid")).ok()?;
            let pid = pid.strip_suffix('\n')?.to_owned();
            let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
            (name == "systemd\n").then_some(pid)
        });
        let home = home.clone();
        let machine = Self { process, pid, home };
        eventually("the boot to end", || {
            machine.run("systemctl is-system-running").code == Some(0)
        });
        machine
    }

    fn run(&self, script: &str) -> Outcome {
        let mut command = as_root("nsenter");
        command.args(["--target", &self.pid, "--mount", "--pid", "--root", "--wd"]);
        command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        Outcome::of(command.env_remove("TMPDIR").args(["bash", "-ec", script]))
    }

    fn property(&self, name: &str) -> String {
        let shown = self.run(&format!("systemctl show keln --value --property {name}"));
        shown.ok().trim().to_owned()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("keln.log")).unwrap()
    }

    /// Runs a script, and waits for the gateway's log to say `text` once more.
    fn run_and_await(&self, script: &str, text: &str) {
        let before = self.log().matches(text).count();
        self.run(script).ok();
        eventually(text, || self.log().matches(text).count() > before);
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                self.run("systemctl status keln; cat /mnt/keln.log").stdout
            );
        }
        if self.process.exit().is_none() {
            self.process.signal(Signal::TERM);
            self.process.wait();
        }
    }
}

fn as_root(program: &str) -> Command {
    if rustix::process::geteuid().is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.args(["--non-interactive", program]);
    sudo
}

fn build_package(home: &Home) {
    let mut package = Command::new(tools::repository().join("scripts/package"));
    package.arg(env!("CARGO_BIN_EXE_keln")).arg(home.path());
    // Compressing a debug build takes long, and shows nothing.
    Outcome::of(package.env("DPKG_DEB_COMPRESSOR_TYPE", "none")).ok();
}

/// The log goes to a file, since no journal runs.
const CONFIGURE: &str = r"
    cp /mnt/keln.toml /etc/keln/keln.toml
    chmod 644 /etc/keln/keln.toml
    mkdir -p /etc/systemd/system/keln.service.d
    printf '[Service]\nStandardOutput=append:/mnt/keln.log\n' >/etc/systemd/system/keln.service.d/log.conf
    systemctl daemon-reload";
const KELN: &str = "runuser -u keln -- keln --config /etc/keln/keln.toml";

#[test]
fn the_package_installs_serves_and_drains_under_systemd_also_after_an_upgrade() {
    let (gate, mut postgres) = (Gate::default(), Postgres::start());
    let engine = gated(&gate);
    let home = Home::empty();
    home.write("keln.log", "");
    build_package(&home);
    let machine = Machine::boot(&home);

    machine.run("dpkg --install /mnt/keln_*.deb").ok();
    assert_eq!(machine.property("ActiveState"), "inactive");
    machine
        .run(&format!("{KELN} workspace create example"))
        .ok();
    machine.run(&format!("{KELN} check")).ok();
    let complete = "source /usr/share/bash-completion/completions/keln
                    COMP_WORDS=(keln work) COMP_CWORD=1; _keln keln work keln; echo $COMPREPLY";
    assert_eq!(machine.run(complete).ok(), "workspace\n");

    // No other test uses this address, so none can take the port while the gateway is stopped.
    let address = SocketAddr::from(([127, 0, 2, 1], free_port()));
    let database = Postgres::url_at(postgres.port);
    let settings =
        format!("listen = '{address}'\ndatabase = '{database}'\nclose_delay_seconds = 1");
    home.configure(Config::routes([Route::new("a", engine.url())]).with(&settings));
    machine.run(CONFIGURE).ok();
    let client = Client::new(address).with_key(&home.workspace(WORKSPACE, "1"));
    postgres.crash();
    machine.run_and_await(
        "systemctl enable --now --no-block keln",
        "waiting for the database",
    );
    assert!(client.try_connect().is_err());
    postgres.resume();
    eventually("the start", || machine.property("ActiveState") == "active");
    assert_eq!(client.chat(&ask("Hi")).content(), "a b c");
    machine.run_and_await("systemctl reload keln", "reloaded");

    let first = machine.property("MainPID");
    machine.run_and_await("dpkg --install /mnt/keln_*.deb", "handed over");
    eventually("the first process to exit", || {
        machine.run(&format!("kill -0 {first}")).code != Some(0)
    });
    assert_eq!(machine.property("ActiveState"), "active");

    let mut stream = client.stream(&ask("Wait"));
    stream.take_content(1);
    machine.run_and_await(
        "systemctl stop --no-block keln",
        "when the open streams end",
    );
    gate.open();
    assert_eq!(stream.finish().complete_content(), "a b c");
    eventually("the stop", || machine.property("ActiveState") == "inactive");
    assert_eq!(machine.property("Result"), "success");
    assert_eq!(home.charges(WORKSPACE).len(), 2);

    machine.run("systemctl start keln; dpkg --purge keln").ok();
    assert!(client.try_connect().is_err());
    machine.run("test -f /var/lib/keln/keln.db").ok();
}
