// Each warp has 16 queries, and meets the keys 64 at a time under a running softmax.

constexpr int QUERIES = THREADS / 2, KEYS = 64, KEY_BLOCKS = KEYS / 16;
// A panel is a tile of 64 features, or 4 blocks.
constexpr int DEPTH_PANELS = (DEPTH_BLOCKS + 3) / 4, VALUE_PANELS = (VALUE_BLOCKS + 3) / 4;

template <class Matrix, int ROWS, int PANELS>
INLINE void load_panels(const Arguments& a, half* panels, int batch, int first_row) {
    Loader<Matrix, ROWS> loader(a, batch, first_row);
    UNROLL for (int i = 0; i < PANELS; i++) loader.load(a, panels + i * ROWS * TILE_DEPTH, i * TILE_DEPTH);
}

// The block of panels of ROWS rows that starts at `first_row` and has the `block`th 16 features.
template <int ROWS> INLINE auto block_of(half* panels, int first_row, int block) {
    return [=](int row, int side) {
        return chunk_at(panels + block / 4 * ROWS * TILE_DEPTH, first_row + row, block % 4 * 2 + side);
    };
}

// Which of a lane's two queries a sum belongs to.
INLINE constexpr int query_of(int sum) { return sum / 2 % 2; }

#define EACH_SCORE(STEP) UNROLL for (int j = 0; j < KEY_BLOCKS; j++) UNROLL for (int s = 0; s < 8; s += STEP)

INLINE void run(const Arguments& a) {
    int batch = block_index() / a.by_query_tiles, first_query = (block_index() - batch * a.query_tiles) * QUERIES;
    int warp_row = thread_index() / 32 * 16, queries = Query::rows(a), keys = Key::rows(a);
    auto* query_panels = reinterpret_cast<half*>(shared_memory());
    auto key_panels = [=](int stage) {
        return query_panels + (QUERIES * DEPTH_PANELS + stage * KEYS * (DEPTH_PANELS + VALUE_PANELS)) * TILE_DEPTH;
    };
    auto value_panels = [=](int stage) { return key_panels(stage) + KEYS * DEPTH_PANELS * TILE_DEPTH; };
    auto load_keys = [&](int first_key, int stage) {
        load_panels<Key, KEYS, DEPTH_PANELS>(a, key_panels(stage), batch, first_key);
        load_panels<Value, KEYS, VALUE_PANELS>(a, value_panels(stage), batch, first_key);
        close_copy_group();
    };
    auto row_of = [&](int sum) { return first_query + warp_row + sum_row(sum); };

    // Scores are in powers of 2, unless there is a mask: its lowest numbers would overflow.
    const float scale = MASKED ? a.scale : a.scale * LOG2_E;
    auto power = [](float score) { return quick_exp2(MASKED ? score * LOG2_E : score); };

    await_previous_kernel();
    load_panels<Query, QUERIES, DEPTH_PANELS>(a, query_panels, batch, first_query);
    load_keys(0, 0);
    float totals[VALUE_BLOCKS][8] = {}, peak[2] = {-infinity(), -infinity()}, weight[2] = {};
    for (int first_key = 0, stage = 0; first_key < keys; first_key += KEYS, stage ^= 1) {
        await_copies<0>();
        sync_block();
        if (first_key + KEYS < keys) load_keys(first_key + KEYS, stage ^ 1);
        if (first_query + warp_row >= queries) continue;

        float scores[KEY_BLOCKS][8] = {};
        UNROLL for (int d = 0; d < DEPTH_BLOCKS; d++) {
            LeftBlock query = load_left(block_of<QUERIES>(query_panels, warp_row, d));
            UNROLL for (int j = 0; j < KEY_BLOCKS; j++)
                multiply_add(scores[j], query, load_right(block_of<KEYS>(key_panels(stage), 16 * j, d)));
        }
        auto key_of = [&](int block, int sum) { return first_key + 16 * block + sum_column(sum); };
        EACH_SCORE(MASK_WIDTH) {
            auto added =
                mask(a, batch * queries + at_most(row_of(s), queries - 1), at_most(key_of(j, s), keys - MASK_WIDTH));
            UNROLL for (int k = 0; k < MASK_WIDTH; k++) scores[j][s + k] = scores[j][s + k] * scale + added[k];
        }
        if (first_key + KEYS > keys) EACH_SCORE(1) if (key_of(j, s) >= keys) scores[j][s] = -infinity();
        float new_peak[2] = {peak[0], peak[1]};
        EACH_SCORE(1) new_peak[query_of(s)] = larger(new_peak[query_of(s)], scores[j][s]);
        float shift[2], fade[2];
        UNROLL for (int q = 0; q < 2; q++) {
            UNROLL for (int lanes = 1; lanes < 4; lanes *= 2)
                new_peak[q] = larger(new_peak[q], shuffle_xor(new_peak[q], lanes));
            // Keys that are all masked so far have no weight, and no NaN.
            shift[q] = new_peak[q] == -infinity() ? 0 : new_peak[q];
            fade[q] = power(peak[q] - shift[q]);
            peak[q] = new_peak[q];
            weight[q] *= fade[q];
        }
        UNROLL for (int e = 0; e < VALUE_BLOCKS; e++) UNROLL for (int s = 0; s < 8; s++)
            totals[e][s] *= fade[query_of(s)];
        UNROLL for (int j = 0; j < KEY_BLOCKS; j++) {
            UNROLL for (int s = 0; s < 8; s++) {
                scores[j][s] = power(scores[j][s] - shift[query_of(s)]);
                weight[query_of(s)] += scores[j][s];
            }
            LeftBlock weights = sums_as_left(scores[j]);
            UNROLL for (int e = 0; e < VALUE_BLOCKS; e++)
                multiply_add(totals[e], weights, load_right_transposed(block_of<KEYS>(value_panels(stage), 16 * j, e)));
        }
    }

    float share[2];
    UNROLL for (int q = 0; q < 2; q++) {
        UNROLL for (int lanes = 1; lanes < 4; lanes *= 2) weight[q] += shuffle_xor(weight[q], lanes);
        share[q] = quick_reciprocal(weight[q]);
    }
    UNROLL for (int e = 0; e < VALUE_BLOCKS; e++) UNROLL for (int s = 0; s < 8; s += WIDTH) {
        int q = query_of(s), column = 16 * e + sum_column(s);
        if (row_of(s) >= queries || column >= Value::depths(a)) continue;
        Pack<float, WIDTH> result;
        UNROLL for (int k = 0; k < WIDTH; k++)
            result[k] = ZERO_NAN_WEIGHTS && !(weight[q] > 0) ? 0 : totals[e][s + k] * share[q];
        write(a, batch * queries + row_of(s), column, result);
    }
}
