// Depthwise convolution and pooling. A thread has a pack of channels for PIXELS neighbours in a line, whose windows
// share what it reads.

using Packed = Pack<float, WIDTH>;
constexpr int SPAN = (PIXELS - 1) * STRIDE + (TAPS_ACROSS - 1) * DILATION + 1;

INLINE void run(const Arguments& a) {
    int task = block_index() * THREADS + thread_index();
    int strip = task / a.by_packs, channel = (task - strip * a.packs) * WIDTH;
    int line = strip / a.by_strips, first_pixel = (strip - line * a.strips) * PIXELS;
    int image = line / a.by_lines, top = (line - image * a.lines) * a.stride_down - a.pad_top;
    int left = first_pixel * STRIDE - a.pad_left;
    begin(a);
    if (task >= a.tasks) return;

    const float nothing = LARGEST ? -infinity() : 0;
    Packed totals[PIXELS];
    int counts[PIXELS] = {};
    UNROLL for (int pixel = 0; pixel < PIXELS; pixel++) totals[pixel] = repeat<WIDTH>(nothing);
    UNROLL_LINES for (int down = 0; down < TAPS_DOWN; down++) {
        int y = top + down * a.dilation_down;
        // Reads are clamped and not skipped, so that all are under way together.
        int start = (image * a.height + at_most(larger(y, 0), a.height - 1)) * a.width;
        UNROLL for (int across = 0; across < SPAN; across++) {
            int x = left + across;
            bool inside = (u32(y) < u32(a.height)) & (u32(x) < u32(a.width));
            Packed value = input(a, start + at_most(larger(x, 0), a.width - 1), channel);
            UNROLL for (int pixel = 0; pixel < PIXELS; pixel++) {
                int reach = across - pixel * STRIDE, tap = reach / DILATION;
                if (reach < 0 || reach % DILATION != 0 || tap >= TAPS_ACROSS) continue;
                Packed factor = weight(a, down * TAPS_ACROSS + tap, channel);
                counts[pixel] += inside;
                UNROLL for (int k = 0; k < WIDTH; k++) {
                    float& total = totals[pixel][k];
                    if (inside) total = LARGEST ? larger(total, value[k]) : total + value[k] * factor[k];
                }
            }
        }
    }
    Result results[PIXELS];
    UNROLL for (int pixel = 0; pixel < PIXELS; pixel++) {
        if (MEAN) UNROLL for (int k = 0; k < WIDTH; k++) totals[pixel][k] /= counts[pixel];
        results[pixel] = tail(a, line * a.pixels + at_most(first_pixel + pixel, a.pixels - 1), channel, totals[pixel]);
    }
    UNROLL for (int pixel = 0; pixel < PIXELS; pixel++)
        if (first_pixel + pixel < a.pixels) write(a, line * a.pixels + first_pixel + pixel, channel, results[pixel]);
}

#undef UNROLL_LINES
