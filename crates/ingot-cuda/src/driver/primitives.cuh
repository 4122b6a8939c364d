// What kernels need of a GPU. The emulator has the same functions in portable C++.

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

struct half { unsigned short bits; };

// The mask tells the compiler that it is not negative.
INLINE int thread_index() { return threadIdx.x & 1023; }
INLINE int block_index() { return blockIdx.x; }
INLINE int rank_in_cluster() { return blockIdx.y & 7; }

INLINE char* shared_memory() {
    extern __shared__ __align__(1024) char bytes[];
    return bytes;
}

INLINE unsigned shared_address(const void* pointer) { return unsigned(__cvta_generic_to_shared(pointer)); }

INLINE void sync_block() { __syncthreads(); }

// The value of the lane whose index differs by `mask`. Every lane of the warp must call.
INLINE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

INLINE unsigned multiply_high(unsigned a, unsigned b) { return __umulhi(a, b); }

INLINE float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float quick_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float larger(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

INLINE float smaller(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

INLINE float widen(half x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

// Two floats as halves, the first in the low bits.
INLINE unsigned narrow_pair(float low, float high) {
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Starts to copy 16 bytes into shared memory, or zeros if they are not `present`.
INLINE void start_copy(void* to, const void* from, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(present ? 16 : 0));
}

INLINE void close_copy_group() { asm volatile("cp.async.commit_group;"); }

// Waits until at most so many of this thread's groups of copies are under way.
template <int PENDING> INLINE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// A kernel may start while the one before it runs. Until this returns, it may read only constants.
INLINE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#if __CUDA_ARCH__ >= 900
// Orders shared memory only. The barrier's own fence would wait for global memory too.
INLINE void sync_cluster() {
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;"
                 "barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// A block's shared memory ends with it, so none may end while another still reads it.
INLINE void leave_cluster() {
    asm volatile("fence.acquire.sync_restrict::shared::cluster.cluster;"
                 "barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// The same place in the shared memory of another block of the cluster.
INLINE const float* in_block(const float* place, int rank) {
    asm("mapa.u64 %0, %0, %1;" : "+l"(place) : "r"(rank));
    return place;
}
#else
INLINE void sync_cluster() { __trap(); }
INLINE void leave_cluster() {}
INLINE const float* in_block(const float* place, int) { return place; }
#endif

// A 16×16 block of halves, spread over a warp, for each side of a product.
struct LeftBlock { unsigned words[4]; };
struct RightBlock { unsigned words[4]; };

// In each of these, `at(row, side)` is the address of the left or right 8 halves of a row in shared memory.
template <class At> INLINE LeftBlock load_left(At at) {
    LeftBlock block;
    unsigned* w = block.words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(shared_address(at(threadIdx.x % 16, threadIdx.x / 16 % 2))));
    return block;
}

// The rows are columns of the result.
template <class At> INLINE RightBlock load_right(At at) {
    LeftBlock block = load_left(at);
    return {{block.words[0], block.words[2], block.words[1], block.words[3]}};
}

// The rows lie along the depth.
template <class At> INLINE RightBlock load_right_transposed(At at) {
    RightBlock block;
    unsigned* w = block.words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(shared_address(at(threadIdx.x % 16, threadIdx.x / 16 % 2))));
    return block;
}

// A block of sums, rounded, as the left side of another product.
INLINE LeftBlock sums_as_left(const float (&sums)[8]) {
    LeftBlock block;
    UNROLL for (int i = 0; i < 4; i++) block.words[i] = narrow_pair(sums[2 * i], sums[2 * i + 1]);
    return block;
}

// Adds a product to a 16×16 block of sums, of which `sum_row` and `sum_column` give this lane's.
INLINE void multiply_add(float (&sums)[8], const LeftBlock& left, const RightBlock& right) {
    UNROLL for (int side = 0; side < 2; side++) {
        float* s = sums + 4 * side;
        const unsigned *l = left.words, *r = right.words + 2 * side;
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3])
            : "r"(l[0]), "r"(l[1]), "r"(l[2]), "r"(l[3]), "r"(r[0]), "r"(r[1]));
    }
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Four warps multiply together, straight from shared memory and while their threads go on.
#define WARP_GROUPS

// Describes rows of 128 bytes whose chunks are swizzled as `chunk_at` does it.
INLINE unsigned long long describe_tile(const void* tile) {
    return (shared_address(tile) & 0x3ffff) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
}

INLINE void show_copies_to_group() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
INLINE void open_group_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void close_group_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> INLINE void await_group_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from using a sum while the tensor cores still write it.
INLINE void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
#endif
