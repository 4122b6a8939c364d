// Softmax or normalisation of rows, each by ROW_THREADS threads. They keep HELD packs each in registers, or none of
// a row that is too long, which they read again.

using Packed = Pack<float, WIDTH>;

// Combines one value from each of a row's threads, and gives all of them the result.
template <class Combine> INLINE float across_row(float value, Combine combine) {
    UNROLL for (int lanes = 1; lanes < ROW_THREADS && lanes < 32; lanes *= 2)
        value = combine(value, shuffle_xor(value, lanes));
    if (ROW_THREADS <= 32) return value;
    auto* warps = reinterpret_cast<float*>(shared_memory()) + thread_index() / ROW_THREADS * (ROW_THREADS / 32);
    if (thread_index() % 32 == 0) warps[thread_index() % ROW_THREADS / 32] = value;
    sync_block();
    value = warps[0];
    UNROLL for (int warp = 1; warp < ROW_THREADS / 32; warp++) value = combine(value, warps[warp]);
    sync_block();
    return value;
}

INLINE void run(const Arguments& a) {
    constexpr int STEP = ROW_THREADS * WIDTH;
    int own_row = block_index() * (THREADS / ROW_THREADS) + thread_index() / ROW_THREADS;
    int row = at_most(own_row, a.rows - 1), first = thread_index() % ROW_THREADS * WIDTH;
    auto held_column = [&](int i) { return at_most(first + i * STEP, a.columns - WIDTH); };
    await_previous_kernel();
    Packed held[HELD + 1];
    UNROLL for (int i = 0; i < HELD; i++) held[i] = input(a, row, held_column(i));

    auto fold = [&](float start, auto term, auto combine) {
        // A running total for each place in a pack keeps long sums precise.
        Packed totals = repeat<WIDTH>(start);
        auto take = [&](Packed x) {
            UNROLL for (int k = 0; k < WIDTH; k++) totals[k] = combine(totals[k], term(x[k]));
        };
        UNROLL for (int i = 0; i < HELD; i++) if (first + i * STEP < a.columns) take(held[i]);
        if (HELD == 0) for (int column = first; column < a.columns; column += STEP) take(input(a, row, column));
        UNROLL for (int k = 1; k < WIDTH; k++) totals[0] = combine(totals[0], totals[k]);
        return across_row(totals[0], combine);
    };
    auto sum = [&](auto term) { return fold(0, term, [](float x, float y) { return x + y; }); };
    auto itself = [](float x) { return x; };

    float shift = 0;
    if (SOFTMAX) shift = fold(-infinity(), itself, [](float x, float y) { return larger(x, y); });
    else if (CENTRE) shift = sum(itself) / a.columns;
    auto shifted = [&](float x) { return SOFTMAX ? exp(x - shift) : x - shift; };
    float total = sum([&](float x) { return SOFTMAX ? shifted(x) : shifted(x) * shifted(x); });
    float scale = 1 / (SOFTMAX ? total : sqrt(total / a.columns + a.epsilon));

    if (own_row != row) return;
    auto result = [&](int column, Packed x) {
        UNROLL for (int k = 0; k < WIDTH; k++) x[k] = shifted(x[k]) * scale;
        return tail(a, row, column, x);
    };
    // The tail's reads come before any write, so that they are under way together.
    Result results[HELD + 1];
    UNROLL for (int i = 0; i < HELD; i++) results[i] = result(held_column(i), held[i]);
    UNROLL for (int i = 0; i < HELD; i++) if (first + i * STEP < a.columns) write(a, row, first + i * STEP, results[i]);
    if (HELD == 0)
        for (int column = first; column < a.columns; column += STEP)
            write(a, row, column, result(column, input(a, row, column)));
}
