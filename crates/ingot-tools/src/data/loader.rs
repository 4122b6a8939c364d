//! Makes the samples that [`DataOptions`] describe, one at a time.

use std::iter;
use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use ingot::{DType, Error, Result, Tensor, TensorType, ValueInfo};
use ingot_tensor::allowance::{self, Overdrawn};

use super::convert::exactly;
use super::image::read_image;
use super::spec::{self, Feed, Pattern, Source};
use super::{
    DataOptions, Generator, ImageOptions, InputOrigin, Member, Role, Sample, Saved, SavedWriter, Shapes,
    ValueRange, about, element_type, read_npy,
};

/// The samples for a model. A sample's files are read only when it is asked for.
pub struct Loader {
    inputs: Vec<ValueInfo>,
    shapes: Shapes,
    /// The feeds of each sample. They repeat if there are fewer than `count`.
    specs: Vec<Vec<Feed>>,
    count: usize,
    seed: u32,
    /// By input.
    ranges: Vec<ValueRange>,
    options: DataOptions,
    max_memory: usize,
}

impl Loader {
    /// Checks the options against a model's inputs. One that would have no effect is an error.
    ///
    /// The values that are generated for one sample must fit in `max_memory`, since a small file can ask for any
    /// number of them.
    pub fn new(inputs: &[ValueInfo], options: &DataOptions, max_memory: Option<usize>) -> Result<Self> {
        let mut specs = Vec::new();
        for text in &options.inputs {
            specs.extend(spec::parse(inputs, text)?);
        }
        let count = match options.iterations {
            Some(_) if !specs.is_empty() => {
                return Err(no_effect("--iterations", "each --input is a sample"));
            }
            Some(0) => return Err(Error::Argument("--iterations must be at least 1".into())),
            iterations => iterations.unwrap_or(specs.len().max(1)),
        };
        if specs.is_empty() {
            specs.push(spec::generate_all(inputs, &Pattern::RANDOM));
        }

        let mut ranged = vec![false; inputs.len()];
        let (mut seeded, mut pictured) = (false, false);
        for feed in specs.iter().flatten() {
            match feed {
                Feed::Input(index, Source::Generated(Pattern::Random { range, .. })) => {
                    seeded = true;
                    ranged[*index] |= range.is_none();
                }
                Feed::Input(_, Source::Image(_)) => pictured = true,
                _ => {}
            }
        }
        if options.seed.is_some() && !seeded {
            return Err(no_effect("--seed", "no input is random"));
        }
        if options.images != ImageOptions::default() && !pictured {
            let flags = "--resize-input, --mean, --std, --preprocess or --bgr";
            return Err(no_effect(flags, "no input is a picture"));
        }
        Ok(Self {
            inputs: inputs.into(),
            shapes: Shapes::parse(inputs, &options.shapes)?,
            specs,
            count,
            seed: options.seed.unwrap_or(1),
            ranges: parse_ranges(inputs, &options.ranges, &ranged)?,
            options: options.clone(),
            max_memory: max_memory.unwrap_or(usize::MAX),
        })
    }

    /// How many samples the user gave, where that is known ahead. Batches make fewer runs of them.
    pub fn count(&self) -> Option<usize> {
        self.options.feeds.is_none().then_some(self.count)
    }

    /// The inputs of every run, in order: at least one, or an error. After an [`Error::File`], which is about one
    /// sample's file, the others still follow.
    pub fn samples(&self) -> impl Iterator<Item = Result<Sample>> + Send {
        let mut samples: Box<dyn Iterator<Item = _> + Send> = match &self.options.feeds {
            None => Box::new((0..self.count).map(|number| self.sample(number))),
            Some(feeds) => match (feeds.0)() {
                Ok(pass) => Box::new(pass.enumerate().map(|(number, feed)| self.given(number, feed?))),
                Err(error) => Box::new(iter::once(Err(error))),
            },
        };
        let mut writer = self.options.save.as_deref().map(|path| SavedWriter::create(path, Role::Inputs));
        iter::from_fn(move || match (samples.next(), &mut writer) {
            (Some(Ok(sample)), Some(Ok(writer))) => {
                let names = self.inputs.iter().map(|input| &*input.name);
                Some(writer.add(names.zip(sample.views()), Duration::ZERO).map(|()| sample))
            }
            (None, _) => writer.take()?.and_then(SavedWriter::finish).err().map(Err),
            (sample, _) => sample,
        })
    }

    fn given(&self, number: usize, feed: super::Feed) -> Result<Sample> {
        let mut parts =
            Parts { loader: self, shapes: self.shapes.clone(), filled: vec![None; self.inputs.len()] };
        for (place, (name, tensor)) in feed.into_iter().enumerate() {
            let name = name.or(self.inputs.get(place).map(|input| input.name.clone())).unwrap_or_default();
            parts.add(
                ingot::position(&self.inputs, "input", &name)?,
                tensor,
                "the caller".into(),
                Vec::new(),
            )?;
        }
        parts.finish(number)
    }

    /// Files come first, since their sizes hold for the generated inputs too.
    fn sample(&self, number: usize) -> Result<Sample> {
        let mut parts =
            Parts { loader: self, shapes: self.shapes.clone(), filled: vec![None; self.inputs.len()] };
        let mut pictures = Vec::new();
        let mut patterns = Vec::new();
        for feed in &self.specs[number % self.specs.len()] {
            match feed {
                Feed::Archive(path) => parts.add_archive(path)?,
                Feed::Input(index, Source::Npy(path)) => parts.add_file(*index, read_npy(path)?, path)?,
                Feed::Input(index, Source::Npz(path)) => parts.add_member(*index, path)?,
                Feed::Input(index, Source::Image(path)) => pictures.push((*index, path)),
                Feed::Input(index, Source::Generated(pattern)) => patterns.push((*index, pattern)),
            }
        }
        for (index, path) in pictures {
            parts.add_picture(index, path)?;
        }
        let seed = self.seed.wrapping_add(number as u32);
        allowance::within(self.max_memory, || parts.add_patterns(patterns, seed))
            .map_err(|overdrawn| self.too_large(overdrawn))??;
        parts.finish(number)
    }

    fn too_large(&self, Overdrawn { needed }: Overdrawn) -> Error {
        let [size, limit] = [needed, self.max_memory].map(|bytes| ByteSize(bytes as u64));
        Error::Memory(format!(
            "generating the inputs needs at least {size} ({needed} bytes), but the memory limit is {limit}"
        ))
    }
}

fn no_effect(option: &str, reason: &str) -> Error {
    Error::Argument(format!("{option} would have no effect: {reason}"))
}

/// The range of each input. `ranged` says which of them take their range from here.
fn parse_ranges(inputs: &[ValueInfo], texts: &[String], ranged: &[bool]) -> Result<Vec<ValueRange>> {
    let mut named = vec![None; inputs.len()];
    let mut default = None;
    for text in texts.iter().flat_map(|text| text.split_terminator(';')) {
        let option = format!("--val-range {text}");
        let (place, range, used) = match text.rsplit_once(':') {
            Some((name, range)) => {
                let index = ingot::position(inputs, "input", name).map_err(|error| error.within(&option))?;
                (&mut named[index], range, ranged[index])
            }
            None => (&mut default, text, ranged.contains(&true)),
        };
        if !used {
            return Err(no_effect(&option, "it applies to generated data that has no range of its own"));
        }
        if place.replace(range.parse().map_err(|error: Error| error.within(&option))?).is_some() {
            return Err(Error::Argument(format!("{option}: that range is given twice")));
        }
    }
    Ok(named.into_iter().map(|range| range.or(default).unwrap_or_default()).collect())
}

/// A sample that is being put together.
struct Parts<'a> {
    loader: &'a Loader,
    /// What the options say, and what has been learnt from the inputs so far.
    shapes: Shapes,
    filled: Vec<Option<(Tensor, InputOrigin)>>,
}

impl Parts<'_> {
    fn add(&mut self, index: usize, tensor: Tensor, source: String, assumed: Vec<String>) -> Result<()> {
        let (input, asked) = (&self.loader.inputs[index], self.loader.shapes.narrowed(index));
        let (name, shape) = (input.name.clone(), tensor.shape().to_vec());
        if self.filled[index].is_some() {
            return Err(Error::Argument(format!("input {name:?} is given twice")));
        }
        // Data that the model itself does not admit is the session's to refuse.
        if input.admits(&shape) && !asked.admits(&shape) {
            return Err(Error::Argument(format!(
                "{source} has the shape {shape:?}, but --shape asks for {asked}"
            )));
        }
        self.shapes.learn(index, &shape);
        let origin = InputOrigin { name, dtype: tensor.dtype().name(), shape, source, assumed };
        self.filled[index] = Some((tensor, origin));
        Ok(())
    }

    fn add_file(&mut self, index: usize, mut tensor: Tensor, path: &Path) -> Result<()> {
        let input = &self.loader.inputs[index];
        if let Some(dtype) = input.dtype.filter(|&dtype| !dtype.is_in_numpy() && dtype != tensor.dtype()) {
            let converted = exactly(tensor.view(), dtype).map_err(|error| error.within(path.display()));
            tensor = converted.map_err(about(input))?;
        }
        self.add(index, tensor, path.display().to_string(), Vec::new())
    }

    /// Arrays go to the inputs of their names, or by position if numpy named them `arr_0`, `arr_1` and so on.
    fn add_archive(&mut self, path: &Path) -> Result<()> {
        let inputs = &self.loader.inputs;
        for (name, tensor) in Saved::open(path)?.only()? {
            let place = name.strip_prefix("arr_").and_then(|number| number.parse().ok());
            let index = ingot::position(inputs, "input", &name).or_else(|unknown| {
                place.filter(|&place| place < inputs.len()).ok_or_else(|| unknown.within(path.display()))
            })?;
            self.add_file(index, tensor, path)?;
        }
        Ok(())
    }

    /// The array of the input's name, or the only one.
    fn add_member(&mut self, index: usize, path: &Path) -> Result<()> {
        let wanted = &self.loader.inputs[index].name;
        let (names, mut tensors): (Vec<_>, Vec<_>) = Saved::open(path)?.only()?.into_iter().unzip();
        match names.iter().position(|name| name == wanted || names.len() == 1) {
            Some(place) => self.add_file(index, tensors.swap_remove(place), path),
            None => {
                Err(Error::Argument(format!("{} has no array {wanted:?}; it has {names:?}", path.display())))
            }
        }
    }

    fn add_picture(&mut self, index: usize, path: &Path) -> Result<()> {
        let input = self.shapes.narrowed(index);
        let tensor = element_type(&input)
            .and_then(|dtype| read_image(path, &input, dtype, &self.loader.options.images));
        self.add_file(index, tensor.map_err(about(&input))?, path)
    }

    /// Values are drawn in the model's order, whatever the order that they were asked for in.
    fn add_patterns(&mut self, mut patterns: Vec<(usize, &Pattern)>, seed: u32) -> Result<()> {
        patterns.sort_by_key(|&(index, _)| index);
        for &(index, pattern) in &patterns {
            if let Pattern::Random { sizes, .. } = pattern {
                self.shapes.learn(index, sizes);
            }
        }
        let mut generator = Generator::new(seed);
        let mut make = |(index, pattern)| {
            let made = self.generate(index, pattern, &mut generator, seed);
            made.map(|made| (index, made)).map_err(about(&self.loader.inputs[index]))
        };
        let made: Vec<_> = patterns.into_iter().map(&mut make).collect::<Result<_>>()?;
        made.into_iter()
            .try_for_each(|(index, (tensor, source, assumed))| self.add(index, tensor, source, assumed))
    }

    /// The tensor, a description of its source, and its assumed axes.
    fn generate(
        &self,
        index: usize,
        pattern: &Pattern,
        generator: &mut Generator,
        seed: u32,
    ) -> Result<(Tensor, String, Vec<String>)> {
        let dtype = element_type(&self.loader.inputs[index])?;
        let Pattern::Random { range, sizes, open } = pattern else {
            let (shape, assumed) = self.shapes.complete(index, &[])?;
            return Ok((Tensor::zeros(TensorType { dtype, shape })?, "generated zeros".into(), assumed));
        };
        if let (Some(values), None) = (self.shapes.values(index), range) {
            return Ok((shape_tensor(dtype, values)?, "generated from --shape".into(), Vec::new()));
        }
        let (shape, assumed) =
            if *open { self.shapes.complete(index, sizes)? } else { (sizes[..].into(), Vec::new()) };
        let range = range.unwrap_or(self.loader.ranges[index]);
        let tensor = generator.draw(TensorType { dtype, shape }, range)?;
        Ok((tensor, format!("generated in {range} with seed {seed}"), assumed))
    }

    fn finish(self, number: usize) -> Result<Sample> {
        let missing = |input: &ValueInfo| {
            Error::Argument(format!(
                "input {:?} is missing; it takes {input}. Each --input is a whole sample, so join its parts \
                 with commas: --input a:a.npy,b:b.npy",
                input.name
            ))
        };
        let parts = self.filled.into_iter().zip(&self.loader.inputs);
        let (tensors, origins): (Vec<Tensor>, Vec<_>) =
            parts.map(|(part, input)| part.ok_or_else(|| missing(input))).collect::<Result<_>>()?;
        let rows =
            tensors.iter().find(|tensor| tensor.shape().len() > 1).map_or(1, |tensor| tensor.shape()[0]);
        let member = Member { number, rows: 0..rows, origins: origins.clone(), files: Vec::new() };
        Ok(Sample { tensors, origins, members: vec![member], padding: 0 })
    }
}

fn shape_tensor(dtype: DType, sizes: &[usize]) -> Result<Tensor> {
    let sizes: Vec<_> = sizes.iter().map(|&size| size as u64).collect();
    exactly(Tensor::vector(&sizes).view(), dtype).map_err(|error| error.within("--shape"))
}
