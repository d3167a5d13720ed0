//! Members from a real DNS server.

use super::*;
use crate::support::dns::{DNSMASQ, DnsServer, OWN_ZONE};

#[test]
fn two_gateways_follow_a_name_through_failures_down_to_none_and_back() {
    let first = Engine::telling_at(([127, 0, 3, 1], 0).into(), "first");
    let port = first.address().port();
    let second = Engine::telling_at(([127, 0, 3, 2], port).into(), "second");
    let mut dns = DnsServer::stopped(1);
    dns.publish([first.address()]);
    let host = format!("gpu.cluster.local:{port}");
    let model = Model::new(MODEL, [dns.template(&host, "dns")]).with(PATIENT);
    let mut gateways = [(); 2].map(|()| Gateway::start(Config::new([model.clone()])));
    assert_eq!(gateways[0].chat(&ask("Hi")).content(), "first");
    assert_eq!(first.request(0).headers["host"], host);

    dns.stop();
    gateways.iter().for_each(|it| wait_for_discovery(it, false));
    dns.restart("");
    for gateway in &mut gateways {
        gateway.process.wait_for_log("Refused");
        assert_eq!(gateway.chat(&ask("Hi")).content(), "first");
    }

    dns.publish([first.address(), second.address()]);
    gateways
        .iter()
        .for_each(|it| wait_for_members(it, [&first, &second]));
    dns.publish([]);
    let waiting = gateways.each_ref().map(|gateway| {
        wait_for_members(gateway, []);
        wait_for_discovery(gateway, true);
        let waiting = gateway.stream(&ask("Hi"));
        gateway.wait_for_model_metric("keln_requests_queued", 1);
        waiting
    });
    dns.publish([second.address()]);
    assert_eq!(
        waiting.map(|it| it.finish().complete_content()),
        ["second"; 2]
    );
}

#[test]
fn srv_records_give_ports_and_the_names_that_certificates_must_have() {
    let certificate = Certificate::for_hosts(&["a.cluster.local"]);
    let [good, misnamed] = [(); 2].map(|()| Engine::with_tls(&certificate, Script::answer("a")));
    let service = "_https._tcp.gpu.cluster.local";
    let record = |host: &str, engine: &Engine| {
        let port = engine.address().port();
        format!("--srv-host={service},{host}.cluster.local,{port}")
    };
    let mut dns = DnsServer::stopped(2);
    let records = [
        record("a", &good),
        record("b", &misnamed),
        record("gone", &good),
    ]
    .join(" ");
    // The server sends the first address with its SRV record, and has to be asked for the second.
    let addresses = "--host-record=a.cluster.local,127.0.0.1 --address=/b.cluster.local/127.0.0.1";
    dns.restart(&format!("{OWN_ZONE} {records} {addresses}"));
    let template = dns.template(&format!("https://{service}"), "SRV");
    let home = Home::new(Config::routes([template.with("ca_file = 'ca.pem'")]));
    home.write("ca.pem", &certificate.authority);
    let mut gateway = home.start();

    wait_for_members(&gateway, [&good, &misnamed]);
    let failure = gateway.process.wait_for_log("health check failed");
    assert!(failure.contains(&misnamed.member_name()) && failure.contains("TLS failed"));
    assert_eq!(gateway.chat(&ask("Hi")).content(), "a");
}

#[test]
fn a_short_name_is_found_by_the_systems_resolver_however_long_the_answer() {
    let template = |name: &str| Route::new(name, format!("{name}:8000")).with("discover = 'dns'");
    let home = Home::new(Config::routes(["both", "six"].map(template)));
    home.write(
        "resolv.conf",
        "nameserver 127.0.0.1\nsearch svc.cluster.local cluster.local\n",
    );
    let hosts = (1..=200).map(|it| format!("127.0.1.{it} both.cluster.local\n"));
    home.write(
        "hosts",
        String::from_iter(hosts) + "::1 both.cluster.local six.cluster.local\n",
    );
    let script = format!(
        r#"PATH=$PATH:/usr/sbin
        ip link set lo up
        mount --bind resolv.conf /etc/resolv.conf
        {DNSMASQ} --listen-address=127.0.0.1 {OWN_ZONE} --addn-hosts="$PWD/hosts" &
        until "$0" "$@" >found; do sleep 0.1; done"#
    );
    let isolated = "unshare --map-root-user --net --mount --pid --fork --kill-child sh -ec";
    let launcher = Vec::from_iter(isolated.split(' ').chain([&*script]));
    let mut check = home.command_under(&launcher, &["check", "--format", "csv"]);
    assert!(Process::spawn(&mut check).wait().success());

    let found = fs::read_to_string(home.path().join("found")).unwrap();
    assert_eq!(found.matches(",both/").count(), 200);
    assert!(
        found.contains(",six/[::1]:8000,http://[::1]:8000/v1,"),
        "{found}"
    );
}

#[test]
fn the_kubernetes_example_has_a_config_that_loads() {
    let manifest = include_str!("../../../deploy/kubernetes.yaml");
    let (_, rest) = manifest.split_once("keln.toml: |\n").unwrap();
    let (text, _) = rest.split_once("---\n").unwrap();
    let config = keln::config::Config::parse(text, None).unwrap();
    assert_eq!(config.models[0].templates.len(), 1);
}
