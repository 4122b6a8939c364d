//! A repeated run allocates only its outputs, and a bound one nothing.

use ingot::{Model, Options, Session, Tensor};

/// A protobuf field that holds a message or a string, of under 16 KiB.
fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[number << 3 | 2, body.len() as u8 | 0x80, (body.len() >> 7) as u8][..], &body].concat()
}

/// A model with the inputs `x` of float32 and `shape` of int64, the output `y`, and nodes such as `y Add a b`.
fn model(nodes: &[&str]) -> Model {
    let node = |text: &&str| {
        let numbers = [2, 4].into_iter().chain(std::iter::repeat(1));
        let words = text.split(' ').zip(numbers).flat_map(|(word, number)| field(number, &[word.as_bytes()]));
        field(1, &[&words.collect::<Vec<_>>()])
    };
    let declare = |number, name: &[u8], element| {
        field(number, &[&field(1, &[name]), &field(2, &[&field(1, &[&[8, element]])])])
    };
    let nodes: Vec<_> = nodes.iter().flat_map(node).collect();
    let graph = field(7, &[&nodes, &declare(11, b"x", 1), &declare(11, b"shape", 7), &declare(12, b"y", 1)]);
    let (ir_version, opset) = ([8, 8], field(8, &[&[16, 18]]));
    Model::from_bytes([&ir_version[..], &graph, &opset].concat()).unwrap()
}

#[test]
fn a_repeated_run_allocates_only_its_outputs() {
    let one = ["a Neg x", "y Add a x"];
    let three =
        ["a Neg x", "s Abs shape", "b Reshape a s", "c Exp b", "t Abs shape", "d Reshape a t", "y Add c d"];
    for (nodes, segments) in [(&one[..], 1), (&three[..], 3)] {
        let session =
            Session::new(&model(nodes), &Options { threads: Some(1), ..Options::default() }).unwrap();
        let (x, shape) = (Tensor::vector(&[1f32; 600]), Tensor::vector(&[20i64, 30]));
        let run = || drop(session.run(&[x.view(), shape.view()]).unwrap());
        run();
        run();
        assert_eq!(session.statistics().cached_segments, segments);
        // The list of outputs, and the one in it.
        assert_eq!(allocation_counter::measure(run).count_total, 2);
    }
}

#[test]
fn a_repeated_bound_run_allocates_nothing() {
    let options = Options { threads: Some(1), ..Options::default() };
    let session = Session::new(&model(&["a Neg x", "y Add a x"]), &options).unwrap();
    let (x, shape) = (Tensor::vector(&[1f32; 600]), Tensor::vector(&[20i64, 30]));
    let binding = session.bind(&[x.view().into(), shape.view().into()]).unwrap();
    binding.set_output("y", Some(&x.clone().into())).unwrap();
    binding.execute().unwrap();
    assert_eq!(allocation_counter::measure(|| binding.execute().unwrap()).count_total, 0);
}
