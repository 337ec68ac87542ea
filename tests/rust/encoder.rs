//! The encoder's scenarios, and Rust's own forms of its calls. The Python suite checks its answers for every folder.

use crate::support::*;
use futures_util::future::try_join_all;
use pollster::block_on;
use std::pin::pin;

const WORDS: [&str; 8] = ["tea", "jam", "bread", "ferry", "pier", "dawn", "crew", "boat"];

pub fn texts() -> Vec<String> {
    WORDS.iter().flat_map(|first| WORDS.map(|second| format!("{first} {second}"))).collect()
}

pub fn folder(name: &str) -> String {
    let folders = std::env::var("CUSHARE_TEST_FOLDERS").expect("CUSHARE_TEST_FOLDERS is not set");
    format!("{folders}/{name}")
}

fn open(name: &str, context: &Context, options: EncoderOptions) -> Outcome<Encoder> {
    Ok(Encoder::with_options(&folder(name), Some(context), options)?)
}

/// Its packs are so small that a list soon has to wait.
fn small(context: &Context) -> Outcome<Encoder> {
    let options = EncoderOptions { max_tokens: Some(8), max_packed_rows: Some(64), ..Default::default() };
    open("mean_pooling", context, options)
}

pub fn plain() -> CallOptions {
    CallOptions::default()
}

fn cosine(left: &[f32], right: &[f32]) -> f32 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    dot(left, right) / (dot(left, left) * dot(right, right)).sqrt()
}

#[track_caller]
pub fn assert_same(vector: &[f32], expected: &[f32]) {
    assert_eq!(vector.len(), expected.len());
    assert!(cosine(vector, expected) >= 0.9999, "the cosine is {}", cosine(vector, expected));
}

#[test]
fn ids_keep_their_places_among_texts_and_answers_count_their_tokens() {
    scenario(|context| {
        let (encoder, texts) = (small(context)?, ["tea", "jam and bread", "pier"]);
        let mut call = encoder.begin(Task::Embed, &plain())?;
        call.push(texts[0])?;
        call.push_ids(&encoder.tokenize(texts[1])?)?;
        call.push(texts[2])?;
        let answers = call.finish()?;
        let mut tokens = 0;
        for (vector, text) in answers.iter().zip(texts) {
            assert_same(vector, &encoder.embed(text)?);
            tokens += encoder.spell(text, &plain())?.len();
        }
        assert_eq!((answers.len(), answers.tokens()), (3, tokens));
        Ok(())
    });
}

#[test]
fn shared_encoder() {
    scenario(|context| {
        let (encoder, texts) = (small(context)?, texts());
        let alone = texts.iter().map(|text| encoder.embed(text)).collect::<Result<Vec<_>>>()?;
        assert!(cosine(&alone[0], &alone[1]) < 0.999);
        on_threads(8, |thread| {
            let own = &texts[8 * thread..][..8];
            let from_tasks = block_on(try_join_all(own.iter().map(|text| encoder.embed_async(text))))?;
            let lists = [encoder.embed_many(own, &plain())?, block_on(encoder.embed_many_async(own, &plain()))?];
            for (place, expected) in alone[8 * thread..][..8].iter().enumerate() {
                for vector in [&from_tasks[place][..], &lists[0][place], &lists[1][place]] {
                    assert_same(vector, expected);
                }
            }
            Ok(())
        });
        Ok(assert_eq!(encoder.metrics()?.requests, 4 * texts.len()))
    });
}

#[test]
fn encoder_restores() {
    scenario(|context| {
        let foreign = ForeignContext::new();
        inside(foreign.0, || {
            let encoder = small(context)?;
            assert_eq!(current(), foreign.0);
            encoder.embed("tea")?;
            assert_eq!(current(), foreign.0);
            refused!(encoder.embed(&"tea ".repeat(9)), TooLarge, "text 0", "8 tokens", "truncate");
            assert_eq!(current(), foreign.0);
            encoder.close();
            Ok(assert_eq!(current(), foreign.0))
        })
    });
}

#[test]
fn encoder_dropped() {
    scenario(|context| {
        let foreign = ForeignContext::new();
        let before = live_objects();
        for under_foreign in [false, true] {
            let encoder = small(context)?;
            encoder.embed_many(texts().iter().cycle().take(200), &plain())?;
            elsewhere(|| {
                if under_foreign {
                    inside(foreign.0, || drop(encoder));
                } else {
                    drop(encoder);
                }
                Ok(assert_eq!(current(), 0))
            });
            assert_eq!(live_objects(), before);
        }
        Ok(())
    });
}

#[test]
fn encoder_at_exit() {
    let output = alone(&[], || {
        driver();
        let encoder = Arc::new(small(&Context::primary(0)?)?);
        let (threads, tasks) = (encoder.clone(), encoder.clone());
        std::thread::spawn(move || while threads.embed_many(texts().iter().cycle().take(999), &plain()).is_ok() {});
        std::thread::spawn(move || while block_on(tasks.embed_async("tea")).is_ok() {});
        until(|| encoder.metrics().unwrap().packs > 20);
        std::process::exit(0)
    });
    assert_eq!(String::from_utf8_lossy(&output.unwrap().stderr), "");
}

#[test]
fn a_call_hands_over_its_answers_in_order_as_it_catches_up() {
    scenario(|context| {
        let (encoder, texts) = (small(context)?, texts());
        let expected = encoder.embed_many(&texts, &plain())?;
        let mut call = encoder.begin(Task::Embed, &plain())?;
        let mut parts = Vec::new();
        for text in texts.iter().cycle().take(1000) {
            call.push(text)?;
            if call.is_backlogged() {
                call.catch_up()?;
                parts.push(call.take());
            }
        }
        parts.push(call.finish()?);
        assert!(parts.len() > 2 && parts.iter().map(Answers::len).sum::<usize>() == 1000);
        for (place, vector) in parts.iter().flat_map(Answers::iter).enumerate() {
            assert_same(vector, &expected[place % texts.len()]);
        }
        Ok(())
    });
}

#[test]
fn a_list_is_one_call_to_a_queue_that_lets_none_wait() {
    scenario(|context| {
        let options =
            EncoderOptions { lanes: Some(1), max_waiting: Some(0), max_packed_requests: Some(4), ..Default::default() };
        let encoder = open("mean_pooling", context, options)?;
        for count in [9, 300] {
            assert_eq!(encoder.embed_many(texts().iter().cycle().take(count), &plain())?.len(), count);
        }
        Ok(())
    });
}

#[test]
fn close_ends_a_list_that_has_outlasted_finish() {
    scenario(|context| {
        let encoder = small(context)?;
        let mut call = encoder.begin(Task::Embed, &plain())?;
        texts().iter().cycle().take(100).try_for_each(|text| call.push(text))?;
        encoder.finish()?;
        refused!(encoder.embed("tea"), Closed);
        call.push("tea")?;
        encoder.close();
        Ok(refused!(call.finish(), Closed))
    });
}

#[test]
fn a_dropped_list_leaves_the_encoder_usable() {
    scenario(|context| {
        let encoder = small(context)?;
        let expected = encoder.embed("tea")?;
        assert!(is_pending(pin!(encoder.embed_many_async((0..100_000).map(|_| "jam"), &plain()))));
        Ok(assert_same(&encoder.embed("tea")?, &expected))
    });
}

#[test]
fn a_bad_text_far_into_a_list_is_named() {
    scenario(|context| {
        let mut texts = vec!["tea".to_owned(); 500];
        texts[321] = "tea ".repeat(100_000);
        let encoder = small(context)?;
        refused!(encoder.embed_many(&texts, &plain()), TooLarge, "text 321");
        let cut = encoder.embed_many(&texts, &CallOptions { truncate: Some(true), ..plain() })?;
        assert_same(&cut[321], &encoder.embed(&"tea ".repeat(6))?);
        Ok(assert_same(&cut[322], &cut[320]))
    });
}

#[test]
fn classifiers_give_a_row_for_each_text_or_token() {
    scenario(|context| {
        let classifier = open("classify_label_order", context, EncoderOptions::default())?;
        let scores = classifier.classify(["tea", "the ferry"], &plain())?;
        assert_eq!((scores.len(), scores.columns()), (2, classifier.labels().len()));
        assert!((scores[1].iter().sum::<f32>() - 1.0).abs() < 1e-5);
        refused!(classifier.embed("tea"), InvalidArgument, "call classify");
        refused!(classifier.rerank("tea", ["jam"], None, &plain()), InvalidArgument, "cannot rank");

        let tagger = open("classify_tokens", context, EncoderOptions::default())?;
        let logits = block_on(tagger.classify_tokens_async(["tea", "the night ferry"], &plain()))?;
        assert_eq!([logits.rows_of(0), logits.rows_of(1)], [0..3, 3..8]);
        Ok(assert_eq!(logits[1].len(), tagger.tokenize("the night ferry")?.len() * 3))
    });
}

#[test]
fn published_models_embed_and_rerank() {
    let Ok(models) = std::env::var("CUSHARE_TEST_MODELS") else {
        return eprintln!("skipped: CUSHARE_TEST_MODELS is not set, as in a GPU bundle, which needs no network");
    };
    scenario(|_| {
        let encoder = Encoder::new("sentence-transformers/all-MiniLM-L6-v2")?;
        let expected = std::fs::read_to_string(format!("{models}/expected.txt"))?;
        for (line, sample) in expected.lines().zip(samples(&expected)).take(3) {
            sample.check(&encoder.embed(line.splitn(3, '|').last().unwrap())?, 1e-4);
        }
        let reranker = Encoder::new("cross-encoder/ms-marco-MiniLM-L6-v2")?;
        let documents = ["The soup needs salt.", "The night ferry leaves at nine.", "Rail delays continue."];
        let best = block_on(reranker.rerank_async("When does the ferry leave?", documents, Some(2), &plain()))?;
        Ok(assert!(best.len() == 2 && best[0].index == 1 && best[0].score > best[1].score))
    });
}
