// What kernels need of a GPU, in portable C++. driver/primitives.cuh states the contracts.

#include <math.h>

#define INLINE inline
#define UNROLL

struct half { unsigned short bits; };

// These are in threads.cpp.
int thread_index();
int block_index();
int rank_in_cluster();
char* shared_memory();
const float* in_block(const float* place, int rank);
void sync_block();
void sync_cluster();
void exchange(void* value, int bytes, int mask);
void start_copy(void* to, const void* from, bool present);
void close_copy_group();
void finish_copies(int pending);
extern "C" int launch(void (*kernel)(const void*), const void* arguments, const int* geometry);

template <class T> T shuffle_xor(T value, int mask) {
    exchange(&value, sizeof value, mask);
    return value;
}

template <int PENDING> void await_copies() { finish_copies(PENDING); }
inline void await_previous_kernel() {}
inline void leave_cluster() { sync_cluster(); }


inline unsigned multiply_high(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline float quick_exp2(float x) { return exp2(x); }
inline float quick_reciprocal(float x) { return 1 / x; }
inline float widen(half x) { return __builtin_bit_cast(_Float16, x.bits); }

inline unsigned narrow_pair(float low, float high) {
    auto bits = [](float x) { return unsigned(__builtin_bit_cast(unsigned short, _Float16(x))); };
    return bits(low) | bits(high) << 16;
}

// A lane holds all that its own sums need: two rows and four columns.
struct LeftBlock { float rows[2][16]; };
struct RightBlock { float columns[4][16]; };

inline int own_column(int i) { return thread_index() % 4 * 2 + i / 2 * 8 + i % 2; }

template <class At> void load_row(float* to, At at, int row) {
    for (int side = 0; side < 2; side++) {
        const half* from = at(row, side);
        for (int k = 0; k < 8; k++) to[8 * side + k] = widen(from[k]);
    }
}

template <class At> LeftBlock load_left(At at) {
    LeftBlock block;
    for (int i = 0; i < 2; i++) load_row(block.rows[i], at, thread_index() % 32 / 4 + 8 * i);
    return block;
}

template <class At> RightBlock load_right(At at) {
    RightBlock block;
    for (int i = 0; i < 4; i++) load_row(block.columns[i], at, own_column(i));
    return block;
}

template <class At> RightBlock load_right_transposed(At at) {
    RightBlock block;
    for (int i = 0; i < 4; i++)
        for (int k = 0, column = own_column(i); k < 16; k++) block.columns[i][k] = widen(at(k, column / 8)[column % 8]);
    return block;
}

inline LeftBlock sums_as_left(const float (&sums)[8]) {
    struct Sums { float values[8]; } own;
    for (int s = 0; s < 8; s++) own.values[s] = _Float16(sums[s]);
    LeftBlock block;
    for (int mask = 0; mask < 4; mask++) {
        Sums other = shuffle_xor(own, mask);
        for (int s = 0; s < 8; s++)
            block.rows[s / 2 % 2][(thread_index() % 4 ^ mask) * 2 + s / 4 * 8 + s % 2] = other.values[s];
    }
    return block;
}

inline void multiply_add(float (&sums)[8], const LeftBlock& left, const RightBlock& right) {
    for (int k = 0; k < 16; k++)
        for (int s = 0; s < 8; s++) sums[s] += left.rows[s / 2 % 2][k] * right.columns[s / 4 * 2 + s % 2][k];
}
