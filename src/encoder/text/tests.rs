//! Tests of the shortcuts against the plain way. Python's suite compares the ids with transformers'.

use super::{Chat, Fit, Limit, Tokenizer, TokenizerSettings, excerpt::Side};
use crate::encoder::{hub::Files, network::Token};
use crate::error::Result;
use serde_json::{Map, Value, json};
use std::iter::repeat_with;

const WORDS: [&str; 9] = ["tea", "the", "Ferry", "ferry", "harbours", "breakfast", "extraordinarily", "aa", "aaaaaaa"];

pub(super) struct Folder {
    path: tempfile::TempDir,
    model_type: &'static str,
}

impl Folder {
    fn new(model_type: &'static str) -> Self {
        Self { path: tempfile::tempdir().unwrap(), model_type }
    }

    fn with(self, name: &str, content: impl ToString) -> Self {
        std::fs::write(self.path.path().join(name), content.to_string()).unwrap();
        self
    }

    fn try_open(&self) -> Result<Tokenizer> {
        let files = Files::open(self.path.path().to_str().unwrap(), None)?;
        Tokenizer::open(&files, &TokenizerSettings { model_type: self.model_type.into(), ..Default::default() })
    }

    pub(super) fn open(&self) -> Tokenizer {
        self.try_open().unwrap()
    }
}

/// It has no piece for `q`, and none that continues a word with `z`.
fn word_piece() -> Folder {
    let mut pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##", "\0a", "\u{6e2f}"].map(String::from).to_vec();
    pieces.extend(WORDS.iter().flat_map(|word| [word.to_string(), format!("##{word}")]));
    pieces.extend(('!'..='~').filter(|&letter| letter != 'q').map(String::from));
    pieces.extend(('a'..='y').chain('0'..='9').filter(|&letter| letter != 'q').map(|letter| format!("##{letter}")));
    Folder::new("bert").with("vocab.txt", pieces.join("\r\n"))
}

fn byte_pairs() -> Folder {
    let merges = ["t e", "te a", "\u{120} tea", "a a", "aa aa", "\u{120} \u{120}"];
    let bytes = ('!'..='~').chain('\u{a1}'..='\u{ac}').chain('\u{ae}'..='\u{143}').map(String::from);
    let special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"].map(String::from);
    let pieces = special.into_iter().chain(bytes).chain(merges.map(|merge| merge.replace(' ', "")));
    let vocabulary: Map<String, Value> = pieces.zip(0..).map(|(piece, id)| (piece, json!(id))).collect();
    let merges = format!("#version: 0.2\n{}\n", merges.join("\n"));
    Folder::new("roberta").with("vocab.json", Value::Object(vocabulary)).with("merges.txt", merges)
}

fn unigram() -> Folder {
    let mut pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "\u{2581}"].map(|piece| json!([piece, -1.0])).to_vec();
    pieces.extend(WORDS.iter().flat_map(|word| [json!([word, -6.0]), json!([format!("\u{2581}{word}"), -6.5])]));
    pieces.extend(('!'..='~').map(|letter| json!([letter, -8.0])));
    Folder::new("xlm-roberta").with("tokenizer.json", json!({"model": {"vocab": pieces}}))
}

pub(super) fn families() -> [Folder; 3] {
    [word_piece(), byte_pairs(), unigram()]
}

fn random_text(random: &mut fastrand::Rng, parts: usize) -> String {
    const ODD: [&str; 10] =
        ["[MASK]", "[mask]", "<mask>", "\u{e9}", "\u{301}", "\u{6e2f}", "\u{a0}", "\r\n", "##", "TEA"];
    let part = || match random.u8(..20) {
        0..6 => " ".to_owned(),
        6..12 => WORDS[random.usize(..WORDS.len())].to_owned(),
        12..17 => char::from(random.u8(..128)).to_string(),
        17..19 => ODD[random.usize(..ODD.len())].to_owned(),
        _ => "b".repeat(random.usize(97..103)),
    };
    repeat_with(part).take(parts).collect()
}

fn whole(tokenizer: &Tokenizer, text: &str) -> Vec<u32> {
    let mut ids = Vec::new();
    tokenizer.splitter.split_by_library(text, &mut ids).unwrap();
    ids
}

fn cut(tokenizer: &Tokenizer, prompt: &str, first: &str, second: Option<&str>, limit: usize) -> Vec<Token> {
    let mut tokens = Vec::new();
    assert_eq!(tokenizer.encode(prompt, first, second, Limit::new(limit, true), &mut tokens).unwrap(), Fit::Fits);
    tokens
}

#[test]
fn ascii_words_get_the_ids_that_the_library_gives() {
    let added = |token: Value| json!({"added_tokens_decoder": {"900": token}});
    let configs = [
        json!({}),
        json!({"do_lower_case": false}),
        json!({"split_special_tokens": true}),
        added(json!({"content": "Tea"})),
        added(json!({"content": "\u{e9}a", "lstrip": true, "rstrip": true})),
        added(json!({"content": "the", "single_word": true, "normalized": false})),
        added(json!({"content": "the tea"})),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for config in configs {
        let tokenizer = word_piece().with("tokenizer_config.json", &config).open();
        for parts in (0..20).cycle().take(600) {
            let text = random_text(&mut random, parts);
            let mut ids = Vec::new();
            tokenizer.splitter.split(&text, &mut ids).unwrap();
            assert_eq!(ids, whole(&tokenizer, &text), "{text:?} with {config}");
        }
    }
}

#[test]
fn a_long_text_is_cut_to_the_ids_that_the_whole_has() {
    let mut random = fastrand::Rng::with_seed(2);
    let run = |unit: &str| unit.repeat(9000);
    let mut texts: Vec<String> = repeat_with(|| random_text(&mut random, 1500)).take(4).collect();
    for units in [[" ", " "], ["a", " "], ["\0", " "], [" ", "\0"], ["\u{44f}", "\u{44e}"], ["\u{6e2f}", "\n"]] {
        texts.push(format!("tea{}{}a a the{}tea", run(units[0]), run(units[1]), run(units[0])));
    }
    texts.push("a".repeat(230_003));
    for mut tokenizer in families().iter().map(Folder::open) {
        for (index, text) in texts.iter().enumerate() {
            let all = whole(&tokenizer, &format!("the: {text}"));
            for side in [Side::Right, Side::Left] {
                tokenizer.cut_side = side;
                let ids: Vec<u32> = cut(&tokenizer, "the: ", text, None, 32).iter().map(|token| token.id).collect();
                let kept = all.len().min(30);
                let expected = if side == Side::Right { &all[..kept] } else { &all[all.len() - kept..] };
                assert_eq!(&ids[1..ids.len() - 1], expected, "text {index}, cut from the {side:?}");
            }
        }
    }
}

#[test]
fn the_longer_text_of_a_pair_is_cut_first_and_gets_the_odd_token() {
    let tokenizer = word_piece().open();
    let cases = [
        ((3, 4), (3, 4)),
        ((0, 900), (0, 9)),
        ((900, 4), (5, 4)),
        ((6, 5), (5, 4)),
        ((6, 6), (4, 5)),
        ((901, 900), (5, 4)),
        ((900, 900), (4, 5)),
    ];
    for ((first, second), kept) in cases {
        // The first text is the shorter in bytes, even where it has more tokens.
        let tokens = cut(&tokenizer, "", &"tea ".repeat(first), Some(&"breakfast ".repeat(second)), 12);
        let count = |kind| tokens.iter().filter(|token| token.kind == kind).count();
        assert_eq!((count(0) - 2, count(1) - 1), kept, "of {first} and {second}");
    }
}

#[test]
fn a_text_past_the_limit_appends_nothing_unless_it_may_be_cut() {
    let tokenizer = word_piece().open();
    let mut tokens = Vec::new();
    let mut encode =
        |second, limit| tokenizer.encode("the ", "tea", second, Limit::new(limit, false), &mut tokens).unwrap();
    assert_eq!([encode(None, 3), encode(None, 1), encode(Some("tea"), 5)], [Fit::TooLong; 3]);
    assert_eq!([encode(None, 4), encode(Some("tea"), 6), encode(Some(""), usize::MAX)], [Fit::Fits; 3]);
    assert_eq!(tokens.len(), 4 + 6 + 5);
}

#[test]
fn a_prompt_counts_its_first_special_token_but_not_its_last() {
    let tokenizer = word_piece().open();
    assert_eq!(["", "the tea: "].map(|prompt| tokenizer.prompt_length(prompt).unwrap()), [0, 4]);
}

#[test]
fn files_that_cannot_be_used_are_refused_by_name() {
    let config = |value: Value| word_piece().with("tokenizer_config.json", value);
    let damaged_map = json!({"type": "Precompiled", "precompiled_charsmap": "AAA"});
    let cases = [
        (Folder::new("bert"), "needs tokenizer.json or vocab.txt"),
        (Folder::new("bert").with("vocab.txt", "a\nb"), "vocab.txt cannot be used"),
        (Folder::new("camembert").with("sentencepiece.bpe.model", ""), "save_pretrained"),
        (config(json!({"tokenizer_class": "BertJapaneseTokenizer"})), "BertJapaneseTokenizer"),
        (config(json!({"truncation_side": "both"})), "`truncation_side`"),
        (word_piece().with("tokenizer.json", json!({"model": {"vocab": {"[UNK]": u32::MAX}}})), "impossible id"),
        (byte_pairs().with("merges.txt", "no such"), "merges.txt cannot be used"),
        (
            unigram().with("tokenizer.json", json!({"model": {"vocab": []}, "normalizer": damaged_map})),
            "tokenizer.json",
        ),
    ];
    for (folder, words) in cases {
        let error = folder.try_open().err().expect(words).to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_document_is_cut_to_its_own_limit_within_a_chat_template() {
    let folder = byte_pairs().with("chat_template.jinja", "{{ messages[0].content }}:{{ messages[1].content }}</s>");
    let files = Files::open(folder.path.path().to_str().unwrap(), None).unwrap();
    let mut tokenizer = folder.open();
    tokenizer.use_chat(Chat::read(&files, &TokenizerSettings::default()).unwrap().unwrap());
    let encode = |document: &str, second_tokens| {
        let mut tokens = Vec::new();
        let limit = Limit { tokens: 20, truncate: false, second_tokens };
        assert_eq!(tokenizer.encode("", "tea", Some(document), limit, &mut tokens).unwrap(), Fit::Fits);
        tokens.iter().map(|token| token.id).collect::<Vec<_>>()
    };
    // Each of these letters is two tokens.
    assert_eq!(encode(&"\u{e9}".repeat(100_000), 7), whole(&tokenizer, "tea:\u{e9}\u{e9}\u{e9}</s>"));
    assert_eq!(encode("tea tea", 2), whole(&tokenizer, "tea:tea tea</s>"));
}
