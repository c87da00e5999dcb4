// The parts of CUDA that generated kernels use, for the host.
//
// Each thread of a block is a fiber that runs until it reaches a barrier. Fibers take turns in ascending order in even
// blocks and in descending order in odd ones, so a missing barrier changes a result. Shared memory starts poisoned.

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes)
#define __shared__ thread_local

// Declaring these takes the compiler less time than reading <cmath>.
#define UNARY(name) extern "C" float name##f(float) noexcept; extern "C" double name(double) noexcept;
#define BINARY(name) extern "C" float name##f(float, float) noexcept; extern "C" double name(double, double) noexcept;
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(cbrt) UNARY(ceil) UNARY(cos) UNARY(cosh)
UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(fabs) UNARY(floor) UNARY(lgamma) UNARY(log) UNARY(log1p)
UNARY(log2) UNARY(rint) UNARY(round) UNARY(sin) UNARY(sinh) UNARY(sqrt) UNARY(tan) UNARY(tanh)
BINARY(atan2) BINARY(fmod) BINARY(nextafter) BINARY(pow)
extern "C" float fmaf(float, float, float) noexcept;
extern "C" double fma(double, double, double) noexcept;

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
// The hardware's estimates can be off in the last bit.
inline float perturb(float x) { return x - x == 0 ? x * (1 + 0x1p-23f) : x; }
inline float approximate_reciprocal(float x) { return perturb(1 / x); }
inline float approximate_reciprocal_root(float x) { return perturb(rsqrt(x)); }
inline double erfinv(double y) {
  if (!(fabs(y) < 1)) return fabs(y) == 1 ? y / 0. : __builtin_nan("");
  const double tail = 1 - fabs(y);
  double x = sqrt(-log1p(-y * y) * 0.8);
  for (int step = 0; step < 12; ++step)  // Newton's method, on ln erfc in the tail.
    x += (tail < 0.5 ? log(erfc(x) / tail) * erfc(x) : fabs(y) - erf(x)) / (1.1283791670955126 * exp(-x * x));
  return y < 0 ? -x : x;
}
inline float erfinvf(float y) { return erfinv(y); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }

template <class T> T exchange_value(T* cell, T value) { T old = *cell; *cell = value; return old; }
template <class T> T atomicAdd(T* cell, T x) { return exchange_value(cell, T(unsigned(*cell) + x)); }
template <class T> T atomicSub(T* cell, T x) { return exchange_value(cell, T(unsigned(*cell) - x)); }
template <class T> T atomicMin(T* cell, T x) { return exchange_value(cell, x < *cell ? x : *cell); }
template <class T> T atomicMax(T* cell, T x) { return exchange_value(cell, x > *cell ? x : *cell); }
template <class T> T atomicCAS(T* cell, T expected, T x) { return exchange_value(cell, *cell == expected ? x : *cell); }

enum Status { SUCCESS, OUT_OF_BOUNDS, DEADLOCK };
constexpr int MAX_BLOCK_SIZE = 1024, STACK_BYTES = 1 << 19;

struct Barrier { int arrived_count, generation; };
struct Fiber { jmp_buf context; bool is_started, is_finished; };
struct Block {
  Fiber fibers[MAX_BLOCK_SIZE];
  Barrier barriers[MAX_BLOCK_SIZE + 1];  // One for each first thread of a group in a warp, and one for the block.
  unsigned words[MAX_BLOCK_SIZE];
  jmp_buf scheduler;
  int size, status;
  bool has_progress;
  void (*run_thread)(void**);
  void** parameters;
};
static thread_local Block* block;
static thread_local struct { unsigned x; } threadIdx, blockIdx;
extern "C" { alignas(16) thread_local char all_shared[1 << 18]; }

static void yield_to_scheduler() {
  if (!_setjmp(block->fibers[threadIdx.x].context)) _longjmp(block->scheduler, 1);
}

static int check_index(int index, int size) {
  if (index >= 0 && index < size) return index;
  block->status = OUT_OF_BOUNDS;
  return 0;
}
#define CHECKED(index, size) check_index(index, size)

static void wait_at(Barrier& barrier, int thread_count) {
  const int generation = barrier.generation;
  if (++barrier.arrived_count == thread_count) barrier = {0, generation + 1};
  block->has_progress = true;
  // The last thread to arrive also waits for the next pass, so that the threads continue in order.
  do yield_to_scheduler(); while (barrier.generation == generation);
}
static void __syncthreads() { wait_at(block->barriers[MAX_BLOCK_SIZE], block->size); }
static void __syncwarp(unsigned mask) {
  if (!(mask >> threadIdx.x % 32 & 1)) block->status = DEADLOCK;
  wait_at(block->barriers[threadIdx.x / 32 * 32 + __builtin_ctz(mask)], __builtin_popcount(mask));
}
static unsigned __shfl_sync(unsigned mask, unsigned word, int source) {
  if (!(mask >> source & 1)) block->status = OUT_OF_BOUNDS;
  block->words[threadIdx.x] = word;
  __syncwarp(mask);
  word = block->words[threadIdx.x / 32 * 32 + source];
  __syncwarp(mask);
  return word;
}
static bool __any_sync(unsigned mask, bool flag) {
  block->words[threadIdx.x] = flag;
  __syncwarp(mask);
  for (int lane = 0; lane < 32; ++lane) flag |= mask >> lane & 1 && block->words[threadIdx.x / 32 * 32 + lane];
  __syncwarp(mask);
  return flag;
}
static bool __syncthreads_or(bool flag) {
  block->words[threadIdx.x] = flag;
  __syncthreads();
  for (int thread = 0; thread < block->size; ++thread) flag |= block->words[thread];
  __syncthreads();
  return flag;
}

static void start_fiber() {
  block->run_thread(block->parameters);
  block->fibers[threadIdx.x].is_finished = block->has_progress = true;
  _longjmp(block->scheduler, 1);
}

static void resume_fiber(char* stack) {
  Fiber& fiber = block->fibers[threadIdx.x];
  if (_setjmp(block->scheduler)) return;
  if (fiber.is_started) _longjmp(fiber.context, 1);
  fiber.is_started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, start_fiber, 0);
  setcontext(&context);
}

static void run_block(char* stacks) {
  for (int thread = 0; thread < block->size; ++thread)
    block->fibers[thread].is_started = block->fibers[thread].is_finished = false;
  for (bool is_running = true; is_running && !block->status;) {
    is_running = block->has_progress = false;
    for (int turn = 0; turn < block->size; ++turn) {
      threadIdx.x = blockIdx.x % 2 ? block->size - 1 - turn : turn;
      if (block->fibers[threadIdx.x].is_finished) continue;
      is_running = true;
      resume_fiber(stacks + (size_t)threadIdx.x * STACK_BYTES);
    }
    if (is_running && !block->has_progress) block->status = DEADLOCK;
  }
}

static int run_grid(int block_count, int block_size, int shared_bytes, void** parameters, void (*run_thread)(void**)) {
#ifdef __SSE__
  const unsigned control = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(control | 0x8040);  // Flush subnormal numbers to zero, as kernels do.
#endif
  block = (Block*)calloc(1, sizeof(Block));
  block->size = block_size, block->run_thread = run_thread, block->parameters = parameters;
  char* const stacks = (char*)malloc((size_t)block_size * STACK_BYTES);
  for (blockIdx.x = 0; blockIdx.x < block_count && !block->status; ++blockIdx.x) {
    memset(all_shared, 0xA5, shared_bytes + 1);
    run_block(stacks);
    if (all_shared[shared_bytes] != char(0xA5)) block->status = OUT_OF_BOUNDS;
  }
  const int status = block->status;
  free(stacks);
  free(block);
#ifdef __SSE__
  __builtin_ia32_ldmxcsr(control);
#endif
  return status;
}

// Braces make the arguments evaluate from left to right.
template <class... Parameters> static void call_kernel(void (*kernel)(Parameters...), void** parameters) {
  struct Call { Call(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); } };
  Call{kernel, *(Parameters*)*parameters++...};
}

#define DEFINE_LAUNCH(kernel)                                                                        \
  extern "C" int launch(int block_count, int block_size, int shared_bytes, void** parameters) {      \
    return run_grid(block_count, block_size, shared_bytes, parameters, [](void** p) { call_kernel(kernel, p); }); \
  }
