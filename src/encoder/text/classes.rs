//! Builds what each of transformers' tokenizer classes builds from a model's files.

use super::config::{Class, Config, SavedToken};
use super::{excerpt::Side, without_panic};
use crate::error::{CudaError, Result};
use base64::Engine;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use std::collections::{BTreeMap, HashMap, HashSet};
use tokenizers::models::bpe::{BPE, BpeConfig};
use tokenizers::models::unigram::Unigram;
use tokenizers::models::wordpiece::{WordPiece, WordPieceConfig};
use tokenizers::normalizers::{BertNormalizer, Lowercase, PrecompiledNormalizer};
use tokenizers::piece_normalizers::{Metaspace, PrefixSpace, PrependScheme, WhitespaceMatch};
use tokenizers::pipeline::{Model, Normalizer, NormalizerChain, PieceNormalizer, PreTokenizer, Template};
use tokenizers::pre_tokenizers::{BertPreTokenizer, Sequence, Split, SplitPattern, WhitespaceSplit};
use tokenizers::vocab::{AddedToken, AddedVocabulary};
use tokenizers::{RegexPattern, RegexSyntax, SplitDelimiterBehavior};

const TOKENIZER_JSON: &str = "tokenizer.json";

/// No vocabulary comes near this many ids. `tokenizers` makes a table as long as the highest.
const MOST_IDS: u64 = 1 << 24;

/// How GPT-2 and RoBERTa find words. `tokenizers` knows this very text, and runs code of its own for it.
const BYTE_LEVEL_WORDS: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

/// How Qwen finds words.
const QWEN_WORDS: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// SentencePiece's sign for the start of a word.
const WORD_START: char = '\u{2581}';

type Vocabulary = HashMap<String, u32>;

pub(super) struct Built {
    pub(super) pipeline: tokenizers::Tokenizer,
    pub(super) single: Template,
    pub(super) pair: Template,
    pub(super) special_tokens: Vec<String>,
    /// The side that tokenizer.json was saved as cutting.
    pub(super) saved_cut_side: Option<Side>,
}

/// What the classes take from tokenizer.json.
#[derive(Default, Deserialize)]
struct Saved<M> {
    model: M,
    #[serde(default)]
    added_tokens: Vec<SavedToken>,
    #[serde(default)]
    normalizer: Value,
    truncation: Option<Truncation>,
}

#[derive(Deserialize)]
struct Truncation {
    direction: Option<Side>,
}

#[derive(Default, Deserialize)]
struct WordPieceModel {
    vocab: Vocabulary,
}

#[derive(Default, Deserialize)]
struct BytePairModel {
    vocab: Vocabulary,
    merges: Vec<Merge>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Line(String),
    Pair(String, String),
}

#[derive(Deserialize)]
struct UnigramModel {
    vocab: Vec<(String, f64)>,
}

/// The steps from a text to its ids.
struct Steps {
    normalizer: Option<Normalizer>,
    piece_normalizer: Option<PieceNormalizer>,
    pre_tokenizer: PreTokenizer,
    model: Model,
    vocabulary_size: usize,
    /// The ids of the added tokens that are in the vocabulary.
    known_ids: Vocabulary,
}

pub(super) fn build(config: &Config) -> Result<Built> {
    match config.class {
        Class::Bert | Class::DistilBert | Class::MpNet => build_word_piece(config),
        Class::Roberta => build_byte_pairs(config),
        Class::XlmRoberta | Class::Camembert => build_unigram(config),
        Class::Qwen2 | Class::Gemma | Class::Generic => build_generic(config),
    }
}

fn build_word_piece(config: &Config) -> Result<Built> {
    let (source, saved) = match config.read_json(TOKENIZER_JSON)? {
        Some(saved) => (TOKENIZER_JSON, saved),
        None => {
            let text = config.files.read_text(&config.file("vocab.txt"))?;
            let text = text.ok_or_else(|| missing(config, "tokenizer.json or vocab.txt"))?;
            let vocab = text.lines().map(|line| line.trim_end().to_owned()).zip(0..).collect();
            ("vocab.txt", Saved { model: WordPieceModel { vocab }, ..Saved::default() })
        }
    };
    let normalizer = BertNormalizer::new(
        true,
        config.get("tokenize_chinese_chars")?.unwrap_or(true),
        config.get("strip_accents")?,
        config.get("do_lower_case")?.unwrap_or(true),
    );
    let unknown = config.token("unk_token")?;
    assemble(config, source, saved, |model: WordPieceModel, added| {
        check_ids(model.vocab.values().map(|&id| id.into()))?;
        if !model.vocab.contains_key(&unknown) {
            return Err(format!("its vocabulary lacks the unknown token {unknown:?}").into());
        }
        let mut settings = WordPieceConfig::default();
        settings.vocab = model.vocab;
        settings.unk_token = unknown;
        Ok(Steps {
            normalizer: Some(Normalizer::Bert(normalizer)),
            piece_normalizer: None,
            pre_tokenizer: PreTokenizer::Bert(BertPreTokenizer),
            vocabulary_size: settings.vocab.len(),
            known_ids: ids_among(&settings.vocab, added),
            model: Model::WordPiece(WordPiece::from_config(settings)?),
        })
    })
}

fn build_byte_pairs(config: &Config) -> Result<Built> {
    let (source, saved) = match config.read_json(TOKENIZER_JSON)? {
        Some(saved) => (TOKENIZER_JSON, saved),
        None => {
            let merges = config.files.read_text(&config.file("merges.txt"))?;
            let (Some(vocab), Some(merges)) = (config.read_json("vocab.json")?, merges) else {
                return Err(missing(config, "tokenizer.json, or vocab.json with merges.txt"));
            };
            let lines = merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version"));
            let merges = lines.map(|line| Merge::Line(line.to_owned())).collect();
            ("merges.txt", Saved { model: BytePairModel { vocab, merges }, ..Saved::default() })
        }
    };
    let adds_space = config.get("add_prefix_space")?.unwrap_or(false);
    assemble(config, source, saved, |model: BytePairModel, added| {
        check_ids(model.vocab.values().map(|&id| id.into()))?;
        let mut settings = BpeConfig::default();
        settings.byte_level = true;
        settings.vocab = model.vocab;
        for merge in model.merges {
            settings.merges.push(match merge {
                Merge::Pair(left, right) => (left, right),
                Merge::Line(line) => match line.split_once(' ') {
                    Some((left, right)) => (left.to_owned(), right.to_owned()),
                    None => return Err(format!("the merge {line:?} is not two tokens").into()),
                },
            });
        }
        let words = SplitPattern::Regex(RegexPattern::new(BYTE_LEVEL_WORDS.to_owned(), RegexSyntax::FancyRegex));
        Ok(Steps {
            normalizer: None,
            piece_normalizer: adds_space.then(|| PieceNormalizer::PrefixSpace(PrefixSpace::default())),
            pre_tokenizer: split_on(words, SplitDelimiterBehavior::Isolated)?,
            vocabulary_size: settings.vocab.len(),
            known_ids: ids_among(&settings.vocab, added),
            model: Model::BPE(BPE::from_config(settings)?),
        })
    })
}

fn build_unigram(config: &Config) -> Result<Built> {
    let saved: Saved<UnigramModel> = read_tokenizer_json(config)?;
    let is_precompiled = |step: &&Value| step["type"] == "Precompiled";
    let precompiled = normalizers(&saved.normalizer).iter().find(is_precompiled);
    let character_map = precompiled.and_then(|step| step["precompiled_charsmap"].as_str()).map(str::to_owned);
    let adds_space = config.get("add_prefix_space")?.unwrap_or(true);
    let unknown = config.token("unk_token")?;
    assemble(config, TOKENIZER_JSON, saved, |model, added| {
        let mut normalizer = None;
        if let Some(map) = character_map {
            let map = base64::engine::general_purpose::STANDARD.decode(map)?;
            normalizer = Some(Normalizer::Precompiled(PrecompiledNormalizer::from_charsmap(&map)?));
        }
        let words = split_on(SplitPattern::String(WORD_START.into()), SplitDelimiterBehavior::MergedWithNext)?;
        let (piece_normalizer, pre_tokenizer) = if adds_space {
            let metaspace = Metaspace::new(WORD_START, PrependScheme::Always, WhitespaceMatch::AnyUnicode);
            (Some(PieceNormalizer::Metaspace(metaspace)), words)
        } else {
            (None, PreTokenizer::Sequence(Sequence::new(vec![PreTokenizer::WhitespaceSplit(WhitespaceSplit), words])))
        };
        let unknown_id = match config.class {
            Class::Camembert => model.vocab.iter().position(|(piece, _)| *piece == unknown).unwrap_or(0) as u32,
            _ => 3,
        };
        let pieces = model.vocab.iter().map(|(piece, _)| piece).zip(0..);
        let known = pieces.filter(|(piece, _)| added.contains(piece.as_str()));
        Ok(Steps {
            normalizer,
            piece_normalizer,
            pre_tokenizer,
            vocabulary_size: model.vocab.len(),
            known_ids: known.map(|(piece, id)| (piece.clone(), id)).collect(),
            model: Model::Unigram(Unigram::from(model.vocab, Some(unknown_id), false)?),
        })
    })
}

/// Qwen's class and Gemma's keep the vocabulary and the special tokens of tokenizer.json, and replace its other steps.
fn replace_steps(config: &Config, file: &mut Map<String, Value>) -> Result<()> {
    let split = |pattern, behavior| json!({"type": "Split", "pattern": pattern, "behavior": behavior, "invert": false});
    let (normalizer, pre_tokenizer, mut model) = match config.class {
        Class::Qwen2 => {
            let adds_space = config.get("add_prefix_space")?.unwrap_or(false);
            let bytes =
                json!({"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": false, "use_regex": false});
            let steps = [split(json!({"Regex": QWEN_WORDS}), "Isolated"), bytes];
            (json!({"type": "NFC"}), json!({"type": "Sequence", "pretokenizers": steps}), json!({"type": "BPE"}))
        }
        Class::Gemma => (
            json!({"type": "Replace", "pattern": {"String": " "}, "content": WORD_START}),
            split(json!({"String": " "}), "MergedWithPrevious"),
            json!({"type": "BPE", "unk_token": config.token("unk_token")?, "fuse_unk": true, "byte_fallback": true}),
        ),
        _ => return Ok(()),
    };
    for key in ["vocab", "merges"] {
        model[key] = file.get_mut("model").and_then(|saved| saved.get_mut(key)).map(Value::take).unwrap_or_default();
    }
    file.insert("normalizer".into(), normalizer);
    file.insert("pre_tokenizer".into(), pre_tokenizer);
    file.insert("model".into(), model);
    Ok(())
}

/// The generic class follows all of tokenizer.json.
fn build_generic(config: &Config) -> Result<Built> {
    let mut file: Map<String, Value> = read_tokenizer_json(config)?;
    let unusable = |error: tokenizers::Error| config.unusable(TOKENIZER_JSON, error);
    let saved: Vec<SavedToken> = take(&mut file, "added_tokens").map_err(unusable)?.unwrap_or_default();
    let truncation: Option<Truncation> = take(&mut file, "truncation").map_err(unusable)?;
    file.remove("padding");
    file.remove("decoder");
    replace_steps(config, &mut file)?;
    file.insert("added_tokens".into(), config.added_tokens(&saved)?.iter().map(added_token_json).collect());

    let steps = file.get("normalizer").map_or(&[][..], normalizers);
    if config.settings.lower_case && !steps.iter().any(|step| step["type"] == "Lowercase") {
        let steps = [&[json!({"type": "Lowercase"})], steps].concat();
        file.insert("normalizer".into(), json!({"type": "Sequence", "normalizers": steps}));
    }

    let mut file = Value::Object(file);
    let pipeline = without_panic(|| {
        check_ids(file["model"]["vocab"].as_object().into_iter().flat_map(Map::values).filter_map(Value::as_u64))?;
        tokenizers::canonicalize_value(&mut file)?;
        tokenizers::from_json(&file.to_string())
    });
    let pipeline = pipeline.map_err(unusable)?;
    Ok(Built {
        single: pipeline.get_post_processor().single().clone(),
        pair: pipeline.get_post_processor().pair().clone(),
        pipeline,
        special_tokens: config.special_texts()?,
        saved_cut_side: truncation.and_then(|truncation| truncation.direction),
    })
}

/// Puts together a class that has steps of its own. `source` is the file that holds the vocabulary.
/// `make_steps` is given the saved model and the texts of the added tokens.
fn assemble<M>(
    config: &Config,
    source: &str,
    saved: Saved<M>,
    make_steps: impl FnOnce(M, &HashSet<&str>) -> tokenizers::Result<Steps>,
) -> Result<Built> {
    let added_tokens = config.added_tokens(&saved.added_tokens)?;
    let pipeline = without_panic(|| {
        let steps = make_steps(saved.model, &added_tokens.iter().map(|token| token.content.as_str()).collect())?;
        let lower_case = config.settings.lower_case.then_some(Normalizer::Lowercase(Lowercase));
        let normalizers: Vec<Normalizer> = lower_case.into_iter().chain(steps.normalizer).collect();
        let mut added = AddedVocabulary::new();
        let known_id = |token: &str| steps.known_ids.get(token).copied();
        added.add_tokens(added_tokens, steps.vocabulary_size, known_id, Some(&NormalizerChain(&normalizers)))?;
        Ok(tokenizers::Tokenizer::from_parts(
            added,
            normalizers,
            steps.piece_normalizer,
            steps.pre_tokenizer,
            steps.model,
            Default::default(),
            None,
            BTreeMap::new(),
            None,
            None,
        ))
    });
    let pipeline = pipeline.map_err(|error| config.unusable(source, error))?;
    let (single, pair) = templates(config, &pipeline)?;
    let saved_cut_side = saved.truncation.and_then(|truncation| truncation.direction);
    Ok(Built { pipeline, single, pair, special_tokens: config.special_texts()?, saved_cut_side })
}

/// Where a class puts its special tokens, for one text and for a pair.
fn templates(config: &Config, pipeline: &tokenizers::Tokenizer) -> Result<(Template, Template)> {
    let id = |role| -> Result<tokenizers::Token> {
        let id = pipeline.token_to_id(&config.token(role)?);
        Ok(id.ok_or_else(|| config.unusable("tokenizer_config.json", format!("its `{role}` has no id")))?.into())
    };
    let (start, end) = match config.class {
        Class::XlmRoberta | Class::Camembert => (id("bos_token")?, id("eos_token")?),
        _ => (id("cls_token")?, id("sep_token")?),
    };
    let single = Template { prefix: [(start, 0)].into(), suffix: [(end, 0)].into(), ..Template::default() };
    let pair = match config.class {
        Class::Bert | Class::DistilBert => {
            Template { infix: [(end, 0)].into(), b_type_id: Some(1), suffix: [(end, 1)].into(), ..single.clone() }
        }
        _ => Template { infix: [(end, 0); 2].into(), b_type_id: Some(0), ..single.clone() },
    };
    Ok((single, pair))
}

fn read_tokenizer_json<T: DeserializeOwned>(config: &Config) -> Result<T> {
    if let Some(saved) = config.read_json(TOKENIZER_JSON)? {
        return Ok(saved);
    }
    for name in ["sentencepiece.bpe.model", "spiece.model", "tokenizer.model"] {
        if config.files.has(&config.file(name))? {
            return Err(config.unusable(
                name,
                "the encoder reads tokenizer.json instead. Write that into a copy of the model's folder with \
                 `transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)`",
            ));
        }
    }
    Err(missing(config, TOKENIZER_JSON))
}

fn missing(config: &Config, what: &str) -> CudaError {
    CudaError::NotFound(format!("{} has no tokenizer: it needs {what}", config.files.name()))
}

fn ids_among(vocabulary: &Vocabulary, tokens: &HashSet<&str>) -> Vocabulary {
    tokens.iter().filter_map(|&token| Some((token.to_owned(), *vocabulary.get(token)?))).collect()
}

fn check_ids(ids: impl Iterator<Item = u64>) -> tokenizers::Result<()> {
    match ids.max() {
        Some(highest) if highest >= MOST_IDS => Err(format!("its vocabulary has the impossible id {highest}").into()),
        _ => Ok(()),
    }
}

/// The steps of tokenizer.json's `normalizer`.
fn normalizers(normalizer: &Value) -> &[Value] {
    match normalizer["normalizers"].as_array() {
        Some(steps) => steps,
        None if normalizer.is_null() => &[],
        None => std::slice::from_ref(normalizer),
    }
}

fn split_on(pattern: SplitPattern, behavior: SplitDelimiterBehavior) -> tokenizers::Result<PreTokenizer> {
    Ok(PreTokenizer::Split(Split::new(pattern, behavior, false)?.canonicalized_for_pipeline()?))
}

fn take<T: DeserializeOwned>(file: &mut Map<String, Value>, key: &str) -> tokenizers::Result<Option<T>> {
    Ok(serde_json::from_value(file.remove(key).unwrap_or_default())?)
}

/// `tokenizers` requires an id, but numbers the tokens by their order.
fn added_token_json(token: &AddedToken) -> Value {
    let AddedToken { content, single_word, lstrip, rstrip, normalized, special, .. } = token;
    json!({
        "id": 0, "content": content, "single_word": single_word, "lstrip": lstrip, "rstrip": rstrip,
        "normalized": normalized, "special": special,
    })
}
