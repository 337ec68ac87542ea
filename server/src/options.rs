//! The command line.

use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser};
use clap::error::ErrorKind;
use clap::{ArgMatches, Args, FromArgMatches, ValueEnum};
use cushare::{EncoderOptions, Pooling, Precision, Task};
use std::ffi::OsString;
use std::time::Duration;

const DEFAULT_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const FOR_ONE_MODEL: &str = "Options for the --model that they follow";
const LIMITS: &str = "Limits";
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Serves embedding models, rerankers and classifiers over HTTP, in OpenAI's, Cohere's, Jina's and TEI's protocols
#[derive(Args)]
pub(crate) struct Options {
    #[arg(skip)]
    pub(crate) models: Vec<ModelOptions>,

    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    pub(crate) host: String,
    /// The port to listen on, or 0 for any that is free
    #[arg(long, default_value_t = 8000)]
    pub(crate) port: u16,
    /// The key that callers must send as `Authorization: Bearer KEY`
    #[arg(long, value_name = "KEY", env = "CUSHARE_API_KEY", hide_env_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub(crate) api_key: Option<String>,
    /// The GPUs that share the callers, such as 0,1 [default: the first]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    devices: Vec<i32>,
    /// The precision to run in [default: half, where the GPU and the model allow it]
    #[arg(long)]
    dtype: Option<Dtype>,
    /// Cut a text at the model's limit, instead of refusing it
    #[arg(long)]
    pub(crate) truncate: bool,
    /// Take token ids as well as text. They must come from the model's own tokenizer
    #[arg(long)]
    pub(crate) allow_token_ids: bool,
    /// How many of a model's packs may run at once on a GPU [default: 2]
    #[arg(long, value_name = "COUNT", value_parser = count())]
    lanes: Option<usize>,

    /// Inputs that may wait for their answers, before callers get 429
    #[arg(long, help_heading = LIMITS, value_name = "COUNT", value_parser = count(), default_value_t = 32_768)]
    pub(crate) max_waiting: usize,
    /// Open connections, before callers get 429
    #[arg(long, help_heading = LIMITS, value_name = "COUNT", value_parser = count(), default_value_t = 4096)]
    pub(crate) max_connections: usize,
    /// The size of a request's body, past which it gets 413
    #[arg(long, help_heading = LIMITS, value_name = "MIB", value_parser = count(), default_value_t = 16)]
    pub(crate) max_body_mib: usize,
    /// Memory for the bodies, texts and answers of all requests, before callers get 429
    #[arg(long, help_heading = LIMITS, value_name = "MIB", value_parser = count(), default_value_t = 384)]
    pub(crate) max_memory_mib: usize,
    /// The time that a client has to send its headers, to send its body, and to take its response
    #[arg(long, help_heading = LIMITS, value_name = "SECONDS", value_parser = seconds, default_value = "30")]
    pub(crate) client_timeout: Duration,
    /// The time that a request has from its headers to its answer
    #[arg(long, help_heading = LIMITS, value_name = "SECONDS", value_parser = seconds, default_value = "120")]
    pub(crate) request_timeout: Duration,
    /// The time that requests have to finish after SIGTERM or Ctrl-C
    #[arg(long, help_heading = LIMITS, value_name = "SECONDS", value_parser = seconds, default_value = "20")]
    pub(crate) shutdown_timeout: Duration,
}

#[derive(Args)]
struct ModelFlags {
    /// A name on the Hugging Face Hub, or a folder. Repeat it for more models
    #[arg(long, default_value = DEFAULT_MODEL)]
    model: Vec<String>,
    /// What callers call the model [default: the same as --model]
    #[arg(long, help_heading = FOR_ONE_MODEL, value_parser = NonEmptyStringValueParser::new())]
    name: Vec<String>,
    /// The branch, tag or commit on the Hub [default: main]
    #[arg(long, help_heading = FOR_ONE_MODEL)]
    revision: Vec<String>,
    /// What the model is for, where its folder does not say
    #[arg(long, help_heading = FOR_ONE_MODEL)]
    task: Vec<TaskFlag>,
    /// Replaces an embedding model's own pooling
    #[arg(long, help_heading = FOR_ONE_MODEL)]
    pooling: Vec<PoolingFlag>,
    /// The most tokens that a text may have [default: the model's own]
    #[arg(long, help_heading = FOR_ONE_MODEL, value_name = "COUNT", value_parser = count())]
    max_tokens: Vec<usize>,
}

pub(crate) struct ModelOptions {
    /// A name on the Hub, or a folder.
    pub(crate) source: String,
    pub(crate) name: String,
    pub(crate) encoder: EncoderOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum Dtype {
    Float16,
    Bfloat16,
    Float32,
}

#[derive(Clone, Copy, ValueEnum)]
enum TaskFlag {
    Embed,
    Rerank,
    Classify,
}

#[derive(Clone, Copy, ValueEnum)]
enum PoolingFlag {
    Cls,
    Mean,
    LastToken,
}

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1 << 24)
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse().map(Duration::try_from_secs_f64) {
        Ok(Ok(time)) if !time.is_zero() && time <= LONGEST_WAIT => Ok(time),
        _ => Err("it must be a number of seconds, above 0 and at most a year"),
    }
}

/// Gives each value of a flag to the `--model` before it. One that comes before them all goes to the first.
fn by_model<T>(matches: &ArgMatches, flag: &str, values: Vec<T>) -> Result<Vec<Option<T>>, clap::Error> {
    let model_places: Vec<usize> = matches.indices_of("model").expect("it has a default").collect();
    let mut chosen: Vec<Option<T>> = model_places.iter().map(|_| None).collect();
    for (place, value) in matches.indices_of(flag).into_iter().flatten().zip(values) {
        let model = model_places.iter().rposition(|&model_place| model_place < place).unwrap_or(0);
        if chosen[model].replace(value).is_some() {
            let flag = flag.replace('_', "-");
            let message = format!("--{flag} is given twice for one model: put each after its own --model\n");
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
        }
    }
    Ok(chosen)
}

impl Options {
    pub(crate) fn read(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let serve = Self::augment_args(ModelFlags::augment_args(clap::Command::new("serve")));
        let command = clap::Command::new("cushare").version(env!("CARGO_PKG_VERSION")).subcommand(serve);
        let matches = command.subcommand_required(true).arg_required_else_help(true).try_get_matches_from(arguments)?;
        let matches = matches.subcommand_matches("serve").expect("it is the only command");
        let mut options = Self::from_arg_matches(matches)?;
        options.models = options.read_models(matches)?;
        Ok(options)
    }

    fn read_models(&self, matches: &ArgMatches) -> Result<Vec<ModelOptions>, clap::Error> {
        let flags = ModelFlags::from_arg_matches(matches)?;
        let names = by_model(matches, "name", flags.name)?;
        let revisions = by_model(matches, "revision", flags.revision)?;
        let tasks = by_model(matches, "task", flags.task)?;
        let poolings = by_model(matches, "pooling", flags.pooling)?;
        let max_tokens = by_model(matches, "max_tokens", flags.max_tokens)?;

        let mut models: Vec<ModelOptions> = Vec::new();
        for (index, source) in flags.model.into_iter().enumerate() {
            let name = names[index].clone().unwrap_or_else(|| source.clone());
            if models.iter().any(|earlier| earlier.name == name) {
                let message = format!("two models are called {name:?}: give one of them another --name\n");
                return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
            }
            let encoder = EncoderOptions {
                revision: revisions[index].clone(),
                task: tasks[index].map(Task::from),
                pooling: poolings[index].map(Pooling::from),
                max_tokens: max_tokens[index],
                precision: self.dtype.map(Precision::from),
                truncate: self.truncate,
                lanes: self.lanes,
                devices: self.devices.clone(),
                ..EncoderOptions::default()
            };
            models.push(ModelOptions { source, name, encoder });
        }
        Ok(models)
    }
}

impl From<Dtype> for Precision {
    fn from(flag: Dtype) -> Self {
        match flag {
            Dtype::Float16 => Self::Float16,
            Dtype::Bfloat16 => Self::Bfloat16,
            Dtype::Float32 => Self::Float32,
        }
    }
}

impl From<TaskFlag> for Task {
    fn from(flag: TaskFlag) -> Self {
        match flag {
            TaskFlag::Embed => Self::Embed,
            TaskFlag::Rerank => Self::Rerank,
            TaskFlag::Classify => Self::Classify,
        }
    }
}

impl From<PoolingFlag> for Pooling {
    fn from(flag: PoolingFlag) -> Self {
        match flag {
            PoolingFlag::Cls => Self::Cls,
            PoolingFlag::Mean => Self::Mean,
            PoolingFlag::LastToken => Self::LastToken,
        }
    }
}
