//! A pipeline's declared arrays, and the check of a request against them. With none, its shapes are open.

use super::{ArraySpec, Axis, Input, Request, Source};
use crate::base::{heap, layout::Layout};
use crate::error::{Result, bail};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::collections::BTreeMap;

pub(crate) const MAX_ARRAYS: usize = 64;

/// The size, in one request, of each of a declaration's `axes`.
pub(crate) type Sizes = SmallVec<[usize; 2]>;

/// An axis that the inputs name.
pub(crate) struct NamedAxis {
    pub(crate) name: String,
    pub(crate) min: usize,
    pub(crate) max: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Declaration {
    pub(crate) inputs: Vec<ArraySpec>,
    /// With none, a request or the body says what they are.
    pub(crate) outputs: Vec<ArraySpec>,
    /// Whether the shapes of `outputs` only inform callers, and the body always says the real ones.
    pub(crate) outputs_are_hints: bool,
    pub(crate) min_sizes: BTreeMap<String, usize>,
    pub(crate) max_sizes: BTreeMap<String, usize>,
    /// Filled in by `validate`.
    pub(crate) axes: Vec<NamedAxis>,
}

fn check_names(specs: &[ArraySpec], side: &str) -> Result<()> {
    if specs.len() > MAX_ARRAYS {
        bail!(TooLarge, "a pipeline declares {} {side}s, and the limit is {MAX_ARRAYS}", specs.len());
    }
    for (index, spec) in specs.iter().enumerate() {
        if specs[..index].iter().any(|earlier| earlier.name == spec.name) {
            bail!(InvalidArgument, "two {side}s are named `{}`: give each a name of its own", spec.name);
        }
    }
    Ok(())
}

/// Whether results of one layout can go into an array of the other. That may be flat, and axes of size 1 do not count.
pub(crate) fn check_result(name: &str, result: &Layout, wanted: &Layout) -> Result<()> {
    let squeezed = |layout: &Layout| layout.shape.iter().copied().filter(|&size| size != 1).collect::<Sizes>();
    let is_flat = wanted.shape.len() == 1 && wanted.nbytes()? == result.nbytes()?;
    if result.element != wanted.element || !(is_flat || squeezed(result) == squeezed(wanted)) {
        bail!(InvalidArgument, "output `{name}` is {result}, but the array for it is {wanted}");
    }
    Ok(())
}

impl Declaration {
    pub(crate) fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    pub(crate) fn validate(&mut self) -> Result<()> {
        if self.is_empty() && !self.outputs.is_empty() {
            bail!(InvalidArgument, "a pipeline that declares its outputs must declare its inputs too");
        }
        check_names(&self.inputs, "input")?;
        check_names(&self.outputs, "output")?;
        self.inputs.iter_mut().try_for_each(ArraySpec::fit_values_to_type)?;
        if let Some(spec) = self.outputs.iter().find(|spec| spec.values.is_some() || spec.is_optional) {
            bail!(InvalidArgument, "output `{}` cannot have `values` or be optional: only inputs can", spec.name);
        }
        for name in self.inputs.iter().filter(|spec| !spec.is_optional).flat_map(ArraySpec::axis_names) {
            if self.axes.iter().all(|axis| axis.name != name) {
                let min = self.min_sizes.get(name).copied().unwrap_or(0);
                self.axes.push(NamedAxis { name: name.to_owned(), min, max: self.max_sizes.get(name).copied() });
            }
        }
        self.validate_axes()
    }

    fn validate_axes(&self) -> Result<()> {
        if let Some(name) = self.inputs.iter().flat_map(ArraySpec::axis_names).find(|name| self.axis(name).is_none()) {
            bail!(InvalidArgument, "only optional inputs have the axis `{name}`, so its size could be unknown");
        }
        if let Some(name) = self.min_sizes.keys().find(|name| self.axis(name).is_none()) {
            bail!(InvalidArgument, "min_sizes names the axis `{name}`, which no declared input has");
        }
        let is_of_an_output = |name: &str| self.outputs.iter().flat_map(ArraySpec::axis_names).any(|own| own == name);
        if let Some(name) = self.max_sizes.keys().find(|name| self.axis(name).is_none() && !is_of_an_output(name)) {
            bail!(InvalidArgument, "max_sizes names the axis `{name}`, which no declared array has");
        }
        if let Some(axis) = self.axes.iter().find(|axis| axis.max.is_some_and(|max| max < axis.min)) {
            bail!(InvalidArgument, "the axis `{}` has a min_sizes above its max_sizes", axis.name);
        }
        Ok(())
    }

    /// The place of a name among the `axes`.
    pub(crate) fn axis(&self, name: &str) -> Option<usize> {
        self.axes.iter().position(|axis| axis.name == name)
    }

    /// There is none for an axis that only outputs name.
    pub(crate) fn size(&self, axis: &Axis, sizes: &Sizes) -> Option<usize> {
        match axis {
            Axis::Fixed { size } => Some(*size),
            Axis::Named { name } => self.axis(name).map(|index| sizes[index]),
        }
    }

    /// There is none if only the body can say it.
    pub(crate) fn layout(&self, spec: &ArraySpec, sizes: &Sizes) -> Option<Layout> {
        let shape = spec.shape.iter().map(|axis| self.size(axis, sizes)).collect::<Option<_>>()?;
        Some(Layout { element: spec.element, shape })
    }

    /// Whether an array could be this one, in a request of these sizes.
    pub(crate) fn allows(&self, spec: &ArraySpec, sizes: &Sizes, layout: &Layout) -> bool {
        let agrees = |(axis, &extent): (&Axis, &usize)| self.size(axis, sizes).is_none_or(|size| size == extent);
        spec.element == layout.element
            && spec.shape.len() == layout.shape.len()
            && spec.shape.iter().zip(&layout.shape).all(agrees)
    }

    /// The declared outputs that results must match.
    pub(crate) fn binding_outputs(&self) -> &[ArraySpec] {
        if self.outputs_are_hints { &[] } else { &self.outputs }
    }

    pub(crate) fn output_name(&self, index: usize) -> String {
        self.outputs.get(index).map_or_else(|| index.to_string(), |spec| spec.name.clone())
    }

    fn input_names(&self) -> String {
        self.inputs.iter().map(|spec| format!("`{}`", spec.name)).collect::<Vec<_>>().join(", ")
    }

    /// Checks all but the values, and leaves the request with one input for each declared one, in their order.
    pub(crate) fn arrange(&self, request: &mut Request) -> Result<Sizes> {
        if self.is_empty() {
            let Some(name) = request.inputs.iter().find_map(|input| input.name.as_ref()) else {
                return Ok(Sizes::new());
            };
            bail!(InvalidArgument, "an input is named `{name}`, but this pipeline declares none: pass them in order");
        }
        if request.inputs.len() != self.inputs.len() || request.inputs.iter().any(|input| input.name.is_some()) {
            request.inputs = self.put_in_order(std::mem::take(&mut request.inputs))?;
        }
        let sizes = self.measure(&request.inputs)?;
        for (input, spec) in request.inputs.iter_mut().zip(&self.inputs) {
            if let Source::Absent = input.source {
                input.layout = self.layout(spec, &sizes).expect("required inputs name every axis of an optional one");
            }
        }
        if let Some(wanted) = &request.outputs {
            self.check_wanted_outputs(wanted, &sizes)?;
        }
        Ok(sizes)
    }

    fn put_in_order<'a>(&self, given: Vec<Input<'a>>) -> Result<Vec<Input<'a>>> {
        let count = given.len();
        let mut placed: Vec<Option<Input>> = vec![None; self.inputs.len()];
        for (position, mut input) in given.into_iter().enumerate() {
            let index = match input.name.take() {
                None if position < self.inputs.len() => position,
                None => bail!(
                    InvalidArgument,
                    "a request has {count} inputs, but the pipeline takes {}",
                    self.input_names()
                ),
                Some(name) => match self.inputs.iter().position(|spec| spec.name == name) {
                    Some(index) => index,
                    None => {
                        bail!(InvalidArgument, "there is no input `{name}`: the pipeline takes {}", self.input_names())
                    }
                },
            };
            if placed[index].replace(input).is_some() {
                bail!(InvalidArgument, "input `{}` is given twice", self.inputs[index].name);
            }
        }
        let fill_in = |(input, spec): (Option<Input<'a>>, &ArraySpec)| match input {
            Some(input) => Ok(input),
            None if spec.is_optional => Ok(Input { name: None, layout: Layout::of::<u8>(&[]), source: Source::Absent }),
            None => {
                bail!(InvalidArgument, "input `{}` is missing: the pipeline takes {}", spec.name, self.input_names())
            }
        };
        placed.into_iter().zip(&self.inputs).map(fill_in).collect()
    }

    fn measure(&self, inputs: &[Input]) -> Result<Sizes> {
        // Each axis's size, and the input that first gave it.
        let mut found: SmallVec<[Option<(usize, &str)>; 2]> = SmallVec::from_elem(None, self.axes.len());
        for (input, spec) in inputs.iter().zip(&self.inputs) {
            if let Source::Absent = input.source {
                continue;
            }
            let layout = &input.layout;
            let differs = |(axis, extent): (&Axis, &usize)| matches!(axis, Axis::Fixed { size } if size != extent);
            if layout.element != spec.element
                || layout.shape.len() != spec.shape.len()
                || spec.shape.iter().zip(&layout.shape).any(differs)
            {
                bail!(InvalidArgument, "input `{}` must be {spec}, but is {layout}", spec.name);
            }
            for (axis, &extent) in spec.shape.iter().zip(&layout.shape) {
                let Some(index) = axis.name().and_then(|name| self.axis(name)) else { continue };
                self.axes[index].check(extent, &spec.name)?;
                let (size, first) = *found[index].get_or_insert((extent, &spec.name));
                if size != extent {
                    bail!(
                        InvalidArgument,
                        "the axis `{axis}` has size {extent} in input `{}`, but {size} in `{first}`: they must agree",
                        spec.name
                    );
                }
            }
        }
        Ok(found.into_iter().map(|axis| axis.expect("required inputs name every axis").0).collect())
    }

    fn check_wanted_outputs(&self, wanted: &[Layout], sizes: &Sizes) -> Result<()> {
        if !self.outputs.is_empty() && wanted.len() != self.outputs.len() {
            let declared = self.outputs.len();
            bail!(
                InvalidArgument,
                "the pipeline has {declared} outputs, but {} arrays are given for them",
                wanted.len()
            );
        }
        for (spec, wanted) in self.binding_outputs().iter().zip(wanted) {
            if let Some(result) = self.layout(spec, sizes) {
                check_result(&spec.name, &result, wanted)?;
            }
        }
        Ok(())
    }

    /// After `arrange`. What is on the device is checked there, by the executor.
    pub(crate) fn check_values(&self, request: &mut Request) -> Result<()> {
        for (input, spec) in request.inputs.iter_mut().zip(&self.inputs) {
            if let (Source::Host(bytes), Some(_)) = (&mut input.source, spec.values) {
                // A copy is checked and served, since another thread could change the caller's array.
                if let Cow::Borrowed(callers) = bytes {
                    *bytes = heap::copy_of(callers)?.into();
                }
                spec.check_values(bytes)?;
            }
        }
        Ok(())
    }
}

impl NamedAxis {
    fn check(&self, size: usize, input: &str) -> Result<()> {
        let name = &self.name;
        if let Some(max) = self.max.filter(|&max| size > max) {
            bail!(TooLarge, "input `{input}` has {size} {name}, and the limit is {max}: shorten it, or split it");
        }
        if size < self.min {
            bail!(InvalidArgument, "input `{input}` has {size} {name}, and needs at least {}", self.min);
        }
        Ok(())
    }
}
