//! The struct that each kernel takes. Each has a twin of the same name in ../kernels, which explains its fields.
//!
//! A `usize` is an address on the device, and 0 is null.

use crate::driver::hopper::TensorMap;
use bytemuck::{Pod, Zeroable};

/// Where in the struct `Counts` its fields are.
pub(super) const ROW_COUNT: usize = 0;
pub(super) const TEXT_COUNT: usize = 4;
pub(super) const COUNTS_BYTES: usize = 12;
pub(super) const TILE_BYTES: usize = 16;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Embed {
    pub(super) host_tokens: usize,
    pub(super) host_offsets: usize,
    pub(super) words: usize,
    pub(super) positions: usize,
    pub(super) kinds: usize,
    pub(super) norm_weight: usize,
    pub(super) norm_bias: usize,
    pub(super) output: usize,
    pub(super) is_pooled: usize,
    pub(super) offsets: usize,
    pub(super) counts: usize,
    pub(super) tiles: usize,
    pub(super) rows: i32,
    pub(super) slots: i32,
    pub(super) width: i32,
    pub(super) tile_queries: i32,
    pub(super) rows_in_block: i32,
    pub(super) epsilon: f32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct DeferredNorm {
    pub(super) sums: usize,
    pub(super) parts: i32,
    pub(super) inverse_width: f32,
    pub(super) epsilon: f32,
    pub(super) padding: i32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Product {
    pub(super) counts: usize,
    pub(super) input: usize,
    pub(super) weight: usize,
    pub(super) bias: usize,
    pub(super) output: usize,
    pub(super) residual_weight: usize,
    pub(super) new_sums: usize,
    pub(super) norm: DeferredNorm,
    pub(super) inputs: i32,
    pub(super) outputs: i32,
    pub(super) activation: [f32; 3],
    pub(super) padding: i32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct HopperProduct {
    pub(super) input: TensorMap,
    pub(super) weight: TensorMap,
    pub(super) product: Product,
    pub(super) padding: [u64; 3],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct FusedLayer {
    pub(super) attended: TensorMap,
    pub(super) up: TensorMap,
    pub(super) output: TensorMap,
    pub(super) down: TensorMap,
    pub(super) next_attention: TensorMap,
    pub(super) counts: usize,
    pub(super) x: usize,
    pub(super) next_attention_input: usize,
    pub(super) output_bias: usize,
    pub(super) output_residual_weight: usize,
    pub(super) up_bias: usize,
    pub(super) down_bias: usize,
    pub(super) down_residual_weight: usize,
    pub(super) next_attention_bias: usize,
    pub(super) inner_width: i32,
    pub(super) attention_epsilon: f32,
    pub(super) output_epsilon: f32,
    pub(super) activation: [f32; 3],
    pub(super) padding: [u64; 4],
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Attention {
    pub(super) counts: usize,
    pub(super) tiles: usize,
    pub(super) input: usize,
    pub(super) output: usize,
    pub(super) distance_bias: usize,
    pub(super) reach: i32,
    pub(super) heads: i32,
    pub(super) head_width: i32,
    pub(super) scale: f32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Pool {
    pub(super) counts: usize,
    pub(super) offsets: usize,
    pub(super) is_pooled: usize,
    pub(super) input: usize,
    pub(super) norm_weight: usize,
    pub(super) norm_bias: usize,
    pub(super) output: usize,
    pub(super) norm: DeferredNorm,
    pub(super) width: i32,
    pub(super) output_stride: i32,
    pub(super) pooling: i32,
    pub(super) padding: i32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Dense {
    pub(super) rows: usize,
    pub(super) input: usize,
    pub(super) weight: usize,
    pub(super) bias: usize,
    pub(super) output: usize,
    pub(super) inputs: i32,
    pub(super) outputs: i32,
    pub(super) activation: i32,
    pub(super) padding: i32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Norm {
    pub(super) rows: usize,
    pub(super) input: usize,
    pub(super) weight: usize,
    pub(super) bias: usize,
    pub(super) output: usize,
    pub(super) width: i32,
    pub(super) epsilon: f32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct LookUp {
    pub(super) embed: Embed,
    pub(super) output: usize,
    pub(super) word_scale: f32,
    pub(super) padding: i32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct NormTerms {
    pub(super) weight: usize,
    pub(super) bias: usize,
    pub(super) epsilon: f32,
    pub(super) subtracts_mean: i32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct AddAndNorm {
    pub(super) counts: usize,
    pub(super) x: usize,
    pub(super) residual: usize,
    pub(super) output_norm: NormTerms,
    pub(super) sum_norm: NormTerms,
    pub(super) next_norm: NormTerms,
    pub(super) width: i32,
    pub(super) adds: i32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ListAngles {
    pub(super) counts: usize,
    pub(super) tiles: usize,
    pub(super) frequencies: usize,
    pub(super) angles: usize,
    pub(super) pairs: i32,
    pub(super) tile_queries: i32,
    pub(super) magnitude: f32,
    pub(super) stretch_factor: f32,
    pub(super) trained_length: i32,
    pub(super) padding: i32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RotateHeads {
    pub(super) counts: usize,
    pub(super) rows: usize,
    pub(super) angles: usize,
    pub(super) query_weight: usize,
    pub(super) key_weight: usize,
    pub(super) epsilon: f32,
    pub(super) heads: i32,
    pub(super) key_heads: i32,
    pub(super) pairs: i32,
    pub(super) lanes: i32,
    pub(super) padding: i32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct MaskedAttention {
    pub(super) attention: Attention,
    pub(super) key_heads: i32,
    pub(super) before: i32,
    pub(super) after: i32,
    pub(super) padding: i32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ApplyGate {
    pub(super) counts: usize,
    pub(super) values: usize,
    pub(super) gates: usize,
    pub(super) width: i32,
    pub(super) padding: i32,
}
