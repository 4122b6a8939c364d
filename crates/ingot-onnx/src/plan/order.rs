/// Orders items so that each follows those that it needs, keeping the given order if it already does.
///
/// Fails with an item that needs itself, directly or not.
pub fn topological(needs: &[Vec<usize>]) -> Result<Vec<usize>, usize> {
    #[derive(Clone, Copy, PartialEq)]
    enum State {
        New,
        Waiting,
        Placed,
    }
    let mut states = vec![State::New; needs.len()];
    let mut order = Vec::with_capacity(needs.len());
    // A stack of our own, as a chain of nodes can be longer than the call stack is deep.
    let mut path = Vec::new();
    for root in 0..needs.len() {
        if states[root] == State::New {
            path.push((root, needs[root].iter()));
        }
        while let Some((item, rest)) = path.last_mut() {
            states[*item] = State::Waiting;
            match rest.find(|&&need| states[need] != State::Placed) {
                Some(&need) if states[need] == State::Waiting => return Err(need),
                Some(&need) => path.push((need, needs[need].iter())),
                None => {
                    states[*item] = State::Placed;
                    order.push(*item);
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}
