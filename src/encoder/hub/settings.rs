//! The environment variables that Python's `huggingface_hub` reads, with the same meanings.

use crate::error::{Result, bail};
use camino::Utf8PathBuf;

pub(super) struct Settings {
    pub(super) cache: Utf8PathBuf,
    /// It has no slash at its end.
    pub(super) endpoint: String,
    pub(super) token: Option<String>,
    pub(super) is_offline: bool,
    pub(super) shows_progress: bool,
}

impl Settings {
    pub(super) fn read(environment: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let text = |name: &str| environment(name).filter(|value| !value.trim().is_empty());
        let flag =
            |name: &str| text(name).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()));
        let user_home = dirs::home_dir().and_then(|home| Utf8PathBuf::from_path_buf(home).ok());
        let path = |name: &str| {
            let path = Utf8PathBuf::from(text(name)?);
            match (path.strip_prefix("~"), &user_home) {
                (Ok(rest), Some(home)) => Some(home.join(rest)),
                _ => Some(path),
            }
        };

        let user_cache = path("XDG_CACHE_HOME").or_else(|| Some(user_home.as_ref()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(user_cache?.join("huggingface")));
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
        let Some(cache) = cache.or_else(|| Some(home.as_ref()?.join("hub"))) else {
            bail!(NotFound, "there is no home folder in which to keep models: set HF_HOME");
        };

        let token_file = path("HF_TOKEN_PATH").or_else(|| Some(home?.join("token")));
        let token = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN"));
        let token = token.or_else(|| std::fs::read_to_string(token_file?).ok()).map(|token| token.trim().to_owned());
        let token = token.filter(|token| !token.is_empty() && !flag("HF_HUB_DISABLE_IMPLICIT_TOKEN"));

        let endpoint = text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
        Ok(Self {
            cache,
            endpoint: endpoint.trim().trim_end_matches('/').to_owned(),
            token,
            is_offline: flag("HF_HUB_OFFLINE") || flag("TRANSFORMERS_OFFLINE"),
            shows_progress: !flag("HF_HUB_DISABLE_PROGRESS_BARS"),
        })
    }
}
