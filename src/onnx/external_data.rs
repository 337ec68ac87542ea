//! Finding a file's external data where that is a link, as it is in the Hugging Face cache.
//!
//! Since 1.24, ONNX Runtime refuses data outside the model's folder, so that a stranger's model cannot read other files.
//! Its versions differ in which links they follow. So the SDK follows those that stay in the cache, or beside the
//! model's real file, and gives ONNX Runtime the real paths. Any other link is left for ONNX Runtime to judge.

use super::proto::{Entry, Graph, Initializer};
use camino::{Utf8Component, Utf8Path, Utf8PathBuf};

fn collect_tensors<'a>(graph: &'a mut Graph, tensors: &mut Vec<&'a mut Initializer>) {
    tensors.extend(&mut graph.initializers);
    for attribute in graph.nodes.iter_mut().flat_map(|node| &mut node.attributes) {
        tensors.extend(&mut attribute.tensor);
        if let Some(inner) = &mut attribute.graph {
            collect_tensors(inner, tensors);
        }
    }
}

fn locations(graph: &mut Graph) -> Vec<&mut Entry> {
    let mut tensors = Vec::new();
    collect_tensors(graph, &mut tensors);
    let entries = tensors.into_iter().filter(|tensor| tensor.is_external).flat_map(|tensor| &mut tensor.external_data);
    entries.filter(|entry| entry.key == "location").collect()
}

/// The cache keeps files in `blobs` of the repository's own folder, or in `blobs` beside that.
fn stores_of_the_cache(path: &Utf8Path) -> Vec<Utf8PathBuf> {
    let mut stores = Vec::new();
    for folder in path.ancestors() {
        match folder.file_name() {
            Some("blobs") => stores.push(folder.to_owned()),
            Some(name) if name.starts_with("models--") => {
                stores.extend([folder.join("blobs"), folder.with_file_name("blobs")]);
            }
            _ => {}
        }
    }
    stores.iter().filter_map(|store| store.canonicalize_utf8().ok()).collect()
}

fn real_path(folder: &Utf8Path, location: &Entry) -> Option<Utf8PathBuf> {
    let relative = Utf8Path::new(std::str::from_utf8(&location.value).ok()?);
    let stays_inside =
        relative.components().all(|part| matches!(part, Utf8Component::Normal(_) | Utf8Component::CurDir));
    folder.join(relative).canonicalize_utf8().ok().filter(|_| stays_inside)
}

/// If some of the data is outside `folder`, gives a folder that holds it all, and makes the locations relative to that.
pub(super) fn follow_links(graph: &mut Graph, model: &Utf8Path, folder: &Utf8Path) -> Option<Utf8PathBuf> {
    let folder = folder.canonicalize_utf8().ok()?;
    let mut locations = locations(graph);
    let files = locations.iter().map(|location| real_path(&folder, location)).collect::<Option<Vec<_>>>()?;
    if files.iter().all(|file| file.starts_with(&folder)) {
        return None;
    }
    let model = model.canonicalize_utf8().ok()?;
    let mut allowed = [stores_of_the_cache(&folder), stores_of_the_cache(&model)].concat();
    allowed.extend([folder, model.parent()?.to_owned()]);
    if !files.iter().all(|file| allowed.iter().any(|folder| file.starts_with(folder))) {
        return None;
    }
    let common = files[0].ancestors().skip(1).find(|folder| files.iter().all(|file| file.starts_with(folder)))?;
    for (location, file) in locations.iter_mut().zip(&files) {
        location.value = file.strip_prefix(common).expect("they all start with it").as_str().into();
    }
    Some(common.to_owned())
}
