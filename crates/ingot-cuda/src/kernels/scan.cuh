// Running sums along rows. Each thread sums a stretch of a row, and then starts from the stretches before it.

INLINE void run(const Arguments& a) {
    int own_row = block_index() * (THREADS / ROW_THREADS) + thread_index() / ROW_THREADS;
    int row = at_most(own_row, a.rows - 1), stretch = thread_index() % ROW_THREADS;
    int first = i64(a.columns) * stretch / ROW_THREADS, end = i64(a.columns) * (stretch + 1) / ROW_THREADS;
    auto* stretches = reinterpret_cast<Total*>(shared_memory()) + (thread_index() - stretch);
    await_previous_kernel();
    Total total = 0;
    for (int column = first; column < end; column++) total += input(a, row, column)[0];
    stretches[stretch] = total;
    sync_block();
    if (own_row != row) return;
    total = 0;
    for (int earlier = 0; earlier < stretch; earlier++) total += stretches[earlier];
    for (int column = first; column < end; column++) {
        total += input(a, row, column)[0];
        write(a, row, column, Pack<Head, 1>{Head(total)});
    }
}
