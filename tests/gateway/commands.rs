//! `keln serve`, `check` and `routes` as a newcomer meets them, mistakes included.

use std::fs;
use std::process::Stdio;

use crate::support::*;

const ANY_PORTS: [&str; 4] = ["--listen", "127.0.0.1:0", "--admin-listen", "0"];

fn serve_upstreams(home: &Home, urls: &[&str]) -> Gateway {
    home.serve(&[&ANY_PORTS[..], &["--upstream"], urls].concat())
}

fn keys_shown(gateway: &Gateway) -> Vec<String> {
    let log = gateway.process.log();
    let keys = log.lines().filter(|line| line.starts_with("sk-keln-"));
    keys.map(String::from).collect()
}

fn one_route(engine: &Engine) -> Config {
    Config::routes([Route::new("a", engine.url())])
}

#[test]
fn one_command_serves_the_models_of_several_engines_and_shows_a_key_once() {
    let engines = [(); 2].map(|()| Engine::playing([Script::answer("a b")]));
    let (home, bare) = (Home::empty(), format!("{}/", engines[1].address()));
    let gateway = serve_upstreams(&home, &[&engines[0].url(), &bare]);
    let [key] = &keys_shown(&gateway)[..] else {
        panic!("one key is shown");
    };
    let reply = gateway.client.with_key(key).chat(&ask("Hi"));
    assert_eq!(reply.content(), "a b");
    assert_eq!(reply.ok()["usage"]["cost"].as_f64(), Some(0.0));
    let models = gateway.get("/v1/models").ok();
    assert_eq!(models["data"].as_array().unwrap().len(), 1);
    assert_eq!(models["data"][0]["context_length"], 8192);
    for engine in &engines {
        let route = gateway.route(&engine.address().to_string());
        assert_eq!(route["engine"], "vllm");
    }

    drop(gateway);
    let again = serve_upstreams(&home, &[&bare]);
    assert!(keys_shown(&again).is_empty());
    assert_eq!(again.with_key(key).chat(&ask("Hi")).content(), "a b");
}

#[test]
fn real_llama_cpp_is_detected_probed_and_served() {
    let llama = Llama::start("Q8_0", &[]);
    let home = Home::new(Config::routes([Route::new("a", llama.url())
        .without("engine")
        .without("probe")]));
    let checked = home.keln(&["check", "--live", "--format", "json"]);
    let route = &checked.json()[0];
    assert_eq!(route["engine"], "llamacpp");
    assert_eq!(route["context_length"], 1024);
    assert_eq!(route["probes"]["cached_tokens"], "yes");
    assert_eq!(route["probes"]["continuation"], "yes");
    assert_eq!(route["probes"]["tools"], "no");
    assert!(checked.stderr.contains("--chat-template-file"));
    assert!(checked.stderr.contains("holds only 1024 tokens"));

    let gateway = serve_upstreams(&Home::empty(), &[&llama.url()]);
    let model = gateway.get(&format!("/v1/models/{MODEL}")).ok();
    assert_eq!(model["context_length"], 1024);
    let parameters = model["supported_parameters"].as_array().unwrap();
    assert!(parameters.contains(&json!("seed")) && !parameters.contains(&json!("tools")));
    let mut request = ask("What is the capital of France?");
    (request["temperature"], request["max_tokens"]) = (json!(0), json!(12));
    let client = gateway.client.with_key(&keys_shown(&gateway)[0]);
    assert!(client.chat(&request).content().contains("Paris"));
}

#[test]
fn an_upstream_that_cannot_be_used_is_explained() {
    let complaint = |home: Home, url: &str| {
        let outcome = home.keln(&[&["serve", "--upstream", url], &ANY_PORTS[..]].concat());
        assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);
        outcome.failure().to_owned()
    };
    let mut engine = Engine::telling("a");
    for (page, advice) in [
        (Script::error(401, "no"), "KELN_UPSTREAM_KEY"),
        (Script::error(503, "no"), "still be loading"),
        (Script::text("<html>"), "OpenAI-compatible base URL"),
        (Script::json(200, json!({"data": []})), "lists no models"),
    ] {
        engine.set_page("/v1/models", page);
        let message = complaint(Home::empty(), &engine.url());
        assert!(message.contains(advice), "{message}");
    }
    complaint(
        Home::empty().with_env("KELN_UPSTREAM_KEY", "k"),
        &engine.url(),
    );
    let asked = engine.page_requests().pop().unwrap();
    assert_eq!(asked.headers["authorization"], "Bearer k");

    engine.stop();
    let message = complaint(Home::empty(), &engine.url());
    assert!(message.contains(&engine.url()) && message.contains("start the engine"));
}

#[test]
fn a_config_that_cannot_be_used_is_explained_by_serve_and_check_alike() {
    let engine = Engine::telling("a");
    let route = || Route::new("a", engine.url());
    let with = |keys| Home::new(Config::routes([route().with(keys)]));
    let tls = "tls = { cert = 'c.pem', key = 'k.pem' }";
    for (home, advice) in [
        (Home::empty(), "keln serve --upstream URL"),
        (Home::new(""), "add a [[models]] table"),
        (with("overflw = true"), "did you mean `overflow`?"),
        (with("api_key_env = 'KELN_UNSET'"), "KELN_UNSET is not set"),
        (with("api_key_file = 'a.key'"), "cannot read a.key"),
        (Home::new(one_route(&engine).with(tls)), "k.pem"),
    ] {
        for command in ["serve", "check"] {
            let outcome = home.keln(&[command]);
            assert!(outcome.failure().contains(advice), "{outcome:?}");
            assert_eq!(outcome.stdout, "");
        }
    }
    let missing = Home::empty().keln(&["check", "--config", "other.toml"]);
    assert!(missing.failure().contains("cannot read other.toml"));
}

#[test]
fn a_second_gateway_gets_neither_the_port_nor_the_database() {
    let engine = Engine::telling("a");
    let first = Gateway::start(one_route(&engine).with("shards = 2"));
    let elsewhere = Home::new(one_route(&engine));
    for (flag, taken) in [
        ("--listen", first.address),
        ("--admin-listen", first.admin.address),
    ] {
        let outcome = elsewhere.keln(&["serve", flag, &taken.to_string()]);
        let message = outcome.failure();
        assert!(message.contains("already in use") && message.contains(flag));
    }
    let beside = first.home.keln(&["serve"]);
    assert!(beside.failure().contains("another gateway"));
    assert_eq!(first.chat(&ask("Hi")).content(), "a");
}

#[test]
fn paths_start_at_the_configs_folder_and_options_go_on_either_side() {
    let engine = Engine::telling("a");
    let route = Route::new("a", engine.url()).with("api_key_file = 'a.key'");
    let home = Home::empty();
    fs::create_dir(home.path().join("etc")).unwrap();
    home.write("etc/keln.toml", Config::routes([route]).to_string());
    home.write("etc/a.key", "secret\r\n");

    let options = ["--config", "etc/keln.toml", "--format", "JSON"];
    let before = home.keln(&[&options[..], &["check"]].concat());
    let after = home.keln(&[&["check"], &options[..]].concat());
    assert_eq!(before.json()[0]["url"], engine.url());
    assert_eq!(before.json(), after.json());
    assert!(after.stderr.contains("bytes / 3"));
    assert!(engine.page_requests().is_empty());

    let _gateway = home.serve(&options[..2]);
    assert!(home.path().join("etc/keln.db").exists());
}

#[test]
fn a_live_check_names_the_missing_flag_the_wrong_name_and_the_dead_route() {
    // One probe that breaks the engine's connection does not void the others.
    let engine = Engine::new(|request| match request.contains("logit_bias") {
        true => Script::stream().close(),
        false => Script::answer("a b c"),
    });
    let mut dead = Engine::telling("a");
    dead.stop();
    let home = Home::new(Config::routes([
        Route::new("a", engine.url()).with("probe = true\nmodel = 'typo'"),
        Route::new("b", dead.url()),
    ]));
    let outcome = home.keln(&["check", "--live"]);
    for remark in [
        "--enable-prompt-tokens-details",
        "does not list \"typo\"",
        "route `b` of `test/model`: cannot connect",
        "1 of 2 routes cannot serve",
    ] {
        assert!(outcome.failure().contains(remark), "{outcome:?}");
    }
    let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    let [_, a, b] = &Vec::from_iter(outcome.stdout.lines().map(words))[..] else {
        panic!("the table has a line for each route: {outcome:?}");
    };
    assert!(a.contains("a vllm yes") && a.contains("logit_bias"), "{a}");
    assert!(b.contains("b vllm no 0 of 0"), "{b}");
    let csv = home.keln(&["check", "--live", "--format", "csv"]).stdout;
    for row in ["a,vllm,logit_bias,inconclusive", "b,vllm,answers,no"] {
        assert!(csv.contains(row), "{csv}");
    }
}

#[test]
fn init_writes_a_config_that_serves_what_it_found_and_overwrites_none() {
    let [long, short, library] = [(); 3].map(|()| Engine::telling("a b"));
    let list = |engine: &Engine, ids: &[&str]| {
        let entry = |id| json!({"id": id, "owned_by": "vllm", "max_model_len": 4096});
        let data = Vec::from_iter(ids.iter().map(entry));
        engine.set_page("/v1/models", Script::json(200, json!({"data": data})));
    };
    list(&short, &[MODEL]);
    list(&library, &["Odd \"Name\\", "small:latest", "hosted:free"]);
    let home = Home::empty().with_env("KELN_UPSTREAM_KEY", "hidden");
    let init = [
        "init",
        "--upstream",
        &long.url(),
        &short.url(),
        &library.url(),
    ];
    let outcome = home.keln(&init);
    assert!(outcome.ok().is_empty() && outcome.stderr.contains("`hosted:free` is left out"));
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 1);
    let written = fs::read_to_string(home.path().join("keln.toml")).unwrap();
    assert!(written.contains("# USD per million tokens") && !written.contains("hidden"));

    assert!(home.keln(&init).failure().contains("already exists"));
    assert_eq!(
        fs::read_to_string(home.path().join("keln.toml")).unwrap(),
        written
    );

    let routes = home.keln(&["check", "--format", "json"]).json();
    assert_eq!([0, 1].map(|it| &routes[it]["context_length"]), [8192, 4096]);
    let key = home.workspace(WORKSPACE, "1");
    let gateway = home.serve(&ANY_PORTS).with_key(&key);
    for model in [MODEL, "odd \"name\\", "small"] {
        let mut request = ask("Hi");
        request["model"] = model.into();
        assert_eq!(gateway.chat(&request).content(), "a b");
    }
    let asked = library.requests().pop().unwrap();
    assert_eq!(asked.json["model"], "small:latest");
    assert_eq!(asked.headers["authorization"], "Bearer hidden");
}

#[test]
fn a_command_that_only_reads_makes_no_ledger() {
    let postgres = Postgres::start();
    let on_postgres = Home::new(format!("database = '{}'", postgres.url()));
    for (home, files) in [(Home::empty(), 0), (on_postgres, 1)] {
        for line in [
            "workspace list",
            "workspace show a",
            "key list",
            "usage a",
            "ledger audit",
        ] {
            let outcome = home.keln(&Vec::from_iter(line.split(' ')));
            assert!(outcome.failure().contains("there is no ledger"), "{line}");
        }
        assert_eq!(fs::read_dir(home.path()).unwrap().count(), files);
    }
    let tables = "SELECT 1 FROM pg_tables WHERE schemaname = 'public'";
    assert!(postgres.connect().query(tables, &[]).unwrap().is_empty());
}

#[test]
fn a_wrong_database_password_is_not_waited_for() {
    let (postgres, engine) = (Postgres::start(), Engine::telling("a"));
    let url = postgres.url().replace(Postgres::PASSWORD, "wrong");
    let home = Home::new(one_route(&engine).with(&format!("database = '{url}'")));
    let outcome = home.keln(&["serve"]);
    assert!(outcome.failure().contains("password") && !outcome.stderr.contains("waiting"));
}

#[test]
fn routes_shows_each_routes_state_and_why() {
    let engine = Engine::telling("a");
    let mut gateway = Gateway::start(Config::routes([
        Route::new("a", engine.url()),
        Route::new("b", engine.url()).with("drain = true"),
        Route::new("c", engine.url()).with("verdict = 'fail'"),
    ]));
    gateway.chat(&ask("Hi")).ok();
    let admin = gateway.admin.address.to_string();
    let command = ["routes", "--admin-listen", &admin, "--format", "json"];
    let routes = gateway.home.keln(&command).json();
    assert_eq!(routes[0]["totals"]["attempts"], 1);
    assert_eq!(routes[1]["state"], "drained");
    assert_eq!(routes[2]["state"], "excluded");
    let table = gateway.home.keln(&command[..3]);
    assert!(table.ok().lines().nth(3).unwrap().contains("`verdict`"));

    gateway.process.kill();
    let outcome = gateway.home.keln(&command);
    assert!(outcome.failure().contains("start `keln serve`"));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let home = Home::new(one_route(&Engine::telling("a")));
    let outcome = Outcome::of(home.command(&["check"]).stdout(Stdio::from(writer)));
    assert_eq!((outcome.code, &*outcome.stderr), (Some(0), ""));
}
