//! Where a tokenizer's files come from: a folder, the Hugging Face cache, or one download.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt, fs, io};

use anyhow::{Context, bail, ensure};

use crate::net::fetch;

pub(super) const VOCABULARY: &str = "tokenizer.json";
pub(super) const CONFIG: &str = "tokenizer_config.json";
pub(super) const TEMPLATE: &str = "chat_template.jinja";
pub(super) const PROCESSOR_TEMPLATE: &str = "chat_template.json";
pub(super) const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
/// A folder that has one of these is a model's, even if it has no `tokenizer.json`. Mistral's
/// repositories have only the last.
const MODEL_FILES: [&str; 3] = [CONFIG, "config.json", "params.json"];

const HUB_URL: &str = "https://huggingface.co";
const FILE_BYTES_MAX: u64 = 256 << 20;
const FILE_WAIT_MAX: Duration = Duration::from_secs(300);
const CONNECT_WAIT_MAX: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TokenizerSource {
    Folder(PathBuf),
    /// An id of the form `owner/name`.
    Hub(String),
}

impl TokenizerSource {
    /// Reads the `tokenizer` setting. A folder under `base` wins over a hub id of the same name.
    pub fn new(typed: &str, base: &Path) -> Self {
        let typed = typed.trim();
        let path = base.join(typed);
        let id = typed
            .trim_start_matches("https://huggingface.co/")
            .trim_end_matches('/');
        match path.parent() {
            Some(folder) if path.is_file() => Self::Folder(folder.into()),
            _ if !path.is_dir() && is_hub_id(id) => Self::Hub(id.into()),
            _ => Self::Folder(path),
        }
    }

    pub(super) fn folder(&self, cache_dir: &Path) -> anyhow::Result<PathBuf> {
        match self {
            Self::Folder(folder) => Ok(folder.clone()),
            Self::Hub(id) => Hub::new(|name| env::var(name).ok()).cached(id, cache_dir),
        }
    }
}

impl fmt::Display for TokenizerSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Hub(id) => id.fmt(f),
        }
    }
}

fn is_hub_id(id: &str) -> bool {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    id.split_once('/')
        .is_some_and(|(owner, name)| is_name(owner) && is_name(name))
}

/// `None` if the folder is a model's, but has its vocabulary in another format.
pub(super) fn read_vocabulary(folder: &Path) -> anyhow::Result<Option<String>> {
    match is_model_folder(folder) {
        true => read_if_present(&folder.join(VOCABULARY)),
        false => read(&folder.join(VOCABULARY)).map(Some),
    }
}

fn is_model_folder(folder: &Path) -> bool {
    MODEL_FILES.iter().any(|name| folder.join(name).is_file())
}

fn read(file: &Path) -> anyhow::Result<String> {
    let text =
        fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(super) fn read_if_present(file: &Path) -> anyhow::Result<Option<String>> {
    file.exists().then(|| read(file)).transpose()
}

struct Hub {
    url: String,
    token: Option<String>,
    /// Where Hugging Face's own libraries, and so most engines, keep their downloads.
    standard_cache: PathBuf,
}

impl Hub {
    /// Reads the environment variables, and the stored login, as Hugging Face's libraries do.
    fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        let typed = |text: String| Some(text.trim().to_owned()).filter(|it| !it.is_empty());
        let setting = |name| variable(name).and_then(typed);
        let path = |name, default: PathBuf| setting(name).map_or(default, PathBuf::from);
        let user_cache = path("XDG_CACHE_HOME", path("HOME", "/".into()).join(".cache"));
        let home = path("HF_HOME", user_cache.join("huggingface"));
        let login = || read(&path("HF_TOKEN_PATH", home.join("token"))).ok();
        Self {
            url: setting("HF_ENDPOINT").unwrap_or_else(|| HUB_URL.into()),
            token: setting("HF_TOKEN").or_else(|| login().and_then(typed)),
            standard_cache: path("HF_HUB_CACHE", home.join("hub")),
        }
    }

    /// The folder appears whole or not at all, so one that exists needs no network.
    fn cached(&self, id: &str, cache_dir: &Path) -> anyhow::Result<PathBuf> {
        let name = id.replace('/', "--");
        let folder = cache_dir.join(&name);
        if folder.is_dir() {
            return Ok(folder);
        }
        if let Some(snapshot) = self.snapshot(&name) {
            return Ok(snapshot);
        }
        let partial = cache_dir.join(format!(".{name}.{:016x}", fastrand::u64(..)));
        fs::create_dir_all(&partial)
            .with_context(|| format!("cannot write to {}", cache_dir.display()))?;
        let outcome = self
            .download(id, &partial)
            .and_then(|()| Ok(fs::rename(&partial, &folder)?));
        if outcome.is_err() {
            fs::remove_dir_all(&partial).ok();
        }
        // Another process may have finished the same download first.
        if !folder.is_dir() {
            outcome.with_context(|| {
                format!("cannot download the tokenizer of {id}, which is not a folder either")
            })?;
        }
        Ok(folder)
    }

    /// The model's main revision in the standard cache, if its tokenizer was downloaded there.
    fn snapshot(&self, name: &str) -> Option<PathBuf> {
        let model = self.standard_cache.join(format!("models--{name}"));
        let revision = read(&model.join("refs/main")).ok()?;
        let snapshot = model.join("snapshots").join(revision.trim());
        let has = |file| snapshot.join(file).is_file();
        (has(CONFIG) && has(VOCABULARY)).then_some(snapshot)
    }

    fn download(&self, id: &str, folder: &Path) -> anyhow::Result<()> {
        let agent = fetch::config()
            .proxy(ureq::Proxy::try_from_env())
            .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(CONNECT_WAIT_MAX))
            .timeout_global(Some(FILE_WAIT_MAX))
            .build()
            .new_agent();
        let hub = self.url.trim_end_matches('/');
        let used = [
            VOCABULARY,
            CONFIG,
            TEMPLATE,
            PROCESSOR_TEMPLATE,
            TOOL_TEMPLATE,
        ];
        let has_model = || folder.join(VOCABULARY).is_file() || is_model_folder(folder);
        let signs = MODEL_FILES[1..].iter().copied().filter(|_| !has_model());
        for name in used.into_iter().chain(signs) {
            let mut request = agent.get(format!("{hub}/{id}/resolve/main/{name}"));
            if let Some(token) = &self.token {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            let body = match request.call() {
                Ok(reply) => reply.into_body().into_with_config().limit(FILE_BYTES_MAX),
                Err(ureq::Error::StatusCode(404)) => continue,
                Err(ureq::Error::StatusCode(status @ (401 | 403))) => bail!(
                    "HTTP {status} for {name}: check the id, and set HF_TOKEN if the model is gated or private"
                ),
                Err(error) => return Err(error).with_context(|| format!("{name} from {hub}")),
            };
            let path = folder.join(name);
            path.parent().map(fs::create_dir_all).transpose()?;
            let mut file = fs::File::create(path)?;
            io::copy(&mut body.reader(), &mut file).context(name)?;
            file.sync_all()?;
        }
        ensure!(has_model(), "HTTP 404 for {VOCABULARY}: check the id");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::fetch::mock::{Server, reply};

    #[test]
    fn a_setting_is_a_folder_if_one_exists_or_it_is_no_id() {
        let base = tempfile::tempdir().unwrap();
        let local = base.path().join("models/local");
        fs::create_dir_all(&local).unwrap();
        fs::write(local.join(VOCABULARY), "").unwrap();
        let read = |typed| TokenizerSource::new(typed, base.path());
        for typed in [
            "models/local",
            "models/local/",
            "models/local/tokenizer.json",
        ] {
            assert_eq!(read(typed), TokenizerSource::Folder(local.clone()));
        }
        for typed in [" Qwen/Qwen3-32B ", "https://huggingface.co/Qwen/Qwen3-32B/"] {
            assert_eq!(read(typed), TokenizerSource::Hub("Qwen/Qwen3-32B".into()));
        }
        for typed in ["../missing", "./missing", "a/b/c"] {
            assert_eq!(
                read(typed),
                TokenizerSource::Folder(base.path().join(typed))
            );
        }
    }

    /// A hub for a user who has logged in with Hugging Face's own tool.
    fn hub(server: &Server, home: &Path) -> Hub {
        fs::create_dir_all(home.join(".cache/huggingface")).unwrap();
        fs::write(home.join(".cache/huggingface/token"), "hf_x\n").unwrap();
        Hub::new(|name| match name {
            "HOME" => Some(home.display().to_string()),
            "HF_ENDPOINT" => Some(format!("{}/", server.url)),
            _ => None,
        })
    }

    #[test]
    fn files_in_the_standard_cache_need_no_download() {
        let (server, home) = (Server::start(Vec::new()), tempfile::tempdir().unwrap());
        let model = home.path().join(".cache/huggingface/hub/models--a--b");
        let snapshot = model.join("snapshots/0123");
        for folder in [&snapshot, &model.join("refs")] {
            fs::create_dir_all(folder).unwrap();
        }
        fs::write(model.join("refs/main"), "0123").unwrap();
        for name in [VOCABULARY, CONFIG] {
            fs::write(snapshot.join(name), "{}").unwrap();
        }

        let found = hub(&server, home.path()).cached("a/b", &home.path().join("keln"));

        assert_eq!(found.unwrap(), snapshot);
    }

    #[test]
    fn a_model_with_no_vocabulary_for_us_is_told_from_a_wrong_id() {
        let missing = vec![reply("404 Not Found", ""); 6];
        for (last, is_model) in [(reply("200 OK", "{}"), true), (missing[0].clone(), false)] {
            let server = Server::start([&missing[..], &[last]].concat());
            let home = tempfile::tempdir().unwrap();
            let folder = hub(&server, home.path()).cached("a/b", home.path());
            let vocabulary = folder.and_then(|folder| read_vocabulary(&folder));
            assert_eq!(vocabulary.ok(), is_model.then_some(None));
        }
    }

    #[test]
    fn a_download_is_kept_only_when_whole_and_happens_once() {
        let (found, missing) = (reply("200 OK", "{}"), reply("404 Not Found", ""));
        let broken = [found.clone(), reply("500 Error", "")];
        let whole = [
            found.clone(),
            found,
            missing.clone(),
            missing.clone(),
            missing,
        ];
        let server = Server::start([&broken[..], &whole].concat());
        let (cache, home) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let hub = hub(&server, home.path());

        assert!(hub.cached("a/b", cache.path()).is_err());
        assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);
        for _ in 0..2 {
            let folder = hub.cached("a/b", cache.path()).unwrap();
            assert_eq!(fs::read_dir(folder).unwrap().count(), 2);
        }
        let requests = server.requests();
        assert_eq!(requests.len(), 7);
        assert!(requests[0].starts_with("GET /a/b/resolve/main/tokenizer.json "));
        assert!(requests[0].contains("authorization: Bearer hf_x\r\n"));
    }
}
