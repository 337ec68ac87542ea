//! Tests against a Hub on loopback.

mod mock;

use super::Files;
use crate::error::{CudaError, Result};
use camino::{Utf8Path, Utf8PathBuf};
use mock::{Fault, Hub, MODEL, sha256};
use serde_json::Value;
use std::sync::{Arc, Barrier};
use std::{fs, thread};

const WEIGHTS: &str = "model.safetensors";
const OFFLINE: &[(&str, &str)] = &[("HF_HUB_OFFLINE", "1")];

struct Fixture {
    hub: Hub,
    home: tempfile::TempDir,
    commit: String,
    weights: Vec<u8>,
}

impl Fixture {
    fn new() -> Self {
        let hub = Hub::start();
        let weights: Vec<u8> = (0..5000_u32).flat_map(u32::to_le_bytes).collect();
        let commit = hub.publish(&[("config.json", b"1"), ("1_Pooling/a b#?.json", b"2"), (WEIGHTS, &weights)]);
        Self { hub, home: tempfile::tempdir().unwrap(), commit, weights }
    }

    fn home(&self) -> &Utf8Path {
        Utf8Path::from_path(self.home.path()).unwrap()
    }

    fn root(&self) -> Utf8PathBuf {
        self.home().join("hub/models--owner--model")
    }

    fn open_with(&self, model: &str, revision: Option<&str>, variables: &[(&str, &str)]) -> Result<Files> {
        let usual = [("HF_HOME", self.home().as_str()), ("HF_ENDPOINT", self.hub.address.as_str())];
        let find = |name: &str| variables.iter().chain(&usual).find(|(each, _)| *each == name);
        Files::open_with(model, revision, |name| find(name).map(|(_, value)| value.to_string()))
    }

    fn open(&self) -> Files {
        self.open_with(MODEL, None, &[]).unwrap()
    }

    fn blobs(&self) -> Vec<String> {
        let entries = self.root().join("blobs").read_dir_utf8().unwrap();
        entries.map(|entry| entry.unwrap().file_name().to_owned()).collect()
    }
}

fn content(files: &Files, name: &str) -> Vec<u8> {
    fs::read(files.find(name).unwrap().unwrap()).unwrap()
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: &str, words: &str) {
    let error = result.err().expect("it should fail");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn only_the_files_that_are_asked_for_come_and_they_lie_where_python_looks() {
    let fixture = Fixture::new();
    let files = fixture.open();
    assert!(files.has(WEIGHTS).unwrap() && !files.has("vocab.txt").unwrap());
    assert!(fixture.hub.take_requests().iter().all(|request| request.method == "HEAD"));

    assert_eq!(content(&files, "./1_Pooling/a b#?.json"), b"2");
    let (root, commit, etag) = (fixture.root(), &fixture.commit, &sha256(b"2")[..40]);
    assert_eq!(files.folder(), root.join("snapshots").join(commit));
    assert_eq!(files.folder().join("1_Pooling/a b#?.json").read_link_utf8().unwrap(), format!("../../../blobs/{etag}"));
    assert_eq!(fixture.blobs(), [etag]);
    assert_eq!(&fs::read_to_string(root.join("refs/main")).unwrap(), commit);
    assert!(root.join(".no_exist").join(commit).join("vocab.txt").is_file());

    let ordinary = fixture.home().join("ordinary");
    fs::write(&ordinary, "").unwrap();
    let permissions = |path: Utf8PathBuf| path.metadata().unwrap().permissions();
    assert_eq!(permissions(root.join("blobs").join(etag)), permissions(ordinary));
}

#[test]
fn a_cached_branch_takes_one_request_and_a_cached_commit_none() {
    let fixture = Fixture::new();
    let load = |revision| {
        let files = fixture.open_with(MODEL, revision, &[]).unwrap();
        assert_eq!(content(&files, WEIGHTS), fixture.weights);
        assert_eq!(files.find("vocab.txt").unwrap(), None);
        fixture.hub.take_requests().len()
    };
    assert!(load(None) > 1);
    assert_eq!(load(None), 1);
    assert_eq!(load(Some(&fixture.commit)), 0);
}

#[test]
fn all_files_come_from_one_commit_though_the_branch_moves() {
    let fixture = Fixture::new();
    let files = fixture.open();
    assert_eq!(content(&files, "config.json"), b"1");
    let newer = fixture.hub.publish(&[("config.json", b"3"), (WEIGHTS, b"newer")]);
    assert_eq!(content(&files, WEIGHTS), fixture.weights);
    drop(files);

    assert_eq!(content(&fixture.open(), WEIGHTS), b"newer");
    assert_eq!(fs::read_to_string(fixture.root().join("refs/main")).unwrap(), newer);
    fixture.hub.state().branches.insert("refs/pr/1".into(), fixture.commit.clone());
    for (revision, variables) in [(&*fixture.commit, &[][..]), ("refs/pr/1", &[]), ("refs/pr/1", OFFLINE)] {
        assert_eq!(content(&fixture.open_with(MODEL, Some(revision), variables).unwrap(), "config.json"), b"1");
    }
}

#[test]
fn a_partial_cache_loads_with_no_network() {
    let fixture = Fixture::new();
    let snapshot = fixture.root().join("snapshots").join(&fixture.commit);
    fs::create_dir_all(&snapshot).unwrap();
    fs::create_dir_all(fixture.root().join("refs")).unwrap();
    fs::write(snapshot.join("config.json"), "1").unwrap();
    fs::write(fixture.root().join("refs/main"), &fixture.commit).unwrap();

    fixture.hub.state().is_down = true;
    let cases = [
        (None, OFFLINE, 0, "since HF_HUB_OFFLINE is set"),
        (None, &[], 1, "cannot be reached"),
        (Some(&*fixture.commit), &[], 1, "cannot be reached"),
    ];
    for (revision, variables, requests, reason) in cases {
        let files = fixture.open_with(MODEL, revision, variables).unwrap();
        assert_eq!(content(&files, "config.json"), b"1");
        assert!(!files.has("modules.json").unwrap() && files.find(WEIGHTS).unwrap().is_none());
        assert_eq!(fixture.hub.take_requests().len(), requests);
        assert_fails::<()>(Err(files.explain(CudaError::NotFound("no weights".into()))), "NotFound", reason);
    }

    fixture.hub.state().is_down = false;
    assert_eq!(content(&fixture.open(), WEIGHTS), fixture.weights);
}

#[test]
fn a_network_that_fails_midway_does_not_make_a_file_absent() {
    let fixture = Fixture::new();
    let files = fixture.open();
    fixture.hub.state().is_down = true;
    assert_fails(files.has("modules.json"), "NotFound", "cannot be reached");
}

#[test]
fn a_transfer_that_breaks_off_is_resumed() {
    for second in [Fault::BreakOff, Fault::IgnoreRange, Fault::Busy] {
        let fixture = Fixture::new();
        fixture.hub.state().faults = [Fault::BreakOff, second].into();
        assert_eq!(content(&fixture.open(), WEIGHTS), fixture.weights);
        let requests = fixture.hub.take_requests();
        assert!(requests.iter().any(|each| each.headers.get("range").is_some_and(|range| range == "bytes=10000-")));
    }
}

#[test]
fn a_failed_download_leaves_the_older_commit_in_use() {
    let damage = vec![Fault::Damage];
    for (faults, words) in [(damage, "damaged"), ((0..5).map(|_| Fault::BreakOff).collect(), "breaking off")] {
        let fixture = Fixture::new();
        content(&fixture.open(), WEIGHTS);
        fixture.hub.publish(&[("config.json", b"3"), (WEIGHTS, &[7; 1000])]);
        fixture.hub.state().faults = faults.into();
        let files = fixture.open();
        content(&files, "config.json");
        assert_fails(files.find(WEIGHTS), "NotFound", words);
        drop(files);

        assert_eq!(fixture.blobs().len(), 2);
        assert_eq!(content(&fixture.open_with(MODEL, None, OFFLINE).unwrap(), WEIGHTS), fixture.weights);
        assert_eq!(content(&fixture.open(), WEIGHTS), [7; 1000]);
    }
}

#[test]
fn a_download_holds_pythons_lock_and_clears_what_a_killed_one_left() {
    let fixture = Fixture::new();
    let etag = sha256(&fixture.weights);
    fs::create_dir_all(fixture.root().join("blobs")).unwrap();
    fs::write(fixture.root().join(format!("blobs/{etag}.killed.incomplete")), "half").unwrap();
    let halfway = Arc::new(Barrier::new(2));
    fixture.hub.state().faults.push_back(Fault::Pause(halfway.clone()));

    thread::scope(|scope| {
        let load = || assert_eq!(content(&fixture.open(), WEIGHTS), fixture.weights);
        scope.spawn(load);
        halfway.wait();
        let lock = fs::File::open(fixture.home().join(format!("hub/.locks/models--owner--model/{etag}.lock")));
        let is_locked = lock.is_ok_and(|lock| lock.try_lock().is_err());
        let is_visible = fixture.blobs().contains(&etag);
        scope.spawn(load);
        halfway.wait();
        assert!(is_locked && !is_visible);
    });
    assert_eq!(fixture.blobs(), [etag]);
    assert_eq!(fixture.hub.take_requests().iter().filter(|each| each.path.starts_with("/stored/")).count(), 1);
}

#[test]
fn the_token_goes_to_the_hub_and_nowhere_else() {
    let fixture = Fixture::new();
    fixture.hub.state().token = Some("secret".into());
    assert_fails(fixture.open_with(MODEL, None, &[]), "NotFound", "is gated");

    fs::write(fixture.home().join("token"), "secret\n").unwrap();
    assert_fails(fixture.open_with(MODEL, None, &[("HF_TOKEN", "wrong")]), "NotFound", "check that HF_TOKEN");
    assert_fails(fixture.open_with(MODEL, None, &[("HF_TOKEN", "a\r\nb: c")]), "InvalidArgument", "control");
    fixture.hub.take_requests();

    assert_eq!(content(&fixture.open_with("former-name", None, &[]).unwrap(), WEIGHTS), fixture.weights);
    for request in fixture.hub.take_requests() {
        assert_eq!(request.headers.contains_key("authorization"), !request.path.starts_with("/stored/"));
    }
}

#[test]
fn the_cache_is_where_the_variables_say() {
    let fixture = Fixture::new();
    let other = fixture.home().join("other");
    let cases = [
        ([("HF_HUB_CACHE", other.as_str()), ("HF_TOKEN", "")], other.clone()),
        ([("XDG_CACHE_HOME", other.as_str()), ("HF_HOME", "")], other.join("huggingface/hub")),
    ];
    for (variables, cache) in cases {
        let files = fixture.open_with(MODEL, None, &variables).unwrap();
        assert!(files.find("config.json").unwrap().unwrap().starts_with(cache.join("models--owner--model")));
    }
    fs::write(other.join("file"), "").unwrap();
    let files = fixture.open_with(MODEL, None, &[("HF_HUB_CACHE", other.join("file").as_str())]).unwrap();
    assert_fails(files.find("config.json"), "InvalidArgument", "set HF_HUB_CACHE");
}

#[test]
fn each_reason_for_having_no_model_is_named() {
    let fixture = Fixture::new();
    assert_fails(fixture.open_with("owner/other", None, &[]), "NotFound", "no model of that name");
    assert_fails(fixture.open_with(MODEL, Some("v9"), &[]), "NotFound", "no revision \"v9\"");
    assert_fails(fixture.open_with(MODEL, None, OFFLINE), "NotFound", "unset HF_HUB_OFFLINE");
    assert_fails(fixture.open_with(MODEL, None, &[("HF_ENDPOINT", "mirror")]), "InvalidArgument", "HF_ENDPOINT");
    assert_fails(fixture.open_with(fixture.home().as_str(), Some("v9"), &[]), "InvalidArgument", "is a folder");
    fixture.hub.state().fixed_answer = Some("302 Found\r\nLocation: /again".into());
    assert_fails(fixture.open_with(MODEL, None, &[]), "NotFound", "redirects without end");
    fixture.hub.state().is_down = true;
    assert_fails(fixture.open_with(MODEL, None, &[]), "NotFound", "cannot be reached");
    assert!(!fixture.root().exists());
}

#[test]
fn no_name_leads_out_of_the_cache() {
    let fixture = Fixture::new();
    let files = fixture.open();
    fixture.hub.take_requests();
    for model in ["", "../model", "./model", "/owner/model", "a/b/c", "owner--model", "owner/model?x", "owner/"] {
        assert_fails(fixture.open_with(model, None, &[]), "NotFound", "there is no folder");
    }
    for name in ["", "..", "../x", "a/../../x", "/x", "a\nb"] {
        assert_fails(fixture.open_with(MODEL, Some(name), &[]), "InvalidArgument", "revision");
        assert_fails(files.find(name), "InvalidArgument", "not a file in its folder");
    }
    assert!(fixture.hub.take_requests().is_empty());

    fixture.hub.state().fixed_answer = Some("200 OK\r\nX-Repo-Commit: ../x\r\nETag: \"abc\"".into());
    assert_fails(fixture.open_with(MODEL, None, &[]), "NotFound", "names no commit");
    fixture.hub.state().fixed_answer = Some("200 OK\r\nETag: \"../x\"".into());
    assert_fails(files.find("config.json"), "NotFound", "no usable ETag");
}

#[test]
fn a_damaged_file_in_a_folder_is_named() {
    let fixture = Fixture::new();
    let files = fixture.open_with(fixture.home().as_str(), None, &[]).unwrap();
    let read = |bytes: &[u8]| {
        fs::write(fixture.home().join("a.json"), bytes).unwrap();
        files.read_json::<Vec<u8>>("a.json")
    };
    assert_eq!(read(b"\xef\xbb\xbf[1]").unwrap(), Some(vec![1]));
    assert_fails(read(b"[1,"), "InvalidArgument", "a.json is damaged or cut short");
    assert_fails(read(b"\xff"), "InvalidArgument", "a.json is damaged");
    assert_fails(read(b"{}"), "InvalidArgument", "a.json is not what");
    assert_fails(read(b"version https://git-lfs.github.com/spec/v1\n"), "InvalidArgument", "a.json is a Git LFS");
    assert_eq!(files.read_json::<Value>("a.json/b.json").unwrap(), None);

    std::os::unix::fs::symlink("gone", fixture.home().join("b.json")).unwrap();
    assert_fails(files.has("b.json"), "NotFound", "b.json is a link");
    assert_fails(fixture.open_with(fixture.home().join("a.json").as_str(), None, &[]), "InvalidArgument", "is a file");
}
