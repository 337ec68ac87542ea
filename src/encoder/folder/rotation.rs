//! Reads the settings of rotary positions, in the format of transformers 5 and in the older one.
//!
//! The frequencies are worked out in float32, as the libraries do: a long text multiplies their last bits by thousands.

use super::settings::Settings;
use crate::encoder::network::{Rotation, Stretch};
use crate::error::Result;
use std::f64::consts::TAU;

/// No model comes near it.
const WIDEST_HEAD: usize = 4096;

/// What a rotation depends on, beside its own parameters.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    /// All of config.json.
    pub(super) settings: &'a Settings,
    pub(super) head_width: usize,
    /// `max_position_embeddings`.
    pub(super) limit: usize,
}

impl Scope<'_> {
    pub(super) fn of_all_layers(self, default_base: f32) -> Result<Rotation> {
        let key = if self.settings.is_set("rope_scaling") { "rope_scaling" } else { "rope_parameters" };
        self.read(&self.settings.section(key)?, self.settings.get("rope_theta")?.unwrap_or(default_base))
    }

    /// For a family whose types of layer each have their own. `is_scaled` says whether `rope_scaling` applies to this one.
    pub(super) fn of_layer_type(self, layer_type: &str, default_base: f32, is_scaled: bool) -> Result<Rotation> {
        let by_type = self.settings.section("rope_parameters")?;
        by_type.allow_only(&["full_attention", "sliding_attention"])?;
        let mut parameters = by_type.section(layer_type)?;
        if !self.settings.is_set("rope_parameters") {
            // As in transformers, the older key `type` then has no effect.
            parameters.values.insert("rope_type".into(), "default".into());
        }
        if is_scaled {
            parameters.values.extend(self.settings.section("rope_scaling")?.values);
        }
        self.read(&parameters, default_base)
    }

    fn read(self, parameters: &Settings, default_base: f32) -> Result<Rotation> {
        let width = self.head_width;
        if !width.is_multiple_of(2) || width > WIDEST_HEAD {
            return Err(self.settings.invalid("head_dim", format_args!("heads of {width} cannot be rotated")));
        }
        for settings in [self.settings, parameters] {
            if settings.get("partial_rotary_factor")?.unwrap_or(1.0) != 1.0 {
                return Err(settings.unsupported("partial_rotary_factor"));
            }
        }
        let base: f32 = parameters.get("rope_theta")?.unwrap_or(default_base);
        if !(base > 1.0 && base.is_finite()) {
            return Err(parameters.invalid("rope_theta", "it must be more than 1"));
        }

        let mut rotation = Rotation { frequencies: self.frequencies(base, 1.0), magnitude: 1.0, stretch: None };
        let type_key = if parameters.is_set("rope_type") { "rope_type" } else { "type" };
        match parameters.get::<String>(type_key)?.as_deref() {
            None | Some("default") => {}
            Some("linear") => rotation.frequencies = self.frequencies(base, read_factor(parameters, "factor")?),
            Some("dynamic") => {
                let factor = read_factor(parameters, "factor")?;
                rotation.stretch = Some(Stretch { factor, trained_length: self.limit });
            }
            // GTE's own, which applies to texts of every length.
            Some("ntk") => {
                parameters.expect("mixed_b", false)?;
                let factor = read_factor(parameters, "factor")?;
                rotation.frequencies = self.frequencies(base * factor, factor.powf(2.0 / width as f32));
            }
            Some("yarn") => self.apply_yarn(parameters, base.into(), &mut rotation)?,
            Some(_) => return Err(parameters.unsupported(type_key)),
        }
        Ok(rotation)
    }

    fn frequencies(self, base: f32, divisor: f32) -> Vec<f32> {
        let width = self.head_width;
        (0..width).step_by(2).map(|column| 1.0 / base.powf(column as f32 / width as f32) / divisor).collect()
    }

    /// YaRN divides the low frequencies by the factor, keeps the high ones, and blends those between.
    fn apply_yarn(self, parameters: &Settings, base: f64, rotation: &mut Rotation) -> Result<()> {
        const TRAINED: &str = "original_max_position_embeddings";
        for key in ["mscale", "mscale_all_dim"] {
            parameters.expect(key, false)?;
        }
        if parameters.get("truncate")? == Some(false) {
            return Err(parameters.unsupported("truncate"));
        }
        let trained_length = self.settings.size(TRAINED, parameters.size(TRAINED, self.limit)?)? as f64;
        let factor = read_factor(parameters, "factor")?;
        rotation.magnitude = parameters.get("attention_factor")?.unwrap_or(0.1 * factor.ln() + 1.0);

        let width = self.head_width as f64;
        // The pair that turns this many times over a text of the trained length.
        let pair_with = |turns: f64| width * (trained_length / (turns * TAU)).ln() / (2.0 * base.ln());
        let first = pair_with(parameters.get("beta_fast")?.unwrap_or(32.0)).floor().max(0.0);
        let last = pair_with(parameters.get("beta_slow")?.unwrap_or(1.0)).ceil().min(width - 1.0);
        let span = if first == last { 0.001 } else { last - first };
        for (pair, frequency) in rotation.frequencies.iter_mut().enumerate() {
            let share = ((pair as f64 - first) / span).clamp(0.0, 1.0) as f32;
            *frequency = *frequency / factor * share + *frequency * (1.0 - share);
        }
        Ok(())
    }
}

pub(super) fn read_factor(settings: &Settings, key: &str) -> Result<f32> {
    let factor: f32 = settings.require(key)?;
    if !(1.0..f32::INFINITY).contains(&factor) {
        return Err(settings.invalid(key, "it must be at least 1"));
    }
    Ok(factor)
}
