//! Random nodes seldom get past the checks of an operator with many inputs. So these start from sound nodes, spoil
//! them a little, and run what is accepted.

use std::sync::Arc;

use ingot_graph::{Datum, Error, Graph, Result, Strings};
use ingot_tensor::{DType, Element, Tensor, TensorType, with_element};
use rand::rngs::Xoshiro256PlusPlus as Generator;
use rand::seq::{IndexedMutRandom, IndexedRandom};
use rand::{RngExt, SeedableRng};

use crate::ops::{Call, Lowering, Node, Operator};
use crate::plan::Attribute;

/// An input is `-` if absent; `f`, `i`, `u` or `s` and a shape for float32, int64, uint8 or strings; or a list of
/// its values.
const SOUND: &str = "
    AffineGrid f2,2,3 2,1,3,4 align_corners=1
    BatchNormalization f2,3,2 f3 f3 f3 f3 training_mode=1 momentum=0.5 spatial=1
    Bernoulli f2,3 dtype=1 seed=1.0
    BlackmanWindow 5 periodic=0 output_datatype=1
    Cast s2,2 to=7
    Col2Im f1,8,4 3,3 2,2 strides=1,1 dilations=1,1 pads=0,0,0,0
    Compress f2,3 1,0 axis=1
    Concat s2,2 s2,1 axis=1
    CumProd f2,3,2 1 exclusive=1 reverse=1
    DeformConv f1,2,3,3 f2,1,2,2 f1,16,2,2 f2 f1,8,2,2 group=2 offset_group=2 strides=1,1 dilations=1,1 pads=0,0,0,0
    Det f2,3,3
    DFT f2,5,2 6 1 inverse=1 onesided=1
    DFT f2,5,1 inverse=0 onesided=1 axis=1
    Dropout f2,3 0.5 1 seed=1
    GridSample f1,2,3,3 f1,2,2,2 mode=cubic padding_mode=reflection align_corners=1
    GridSample f1,2,3 f1,2,1 mode=nearest
    HammingWindow 5 alpha=0.5 beta=0.5
    ImageDecoder u9
    LogCumSumExp f2,3 axis=1
    MaxPool f1,2,4,4 kernel_shape=2,2 strides=1,2 dilations=1,2 pads=1,0,1,0 ceil_mode=1 storage_order=1
    MaxRoiPool f2,2,4,4 f2,5 pooled_shape=2,2 spatial_scale=1.0
    MaxUnpool f1,1,2,2 i1,1,2,2 kernel_shape=2,2 strides=2,2 pads=0,0,0,0
    MaxUnpool f1,1,2 i1,1,2 1,1,4
    MelWeightMatrix 4 16 8000 0.0 4000.0 output_datatype=1
    Multinomial f2,3 sample_size=2 dtype=7
    NegativeLogLikelihoodLoss f2,3,2 i2,2 f3 ignore_index=1
    NonMaxSuppression f2,3,4 f2,2,3 2 0.5 0.0 center_point_box=1
    Pad s2,2 1,0,0,1
    RandomNormal shape=2,3 mean=0.0 scale=1.0 dtype=1
    RandomUniformLike f2,3 low=0.0 high=1.0 dtype=1
    RegexFullMatch s2,3 pattern=a+
    Resize f1,2,5,4 - 1.0,1.0,0.5,2.0 antialias=1 mode=cubic cubic_coeff_a=-0.5 exclude_outside=1
    Resize f5,4 - - 2,3 antialias=1 mode=linear keep_aspect_ratio_policy=not_larger
    Resize f5,4 0.0,0.5,1.0,1.5 - 2,3 antialias=1 mode=linear coordinate_transformation_mode=tf_crop_and_resize
    RoiAlign f2,2,4,4 f2,4 0,1 output_height=2 output_width=2 sampling_ratio=0 spatial_scale=1.0
    ScatterElements i2,3 i2,2 i2,2 axis=1 reduction=mean
    SoftmaxCrossEntropyLoss f2,3 i2 f3 ignore_index=1 reduction=none
    STFT f2,9,1 2 f4 4 onesided=1
    StringConcat s2,1 s3
    StringNormalizer s1,3 stopwords=a,b
    StringSplit s2,3 maxsplit=1
    TfIdfVectorizer i2,4 mode=TFIDF min_gram_length=1 max_gram_length=2 max_skip_count=1 ngram_counts=0,1 \
        ngram_indexes=1,0 pool_int64s=0,0,1 weights=1.0,2.0
    Unique f2,3,2 axis=1 sorted=0
    Unique s2,3";

/// Sizes between these two groups ask for results that are merely large.
const INTEGERS: &[i64] = &[-1, 0, 1, 2, 3, 7, 1 << 50, i64::MAX, i64::MIN];
const FLOATS: &[f32] = &[0.0, -1.0, 0.3, 1e-30, 1e15, -3e38, 3e38, f32::INFINITY, f32::NAN];

#[derive(Clone, Debug)]
enum Input {
    Absent,
    /// The elements repeat the values, and are strings if there is no type.
    Given(Option<DType>, Vec<usize>, Vec<f64>),
}

fn numbers<T: std::str::FromStr>(text: &str) -> Option<Vec<T>> {
    text.split(',').map(|each| each.parse().ok()).collect()
}

fn input(text: &str) -> Input {
    if let Some(values) = numbers::<f64>(text) {
        let dtype = if text.contains('.') { DType::F32 } else { DType::I64 };
        return Input::Given(Some(dtype), vec![values.len()], values);
    }
    let dtype = match &text[..1] {
        "f" => Some(DType::F32),
        "i" => Some(DType::I64),
        "u" => Some(DType::U8),
        "s" => None,
        _ => return Input::Absent,
    };
    Input::Given(dtype, numbers(&text[1..]).unwrap(), vec![0.0, 1.0, 0.0, 1.0, 1.0])
}

fn attribute(text: &str) -> Attribute {
    match (numbers::<i64>(text), numbers::<f32>(text), text.contains(',')) {
        (Some(values), _, false) => Attribute::Int(values[0]),
        (Some(values), _, true) => Attribute::Ints(values),
        (_, Some(values), false) => Attribute::Float(values[0]),
        (_, Some(values), true) => Attribute::Floats(values),
        (.., false) => Attribute::Text(text.into()),
        (.., true) => Attribute::Texts(text.split(',').map(String::from).collect()),
    }
}

fn pick<T: Copy>(options: &[T], generator: &mut Generator) -> T {
    *options.choose(generator).unwrap()
}

fn spoil_list<T: Copy>(list: &mut Vec<T>, options: &[T], generator: &mut Generator) {
    match (generator.random_range(0..8), list.choose_mut(generator)) {
        (0, _) => list.truncate(list.len().saturating_sub(1)),
        (1, _) | (_, None) => list.push(pick(options, generator)),
        (_, Some(element)) => *element = pick(options, generator),
    }
}

fn spoil_input(input: &mut Input, generator: &mut Generator) {
    let Input::Given(dtype, shape, values) = input else { return };
    match generator.random_range(0..12) {
        0 => *input = Input::Absent,
        1 => *dtype = Some(pick(DType::ALL, generator)).filter(|_| generator.random_bool(0.8)),
        2..5 => spoil_list(shape, &[0, 0, 1, 2, 5], generator),
        // An empty tensor can have a vast axis for free.
        5 => {
            spoil_list(shape, &[0], generator);
            spoil_list(shape, &[1 << 40], generator);
        }
        6..9 => *values.choose_mut(generator).unwrap() = pick(INTEGERS, generator) as f64,
        _ => *values.choose_mut(generator).unwrap() = pick(FLOATS, generator).into(),
    }
}

fn spoil_attribute(attribute: &mut Attribute, generator: &mut Generator) {
    match attribute {
        Attribute::Int(value) => *value = pick(INTEGERS, generator),
        Attribute::Ints(values) => spoil_list(values, INTEGERS, generator),
        Attribute::Float(value) => *value = pick(FLOATS, generator),
        Attribute::Floats(values) => spoil_list(values, FLOATS, generator),
        _ => *attribute = Attribute::Text(String::new()),
    }
}

fn is_small(ty: &TensorType) -> bool {
    ty.is_addressable() && ty.bytes() < 1 << 20
}

fn datum(input: &Input) -> Result<Option<Datum>> {
    let Input::Given(dtype, shape, values) = input else { return Ok(None) };
    let ty = TensorType::new(dtype.unwrap_or(DType::U8), &shape[..]);
    ingot_graph::ensure!(is_small(&ty), "the test cannot afford {ty}");
    let values = values.iter().cycle().take(ty.shape.elements());
    Ok(Some(match dtype {
        Some(dtype) => with_element!(dtype, T => {
            Tensor::new(ty.shape, &values.map(|&value| T::narrow(value)).collect::<Vec<_>>())?.into()
        }),
        None => Strings::new(ty.shape, values.map(f64::to_string).collect())?.into(),
    }))
}

fn run(operator: &Operator, inputs: &[Input], attributes: &[(&'static str, Attribute)]) -> Result<()> {
    let arguments: Vec<_> = inputs.iter().map(datum).collect::<Result<_>>()?;
    let (mut g, mut values, mut decided) = (Graph::new(), vec![None; inputs.len()], Vec::new());
    for (index, argument) in arguments.iter().enumerate() {
        if let Some(Datum::Tensor(tensor)) = argument {
            values[index] = Some(g.input(tensor.ty().clone())?);
            decided.push((index, Arc::clone(tensor)));
        }
    }
    let node = Node { inputs: &values, decided: &decided, attributes, opset: 29, outputs: 2 };
    let has_strings = decided.len() < arguments.iter().flatten().count();
    let host = match (operator.lowering, operator.on_host) {
        (Lowering::Host(host), _) => Some(host),
        (_, Some((test, host))) if has_strings || test(&g, &node)? => Some(host),
        _ => None,
    };
    if let Some(host) = host {
        return host(&Call { operator, node, arguments: &arguments, repeat: 0 }).map(drop);
    }
    let outputs = operator.lower(&mut g, node)?;
    g.set_outputs(outputs);
    g.verify()?;
    if g.nodes().all(|(_, node)| is_small(&node.ty)) {
        ingot_reference::run(&g, &decided.iter().map(|(_, tensor)| tensor.view()).collect::<Vec<_>>())?;
    }
    Ok(())
}

#[test]
fn a_spoiled_node_is_run_or_refused() {
    let mut generator = Generator::seed_from_u64(1);
    for line in SOUND.lines().skip(1) {
        let mut words = line.split_whitespace();
        let operator = Operator::named(words.next().unwrap()).unwrap();
        let inputs: Vec<_> = words.clone().filter(|word| !word.contains('=')).map(input).collect();
        let named = words.filter_map(|word| word.split_once('='));
        let attributes: Vec<_> = named.map(|(name, text)| (name, attribute(text))).collect();
        assert_eq!(run(operator, &inputs, &attributes), Ok(()), "{line}");
        for _ in 0..300 {
            let (mut inputs, mut attributes) = (inputs.clone(), attributes.clone());
            for _ in 0..generator.random_range(1..4) {
                match generator.random_range(0..inputs.len() + attributes.len()) {
                    at if at < inputs.len() => spoil_input(&mut inputs[at], &mut generator),
                    at => spoil_attribute(&mut attributes[at - inputs.len()].1, &mut generator),
                }
            }
            let result = run(operator, &inputs, &attributes);
            assert!(!matches!(result, Err(Error::Internal(_))), "{line}\n{inputs:?}\n{result:?}");
        }
    }
}
