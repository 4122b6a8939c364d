// A tile of `Left × Rightᵀ`. The blocks of a cluster each take a part of the depth, and then a part of the tile.

// A warp has 16×16 blocks of sums: every WARPS_DOWNth of the tile's, and a run of them across.
constexpr int BLOCKS_DOWN = TILE_ROWS / 16 / WARPS_DOWN, BLOCKS_ACROSS = TILE_COLUMNS / 16 / WARPS_ACROSS;
using Sums = float[BLOCKS_DOWN][BLOCKS_ACROSS][8];

INLINE int block_row(int i) { return (i * WARPS_DOWN + thread_index() / 32 % WARPS_DOWN) * 16; }
INLINE int block_column(int j) { return (thread_index() / 32 / WARPS_DOWN * BLOCKS_ACROSS + j) * 16; }

#define EACH_BLOCK UNROLL for (int i = 0; i < BLOCKS_DOWN; i++) UNROLL for (int j = 0; j < BLOCKS_ACROSS; j++)

// Each of these adds the product of two tiles to the sums. `refill` starts the next copies.
template <class Refill> INLINE void multiply(Sums& sums, float* left, float* right, Refill refill) {
    sync_block();
    refill();
    _Pragma("unroll 2") for (int chunk = 0; chunk < 8; chunk++) EACH_BLOCK UNROLL for (int s = 0; s < 8; s++) {
        auto row = load<float, 4>(chunk_at(left, block_row(i) + sum_row(s), chunk));
        auto column = load<float, 4>(chunk_at(right, block_column(j) + sum_column(s), chunk));
        UNROLL for (int k = 0; k < 4; k++) sums[i][j][s] += row[k] * column[k];
    }
}

template <class Refill> INLINE void multiply(Sums& sums, half* left, half* right, Refill refill) {
#if defined(WARP_GROUPS) && BY_WARP_GROUPS
    show_copies_to_group();
    sync_block();
    open_group_products();
    UNROLL for (int k = 0; k < TILE_DEPTH; k += 16) UNROLL for (int i = 0; i < BLOCKS_DOWN; i++)
        start_group_product(sums[i], describe_tile(left + block_row(i) / 64 * 64 * TILE_DEPTH) + k / 8,
                            describe_tile(right + block_column(0) * TILE_DEPTH) + k / 8);
    close_group_products();
    refill();
    await_group_products<LAG>();
#else
    sync_block();
    refill();
    UNROLL for (int chunk = 0; chunk < 8; chunk += 2) {
        auto block_of = [=](half* tile, int first) {
            return [=](int row, int side) { return chunk_at(tile, first + row, chunk + side); };
        };
        LeftBlock rows[BLOCKS_DOWN];
        UNROLL for (int i = 0; i < BLOCKS_DOWN; i++) rows[i] = load_left(block_of(left, block_row(i)));
        UNROLL for (int j = 0; j < BLOCKS_ACROSS; j++) {
            RightBlock columns = load_right(block_of(right, block_column(j)));
            UNROLL for (int i = 0; i < BLOCKS_DOWN; i++) multiply_add(sums[i][j], rows[i], columns);
        }
    }
#endif
}

INLINE void sync_parts() {
    if (SPLIT > 1) sync_cluster();
    else sync_block();
}

// Passes the sums through shared memory, so that threads have whole packs of a row for the tail.
INLINE void finish(const Arguments& a, const Sums& sums, int batch, int first_row, int first_column) {
    constexpr int PITCH = TILE_COLUMNS + 8, PACKS_ACROSS = TILE_COLUMNS / WIDTH, SHARE = TILE_ROWS / SPLIT;
    constexpr int PACKS = (SHARE * PACKS_ACROSS + THREADS - 1) / THREADS, AT_ONCE = PACKS < 4 ? PACKS : 4;
    auto* tile = reinterpret_cast<float*>(shared_memory());
    sync_block();
    EACH_BLOCK UNROLL for (int s = 0; s < 8; s += 2)
        store(tile + (block_row(i) + sum_row(s)) * PITCH + block_column(j) + sum_column(s),
              Pack<float, 2>{sums[i][j][s], sums[i][j][s + 1]});
    sync_parts();

    const int rows = Left::rows(a), columns = Right::rows(a);
    _Pragma("unroll 1") for (int first = 0; first < PACKS; first += AT_ONCE) {
        // The tail's reads come before any write, so that they are under way together.
        Result results[AT_ONCE];
        int to_row[AT_ONCE], to_column[AT_ONCE];
        bool inside[AT_ONCE];
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
            int pack = (first + i) * THREADS + thread_index();
            int row = rank_in_cluster() * SHARE + pack / PACKS_ACROSS % SHARE, column = pack % PACKS_ACROSS * WIDTH;
            inside[i] = pack < SHARE * PACKS_ACROSS && first_row + row < rows && first_column + column < columns;
            const float* place = tile + row * PITCH + column;
            // Another block is read only for a result that is then written, so no read is under way at the end.
            auto part = [&](int rank) {
                return load<float, WIDTH>(SPLIT > 1 ? in_block(place, inside[i] ? rank : rank_in_cluster()) : place);
            };
            auto total = part(0);
            UNROLL for (int rank = 1; rank < SPLIT; rank++) {
                auto more = part(rank);
                UNROLL for (int k = 0; k < WIDTH; k++) total[k] += more[k];
            }
            to_row[i] = batch * a.batch_rows + at_most(first_row + row, rows - 1);
            to_column[i] = batch * a.batch_columns + at_most(first_column + column, columns - WIDTH);
            results[i] = tail(a, to_row[i], to_column[i], total);
        }
        UNROLL for (int i = 0; i < AT_ONCE; i++) if (inside[i]) write(a, to_row[i], to_column[i], results[i]);
    }
    if (SPLIT > 1) leave_cluster();
}

INLINE void run(const Arguments& a) {
    int band = block_index() / a.by_tiles_across, batch = band / a.by_tiles_down;
    int first_row = (band - batch * a.tiles_down) * TILE_ROWS;
    int first_column = (block_index() - band * a.tiles_across) * TILE_COLUMNS;
    int first_step = a.steps * rank_in_cluster() / SPLIT;
    int steps = a.steps * (rank_in_cluster() + 1) / SPLIT - first_step;

    Loader<Left, TILE_ROWS> left(a, batch, first_row);
    Loader<Right, TILE_COLUMNS> right(a, batch, first_column);
    auto left_tile = [](int stage) {
        return reinterpret_cast<Element*>(shared_memory()) + stage * (TILE_ROWS + TILE_COLUMNS) * TILE_DEPTH;
    };
    auto right_tile = [=](int stage) { return left_tile(stage) + TILE_ROWS * TILE_DEPTH; };
    auto load_step = [&](int step, int stage, bool of_left, bool of_right) {
        if (step < steps && of_left) left.load(a, left_tile(stage), (first_step + step) * TILE_DEPTH);
        if (step < steps && of_right) right.load(a, right_tile(stage), (first_step + step) * TILE_DEPTH);
    };

    // The products of LAG earlier steps may still be reading their stages.
    constexpr int AHEAD = STAGES - 1 - LAG;
    UNROLL for (int step = 0; step < AHEAD; step++) load_step(step, step, false, RIGHT_IS_CONSTANT);
    await_previous_kernel();
    UNROLL for (int step = 0; step < AHEAD; step++) {
        load_step(step, step, true, !RIGHT_IS_CONSTANT);
        close_copy_group();
    }
    Sums sums = {};
    auto next = [](int stage) { return stage + 1 < STAGES ? stage + 1 : 0; };
    // A loop that might not run at all would have the compiler wait for each product.
    int step = 0, stage = 0, spent = AHEAD;
    _Pragma("unroll 1") do {
        await_copies<AHEAD - 1>();
        multiply(sums, left_tile(stage), right_tile(stage), [&] {
            load_step(step + AHEAD, spent, true, true);
            close_copy_group();
        });
        stage = next(stage), spent = next(spent);
    } while (++step < steps);
#if defined(WARP_GROUPS) && BY_WARP_GROUPS
    await_group_products<0>();
    EACH_BLOCK UNROLL for (int s = 0; s < 8; s++) pin(sums[i][j][s]);
#endif
    finish(a, sums, batch, first_row, first_column);
}

#undef EACH_BLOCK
#undef BY_WARP_GROUPS
