//! A few texts and their answers in float32, by which half precision is judged when a model is loaded.

use super::cpu::CpuNetwork;
use super::folder::{Bfloat16, Description};
use super::gpu::PackLimits;
use super::network::Token;
use super::options::Task;
use super::text::{Fit, Limit};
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
        let mut texts = Vec::new();
        for text in TEXTS {
            let second = (model.task == Task::Rerank).then_some(TEXTS[0]);
            let mut tokens = Vec::new();
            let fit = model.tokenizer.encode("", text, second, Limit::new(model.max_tokens, true), &mut tokens)?;
            if fit == Fit::TooLong || tokens.is_empty() || network.embeddings.find_without_row(&tokens).is_some() {
                continue;
            }
            network.embeddings.numbering.apply(&mut tokens);
            texts.push(tokens);
        }
        let all_rows = CpuNetwork::run_once(network, &texts)?;
        let alone = |tokens: Vec<Token>| Tokenized { start: 0, lengths: vec![tokens.len()], tokens };
        Ok(Self {
            texts: texts.into_iter().map(alone).zip(all_rows).collect(),
            width: network.output_width(),
            allowance: if model.bfloat16 == Bfloat16::Foreign { ALLOWANCE } else { ALLOWANCE_FOR_BFLOAT16 },
            are_logits: model.task != Task::Embed,
        })
    }

    /// Larger packs run on other kernels, so it tries copies of the texts too, in packs within `crowds`.
    /// None of them counts in the pipeline's metrics.
    pub(super) fn is_matched_by(&self, pipeline: &Pipeline, crowds: Option<PackLimits>) -> Result<bool> {
        let mut packs = self.texts.clone();
        if let Some(limits) = crowds {
            packs.extend([limits.texts.div_ceil(16), limits.texts].map(|texts| self.copies(texts, limits.rows)));
        }
        let mut is_matched = true;
        for (texts, expected) in packs.iter().filter(|(texts, _)| !texts.lengths.is_empty()) {
            let rows: Vec<f32> = pipeline.serve(texts.request()?)?[0].to_vec()?;
            let mut pairs = rows.chunks(self.width).zip(expected.chunks(self.width));
            is_matched &= pairs.all(|(row, expected)| self.is_close(row, expected));
        }
        pipeline.forget_metrics();
        Ok(is_matched)
    }

    fn copies(&self, most_texts: usize, most_tokens: usize) -> (Tokenized, Vec<f32>) {
        let (mut copies, mut expected) = (Tokenized::default(), Vec::new());
        for (text, rows) in self.texts.iter().cycle().take(most_texts) {
            if copies.tokens.len() + text.tokens.len() > most_tokens {
                break;
            }
            copies.tokens.extend(&text.tokens);
            copies.lengths.push(text.tokens.len());
            expected.extend(rows);
        }
        (copies, expected)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_keep_their_answers_and_stay_within_a_pack() {
        let text = |length: usize| {
            let tokens = vec![Token { id: length as u32, ..Token::default() }; length];
            (Tokenized { start: 0, tokens, lengths: vec![length] }, vec![length as f32])
        };
        let sample = Sample { texts: vec![text(3), text(2)], width: 1, allowance: ALLOWANCE, are_logits: false };
        let (copies, expected) = sample.copies(3, 100);
        assert_eq!(copies.tokens.iter().map(|token| token.id).collect::<Vec<_>>(), [3, 3, 3, 2, 2, 3, 3, 3]);
        assert_eq!((copies.lengths, expected), (vec![3, 2, 3], vec![3.0, 2.0, 3.0]));
        assert_eq!(sample.copies(100, 7).0.lengths, [3, 2]);
    }
}
