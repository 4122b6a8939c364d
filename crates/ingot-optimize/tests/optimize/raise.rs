use std::f64::consts::{FRAC_2_PI, SQRT_2};

use ingot_graph::BinaryOp::{Add, Div, Mul, Pow};
use ingot_graph::{Float, Graph, ReduceOp, Result, UnaryOp, Value};
use ingot_tensor::DType;
use insta::assert_snapshot;

use crate::support::{Shorthand, build, hit, miss, operators};

#[test]
fn silu() {
    let graph = |gated: usize| {
        build([&[9], &[9]], |g, inputs| {
            let gate = g.unary(UnaryOp::Sigmoid, inputs[0])?;
            g.mul(gate, inputs[gated])
        })
    };
    assert_snapshot!(hit("silu", graph(0)), @"
    %0 = input 0 : float32[9]
    %1 = input 1 : float32[9]
    %2 = sigmoid %0 : float32[9]
    %3 = mul %2, %0 : float32[9]
    return %3
    =>
    %0 = input 0 : float32[9]
    %1 = input 1 : float32[9]
    %2 = silu %0 : float32[9]
    return %2
    ");
    miss("silu", graph(1));
}

fn erf_gate(g: &mut Graph, x: Value, divisor: f64) -> Result<Value> {
    let argument = g.with(Div, x, divisor)?;
    let erf = g.unary(UnaryOp::Erf, argument)?;
    g.with(Add, erf, 1.0)
}

#[test]
fn gelu() {
    let graph = |dtype, divisor, factor| {
        build([&[9]], |g, [x]| {
            let x = g.cast(x, dtype)?;
            let gate = erf_gate(g, x, divisor)?;
            let product = g.mul(x, gate)?;
            g.with(Mul, product, factor)
        })
    };
    assert_snapshot!(hit("gelu", graph(DType::F32, SQRT_2, 0.5)), @"
    %0 = input 0 : float32[9]
    %1 = const reshape(1.4142135) : float32[1]
    %2 = div %0, %1 : float32[9]
    %3 = erf %2 : float32[9]
    %4 = const reshape(1) : float32[1]
    %5 = add %3, %4 : float32[9]
    %6 = mul %0, %5 : float32[9]
    %7 = const reshape(0.5) : float32[1]
    %8 = mul %6, %7 : float32[9]
    return %8
    =>
    %0 = input 0 : float32[9]
    %1 = gelu %0 : float32[9]
    return %1
    ");
    miss("gelu", graph(DType::F32, SQRT_2 + 1e-5, 0.5));
    miss("gelu", graph(DType::F32, SQRT_2, 0.50001));
    assert_eq!(operators(&graph(DType::F64, SQRT_2, 0.5)), "cast gelu");
    miss("gelu", graph(DType::F64, (SQRT_2 as f32).into(), 0.5));
}

#[test]
fn gelu_may_halve_either_factor_and_take_a_product() {
    for halved in 0..2 {
        let graph = build([&[9]], |g, [x]| {
            let x = g.with(Mul, x, 3.0)?;
            let mut factors = [x, erf_gate(g, x, SQRT_2)?];
            factors[halved] = g.with(Div, factors[halved], 2.0)?;
            g.mul(factors[1], factors[0])
        });
        assert_eq!(operators(&graph), "mul gelu");
    }
}

#[test]
fn gelu_tanh() {
    let graph = |exponent, coefficient| {
        build([&[9]], |g, [x]| {
            let power = g.with(Pow, x, exponent)?;
            let term = g.with(Mul, power, coefficient)?;
            let sum = g.add(x, term)?;
            let argument = g.with(Mul, sum, FRAC_2_PI.sqrt())?;
            let tanh = g.unary(UnaryOp::Tanh, argument)?;
            let (half, gate) = (g.with(Mul, x, 0.5)?, g.with(Add, tanh, 1.0)?);
            g.mul(half, gate)
        })
    };
    assert_snapshot!(hit("gelu-tanh", graph(3.0, 0.044715)), @"
    %0 = input 0 : float32[9]
    %1 = const reshape(3) : float32[1]
    %2 = pow %0, %1 : float32[9]
    %3 = const reshape(0.044715) : float32[1]
    %4 = mul %2, %3 : float32[9]
    %5 = add %0, %4 : float32[9]
    %6 = const reshape(0.7978846) : float32[1]
    %7 = mul %5, %6 : float32[9]
    %8 = tanh %7 : float32[9]
    %9 = const reshape(0.5) : float32[1]
    %10 = mul %0, %9 : float32[9]
    %11 = const reshape(1) : float32[1]
    %12 = add %8, %11 : float32[9]
    %13 = mul %10, %12 : float32[9]
    return %13
    =>
    %0 = input 0 : float32[9]
    %1 = gelu_tanh %0 : float32[9]
    return %1
    ");
    miss("gelu-tanh", graph(3.0, 0.0447));
    miss("gelu-tanh", graph(2.0, 0.044715));
    miss("gelu-tanh", graph(4.0, 0.044715));
}

#[test]
fn hard_swish() {
    let graph = |slope, offset, height: f32| {
        build([&[9]], |g, [x]| {
            let ramp = g.with(Mul, x, slope).and_then(|y| g.with(Add, y, offset))?;
            let gate = g.unary(UnaryOp::Clamp(Float(0.0), Float(height)), ramp)?;
            let product = g.mul(x, gate)?;
            g.with(Div, product, height.into())
        })
    };
    assert_snapshot!(hit("hard-swish", graph(1.0, 3.0, 6.0)), @"
    %0 = input 0 : float32[9]
    %1 = const reshape(1) : float32[1]
    %2 = mul %0, %1 : float32[9]
    %3 = const reshape(3) : float32[1]
    %4 = add %2, %3 : float32[9]
    %5 = clamp<0.0, 6.0> %4 : float32[9]
    %6 = mul %0, %5 : float32[9]
    %7 = const reshape(6) : float32[1]
    %8 = div %6, %7 : float32[9]
    return %8
    =>
    %0 = input 0 : float32[9]
    %1 = hard_swish %0 : float32[9]
    return %1
    ");
    assert_eq!(operators(&graph(0.1666667, 0.5, 1.0)), "hard_swish");
    miss("hard-swish", graph(0.2, 0.5, 1.0));
    miss("hard-swish", graph(1.0, 3.0, 5.0));
}

/// `d` and `mean(d²) + ε`, where `d` is `x` less its mean along some axes, if any are given.
fn statistics(g: &mut Graph, x: Value, mean_axes: &[usize], axes: &[usize]) -> Result<(Value, Value)> {
    let mean = g.reduce(ReduceOp::Mean, x, mean_axes)?;
    let deviation = if mean_axes.is_empty() { x } else { g.sub(x, mean)? };
    let squares = g.with(Pow, deviation, 2.0)?;
    let variance = g.reduce(ReduceOp::Mean, squares, axes)?;
    Ok((deviation, g.with(Add, variance, 1e-5)?))
}

#[test]
fn normalize() {
    let graph = |mean_axis, divides_deviation| {
        build([&[2, 4, 4]], |g, [x]| {
            let (deviation, radicand) = statistics(g, x, &[mean_axis], &[1])?;
            let root = g.unary(UnaryOp::Sqrt, radicand)?;
            g.div(if divides_deviation { deviation } else { x }, root)
        })
    };
    assert_snapshot!(hit("normalize", graph(1, true)), @"
    %0 = input 0 : float32[2, 4, 4]
    %1 = reduce_mean<1> %0 : float32[2, 1, 4]
    %2 = sub %0, %1 : float32[2, 4, 4]
    %3 = const reshape(2) : float32[1, 1, 1]
    %4 = pow %2, %3 : float32[2, 4, 4]
    %5 = reduce_mean<1> %4 : float32[2, 1, 4]
    %6 = const reshape(0.00001) : float32[1, 1, 1]
    %7 = add %5, %6 : float32[2, 1, 4]
    %8 = sqrt %7 : float32[2, 1, 4]
    %9 = div %2, %8 : float32[2, 4, 4]
    return %9
    =>
    %0 = input 0 : float32[2, 4, 4]
    %1 = normalize<1, epsilon 1e-5> %0 : float32[2, 4, 4]
    return %1
    ");
    // A mean along another axis is no part of the normalisation.
    assert_eq!(operators(&graph(2, true)), "reduce_mean sub normalize");
    miss("normalize", graph(1, false));
}

#[test]
fn rms_normalize() {
    let graph = |numerator| {
        build([&[2, 4]], |g, [x]| {
            let (_, radicand) = statistics(g, x, &[], &[1])?;
            let (numerator, root) = (g.scalar(DType::F32, numerator), g.unary(UnaryOp::Sqrt, radicand)?);
            let inverse = g.div(numerator, root)?;
            g.mul(inverse, x)
        })
    };
    assert_snapshot!(hit("normalize", graph(1.0)), @"
    %0 = input 0 : float32[2, 4]
    %1 = const reshape(2) : float32[1, 1]
    %2 = pow %0, %1 : float32[2, 4]
    %3 = reduce_mean<1> %2 : float32[2, 1]
    %4 = const reshape(0.00001) : float32[1, 1]
    %5 = add %3, %4 : float32[2, 1]
    %6 = sqrt %5 : float32[2, 1]
    %7 = const reshape(1) : float32[1, 1]
    %8 = div %7, %6 : float32[2, 1]
    %9 = mul %8, %0 : float32[2, 4]
    return %9
    =>
    %0 = input 0 : float32[2, 4]
    %1 = normalize<1, epsilon 1e-5, rms> %0 : float32[2, 4]
    return %1
    ");
    miss("normalize", graph(2.0));
}
