//! A tokenizer's settings, gathered from its files in the order that transformers gives them.

use super::TokenizerSettings;
use crate::encoder::hub::Files;
use crate::error::{CudaError, Result, bail};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use tokenizers::vocab::AddedToken;

/// The settings that name a special token, in the order in which those that the vocabulary lacks get their ids.
const ROLES: [&str; 7] = ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// A `model_max_length` above this means that there is none. It is usually 1e30.
const NO_LIMIT: f64 = 1e9;

/// One of transformers' tokenizer classes. All but the generic one take only the vocabulary from tokenizer.json.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Bert,
    DistilBert,
    MpNet,
    Roberta,
    XlmRoberta,
    Camembert,
    Qwen2,
    Gemma,
    Generic,
}

impl Class {
    fn named(name: &str) -> Option<Self> {
        Some(match name.strip_suffix("Fast").unwrap_or(name) {
            "BertTokenizer" | "ElectraTokenizer" | "ConvBertTokenizer" | "MobileBertTokenizer" => Self::Bert,
            "SqueezeBertTokenizer" | "LayoutLMTokenizer" | "LxmertTokenizer" => Self::Bert,
            "DistilBertTokenizer" => Self::DistilBert,
            "MPNetTokenizer" => Self::MpNet,
            "RobertaTokenizer" | "BartTokenizer" | "LongformerTokenizer" => Self::Roberta,
            "XLMRobertaTokenizer" => Self::XlmRoberta,
            "CamembertTokenizer" => Self::Camembert,
            "Qwen2Tokenizer" => Self::Qwen2,
            "GemmaTokenizer" => Self::Gemma,
            "PreTrainedTokenizer" | "TokenizersBackend" | "PythonBackend" => Self::Generic,
            _ => return None,
        })
    }

    fn of_model_type(model_type: &str) -> Self {
        match model_type {
            "bert" | "distilbert" | "electra" | "nomic_bert" => Self::Bert,
            "mpnet" => Self::MpNet,
            "roberta" => Self::Roberta,
            "xlm-roberta" => Self::XlmRoberta,
            "camembert" => Self::Camembert,
            "qwen3" => Self::Qwen2,
            "gemma3_text" => Self::Gemma,
            _ => Self::Generic,
        }
    }

    /// The token for each of `ROLES`, unless the files name another. The empty text stands for none.
    fn default_tokens(self) -> [&'static str; 7] {
        match self {
            Self::Bert | Self::DistilBert => ["", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"],
            Self::MpNet => ["<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"],
            Self::Roberta | Self::XlmRoberta | Self::Camembert => {
                ["<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"]
            }
            Self::Qwen2 => ["", "<|endoftext|>", "<|endoftext|>", "", "<|endoftext|>", "", ""],
            Self::Gemma => ["<bos>", "<eos>", "<unk>", "", "<pad>", "", "<mask>"],
            Self::Generic => [""; 7],
        }
    }
}

/// An added token, as any of the files describes one.
#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct SavedToken {
    id: Option<u32>,
    content: String,
    #[serde(default)]
    single_word: bool,
    #[serde(default)]
    lstrip: bool,
    #[serde(default)]
    rstrip: bool,
    normalized: Option<bool>,
    #[serde(default)]
    special: bool,
}

impl SavedToken {
    fn to_added(&self) -> AddedToken {
        let mut token = AddedToken::default();
        token.content = self.content.clone();
        token.single_word = self.single_word;
        token.lstrip = self.lstrip;
        token.rstrip = self.rstrip;
        token.normalized = self.normalized.unwrap_or(!self.special);
        token.special = self.special;
        token
    }
}

/// A special token, as a setting names one.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token's text, or an object with its `content`")]
enum NamedToken {
    Text(String),
    Described(SavedToken),
}

impl NamedToken {
    fn into_special(self) -> SavedToken {
        match self {
            Self::Text(content) => SavedToken { content, special: true, ..SavedToken::default() },
            Self::Described(token) => SavedToken { special: true, ..token },
        }
    }
}

pub(super) struct Config<'a> {
    pub(super) files: &'a Files,
    pub(super) settings: &'a TokenizerSettings,
    pub(super) class: Class,
    values: Map<String, Value>,
}

impl<'a> Config<'a> {
    pub(super) fn read(files: &'a Files, settings: &'a TokenizerSettings) -> Result<Self> {
        let mut config =
            Self { files, settings, class: Class::of_model_type(&settings.model_type), values: Map::new() };
        config.values = config.read_json("tokenizer_config.json")?.unwrap_or_default();
        // transformers ignores the class that a ModernBERT names.
        if settings.model_type != "modernbert"
            && let Some(name) = config.get::<String>("tokenizer_class")?.or_else(|| settings.tokenizer_class.clone())
        {
            let Some(class) = Class::named(&name) else {
                bail!(
                    InvalidArgument,
                    "{} needs the tokenizer {name:?}, which the encoder lacks: use transformers for this model",
                    files.name()
                );
            };
            config.class = class;
        }
        if let Some(tokens) = config.values.remove("additional_special_tokens") {
            config.values.entry("extra_special_tokens").or_insert(tokens);
        }
        if !config.lists_added_tokens() {
            let older: Option<Map<String, Value>> = config.read_json("special_tokens_map.json")?;
            config.values.extend(older.unwrap_or_default());
        }
        config.values.extend(settings.arguments.clone());
        Ok(config)
    }

    /// The name among the model's files of one of the tokenizer's.
    pub(super) fn file(&self, name: &str) -> String {
        match self.settings.subfolder.trim_end_matches('/') {
            "" => name.to_owned(),
            subfolder => format!("{subfolder}/{name}"),
        }
    }

    pub(super) fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.files.read_json(&self.file(name))
    }

    /// The error for one of the tokenizer's files that cannot be used.
    pub(super) fn unusable(&self, name: &str, cause: impl std::fmt::Display) -> CudaError {
        CudaError::InvalidArgument(format!("{} cannot be used: {cause}", self.files.folder().join(self.file(name))))
    }

    /// A setting, unless it is absent or null.
    pub(super) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let Some(value) = self.values.get(key) else { return Ok(None) };
        Option::deserialize(value).map_err(|error| self.unusable("tokenizer_config.json", format!("`{key}`: {error}")))
    }

    pub(super) fn model_max_length(&self) -> Result<Option<usize>> {
        let key = if self.values.contains_key("model_max_length") { "model_max_length" } else { "max_len" };
        Ok(self.get::<f64>(key)?.filter(|length| (1.0..NO_LIMIT).contains(length)).map(|length| length as usize))
    }

    /// Whether token types reach the network.
    pub(super) fn gives_token_types(&self) -> Result<bool> {
        if self.settings.ignores_token_types {
            return Ok(false);
        }
        Ok(match self.get::<Vec<String>>("model_input_names")? {
            Some(names) => names.iter().any(|name| name == "token_type_ids"),
            None => self.class == Class::Bert,
        })
    }

    /// The text of the special token that has one of the `ROLES`.
    pub(super) fn token(&self, role: &str) -> Result<String> {
        match self.token_in_role(role)? {
            Some(token) => Ok(token.content),
            None => Err(self.unusable("tokenizer_config.json", format!("it has no `{role}`"))),
        }
    }

    /// Each of the `ROLES` that a token has, with its text.
    pub(super) fn tokens_by_role(&self) -> Result<Vec<(&'static str, String)>> {
        let mut tokens = Vec::new();
        for role in ROLES {
            tokens.extend(self.token_in_role(role)?.map(|token| (role, token.content)));
        }
        Ok(tokens)
    }

    pub(super) fn chat_template(&self) -> Result<Option<String>> {
        if !self.settings.arguments.contains_key("chat_template")
            && let Some(source) = self.files.read_text(&self.file("chat_template.jinja"))?
        {
            // Python reads the file so.
            return Ok(Some(source.replace("\r\n", "\n")));
        }
        self.get("chat_template")
    }

    fn token_in_role(&self, role: &str) -> Result<Option<SavedToken>> {
        let named = if self.values.contains_key(role) {
            self.get::<NamedToken>(role)?
        } else {
            let default = ROLES.into_iter().zip(self.class.default_tokens()).find(|&(each, _)| each == role);
            default.map(|(_, text)| NamedToken::Text(text.to_owned()))
        };
        let Some(named) = named else { return Ok(None) };
        let takes_space_before = role == "mask_token"
            && matches!(self.class, Class::MpNet | Class::Camembert)
            && matches!(named, NamedToken::Text(_));
        let mut token = named.into_special();
        token.lstrip |= takes_space_before;
        Ok(Some(token).filter(|token| !token.content.is_empty()))
    }

    /// Every token that a setting names as special.
    fn special_tokens(&self) -> Result<Vec<SavedToken>> {
        let mut tokens = Vec::new();
        for role in ROLES {
            tokens.extend(self.token_in_role(role)?);
        }
        let mut named = Vec::new();
        for (key, value) in &self.values {
            if key.ends_with("_token") && !ROLES.contains(&key.as_str()) && value.is_string() {
                named.extend(self.get::<NamedToken>(key)?);
            }
        }
        if self.values.get("extra_special_tokens").is_some_and(Value::is_object) {
            let by_role: Option<BTreeMap<String, NamedToken>> = self.get("extra_special_tokens")?;
            named.extend(by_role.unwrap_or_default().into_values());
        } else if let Some(extra) = self.get::<Vec<NamedToken>>("extra_special_tokens")? {
            named.extend(extra);
            tokens.extend(named.into_iter().map(NamedToken::into_special));
            return Ok(tokens);
        }
        if let Some(additional) = self.get::<Vec<NamedToken>>("additional_special_tokens")? {
            named.extend(additional);
        } else if self.class == Class::Camembert {
            named.extend(["<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"].map(|text| NamedToken::Text(text.to_owned())));
        }
        tokens.extend(named.into_iter().map(NamedToken::into_special));
        Ok(tokens)
    }

    pub(super) fn special_texts(&self) -> Result<Vec<String>> {
        Ok(self.special_tokens()?.into_iter().map(|token| token.content).collect())
    }

    /// If tokenizer_config.json has this list, the older files that hold the same are not read.
    fn lists_added_tokens(&self) -> bool {
        self.values.contains_key("added_tokens_decoder")
    }

    /// The tokens that are found in a text before it is split, in the order in which new ones are numbered.
    /// `saved` are those of tokenizer.json.
    pub(super) fn added_tokens(&self, saved: &[SavedToken]) -> Result<Vec<AddedToken>> {
        let special = self.special_tokens()?;
        let is_special = |text: &str| special.iter().any(|token| token.content == text);

        let mut by_id: BTreeMap<u32, SavedToken> = self.get("added_tokens_decoder")?.unwrap_or_default();
        if !self.lists_added_tokens() {
            let older: Option<BTreeMap<String, u32>> = self.read_json("added_tokens.json")?;
            for (content, id) in older.unwrap_or_default() {
                by_id.insert(id, SavedToken { special: is_special(&content), content, ..SavedToken::default() });
            }
            by_id.extend(saved.iter().filter_map(|token| Some((token.id?, token.clone()))));
        }

        let kept = if self.class == Class::Generic { saved } else { &[] };
        let mut tokens: Vec<AddedToken> = kept.iter().chain(by_id.values()).map(SavedToken::to_added).collect();
        for token in &mut tokens {
            token.special |= is_special(&token.content);
        }
        for token in &special {
            if !tokens.iter().any(|added| added.content == token.content) {
                tokens.push(token.to_added());
            }
        }
        Ok(tokens)
    }
}
