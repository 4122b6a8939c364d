//! The flags that verbs share.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use ingot::{DeviceKind, Error, InstructionSet, Options, Precision, Result};
use ingot_tools::data::{DataOptions, ImageOptions, Resize};

#[derive(Args)]
pub(crate) struct ModelFile {
    /// The ONNX file
    model: Option<PathBuf>,
    #[arg(long = "model", value_name = "MODEL", hide = true, conflicts_with = "model")]
    flag: Option<PathBuf>,
}

impl ModelFile {
    pub(crate) fn path(&self) -> Result<&Path> {
        let path = self.model.as_deref().or(self.flag.as_deref());
        path.ok_or_else(|| Error::Argument("no model was given; put its path right after the verb".into()))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Engine")]
pub(crate) struct EngineFlags {
    /// Where the model runs; `ingot devices` lists the choices
    #[arg(long, default_value = "cpu")]
    device: DeviceKind,
    /// Threads that share one run [default: the CPUs that this process may use]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Bits of floating-point arithmetic
    #[arg(long, value_name = "BITS", default_value_t = 32)]
    precision: i64,
    /// The CPU's kernels; `ingot devices` lists the choices [default: the widest]
    #[arg(long, value_name = "NAME")]
    instruction_set: Option<InstructionSet>,
    /// Leave out rewrites of the optimiser; an unknown name lists them
    #[arg(long, value_name = "NAME", value_delimiter = ',', conflicts_with = "no_optimize")]
    disable_rewrite: Vec<String>,
    /// Leave out every rewrite
    #[arg(long)]
    no_optimize: bool,
    /// Refuse a run whose weights, working memory and results need more, such as 512MiB or 2GB
    #[arg(long, value_name = "SIZE", value_parser = ingot_tools::parse_size)]
    max_memory: Option<usize>,
}

impl EngineFlags {
    pub(crate) fn options(&self) -> Result<Options> {
        Ok(Options {
            device: self.device,
            threads: self.threads,
            precision: Precision::from_bits(self.precision)?,
            instruction_set: self.instruction_set,
            optimize: !self.no_optimize,
            disabled_rewrites: self.disable_rewrite.clone(),
            max_memory: self.max_memory,
        })
    }
}

#[derive(Args)]
pub(crate) struct ShapeFlag {
    /// Sizes of open axes: name:1,3,224,224 or batch=8 [default: those of the data, else 1]
    #[arg(long = "shape", value_name = "SHAPE", num_args = 1.., aliases = ["input-shapes", "dymShape", "dymDims"])]
    pub(crate) shapes: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Input data")]
pub(crate) struct DataFlags {
    /// One sample: `[name:]SOURCE`, joined by commas for several inputs. SOURCE is a .npy, .npz, .png, .jpg or
    /// .bmp file, #zeros, or #rand(low,high) [default: generated data]
    #[arg(short, long, value_name = "SPEC", num_args = 1.., short_alias = 'd', aliases = ["data", "load-inputs"])]
    input: Vec<String>,
    #[command(flatten)]
    shape: ShapeFlag,
    /// Seed of generated data [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Samples to generate [default: 1]
    #[arg(long, value_name = "N")]
    iterations: Option<usize>,
    /// Bounds of generated values: `[name:][low,high]` [default: 0 to 1]
    #[arg(long, value_name = "RANGE", num_args = 1..)]
    val_range: Vec<String>,
    /// Write the inputs, as the model gets them, to a .npz or Polygraphy .json file
    #[arg(long, value_name = "FILE")]
    pub(crate) save_inputs: Option<PathBuf>,
    #[command(flatten)]
    pictures: PictureFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Pictures")]
struct PictureFlags {
    /// Bring pictures to the model's size; stretch, unless another way is named
    #[arg(long, value_name = "HOW", num_args = 0..=1, default_missing_value = "stretch")]
    resize_input: Option<ResizeFlag>,
    /// Subtract this from pixels of 0 to 255: one value, or one a channel joined by commas
    #[arg(long, value_name = "VALUE", num_args = 1..=3, value_delimiter = ',', allow_negative_numbers = true)]
    mean: Vec<f64>,
    /// Then divide by this
    #[arg(long, value_name = "VALUE", num_args = 1..=3, value_delimiter = ',', allow_negative_numbers = true)]
    std: Vec<f64>,
    /// A usual crop, mean and deviation, which the flags above override
    #[arg(long, value_name = "NAME")]
    preprocess: Option<Preprocess>,
    /// Give channels as blue, green, red
    #[arg(long)]
    bgr: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ResizeFlag {
    Stretch,
    Crop,
    Letterbox,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Preprocess {
    Imagenet,
}

impl DataFlags {
    pub(crate) fn options(&self) -> DataOptions {
        DataOptions {
            inputs: self.input.clone(),
            shapes: self.shape.shapes.clone(),
            ranges: self.val_range.clone(),
            seed: self.seed,
            iterations: self.iterations,
            images: self.pictures.options(),
            save: self.save_inputs.clone(),
            feeds: None,
        }
    }
}

impl PictureFlags {
    fn options(&self) -> ImageOptions {
        ImageOptions {
            resize: self.resize_input.map(|resize| match resize {
                ResizeFlag::Stretch => Resize::Stretch,
                ResizeFlag::Crop => Resize::Crop,
                ResizeFlag::Letterbox => Resize::Letterbox,
            }),
            mean: self.mean.clone(),
            std: self.std.clone(),
            imagenet: self.preprocess == Some(Preprocess::Imagenet),
            bgr: self.bgr,
        }
    }
}
