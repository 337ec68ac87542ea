//! A few texts and their answers in float32, by which half precision is judged when a model is loaded.

use super::cpu::CpuNetwork;
use super::folder::Description;
use super::options::Task;
use super::text::Fit;
use super::texts::Tokenized;
use crate::error::Result;
use crate::pipeline::Pipeline;

/// They are short, since the CPU runs them while the weights go to the GPU.
const TEXTS: [&str; 3] = [
    "Is the 7:45 ferry to Île de Ré late?",
    "ok",
    "Storms close the harbour in winter, so the crew waits in the café until the wind has dropped.",
];

/// Half of the promised distance from a cosine of 1, since other texts may do worse than these.
const ALLOWANCE: f32 = 0.5e-4;
const ALLOWANCE_FOR_BFLOAT16: f32 = 0.5e-3;

pub(super) struct Sample {
    /// Each text, with its rows.
    texts: Vec<(Tokenized, Vec<f32>)>,
    width: usize,
    allowance: f32,
    are_logits: bool,
}

impl Sample {
    pub(super) fn new(model: &Description) -> Result<Self> {
        let network = &model.network;
        let reference = CpuNetwork::load(network)?;
        let width = network.output_width();
        let mut texts = Vec::new();
        for text in TEXTS {
            let second = (model.task == Task::Rerank).then_some(TEXTS[0]);
            let mut tokens = Vec::new();
            let fit = model.tokenizer.encode("", text, second, model.max_tokens, true, &mut tokens)?;
            if fit == Fit::TooLong || tokens.is_empty() || network.embeddings.find_without_row(&tokens).is_some() {
                continue;
            }
            network.embeddings.numbering.apply(&mut tokens);
            let mut rows = vec![0.0; if network.pooling.is_empty() { tokens.len() * width } else { width }];
            reference.run(&tokens, &[0, tokens.len() as i32], &mut rows)?;
            texts.push((Tokenized { start: 0, lengths: vec![tokens.len()], tokens }, rows));
        }
        let allowance = if model.is_published_in_bfloat16 { ALLOWANCE_FOR_BFLOAT16 } else { ALLOWANCE };
        Ok(Self { texts, width, allowance, are_logits: model.task != Task::Embed })
    }

    /// The texts do not count in the pipeline's metrics.
    pub(super) fn is_matched_by(&self, pipeline: &Pipeline) -> Result<bool> {
        let mut is_matched = true;
        for (text, expected) in &self.texts {
            let rows: Vec<f32> = pipeline.serve(text.request()?)?[0].to_vec()?;
            let mut pairs = rows.chunks(self.width).zip(expected.chunks(self.width));
            is_matched &= pairs.all(|(row, expected)| self.is_close(row, expected));
        }
        pipeline.forget_metrics();
        Ok(is_matched)
    }

    /// Between vectors of about one length, 1 - cosine is half of the squared relative distance. A NaN is never close.
    fn is_close(&self, row: &[f32], expected: &[f32]) -> bool {
        let distance: f32 = row.iter().zip(expected).map(|(value, right)| (value - right).powi(2)).sum();
        let length: f32 = expected.iter().map(|value| value * value).sum();
        // A logit near 0 is as good as any other.
        let scale = if self.are_logits { length.max(1.0) } else { length };
        distance / 2.0 <= self.allowance * scale
    }
}
