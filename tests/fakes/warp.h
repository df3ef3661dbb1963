// Enough of CUDA for g++ to build and run a kernel. Warps run one after another. A warp's 32 lanes
// are fibers that take turns, each running until its next shuffle or __syncwarp.
#define _XOPEN_SOURCE 700  // macOS has ucontext.h only with this
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <utility>

#define __global__
#define __device__
#define __launch_bounds__(...)

static struct { unsigned x; } threadIdx, blockIdx, blockDim;

static struct Lane { jmp_buf resume; bool done; int shuffles; char stack[1 << 17]; } lanes[32];
static jmp_buf scheduler;
static unsigned long long posted[2][32];
static void (*body)();

inline void __syncwarp() { if (!_setjmp(lanes[threadIdx.x % 32].resume)) _longjmp(scheduler, 1); }

// Every lane's value, once all have posted theirs.
template <class T> const unsigned long long* gather_values(unsigned mask, T value) {
    if (mask != 0xffffffff) abort();
    const int lane = threadIdx.x % 32, side = lanes[lane].shuffles++ % 2;
    memcpy(&posted[side][lane], &value, sizeof value);
    __syncwarp();
    return posted[side];
}

template <class T> T __shfl_sync(unsigned mask, T value, int from) {
    memcpy(&value, gather_values(mask, value) + from % 32, sizeof value);
    return value;
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip) {
    return __shfl_sync(mask, value, threadIdx.x % 32 ^ flip);
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
    const unsigned long long* votes = gather_values(mask, 0ull + vote);
    unsigned ballot = 0;
    for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
    return ballot;
}

#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __expf expf
#define __logf logf
inline float __fdividef(float a, float b) { return a / b; }
using std::max, std::min;

// A warp's instruction moves each 32-byte sector that any of its lanes touches, once. Lanes run here one after
// another, so lane l's access belongs to the instruction of an earlier lane's if they are equally far from their rows'
// starts: at the same address less l floats. Any other access is counted as an instruction of its own.
struct Traffic {
    long long sectors;
    std::map<std::pair<uintptr_t, uintptr_t>, int> max_accesses;  // by (instruction, sector): the most accesses by one lane
    std::map<uintptr_t, int> accesses[32];

    void count_access(const float* at) {
        const int lane = threadIdx.x % 32, repeats = ++accesses[lane][(uintptr_t)at];
        int& known = max_accesses[{(uintptr_t)(at - lane), (uintptr_t)at / 32}];
        if (repeats > known) known = repeats, ++sectors;
    }
    void reset_accesses() {
        max_accesses.clear();
        for (auto& lane : accesses) lane.clear();
    }
};
static Traffic reads, adds;
static bool is_counting;

// Starts or stops counting, and gives the sectors read and added to since the last call.
extern "C" void count_sectors(bool on, long long* counted) {
    counted[0] = std::exchange(reads.sectors, 0), counted[1] = std::exchange(adds.sectors, 0), is_counting = on;
}

inline float __ldcg(const float* source) {
    if (is_counting) reads.count_access(source);
    return *source;
}

inline void atomicAdd(float* target, float value) {
    if (is_counting) adds.count_access(target);
    *target += value;
}

static void run_lane() {
    body();
    lanes[threadIdx.x % 32].done = true;
    _longjmp(scheduler, 1);
}

// Lets one lane run until it waits or ends.
__attribute__((noinline)) static void resume_lane(Lane& lane, bool is_first) {
    static ucontext_t start;
    if (_setjmp(scheduler)) return;
    if (!is_first) _longjmp(lane.resume, 1);
    lane.done = false, lane.shuffles = 0;
    getcontext(&start);
    start.uc_stack.ss_sp = lane.stack, start.uc_stack.ss_size = sizeof lane.stack;
    makecontext(&start, run_lane, 0);
    setcontext(&start);
}

template <class... A, size_t... I> void call_kernel(void (*kernel)(A...), void** arguments, std::index_sequence<I...>) {
    kernel(*(A*)arguments[I]...);
}
template <class... A> void call_kernel(void (*kernel)(A...), void** arguments) {
    call_kernel(kernel, arguments, std::index_sequence_for<A...>());
}

static void run_grid(unsigned blocks, unsigned threads) {
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
        for (unsigned warp = 0; warp < threads; warp += 32)
            for (int turn = 0, running = 1; running; ++turn) {
                running = 0;
                for (unsigned lane = 0; lane < 32 && warp + lane < threads; ++lane) {
                    threadIdx.x = warp + lane;
                    if (turn == 0 || !lanes[lane].done) resume_lane(lanes[lane], turn == 0);
                    running += !lanes[lane].done;
                }
                if (is_counting) reads.reset_accesses(), adds.reset_accesses();
            }
}

#define LAUNCHER(kernel)                                                                \
    extern "C" void launch_##kernel(unsigned blocks, unsigned threads, void** given) {  \
        static void** arguments;                                                        \
        arguments = given, body = [] { call_kernel(kernel, arguments); };               \
        run_grid(blocks, threads);                                                      \
    }
