// Depthwise convolution and pooling. A thread has a pack of channels for a patch of LINES by PIXELS results, whose
// windows share what it reads.

using Packed = Pack<float, WIDTH>;
constexpr int SPAN_DOWN = (LINES - 1) * STRIDE_DOWN + TAPS_DOWN;
constexpr int SPAN_ACROSS = (PIXELS - 1) * STRIDE_ACROSS + TAPS_ACROSS;

#define EACH_RESULT UNROLL for (int line = 0; line < LINES; line++) UNROLL for (int pixel = 0; pixel < PIXELS; pixel++)

INLINE void run(const Arguments& a) {
    int task = block_index() * THREADS + thread_index();
    int patch = task / a.by_packs, channel = (task - patch * a.packs) * WIDTH;
    int band = patch / a.by_patches, first_pixel = (patch - band * a.patches) * PIXELS;
    int image = band / a.by_bands, first_line = (band - image * a.bands) * LINES;
    await_previous_kernel();
    if (task >= a.tasks) return;

    Packed totals[LINES][PIXELS];
    int counts[LINES][PIXELS] = {};
    EACH_RESULT totals[line][pixel] = repeat<WIDTH>(LARGEST ? -infinity() : 0.f);
    UNROLL_LINES for (int down = 0; down < SPAN_DOWN; down++) {
        // A dilated axis has one result in a patch.
        int y = first_line * STRIDE_DOWN - a.pad_top + down * DILATION_DOWN;
        // Reads are clamped and not skipped, so that all are under way together.
        int start = (image * a.height + at_most(larger(y, 0), a.height - 1)) * a.width;
        UNROLL for (int across = 0; across < SPAN_ACROSS; across++) {
            int x = first_pixel * STRIDE_ACROSS - a.pad_left + across * DILATION_ACROSS;
            bool inside = (u32(y) < u32(a.height)) & (u32(x) < u32(a.width));
            Packed value = input(a, start + at_most(larger(x, 0), a.width - 1), channel);
            EACH_RESULT {
                u32 tap_down = down - line * STRIDE_DOWN, tap_across = across - pixel * STRIDE_ACROSS;
                if (tap_down >= TAPS_DOWN || tap_across >= TAPS_ACROSS) continue;
                Packed factor = weight(a, tap_down * TAPS_ACROSS + tap_across, channel);
                counts[line][pixel] += inside;
                UNROLL for (int k = 0; k < WIDTH; k++) {
                    float& total = totals[line][pixel][k];
                    if (inside) total = LARGEST ? larger(total, value[k]) : total + value[k] * factor[k];
                }
            }
        }
    }
    auto row = [&](int line, int pixel) {
        return (image * a.lines + at_most(first_line + line, a.lines - 1)) * a.pixels +
            at_most(first_pixel + pixel, a.pixels - 1);
    };
    Result results[LINES][PIXELS];
    EACH_RESULT {
        if (MEAN) UNROLL for (int k = 0; k < WIDTH; k++) totals[line][pixel][k] /= counts[line][pixel];
        results[line][pixel] = tail(a, row(line, pixel), channel, totals[line][pixel]);
    }
    EACH_RESULT if (first_line + line < a.lines && first_pixel + pixel < a.pixels)
        write(a, row(line, pixel), channel, results[line][pixel]);
}

#undef UNROLL_LINES
