//! The promises of a session, on a real network.

use ingot::{DeviceKind, Model, Options, Session, Tensor};
use ingot_testing::{assert_close, random_tensor};

fn session(options: Options) -> Session {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/digits.onnx");
    Session::new(&Model::open(path).unwrap(), &options).unwrap()
}

fn on_threads(threads: usize) -> Session {
    session(Options { threads: Some(threads), ..Options::default() })
}

fn pictures(count: usize) -> Tensor {
    let mut pictures = random_tensor(1, &[count, 1, 28, 28]);
    pictures.as_mut_slice::<f32>().unwrap().iter_mut().for_each(|pixel| *pixel = pixel.abs() * 255.0);
    pictures
}

#[test]
fn one_two_and_three_threads_give_the_same_bits() {
    for batch in [1, 7] {
        let input = pictures(batch);
        let [one, two, three] = [1, 2, 3].map(|threads| on_threads(threads).run(&[input.view()]).unwrap());
        assert!(one == two && one == three);
        let reference = session(Options { device: DeviceKind::Reference, ..Options::default() });
        assert_close(&one[0], &reference.run(&[input.view()]).unwrap()[0], 1e-5, &batch);
    }
}

#[test]
fn a_repeated_run_allocates_only_its_outputs_on_any_number_of_threads() {
    let input = pictures(7);
    for threads in [1, 2] {
        let session = on_threads(threads);
        let run = || drop(session.run(&[input.view()]).unwrap());
        // The pool starts the threads that it lacks in whichever run first has it.
        let fewest = (0..5).map(|_| allocation_counter::measure(run).count_total).min();
        // The list of outputs, and the one in it.
        assert_eq!(fewest, Some(2));
    }
}
