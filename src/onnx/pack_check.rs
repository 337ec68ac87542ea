//! Whether the requests to an ordinary file can be packed along their first axis with no change to any answer.
//!
//! Names alone do not tell: a first axis may be time, and an output may reuse an input's name for another size. So
//! made-up requests run alone and together. That is done on the CPU, where a bad value cannot fault the GPU.

use super::arrays::{Arrays, unnamed_axis};
use super::library::hold_exit;
use super::session::Session;
use super::tensor::HostTensor;
use crate::base::closeness;
use crate::base::layout::{ElementType, Layout};
use crate::error::Result;
use crate::pipeline::{ArraySpec, Axis};
use half::{bf16, f16};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// Sizes for the other free axes. The larger are for models whose convolutions refuse a short input.
const SIZES: [usize; 3] = [9, 67, 523];
const MAX_INPUT_BYTES: usize = 64 << 20;
/// The rows of each request. They differ in scale, and the last is like a pack's spare row.
const REQUESTS: [std::ops::Range<usize>; 3] = [0..1, 1..3, 3..4];
const ROW_SCALES: [f64; 4] = [1.0, 10.0, 0.1, 0.0];

pub(super) enum Verdict {
    /// With the arrays to declare.
    Packs {
        inputs: Vec<ArraySpec>,
        outputs: Vec<ArraySpec>,
    },
    RunsAlone(String),
}

/// Gives every array the same first axis, if each starts with a free one and their names do not differ.
fn with_one_first_axis(arrays: &Arrays) -> Result<(Vec<ArraySpec>, Vec<ArraySpec>), String> {
    let mut shared: Option<&Axis> = None;
    for spec in arrays.inputs.iter().chain(&arrays.outputs) {
        let Some(first @ Axis::Named { .. }) = spec.shape.first() else {
            return Err(format!("`{}` does not start with a free axis", spec.name));
        };
        if *first != unnamed_axis(&spec.name, 0) && shared.replace(first).is_some_and(|other| other != first) {
            return Err(format!("`{}` starts with another axis than the arrays before it", spec.name));
        }
    }
    let Some(first_input) = arrays.inputs.first() else { return Err("it has no inputs".into()) };
    let shared = shared.unwrap_or(&first_input.shape[0]);
    let renamed = |specs: &[ArraySpec]| {
        let mut specs = specs.to_vec();
        for spec in &mut specs {
            if spec.shape[1..].contains(shared) {
                return Err(format!("`{}` has the axis `{shared}` twice", spec.name));
            }
            spec.shape[0] = shared.clone();
        }
        Ok(specs)
    };
    Ok((renamed(&arrays.inputs)?, renamed(&arrays.outputs)?))
}

/// The inputs' free axes but the first, each with a size of its own.
struct Sizes<'a>(Vec<(&'a Axis, usize)>);

impl<'a> Sizes<'a> {
    fn new(inputs: &'a [ArraySpec], smallest: usize) -> Self {
        let mut sizes = Self(Vec::new());
        for axis in inputs.iter().flat_map(|spec| &spec.shape[1..]) {
            if sizes.of(axis).is_none() {
                sizes.0.push((axis, smallest + 2 * sizes.0.len()));
            }
        }
        sizes
    }

    fn of(&self, axis: &Axis) -> Option<usize> {
        match axis {
            Axis::Fixed { size } => Some(*size),
            Axis::Named { .. } => self.0.iter().find(|(known, _)| *known == axis).map(|(_, size)| *size),
        }
    }
}

fn write_element(spec: &ArraySpec, row: usize, place: usize, bytes: &mut [u8]) {
    let noise = BuildHasherDefault::<DefaultHasher>::new().hash_one((&spec.name, row, place));
    let float = (noise % 1000 + 1) as f64 / 1000.0 * ROW_SCALES[row];
    // An integer with no known range may be a mask.
    let integer = match (spec.values, row) {
        _ if ROW_SCALES[row] == 0.0 => 0,
        (Some(values), _) => noise % (values.highest.clamp(0, i8::MAX.into()) as u64 + 1),
        (None, 0) => 1,
        (None, _) => noise % 2,
    };
    match spec.element {
        ElementType::Float16 => bytes.copy_from_slice(&f16::from_f64(float).to_ne_bytes()),
        ElementType::Bfloat16 => bytes.copy_from_slice(&bf16::from_f64(float).to_ne_bytes()),
        ElementType::Float32 | ElementType::Complex64 => bytes[..4].copy_from_slice(&(float as f32).to_ne_bytes()),
        ElementType::Float64 | ElementType::Complex128 => bytes[..8].copy_from_slice(&float.to_ne_bytes()),
        _ => bytes[0] = integer as u8,
    }
}

struct Trial<'a> {
    session: &'a Session,
    arrays: &'a Arrays,
    inputs: &'a [ArraySpec],
    sizes: Sizes<'a>,
}

impl Trial<'_> {
    /// There are no results if the model refuses these sizes.
    fn run(&self, rows: std::ops::Range<usize>) -> Option<Vec<HostTensor>> {
        let mut tensors = Vec::new();
        for spec in self.inputs {
            let others = spec.shape[1..].iter().map(|axis| self.sizes.of(axis).expect("it has every input's axes"));
            let layout = Layout { element: spec.element, shape: [rows.len()].into_iter().chain(others).collect() };
            layout.nbytes().ok().filter(|&nbytes| nbytes <= MAX_INPUT_BYTES)?;
            let fill = |bytes: &mut [u8]| {
                let row_bytes = bytes.len() / rows.len();
                for (row, bytes) in rows.clone().zip(bytes.chunks_mut(row_bytes)) {
                    for (place, bytes) in bytes.chunks_mut(spec.element.size()).enumerate() {
                        write_element(spec, row, place, bytes);
                    }
                }
                Ok(())
            };
            tensors.push(HostTensor::new(&layout, fill).ok()?);
        }
        self.session.run_on_host(&self.arrays.feeds.names, &tensors).ok()
    }

    /// Whether each request, run alone, gives its rows of `together`.
    fn agrees_with(&self, together: &[HostTensor]) -> bool {
        REQUESTS.iter().all(|rows| {
            let Some(alone) = self.run(rows.clone()) else { return false };
            alone.iter().zip(together).all(|(alone, together)| {
                let Layout { element, shape } = &together.tensor().layout;
                let Some((&all_rows, others)) = shape.split_first() else { return false };
                let row_bytes = together.bytes().len() / ROW_SCALES.len();
                all_rows == ROW_SCALES.len()
                    && alone.tensor().layout.shape.split_first() == Some((&rows.len(), others))
                    && closeness::agree(
                        *element,
                        alone.bytes(),
                        &together.bytes()[rows.start * row_bytes..rows.end * row_bytes],
                    )
            })
        })
    }

    /// An axis whose size is not what the file says gets a name of its own, so that the model says it for each shape.
    fn corrected(&self, mut spec: ArraySpec, result: &HostTensor) -> ArraySpec {
        let seen = &result.tensor().layout.shape;
        let corrected_axis = |place: usize| match spec.shape.get(place) {
            Some(axis) if place == 0 || self.sizes.of(axis) == Some(seen[place]) => axis.clone(),
            _ => unnamed_axis(&spec.name, place),
        };
        spec.shape = (0..seen.len()).map(corrected_axis).collect();
        spec
    }
}

/// `open` makes a session on the CPU, and is called only if the arrays allow packing.
pub(super) fn examine<S: AsRef<Session>>(arrays: &Arrays, open: impl FnOnce() -> Result<S>) -> Result<Verdict> {
    let (inputs, outputs) = match with_one_first_axis(arrays) {
        Ok(specs) => specs,
        Err(reason) => return Ok(Verdict::RunsAlone(reason)),
    };
    let Ok(session) = open() else {
        return Ok(Verdict::RunsAlone("packs are checked on the CPU, where it does not load".into()));
    };
    let _held = hold_exit()?;
    for size in SIZES {
        let trial = Trial { session: session.as_ref(), arrays, inputs: &inputs, sizes: Sizes::new(&inputs, size) };
        let Some(together) = trial.run(0..ROW_SCALES.len()) else { continue };
        if !trial.agrees_with(&together) {
            return Ok(Verdict::RunsAlone("in a check, its answers changed when requests were packed".into()));
        }
        let outputs = outputs.into_iter().zip(&together).map(|(spec, result)| trial.corrected(spec, result)).collect();
        return Ok(Verdict::Packs { inputs, outputs });
    }
    Ok(Verdict::RunsAlone("it refused the made-up requests with which packs are checked".into()))
}
