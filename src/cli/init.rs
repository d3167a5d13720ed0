//! `keln init`: what `keln serve --upstream` would serve, as a file to edit.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use toml::Value;
use url::Position;

use crate::canonical::ModelKind;
use crate::config::{BaseUrl, Config, ModelConfig, RouteConfig, Secret};
use crate::fleet::Launch;
use crate::process::say;

const HEAD: &str = r#"# Written by `keln init`. docs/configuration.md describes every key.

listen = "127.0.0.1:8080" # "0.0.0.0:8080" serves other machines too
admin_listen = "127.0.0.1:8081" # metrics and the admin API; keep it private
database = "keln.db" # or a postgres:// URL, for several gateways
"#;

#[derive(clap::Args)]
pub struct Command {
    /// The engines to ask for their models; their API key, if any, is $KELN_UPSTREAM_KEY
    #[arg(long, required = true, value_name = "URL", num_args = 1.., value_delimiter = ',')]
    upstream: Vec<BaseUrl>,
}

impl Command {
    pub fn run(self, path: Option<PathBuf>) -> Result<()> {
        let path = path.unwrap_or(Config::DEFAULT_PATH.into());
        let shown = path.display();
        ensure!(
            !path.exists(),
            "{shown} already exists; move it away, or name another file with --config"
        );
        let launch = Launch {
            upstreams: self.upstream,
            ..Launch::default()
        };
        let mut tables = Vec::new();
        for model in launch.discover(Config::parse("", None)?)?.models {
            let table = model_table(&model);
            match Config::parse(&table, None) {
                Ok(_) => tables.push(table),
                Err(_) => say(format_args!(
                    "`{}` is left out, since clients could not ask for it by that name.",
                    model.id
                )),
            }
        }
        let text = format!("{HEAD}{}", tables.concat());
        let written = File::create_new(&path).and_then(|mut it| it.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {shown}"))?;
        say(format_args!(
            "Wrote {shown}. Set its prices, and then run `keln check --live`."
        ));
        Ok(())
    }
}

fn model_table(model: &ModelConfig) -> String {
    let mut lines = vec![
        "\n[[models]]".into(),
        pair("id", &*model.id, "what clients ask for"),
    ];
    if !model.aliases.is_empty() {
        lines.push(pair("aliases", model.aliases.clone(), ""));
    }
    let remark = "tokens; a guess if the engine reports none";
    lines.push(pair("context_length", model.context_length, remark));
    if model.kind == ModelKind::Chat {
        lines.extend([
            r#"price = { input = "0", cached = "0", output = "0" } # USD per million tokens"#
                .into(),
            r#"# tokenizer = "Qwen/Qwen3-32B" # its Hugging Face id, for exact counts"#.into(),
        ]);
    } else {
        lines.push(pair("kind", model.kind.as_str(), ""));
        lines.push(r#"price = { input = "0" } # USD per million tokens"#.into());
    }
    lines.extend(model.routes.iter().map(|route| route_table(model, route)));
    lines.join("\n") + "\n"
}

fn route_table(model: &ModelConfig, route: &RouteConfig) -> String {
    let mut lines = vec![
        "\n[[models.routes]]".into(),
        pair("name", &*route.name, ""),
        pair("url", typed_url(&route.url), ""),
        pair("model", &*route.model, "the engine's name for it"),
    ];
    lines.extend(route.engine.map(|it| pair("engine", it.as_str(), "")));
    if let Some(Secret::Env(variable)) = &route.api_key {
        lines.push(pair("api_key_env", &**variable, ""));
    }
    let shorter = route.context_length.filter(|&it| it < model.context_length);
    lines.extend(shorter.map(|it| pair("context_length", it, "longer prompts go elsewhere")));
    if !route.probe {
        let remark = "the engine lists several models, and probes would load or bill each";
        lines.push(pair("probe", false, remark));
    }
    lines.push("# max_concurrent = 64 # more requests go elsewhere, or wait".into());
    lines.join("\n")
}

/// A base with no version has to be written whole, or it would get `/v1` when it is read.
fn typed_url(url: &BaseUrl) -> String {
    let (base, query) = (url.as_str(), &url.url()[Position::AfterPath..]);
    match base.parse::<BaseUrl>() {
        Ok(read) if read.as_str() == base => format!("{base}{query}"),
        _ => format!("{base}/chat/completions{query}"),
    }
}

fn pair(key: &str, value: impl Into<Value>, remark: &str) -> String {
    match (value.into(), remark) {
        (value, "") => format!("{key} = {value}"),
        (value, _) => format!("{key} = {value} # {remark}"),
    }
}
