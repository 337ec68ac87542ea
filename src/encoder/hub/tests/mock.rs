//! A Hub on loopback with one model. Large files are stored behind a redirect to a second port, as on the real one.

use parking_lot::{Mutex, MutexGuard};
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Barrier};
use std::thread;

pub(super) const MODEL: &str = "owner/model";

#[derive(Clone)]
pub(super) struct Request {
    pub(super) method: String,
    pub(super) path: String,
    pub(super) headers: BTreeMap<String, String>,
}

/// What goes wrong with one transfer of a large file.
pub(super) enum Fault {
    BreakOff,
    IgnoreRange,
    Damage,
    Busy,
    /// Meets the barrier twice, halfway through.
    Pause(Arc<Barrier>),
}

#[derive(Default)]
pub(super) struct State {
    commits: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    pub(super) branches: BTreeMap<String, String>,
    pub(super) requests: Vec<Request>,
    pub(super) faults: VecDeque<Fault>,
    /// The token without which the model is gated.
    pub(super) token: Option<String>,
    /// The status and headers that answer every request.
    pub(super) fixed_answer: Option<String>,
    /// Whether connections are closed with no answer.
    pub(super) is_down: bool,
    storage: String,
}

pub(super) struct Hub {
    pub(super) address: String,
    state: Arc<Mutex<State>>,
}

pub(super) fn sha256(content: &[u8]) -> String {
    Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Hub {
    pub(super) fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        state.lock().storage = listen(state.clone());
        Self { address: listen(state.clone()), state }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Makes these files the head of `main`, and returns their commit.
    pub(super) fn publish(&self, files: &[(&str, &[u8])]) -> String {
        let mut state = self.state();
        let commit = format!("{:040x}", 0xc0 + state.commits.len());
        state.commits.insert(commit.clone(), files.iter().map(|&(name, bytes)| (name.into(), bytes.into())).collect());
        state.branches.insert("main".into(), commit.clone());
        commit
    }

    /// The requests since the last call.
    pub(super) fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state().requests)
    }
}

fn listen(state: Arc<Mutex<State>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let state = state.clone();
            thread::spawn(move || serve(stream, &state));
        }
    });
    address
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let mut words = first.split(' ').map(str::to_owned);
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    Some(Request { method: words.next()?, path: words.next()?, headers: lines.filter_map(header).collect() })
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let request = read_request(&stream)?;
    let mut state = state.lock();
    state.requests.push(request.clone());
    if state.is_down {
        return None;
    }
    let is_stored = request.path.starts_with("/stored/");
    let fault = if is_stored { state.faults.pop_front() } else { None };
    let (head, mut body) = if is_stored { stored(&state, &request, &fault) } else { resolve(&state, &request) };
    drop(state);

    write!(stream, "HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len()).ok()?;
    if request.method == "HEAD" {
        return None;
    }
    if matches!(fault, Some(Fault::Damage)) {
        body[0] ^= 1;
    }
    let (first_half, second_half) = body.split_at(body.len() / 2);
    stream.write_all(first_half).ok()?;
    match fault {
        Some(Fault::BreakOff) => return None,
        Some(Fault::Pause(barrier)) => {
            barrier.wait();
            barrier.wait();
        }
        _ => {}
    }
    stream.write_all(second_half).ok()
}

fn stored(state: &State, request: &Request, fault: &Option<Fault>) -> (String, Vec<u8>) {
    let mut contents = state.commits.values().flat_map(BTreeMap::values);
    let content = contents.find(|content| request.path.ends_with(&sha256(content))).unwrap();
    match (request.headers.get("range"), fault) {
        (_, Some(Fault::Busy)) => ("503 Busy".into(), Vec::new()),
        (None, _) | (_, Some(Fault::IgnoreRange)) => ("200 OK".into(), content.clone()),
        (Some(range), _) => {
            let start: usize = range.trim_start_matches("bytes=").trim_end_matches('-').parse().unwrap();
            ("206 Partial Content".into(), content[start..].to_vec())
        }
    }
}

fn resolve(state: &State, request: &Request) -> (String, Vec<u8>) {
    let empty = |head: &str| (head.to_owned(), Vec::new());
    if let Some(head) = &state.fixed_answer {
        return empty(head);
    }
    if let Some(rest) = request.path.strip_prefix("/former-name/") {
        return empty(&format!("307 Moved\r\nLocation: /{MODEL}/{rest}"));
    }
    let Some(rest) = request.path.strip_prefix(&format!("/{MODEL}/resolve/")) else {
        return empty("401 Unauthorized");
    };
    if let Some(token) = &state.token
        && request.headers.get("authorization") != Some(&format!("Bearer {token}"))
    {
        return empty("401 Unauthorized\r\nX-Error-Code: GatedRepo");
    }
    let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8().unwrap().into_owned();
    let (revision, name) = rest.split_once('/').map(|(revision, name)| (decode(revision), decode(name))).unwrap();
    let commit = state.branches.get(&revision).unwrap_or(&revision);
    let Some(files) = state.commits.get(commit) else {
        return empty("404 Not Found\r\nX-Error-Code: RevisionNotFound");
    };
    let commit = format!("X-Repo-Commit: {commit}");
    let Some(content) = files.get(&name) else {
        return empty(&format!("404 Not Found\r\n{commit}\r\nX-Error-Code: EntryNotFound"));
    };
    let hash = sha256(content);
    if name.ends_with(".safetensors") {
        let linked = format!("X-Linked-ETag: \"{hash}\"\r\nX-Linked-Size: {}", content.len());
        return empty(&format!("302 Found\r\n{commit}\r\n{linked}\r\nLocation: {}/stored/{hash}", state.storage));
    }
    (format!("200 OK\r\n{commit}\r\nETag: W/\"{}\"", &hash[..40]), content.clone())
}
