//! The Hub's two requests: what a file is, and its content.

use super::{names, settings::Settings};
use crate::error::{CudaError, Result, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::{sync::Arc, time::Duration};
use ureq::http::{HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

/// How long the server may be silent.
const TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the server has to answer when the cache can stand in for it.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(2);
/// The pauses before a server that says it is busy is asked again.
const PAUSES: [Duration; 3] = [Duration::from_millis(200), Duration::from_millis(800), Duration::from_secs(3)];
const MOST_REDIRECTS: usize = 10;

const ESCAPED_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_NAME.remove(b'/');

/// How hard a request is tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Patience {
    Brief,
    Full,
}

/// What the Hub says of one file of a revision.
pub(super) struct Answer {
    pub(super) commit: Option<String>,
    pub(super) entry: Entry,
}

pub(super) enum Entry {
    Present(Content),
    Absent,
    /// A mirror's bare 404, which may not be the last word.
    NotServed,
}

#[derive(Clone)]
pub(super) struct Content {
    /// For a large file, this is its SHA-256.
    pub(super) etag: String,
    pub(super) size: Option<u64>,
}

pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    origin: Uri,
    authorization: Option<HeaderValue>,
    model: String,
}

impl Client {
    pub(super) fn new(settings: &Settings, model: &str) -> Result<Self> {
        let is_web = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        let Some(origin) = settings.endpoint.parse().ok().filter(is_web) else {
            bail!(InvalidArgument, "HF_ENDPOINT is not an address that begins with https:// or http://");
        };
        let bearer = settings.token.as_ref().map(|token| HeaderValue::try_from(format!("Bearer {token}")));
        let Ok(mut authorization) = bearer.transpose() else {
            bail!(InvalidArgument, "the token for the Hub, from HF_TOKEN or its file, holds a control character");
        };
        if let Some(value) = &mut authorization {
            value.set_sensitive(true);
        }
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but aws-lc, which has it, is slow to build")]
        let cryptography = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(cryptography)
            .build();
        let agent = Agent::config_builder()
            .tls_config(tls)
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("cushare/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(TIMEOUT))
            .timeout_per_write(Some(TIMEOUT))
            .build()
            .into();
        Ok(Self { agent, endpoint: settings.endpoint.clone(), origin, authorization, model: model.to_owned() })
    }

    /// The server's name for messages, without any password that its address holds.
    pub(super) fn host(&self) -> &str {
        self.origin.host().unwrap_or_default()
    }

    pub(super) fn describe(&self, revision: &str, name: &str, patience: Patience) -> Result<Answer> {
        let response = self.send(Method::HEAD, revision, name, 0, patience)?;
        let commit = text(&response, "x-repo-commit").filter(|commit| names::is_commit(commit)).map(str::to_owned);
        let entry = match (response.status().as_u16(), text(&response, "x-error-code")) {
            (404, Some("EntryNotFound")) => Entry::Absent,
            (404, None) => Entry::NotServed,
            (200..400, _) => Entry::Present(self.content(&response, name)?),
            _ => return Err(self.refusal(&response, revision)),
        };
        Ok(Answer { commit, entry })
    }

    /// A file's content from the byte `start`, and where it does start: a server may send all of it.
    pub(super) fn get(&self, commit: &str, name: &str, start: u64) -> Result<(Body, u64)> {
        let response = self.send(Method::GET, commit, name, start, Patience::Full)?;
        match response.status() {
            StatusCode::OK => Ok((response.into_body(), 0)),
            StatusCode::PARTIAL_CONTENT => Ok((response.into_body(), start)),
            _ => Err(self.refusal(&response, commit)),
        }
    }

    fn content(&self, response: &Response<Body>, name: &str) -> Result<Content> {
        let etag = text(response, "x-linked-etag").or_else(|| text(response, "etag")).unwrap_or_default();
        let etag = etag.trim_start_matches("W/").trim_matches('"');
        if !names::is_blob(etag) {
            bail!(NotFound, "{} gives no usable ETag for {name} of {}: is it a Hub?", self.host(), self.model);
        }
        let own_size = text(response, "content-length").filter(|_| response.status().is_success());
        let size = text(response, "x-linked-size").or(own_size).and_then(|size| size.parse().ok());
        Ok(Content { etag: etag.to_owned(), size })
    }

    /// Follows redirects itself, so that the token goes only to the endpoint's own scheme, host and port.
    fn send(
        &self,
        method: Method,
        revision: &str,
        name: &str,
        start: u64,
        patience: Patience,
    ) -> Result<Response<Body>> {
        let revision = utf8_percent_encode(revision, ESCAPED_IN_NAME);
        let name = utf8_percent_encode(name, ESCAPED_IN_PATH);
        let mut address = format!("{}/{}/resolve/{revision}/{name}", self.endpoint, self.model);
        let mut pauses = PAUSES.iter().filter(|_| patience == Patience::Full);
        for _ in 0..=MOST_REDIRECTS + PAUSES.len() {
            let uri: Uri = address.parse().map_err(|error| self.unreachable(error))?;
            let response = self.send_once(&method, &uri, start, patience).map_err(|error| self.unreachable(error))?;
            let status = response.status();
            let is_busy = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
            if is_busy && let Some(&pause) = pauses.next() {
                std::thread::sleep(pause);
                continue;
            }
            // The Hub describes a file in the redirect to where it is stored.
            let describes_file = method == Method::HEAD && response.headers().contains_key("x-linked-etag");
            match text(&response, "location") {
                Some(location) if status.is_redirection() && !describes_file => address = resolve(&uri, location),
                _ => return Ok(response),
            }
        }
        Err(self.unreachable("it redirects without end"))
    }

    fn send_once(
        &self,
        method: &Method,
        uri: &Uri,
        start: u64,
        patience: Patience,
    ) -> Result<Response<Body>, ureq::Error> {
        let mut request = Request::builder().method(method).uri(uri);
        let is_endpoint = uri.scheme() == self.origin.scheme() && uri.authority() == self.origin.authority();
        if is_endpoint && let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        if start > 0 {
            request = request.header(header::RANGE, format!("bytes={start}-"));
        }
        let limit = (patience == Patience::Brief).then_some(BRIEF_TIMEOUT);
        self.agent.run(self.agent.configure_request(request.body(())?).timeout_global(limit).build())
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> CudaError {
        CudaError::NotFound(format!(
            "{} cannot be reached for {} ({cause}): check the network, or give the model's folder",
            self.host(),
            self.model
        ))
    }

    fn refusal(&self, response: &Response<Body>, revision: &str) -> CudaError {
        let (host, model, status) = (self.host(), &self.model, response.status());
        let token = if self.authorization.is_some() { "check that HF_TOKEN may read it" } else { "set HF_TOKEN" };
        CudaError::NotFound(match (status.as_u16(), text(response, "x-error-code")) {
            (_, Some("GatedRepo")) => format!("{model} is gated: accept its terms on {host}, and {token}"),
            (_, Some("RevisionNotFound")) => format!("{model} has no revision {revision:?} on {host}"),
            // The Hub does not tell a stranger whether a private model exists.
            (401 | 403 | 404, _) => format!(
                "there is no folder {model:?}, and {host} gives no model of that name ({status}): check the spelling \
                 and the owner, or if it is private, {token}"
            ),
            _ => format!("{host} answers {status} for {model}: try again later"),
        })
    }
}

fn text<'a>(response: &'a Response<Body>, header: &str) -> Option<&'a str> {
    response.headers().get(header)?.to_str().ok()
}

/// The address to which a redirect from `base` leads.
fn resolve(base: &Uri, location: &str) -> String {
    let scheme = base.scheme_str().unwrap_or_default();
    if location.starts_with("//") {
        format!("{scheme}:{location}")
    } else if let Some(authority) = base.authority().filter(|_| location.starts_with('/')) {
        format!("{scheme}://{authority}{location}")
    } else {
        location.to_owned()
    }
}
