// Runs a kernel's threads as fibers, one cluster of blocks at a time.
//
// A thread runs until it must wait, shared memory starts as NaN, and a copy lands only when it is awaited. So a
// missing barrier or wait reads data that is not there yet, and does so in every run.

#include <cstring>
#include <deque>
#include <memory>
#include <ucontext.h>
#include <vector>

namespace {

constexpr size_t STACK_BYTES = 128 << 10;

struct Copy {
    void* to;
    char bytes[16];
};

struct Thread {
    ucontext_t context;
    bool done;
    char offered[32];
    std::vector<Copy> open_copies;
    std::deque<std::vector<Copy>> copy_groups;
};

struct Barrier {
    int arrived = 0, passed = 0;
};

struct alignas(16) Chunk { char bytes[16]; };

struct Launch {
    void (*kernel)(const void*);
    const void* arguments;
    int block_threads, shared_chunks;
    std::vector<Thread> threads;
    std::vector<Chunk> shared;
    std::vector<Barrier> warps, blocks;
    Barrier cluster;
    ucontext_t scheduler;
    int block, running;
    bool progressed;
};

thread_local Launch* now;

Thread& self() { return now->threads[now->running]; }

void wait_at(Barrier& barrier, int threads) {
    int passed = barrier.passed;
    now->progressed = true;
    if (++barrier.arrived == threads) barrier = {0, passed + 1};
    while (barrier.passed == passed) swapcontext(&self().context, &now->scheduler);
}

void run_thread() {
    now->kernel(now->arguments);
    self().done = now->progressed = true;
}

}  // namespace

int thread_index() { return now->running % now->block_threads; }
int block_index() { return now->block; }
int rank_in_cluster() { return now->running / now->block_threads; }
char* shared_memory() { return now->shared[rank_in_cluster() * now->shared_chunks].bytes; }
const float* in_block(const float* place, int rank) {
    return place + (rank - rank_in_cluster()) * now->shared_chunks * 4;
}
void sync_block() { wait_at(now->blocks[rank_in_cluster()], now->block_threads); }
void sync_cluster() { wait_at(now->cluster, now->threads.size()); }

void exchange(void* value, int bytes, int mask) {
    Barrier& warp = now->warps[now->running / 32];
    memcpy(self().offered, value, bytes);
    wait_at(warp, 32);
    memcpy(value, now->threads[now->running ^ mask].offered, bytes);
    wait_at(warp, 32);
}

void start_copy(void* to, const void* from, bool present) {
    Copy& copy = self().open_copies.emplace_back(Copy{to, {}});
    if (present) memcpy(copy.bytes, from, 16);
    memset(to, 0xff, 16);
}

void close_copy_group() { self().copy_groups.emplace_back().swap(self().open_copies); }

void finish_copies(int pending) {
    for (auto& groups = self().copy_groups; groups.size() > size_t(pending); groups.pop_front())
        for (Copy& copy : groups.front()) memcpy(copy.to, copy.bytes, 16);
}

// `geometry` has the blocks, the blocks of a cluster, the threads of a block and its shared bytes. Returns 1 if
// threads wait for ever, and 2 if they write past their shared memory.
extern "C" int launch(void (*kernel)(const void*), const void* arguments, const int* geometry) {
    const int blocks = geometry[0], cluster = geometry[1], threads = cluster * geometry[2];
    // Each block's shared memory is followed by as much again, which must stay untouched.
    const int used_chunks = (geometry[3] + 15) / 16;
    Launch launch{kernel, arguments, geometry[2], 2 * used_chunks + 1};
    launch.threads.resize(threads);
    launch.shared.resize(cluster * launch.shared_chunks);
    launch.warps.resize(threads / 32);
    launch.blocks.resize(cluster);
    std::unique_ptr<char[]> stacks(new char[threads * STACK_BYTES]);
    Chunk untouched;
    memset(&untouched, 0xff, sizeof untouched);
    now = &launch;
    for (launch.block = 0; launch.block < blocks; launch.block++) {
        launch.shared.assign(launch.shared.size(), untouched);
        // Without shared memory nothing waits, and threads need no stacks of their own.
        if (used_chunks == 0) {
            for (launch.running = 0; launch.running < threads; launch.running++) kernel(arguments);
            continue;
        }
        for (int i = 0; i < threads; i++) {
            Thread& thread = launch.threads[i];
            thread.done = false;
            thread.open_copies.clear();
            thread.copy_groups.clear();
            getcontext(&thread.context);
            thread.context.uc_stack.ss_sp = &stacks[i * STACK_BYTES];
            thread.context.uc_stack.ss_size = STACK_BYTES;
            thread.context.uc_link = &launch.scheduler;
            makecontext(&thread.context, run_thread, 0);
        }
        for (int left = threads; left > 0;) {
            launch.progressed = false;
            for (launch.running = 0; launch.running < threads; launch.running++) {
                if (self().done) continue;
                swapcontext(&launch.scheduler, &self().context);
                left -= self().done;
            }
            if (!launch.progressed) return 1;
        }
        for (size_t i = 0; i < launch.shared.size(); i++)
            if (int(i % launch.shared_chunks) >= used_chunks && memcmp(&launch.shared[i], &untouched, 16)) return 2;
    }
    return 0;
}
