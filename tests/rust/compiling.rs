use crate::support::*;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, path::Path};

const SOURCE: &str = "#include \"value.h\"\nextern \"C\" __global__ void k(int* out) { *out = VALUE; } // caf\u{e9}\n";

fn result_of(context: &Context, module: Result<Arc<Module>>) -> Result<i32> {
    let out = context.alloc(4)?;
    // SAFETY: each kernel `k` here writes one int.
    unsafe { module?.kernel("k")?.launch(1, 1, &args![&out]) }?;
    Ok(out.download()?[0])
}

fn constant(context: &Context, value: i32) -> Result<i32> {
    result_of(
        context,
        context.compile("extern \"C\" __global__ void k(int* out) { *out = V; }", &[format!("-DV={value}")]),
    )
}

fn entries() -> Vec<std::path::PathBuf> {
    let folder = Path::new(&std::env::var("CUSHARE_CACHE").unwrap()).join("kernels-1");
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn the_cache_follows_headers_and_options_and_survives_damage() {
    let cache = tempfile::tempdir().unwrap();
    alone(&[("CUSHARE_CACHE", cache.path().to_str().unwrap())], || {
        scenario(|context| {
            let folder = tempfile::Builder::new().prefix("d\u{e9}j\u{e0} vu ").tempdir()?;
            let path = folder.path().join("Kernel.CU").into_os_string().into_string().unwrap();
            fs::write(&path, format!("\u{feff}{}", SOURCE.replace('\n', "\r\n")))?;
            for value in [1, 2, 1] {
                fs::write(folder.path().join("value.h"), format!("#define VALUE {value}\n"))?;
                assert_eq!(result_of(context, context.load_file(&path))?, value);
            }
            assert_eq!((constant(context, 3)?, constant(context, 4)?, entries().len()), (3, 4, 4));

            // A swapped entry shows that the cache is really read.
            let by_age = |path: &std::path::PathBuf| fs::metadata(path).unwrap().modified().unwrap();
            let newest = entries().into_iter().max_by_key(by_age).unwrap();
            let four = fs::read(newest)?;
            let all = entries();
            all.iter().try_for_each(|entry| fs::write(entry, &four))?;
            assert_eq!(constant(context, 3)?, 4);
            for damaged in [&four[..four.len() / 2], &[], &[&four[..100], b"x", &four[101..]].concat()] {
                all.iter().try_for_each(|entry| fs::write(entry, damaged))?;
                assert_eq!(constant(context, 3)?, 3);
            }
            Ok(())
        });
        Ok(())
    });
}

#[test]
fn the_cache_is_bounded() {
    let cache = tempfile::tempdir().unwrap();
    alone(&[("CUSHARE_CACHE", cache.path().to_str().unwrap()), ("CUSHARE_CACHE_BYTES", "8000")], || {
        scenario(|context| {
            (0..20).for_each(|value| assert_eq!(constant(context, value).unwrap(), value));
            let sizes: Vec<_> = entries().iter().map(|entry| fs::metadata(entry).unwrap().len()).collect();
            assert!((1..20).contains(&sizes.len()) && sizes.iter().sum::<u64>() <= 8000, "{sizes:?}");
            Ok(())
        });
        Ok(())
    });
}

#[test]
fn a_cache_that_cannot_be_written_only_costs_a_compilation() {
    alone(&[("CUSHARE_CACHE", "/dev/null/cache")], || {
        scenario(|context| {
            assert_eq!(on_threads(4, |_| Ok(constant(context, 7)?)), [7; 4]);
            let faults: Vec<_> = diagnose().into_iter().filter(|finding| finding.remedy.is_some()).collect();
            assert!(matches!(&faults[..], [fault] if fault.topic == "cache"), "{faults:?}");
            Ok(())
        });
        Ok(())
    });
}

#[test]
fn a_missing_compiler_says_how_to_get_one() {
    alone(&[("CUSHARE_NVRTC", "/nowhere/libnvrtc.so")], || {
        driver();
        refused!(Context::primary(0)?.compile("", &[]), NoCompiler, "pip install");
        Ok(())
    });
}

struct Compilations(AtomicUsize);

impl log::Log for Compilations {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        self.0.fetch_add(record.args().to_string().starts_with("compiling").into(), Relaxed);
    }

    fn flush(&self) {}
}

#[test]
fn threads_with_the_same_source_compile_it_once() {
    static COUNT: Compilations = Compilations(AtomicUsize::new(0));
    let cache = tempfile::tempdir().unwrap();
    alone(&[("CUSHARE_CACHE", cache.path().to_str().unwrap())], || {
        log::set_logger(&COUNT).map(|()| log::set_max_level(log::LevelFilter::Debug)).unwrap();
        scenario(|context| {
            let barrier = Barrier::new(8);
            let results = on_threads(8, |thread| {
                barrier.wait();
                Ok(constant(context, thread as i32 % 2)?)
            });
            assert_eq!((results, COUNT.0.load(Relaxed)), ([0, 1].repeat(4), 2));
            Ok(())
        });
        Ok(())
    });
}

#[test]
fn exit_stops_compilations_before_any_global_is_destroyed() {
    let cache = tempfile::tempdir().unwrap();
    alone(&[("CUSHARE_CACHE", cache.path().to_str().unwrap())], || {
        driver();
        let context = Context::primary(0)?;
        exit_during(move |turn| constant(&context, turn as i32).map(drop))
    });
}
