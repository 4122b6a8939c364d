// Each thread takes one pack from `head`, through the tail, to the result.

INLINE void run(const Arguments& a) {
    await_previous_kernel();
    u32 pack = u32(block_index()) * THREADS + thread_index();
    if (pack >= u32(a.packs)) return;
    int column = pack * WIDTH;
    write(a, 0, column, tail(a, 0, column, head(a, 0, column)));
}
