use super::*;
use crate::canonical::{Abilities, Prices};
use crate::engine::Engine;

const MINIMAL: &str = r#"
[[models]]
id = "Qwen/Qwen3-32B"
context_length = 131072
price = { input = "0.30", cached = "0.03", output = "1.20" }

[[models.routes]]
name = "gpu-a"
url = "http://127.0.0.1:8000/v1"
"#;

fn parse(text: &str) -> Result<Config> {
    Config::parse(text, Some(Path::new("etc/keln.toml")))
}

fn model(text: &str) -> ModelConfig {
    parse(text).unwrap().models.remove(0)
}

fn complaint(text: &str) -> String {
    parse(text).err().expect("it was accepted").to_string()
}

fn usd(typed: &str) -> Money {
    typed.parse().unwrap()
}

#[test]
fn the_defaults_are_loopback_and_sqlite_beside_the_file() {
    let config = parse(MINIMAL).unwrap();
    assert_eq!(config.process.listen.to_string(), "127.0.0.1:8080");
    assert_eq!(config.process.admin_listen.to_string(), "127.0.0.1:8081");
    assert_eq!(config.database().unwrap().to_string(), "etc/keln.db");

    let model = &config.models[0];
    assert_eq!(model.id, "qwen/qwen3-32b");
    let url = "http://127.0.0.1:8000/v1".parse().unwrap();
    let route = RouteConfig::new("gpu-a".into(), url, "Qwen/Qwen3-32B".into());
    assert_eq!(model.routes, [route]);
}

#[test]
fn the_example_loads_and_names_only_loopback() {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/keln.toml");
    let config = Config::load(Some(&example)).unwrap();
    assert!(config.process.listen.ip().is_loopback());
    assert!(config.process.admin_listen.ip().is_loopback());
    let routes = config.models[0].routes.iter();
    let hosts: Vec<_> = routes.map(|route| route.url.url().host_str()).collect();
    assert_eq!(hosts, [Some("127.0.0.1"); 2]);
}

#[test]
fn every_route_key_is_read() {
    let keys = r#"
        engine = " SGLang "
        model = "upstream"
        api_key_file = "keys/a"
        ca_file = "/certs/ca.pem"
        context_length = 4096
        supported = ["Seed", "response_format"]
        unsupported = ["logit_bias", "stop"]
        retains_data = true
        max_concurrent = 8
        overflow = true
        cost = { input = 1, output = 2 }
        probe = false
        verdict = "Fail"
        drain = true
    "#;
    let plain = model(MINIMAL).routes.remove(0);
    let expected = RouteConfig {
        engine: Some(Engine::Sglang),
        model: "upstream".into(),
        api_key: Some(Secret::File("etc/keys/a".into())),
        ca_file: Some("/certs/ca.pem".into()),
        context_length: Some(4096),
        supported: Abilities::SEED | Abilities::JSON_OBJECT | Abilities::JSON_SCHEMA,
        unsupported: Abilities::LOGIT_BIAS,
        retains_data: Some(true),
        max_concurrent: Some(8),
        overflow: true,
        cost: Some(Prices {
            input: usd("1"),
            cached: usd("1"),
            output: usd("2"),
        }),
        probe: false,
        verdict: Some(VerdictOverride::Fail),
        drain: true,
        ..plain
    };
    assert_eq!(model(&format!("{MINIMAL}{keys}")).routes, [expected]);
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let load = |bytes: &[u8]| {
        fs::write(&file, bytes).unwrap();
        Config::load(Some(file.path()))
    };
    let windows = format!("\u{feff}{}", MINIMAL.replace('\n', "\r\n"));
    assert_eq!(load(windows.as_bytes()).unwrap().models, [model(MINIMAL)]);

    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let refusal = format!("{:#}", load(&utf16).err().unwrap());
    assert!(refusal.contains("save it as UTF-8"), "{refusal}");
}

#[test]
fn a_price_is_exact_as_a_number_or_a_string() {
    for (typed, nanos) in [
        ("0.30", 300_000_000),
        ("'$0.30 '", 300_000_000),
        ("3", 3_000_000_000),
        ("1.1e-8", 11),
        ("0.000000001", 1),
        ("1_000.07", 1_000_070_000_000),
        ("'1234567890.123456789'", 1_234_567_890_123_456_789),
    ] {
        let prices = model(&MINIMAL.replace("\"0.30\"", typed)).prices;
        assert_eq!(prices.input, Money(nanos), "{typed}");
    }
    for typed in ["-1", "'0,30'", "nan", "1e-10", "1234567890.123456789"] {
        let message = complaint(&MINIMAL.replace("\"0.30\"", typed));
        assert!(message.starts_with("etc/keln.toml, line 5:"), "{message}");
    }
}

#[test]
fn a_url_is_understood_however_much_of_it_was_pasted() {
    for (typed, base, root) in [
        ("http://h:1", "http://h:1/v1", "http://h:1"),
        (" HTTP://H:1/V1/ ", "http://h:1/v1", "http://h:1"),
        ("h:1/v1/chat/completions", "http://h:1/v1", "http://h:1"),
        ("http://h/v1/models", "http://h/v1", "http://h"),
        ("h:443/api", "https://h/api/v1", "https://h/api"),
        ("[::1]:1", "http://[::1]:1/v1", "http://[::1]:1"),
        ("http://h/chat/completions", "http://h", "http://h"),
        ("http://h/v1/ai", "http://h/v1/ai", "http://h/v1/ai"),
        ("http://h/?key=secret", "http://h/v1", "http://h"),
        (
            "https://api.groq.com",
            "https://api.groq.com/openai/v1",
            "https://api.groq.com/openai",
        ),
        (
            "h:1/deployments/a/?api-version=1",
            "http://h:1/deployments/a",
            "http://h:1/deployments/a",
        ),
    ] {
        let url: BaseUrl = typed.parse().unwrap();
        assert_eq!((url.as_str(), url.root()), (base, root));
    }
    for typed in [
        "",
        "h/v1",
        "ftp://h",
        "http://u:secret@h",
        "http://h#secret",
    ] {
        let refusal = typed.parse::<BaseUrl>().unwrap_err();
        assert!(!refusal.contains("secret"));
    }
}

#[test]
fn addresses_and_sizes_are_read_as_people_write_them() {
    let text = r#"
        listen = 9000
        admin_listen = "localhost:9001"
        [limits]
        connections = 10
        body_bytes = "2 MiB"
        body_memory_bytes = 7_000_000
    "#;
    let process = parse(text).unwrap().process;
    assert_eq!(process.listen.to_string(), "127.0.0.1:9000");
    assert_eq!(process.admin_listen.to_string(), "127.0.0.1:9001");
    assert_eq!(process.limits.connections_max, 10);
    assert_eq!(process.limits.body_bytes_max, 2 << 20);
    assert_eq!(process.limits.body_memory_bytes_max, 7_000_000);
}

#[test]
fn a_mistake_is_named_with_its_line_and_its_remedy() {
    let second_route = "[[models.routes]]\nname = 'GPU-A'\nurl = 'h:1'";
    let appended = [
        ("max_concurent = 4", 10, "did you mean `max_concurrent`?"),
        ("Engine = 'vllm'", 10, "did you mean `engine`?"),
        ("cost = { inptu = 1 }", 10, "did you mean `input`?"),
        ("timeout = 30", 10, "`timeout`; remove it"),
        ("weight = 2", 10, "`weight`; remove it"),
        ("supported = ['audio']", 10, "`audio`; use one of"),
        ("journal_dir = 'j'", 10, "move it to the top"),
        ("listen = 1", 10, "move it to the top"),
        ("api_key = 'sk-secret'", 10, "use `api_key_env`"),
        ("api_key_env = 'sk-secret'", 10, "not the secret itself"),
        (
            "headers = { a = { env = 'sk-secret' } }",
            10,
            "env = \"NAME\"",
        ),
        ("headers = { Content-Length = '1' }", 10, "sets the header"),
        ("headers = { a = \"1\\nb: 2\" }", 10, "on one line"),
        ("proxy = 'socks5://u:sk-secret@h'", 10, "an http:// URL"),
        (
            "extra_body = { stream = false }",
            10,
            "writes `stream` itself",
        ),
        ("extra_body = { chat_template_kwargs = 1 }", 10, "a table"),
        (
            "pass_through = ['cache_salt']",
            10,
            "writes `cache_salt` itself",
        ),
        ("pass_through = ['provider']", 10, "reads `provider` itself"),
        ("engine = 'vlm'", 10, "vllm"),
        ("engine = “vllm”", 10, "straight quotes"),
        ("unsupported = ['logitbias']", 10, "mean `logit_bias`?"),
        ("max_concurrent = 0", 10, "whole number from 1"),
        ("verdict = 'good'", 10, "use one of pass, fail"),
        ("name = 'again'", 10, "duplicate key"),
        ("supported = ['n']\nunsupported = ['n']", 8, "`n` as both"),
        (second_route, 11, "already has a route named"),
        ("[[models.routes]]\nname = 'b'", 11, "needs a `url`"),
        ("discover = 'mdns'", 10, "use one of dns, srv"),
        ("dns_server = '10.0.0.2'", 8, "needs `discover`"),
        ("dns_server = 'consul:8600'", 10, "IP address"),
        (
            "[[models.routes]]\nname = 'b'\nurl = '[::1]:1'\ndiscover = 'dns'",
            11,
            "host name",
        ),
        ("urls_file = 'urls'", 8, "both `url` and `urls_file`"),
        (
            "[[models.routes]]\nname = 'b'\nurls_file = 'u'\nreference = true",
            11,
            "one engine",
        ),
        ("[search]\nbackend = 'brave'", 10, "needs `api_key_env`"),
        (&MINIMAL.to_lowercase(), 12, "already names a model"),
    ];
    let appended = appended.map(|(more, line, advice)| (format!("{MINIMAL}{more}"), line, advice));
    let replaced = [
        ("[[models.routes]]", "[models.routes]", 7, "double brackets"),
        ("32B\"", "32B:free\"", 3, "cannot end in `:free`"),
        ("context_length = 131072", "", 2, "needs `context_length`"),
        (MINIMAL, "database = 'mysql://h'", 1, "postgres://"),
        (MINIMAL, "admin_listen = 8080", 1, "another port"),
    ];
    let replaced =
        replaced.map(|(old, new, line, advice)| (MINIMAL.replace(old, new), line, advice));
    for (text, line, advice) in appended.into_iter().chain(replaced) {
        let message = complaint(&text);
        let place = format!("etc/keln.toml, line {line}: ");
        assert!(message.starts_with(&place), "{advice}: {message}");
        assert!(message.contains(advice), "{advice}: {message}");
        assert!(!message.contains("sk-secret"));
    }
}

#[test]
fn a_secret_file_gives_its_one_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |text: &str| {
        fs::write(&file, text).unwrap();
        let secret = Secret::File(file.path().into());
        secret.read().map_err(|error| error.to_string())
    };
    assert_eq!(read("\u{feff}key \r\n").unwrap(), "key");
    assert!(read("\n").unwrap_err().contains("is empty"));
    assert!(read("a\nb").unwrap_err().contains("more than one line"));
}
