// Tiles in shared memory. A row has 8 chunks of 16 bytes, in an order that keeps a column's chunks in different
// banks.

constexpr int CHUNK = 16 / sizeof(Element), TILE_DEPTH = 8 * CHUNK;

template <class T> INLINE T* chunk_at(T* tile, int row, int chunk) {
    return tile + (row * 8 + (chunk ^ (row & 7))) * (16 / int(sizeof(T)));
}

// Where the `index`th of a lane's 8 sums lies in their 16×16 block.
INLINE int sum_row(int index) { return thread_index() % 32 / 4 + (index & 2) * 4; }
INLINE int sum_column(int index) { return thread_index() % 4 * 2 + (index & 4) * 2 + (index & 1); }

// Fills tiles from some rows of a matrix, with zeros past its edges. Each thread has one chunk of a few rows.
template <class Matrix, int ROWS> struct Loader {
    static constexpr int PASS = THREADS / 8, COUNT = (ROWS + PASS - 1) / PASS;
    typename Matrix::Place rows[COUNT];
    int rows_left;

    // Neighbouring threads read neighbouring memory.
    static INLINE int chunk() { return Matrix::ROWS_ARE_NEAR ? thread_index() / PASS : thread_index() % 8; }
    static INLINE int row() { return Matrix::ROWS_ARE_NEAR ? thread_index() % PASS : thread_index() / 8; }

    INLINE Loader(const Arguments& a, int batch, int first_row) {
        rows_left = Matrix::rows(a) - first_row - row();
        UNROLL for (int i = 0; i < COUNT; i++) rows[i] = Matrix::row(a, batch, first_row + row() + i * PASS);
    }

    INLINE void load(const Arguments& a, Element* tile, int first_depth) const {
        if (ROWS < PASS && row() >= ROWS) return;
        constexpr int STEPS = Matrix::WHOLE_CHUNKS ? 1 : CHUNK;
        int depth = first_depth + chunk() * CHUNK;
        [[maybe_unused]] Pack<typename Matrix::Stored, CHUNK> gathered[COUNT] = {};
        UNROLL for (int step = 0; step < STEPS; step++) {
            if (!Matrix::WHOLE_CHUNKS && depth >= Matrix::depths(a)) break;
            auto place = Matrix::depth(a, depth + step);
            bool within_depth = depth + step < Matrix::depths(a);
            UNROLL for (int i = 0; i < COUNT; i++) {
                bool present = within_depth & (i * PASS < rows_left) & Matrix::is_inside(a, rows[i], place);
                auto* from = Matrix::start(a) + int(rows[i].offset + place.offset);
                if constexpr (Matrix::WHOLE_CHUNKS)
                    start_copy(chunk_at(tile, row() + i * PASS, chunk()), from, present);
                else if (present) gathered[i][step] = *from;
            }
        }
        if constexpr (!Matrix::WHOLE_CHUNKS)
            UNROLL for (int i = 0; i < COUNT; i++) store(chunk_at(tile, row() + i * PASS, chunk()), gathered[i]);
    }
};
