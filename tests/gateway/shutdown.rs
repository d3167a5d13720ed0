//! Stopping and upgrading, under live streams.

use std::os::unix::net::UnixDatagram;
use std::thread;

use crate::support::*;

fn config(engine: &Engine) -> Config {
    Config::routes([Route::new("a", engine.url())]).with("shards = 2")
}

/// Holds its answer to "Wait" after the first token, until the gate opens.
pub fn gated(gate: &Gate) -> Engine {
    let gate = gate.clone();
    Engine::new(move |request| {
        let script = Script::telling(request, "a b c");
        match request.contains("Wait") {
            true => script.after(usize::from(request.prefill().is_empty()), |it| {
                it.wait(&gate)
            }),
            false => script,
        }
    })
}

fn open_stream(gateway: &Gateway) -> Events {
    let mut stream = gateway.stream(&ask("Wait"));
    stream.take_content(1);
    stream
}

fn serving_pid(gateway: &Gateway) -> u32 {
    gateway.admin.get("/healthz").ok()["pid"].as_u64().unwrap() as u32
}

#[test]
fn sigterm_fails_readiness_stops_accepting_and_lets_streams_finish() {
    let gate = Gate::default();
    let engine = gated(&gate);
    let mut gateway = Gateway::start(config(&engine));
    let streams: Vec<_> = (0..4).map(|_| open_stream(&gateway)).collect();
    gateway.admin.get("/readyz").ok();

    gateway.signal_and_await(Signal::TERM, "stopping");
    assert_eq!(gateway.admin.get("/readyz").status, 503);
    gateway.admin.get("/healthz").ok();
    eventually("the port to close", || gateway.try_connect().is_err());

    gate.open();
    for stream in streams {
        assert_eq!(stream.finish().complete_content(), "a b c");
    }
    assert!(gateway.process.wait().success());
    assert_eq!(gateway.charges().len(), 4);
    gateway.home.keln(&["ledger", "audit"]).ok();
}

#[test]
fn after_sigterm_health_fails_while_new_requests_are_still_served() {
    let engine = Engine::telling("a");
    let delays = "close_delay_seconds = 3600\ndrain_seconds = 7200";
    let mut gateway = Gateway::start(config(&engine).with(delays));
    let balancer = gateway.without_key();
    assert_eq!(balancer.get("/health").ok(), json!({"status": "ready"}));

    gateway.signal_and_await(Signal::TERM, "stopping");
    assert_eq!(balancer.get("/health").status, 503);
    assert_eq!(gateway.admin.get("/readyz").status, 503);
    assert_eq!(gateway.chat(&ask("Hi")).content(), "a");

    gateway.process.signal(Signal::INT);
    assert!(gateway.process.wait().success());
}

#[test]
fn a_stream_cut_by_the_deadline_or_a_second_ctrl_c_fails_and_is_charged() {
    for (seconds, signals) in [(0, &[Signal::TERM][..]), (3600, &[Signal::INT; 2])] {
        let engine = gated(&Gate::default());
        let keys = format!("drain_seconds = {seconds}");
        let mut gateway = Gateway::start(config(&engine).with(&keys));
        let stream = open_stream(&gateway);
        for &signal in signals {
            gateway.signal_and_await(signal, "stopping");
        }
        let cut = stream.finish();
        assert_eq!(cut.error()["code"], "stream_interrupted");
        assert!(gateway.process.wait().success());
        assert_eq!(gateway.charges()[0]["completion_tokens"], 1);
    }
}

#[test]
fn an_upgrade_refuses_no_connection_and_cuts_no_stream() {
    let gate = Gate::default();
    let engine = gated(&gate);
    let mut gateway = Gateway::start(config(&engine).with("drain_seconds = 0"));
    let streams: Vec<_> = (0..4).map(|_| open_stream(&gateway)).collect();
    gateway.home.configure(config(&engine).with("shards = 1"));

    let enough = Gate::default();
    let (client, stop) = (gateway.client.clone(), enough.clone());
    let load = thread::spawn(move || {
        let replies = std::iter::repeat_with(|| client.chat(&ask("Hi")).content());
        let replies = replies.inspect(|content| assert_eq!(content, "a b c"));
        1 + replies.take_while(|_| !stop.is_open()).count()
    });
    gateway.signal_and_await(Signal::USR2, "handed over");
    eventually("the successor to answer", || {
        serving_pid(&gateway) != gateway.process.id()
    });
    assert_eq!(gateway.process.exit(), None);
    gate.open();
    for stream in streams {
        assert_eq!(stream.finish().complete_content(), "a b c");
    }
    assert!(gateway.process.wait().success());
    enough.open();
    let completed = load.join().unwrap();

    // Whichever of the two inherited sockets they land on.
    for _ in 0..16 {
        gateway.chat(&ask("Hi")).ok();
    }
    gateway.admin.get("/readyz").ok();
    assert_eq!(gateway.charges().len(), 4 + completed + 16);
    gateway.home.keln(&["ledger", "audit"]).ok();
    let intruder = gateway.home.keln(&["serve"]);
    assert!(intruder.failure().contains("another gateway"));
}

#[test]
fn a_successor_that_fails_leaves_the_old_process_serving() {
    let engine = Engine::telling("a");
    let gateway = Gateway::start(config(&engine));
    gateway.home.configure("listn = 1");
    gateway.signal_and_await(Signal::USR2, "upgrade failed");
    assert!(gateway.process.log().contains("did you mean `listen`?"));
    assert_eq!(serving_pid(&gateway), gateway.process.id());
    assert_eq!(gateway.chat(&ask("Hi")).content(), "a");
}

#[test]
fn a_restart_right_after_a_kill_starts_but_a_second_gateway_does_not() {
    let engine = Engine::telling("a");
    let mut gateway = Gateway::start(config(&engine));
    let (public, admin) = (gateway.address, gateway.admin.address);
    let same_ports = format!("listen = '{public}'\nadmin_listen = '{admin}'");
    gateway.home.configure(config(&engine).with(&same_ports));

    for _ in 0..30 {
        gateway.admin.get("/healthz").ok();
        gateway.restart();
    }

    let second = gateway.home.keln(&["serve"]);
    assert!(second.failure().contains("already in use"));
    assert_eq!(serving_pid(&gateway), gateway.process.id());
}

#[test]
fn systemd_is_told_of_each_main_process_and_of_the_stop() {
    let engine = Engine::telling("a");
    let home = Home::new(config(&engine));
    let path = home.path().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let notice = || {
        let mut buffer = [0; 256];
        let length = manager.recv(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..length])
            .trim_end()
            .to_owned()
    };
    let mut gateway = home
        .with_env("NOTIFY_SOCKET", path.to_str().unwrap())
        .start();
    assert_eq!(
        notice(),
        format!("MAINPID={}\nREADY=1", gateway.process.id())
    );

    gateway.process.signal(Signal::USR2);
    assert!(gateway.process.wait().success());
    let successor = serving_pid(&gateway);
    assert_eq!(notice(), format!("MAINPID={successor}\nREADY=1"));

    let successor = rustix::process::Pid::from_raw(successor as i32).unwrap();
    rustix::process::kill_process(successor, Signal::TERM).unwrap();
    assert_eq!(notice(), "STOPPING=1");
}
