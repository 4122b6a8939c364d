// Makes each pixel from those that a table of taps names for each axis.

using Packed = Pack<float, WIDTH>;

// A tap's share of the source's row, or a negative one for no tap, and its weight.
struct Tap {
    int row;
    float weight;
};

template <int AXIS>
INLINE void gather(const Arguments& a, int pixel, int channel, int row, float weight, Packed& total) {
    if constexpr (AXIS == AXES) {
        Packed value = input(a, row, channel);
        UNROLL for (int k = 0; k < WIDTH; k++)
            total[k] = LARGEST ? larger(total[k], value[k]) : total[k] + weight * value[k];
    } else {
        int count = tap_count(a, AXIS);
        const Tap* taps = reinterpret_cast<const Tap*>(table(a)) + first_tap(a, AXIS, pixel);
        for (int i = 0; i < count && taps[i].row >= 0; i++)
            gather<AXIS + 1>(a, pixel, channel, row + taps[i].row, weight * taps[i].weight, total);
    }
}

INLINE void run(const Arguments& a) {
    int task = block_index() * THREADS + thread_index();
    int pixel = task / a.by_packs, channel = (task - pixel * a.packs) * WIDTH;
    await_previous_kernel();
    if (task >= a.tasks) return;
    Packed total = repeat<WIDTH>(LARGEST ? -infinity() : 0);
    gather<0>(a, pixel, channel, 0, 1, total);
    write(a, pixel, channel, tail(a, pixel, channel, total));
}
