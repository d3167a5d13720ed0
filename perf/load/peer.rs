//! Starts keln or another proxy on the gateway's core, in front of the engines.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use clap::ValueEnum;

use crate::answer::Output;
use crate::engine::Engine;
use crate::prompt::Api;
use crate::report::name;
use crate::rig::{self, Rig};
use crate::support::{Config, Home, MODEL, Outcome, Postgres, Process, free_port, json, tools};
use crate::wire::CERTIFICATE;
use crate::workload::Shape;

#[derive(Clone, Copy, ValueEnum)]
pub enum Peer {
    Keln,
    KelnEpoll,
    /// keln, exporting every request's spans
    KelnTraced,
    /// The build of keln that `--other` names
    Other,
    /// A relay that only copies bytes
    Floor,
    Nginx,
    Haproxy,
    Smg,
    VllmRouter,
    Litellm,
}

pub struct Running {
    pub process: Process,
    pub address: SocketAddr,
    pub key: String,
    _home: Home,
    _postgres: Option<Postgres>,
}

const LITELLM_KEY: &str = "sk-perf";

impl Peer {
    pub fn start(self, rig: &Rig, engines: &[Engine], shape: Shape) -> Running {
        let keln = |home: Home| {
            let postgres = shape.uses_postgres.then(Postgres::start);
            home.configure(self.keln_config(engines, shape, postgres.as_ref()));
            Running {
                _postgres: postgres,
                ..self.start_keln(rig, home)
            }
        };
        let home = Home::empty();
        if shape.engine.is_secure {
            home.write("ca.pem", &CERTIFICATE.authority);
            home.write("cert.pem", &CERTIFICATE.certificate);
            home.write("key.pem", &CERTIFICATE.key);
        }
        let policy = match self {
            Self::Keln | Self::KelnTraced | Self::Other => return keln(home),
            Self::KelnEpoll => return keln(home.with_env("MONOIO_FORCE_LEGACY_DRIVER", "1")),
            // This is their cheapest policy.
            Self::Smg | Self::VllmRouter => "--policy round_robin",
            _ => "",
        };
        let engines = Vec::from_iter(engines.iter().map(|engine| engine.address));
        self.start_proxy(rig, home, &engines, policy, shape.engine.is_secure)
    }

    /// `home` holds the configuration.
    pub fn start_keln(self, rig: &Rig, home: Home) -> Running {
        let gateway = rig.start_build(&self.program(rig), home);
        if matches!(self, Self::Keln) && !gateway.process.log().contains("io_uring)") {
            eprint!("(no io_uring here, so on epoll) ");
        }
        Running {
            process: gateway.process,
            address: gateway.client.address,
            key: gateway.key,
            _home: gateway.home,
            _postgres: None,
        }
    }

    /// `policy` says how to pick an engine: a directive for nginx, or flags for smg and vllm-router.
    pub fn start_proxy(
        self,
        rig: &Rig,
        home: Home,
        engines: &[SocketAddr],
        policy: &str,
        is_secure: bool,
    ) -> Running {
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let arguments = match self {
            Self::Keln | Self::KelnEpoll | Self::KelnTraced | Self::Other => {
                unreachable!("keln needs a configuration")
            }
            Self::Floor => format!("floor {address} {}", engines[0]),
            Self::Nginx => {
                let servers = policy.to_owned() + &each(engines, |at| format!("server {at};\n"));
                let (option, scheme, keys) = match is_secure {
                    true => (
                        "ssl",
                        "https",
                        "ssl_certificate cert.pem; ssl_certificate_key key.pem;",
                    ),
                    false => ("", "http", ""),
                };
                let config = filled(include_str!("../peers/nginx.conf"), address, &servers);
                let config = config.replace("$SSL", option).replace("$SCHEME", scheme);
                home.write("nginx.conf", config.replace("$KEYS", keys));
                "-p . -c nginx.conf -e stderr".to_owned()
            }
            Self::Haproxy => {
                let servers = each(engines, |at| format!("server engine-{} {at}\n", at.port()));
                home.write(
                    "haproxy.cfg",
                    filled(include_str!("../peers/haproxy.cfg"), address, &servers),
                );
                "-db -f haproxy.cfg".to_owned()
            }
            Self::Smg => format!(
                "launch --disable-tokenizer-autoload {policy} {}",
                router_flags(address, engines)
            ),
            Self::VllmRouter => format!("{policy} {}", router_flags(address, engines)),
            Self::Litellm => {
                home.write("litellm.yaml", litellm_config(engines));
                format!(
                    "--config litellm.yaml --host 127.0.0.1 --port {} --telemetry False",
                    address.port()
                )
            }
        };

        let [launcher, pinning @ ..] = rig.pinned();
        let mut command = Command::new(launcher);
        command
            .args(pinning)
            .arg(self.program(rig))
            .args(arguments.split_whitespace());
        command.current_dir(home.path()).envs([
            ("HF_HUB_OFFLINE", "1"),
            ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
            ("LITELLM_LOG", "ERROR"),
        ]);
        Running {
            process: Process::spawn(&mut command),
            address,
            key: LITELLM_KEY.to_owned(),
            _home: home,
            _postgres: None,
        }
    }

    /// TLS is set up for keln and nginx only, and the floor has one upstream.
    pub fn runs(self, shape: Shape) -> bool {
        match self {
            Self::Keln | Self::KelnEpoll | Self::KelnTraced | Self::Other | Self::Nginx => true,
            Self::Floor if shape.routes > 1 => false,
            _ => !shape.engine.is_secure,
        }
    }

    fn keln_config(self, engines: &[Engine], shape: Shape, postgres: Option<&Postgres>) -> Config {
        let mut route = format!("engine = '{}'\n", shape.engine.dialect.name());
        let mut settings = String::new();
        if shape.engine.is_secure {
            route += "ca_file = 'ca.pem'";
            settings += "tls = { cert = 'cert.pem', key = 'key.pem' }\n";
        }
        if let Some(postgres) = postgres {
            settings += &format!("database = {:?}\n", postgres.url());
        }
        if let Self::Keln = self {
            settings += "close_delay_seconds = 0\n";
        }
        if let Self::KelnTraced = self {
            settings += &format!("telemetry.otlp_endpoint = '{}'", engines[0].address);
        }
        let model = rig::model(engines.iter().map(Engine::url), &route);
        let model = match shape.api {
            Api::Embeddings(_) => model.with("kind = 'embedding'"),
            _ => model.with(&rig::chat_settings(shape.context_length)),
        };
        let model = match shape.answer.output {
            Output::Reasoned => model.with("reasoning = { family = 'qwen3' }"),
            _ => model,
        };
        Config::new([model]).with(&settings)
    }

    pub fn version(self, rig: &Rig) -> String {
        let (name, program) = (name(self), self.program(rig));
        let outcome = match self {
            Self::Keln | Self::KelnEpoll | Self::KelnTraced | Self::Other => {
                return Outcome::of(Command::new(program).arg("--version"))
                    .ok()
                    .trim()
                    .to_owned();
            }
            Self::Floor => return name,
            Self::Nginx | Self::Haproxy => Outcome::of(Command::new(program).arg("-v")),
            Self::Smg | Self::VllmRouter | Self::Litellm => {
                Outcome::of(Command::new(program.with_file_name("pip")).args(["show", &name]))
            }
        };
        let text = outcome.stdout + &outcome.stderr;
        let number = text
            .split([' ', '/', '\n'])
            .find(|word| word.starts_with(char::is_numeric));
        format!("{name} {}", number.unwrap_or("of unknown version"))
    }

    fn program(self, rig: &Rig) -> PathBuf {
        let name = name(self);
        match self {
            Self::Keln | Self::KelnEpoll | Self::KelnTraced => rig.keln.clone(),
            Self::Other => rig
                .other
                .clone()
                .expect("name the other build with --other"),
            Self::Floor => std::env::current_exe().expect("Linux"),
            Self::Nginx | Self::Haproxy => name.into(),
            Self::Smg | Self::VllmRouter | Self::Litellm => {
                tools::setup(&name).join("bin").join(name)
            }
        }
    }
}

fn filled(template: &str, address: SocketAddr, servers: &str) -> String {
    template
        .replace("$LISTEN", &address.to_string())
        .replace("$SERVERS", servers)
}

/// smg and vllm-router share an ancestor, and its flags.
fn router_flags(address: SocketAddr, engines: &[SocketAddr]) -> String {
    format!(
        "--host 127.0.0.1 --port {} --prometheus-host 127.0.0.1 --prometheus-port {} \
         --log-level error --worker-urls {}",
        address.port(),
        free_port(),
        each(engines, |at| format!("http://{at} ")),
    )
}

/// JSON, which is also YAML.
fn litellm_config(engines: &[SocketAddr]) -> String {
    let deployments: Vec<_> = engines
        .iter()
        .map(|engine| {
            let parameters =
                json!({"model": format!("hosted_vllm/{MODEL}"), "api_base": format!("http://{engine}/v1")});
            json!({"model_name": MODEL, "litellm_params": parameters})
        })
        .collect();
    json!({"model_list": deployments, "general_settings": {"master_key": LITELLM_KEY}}).to_string()
}

fn each(engines: &[SocketAddr], text: impl Fn(SocketAddr) -> String) -> String {
    engines.iter().copied().map(text).collect()
}
