// Support code for generated kernels. LANE_COUNT is the number of threads that execute one run.

#define DEVICE __device__ __forceinline__
#ifndef CHECKED
#define CHECKED(index, size) (index)  // The host emulator checks bounds here.
#endif

typedef signed char int8;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned long long uint64;

// Scalar operations, with XLA's results in the cases that C leaves undefined.

template <class T> constexpr int BITS = 8 * sizeof(T);
template <class T> constexpr bool IS_SIGNED = T(-1) < T(0);
template <int BYTES> struct UnsignedOfSize;
template <> struct UnsignedOfSize<1> { typedef uint8 Type; typedef int8 Signed; };
template <> struct UnsignedOfSize<2> { typedef uint16 Type; typedef short Signed; };
template <> struct UnsignedOfSize<4> { typedef unsigned Type; typedef int Signed; };
template <> struct UnsignedOfSize<8> { typedef uint64 Type; typedef int64 Signed; };
template <class T> using Unsigned = typename UnsignedOfSize<sizeof(T)>::Type;
template <class T> using Signed = typename UnsignedOfSize<sizeof(T)>::Signed;

template <class To, class From> DEVICE To bit_cast(From x) {
  To y;
  memcpy(&y, &x, sizeof y);
  return y;
}

template <class T> DEVICE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> DEVICE T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> DEVICE T sign_of(T x) { return x > T(0) ? T(1) : x < T(0) ? T(-1) : x; }
template <class T> DEVICE bool is_finite(T x) { return x - x == 0; }
template <class T> DEVICE T invert(T x) { return ~x; }
DEVICE bool invert(bool x) { return !x; }
template <class T> DEVICE T absolute(T x) { return x < 0 ? T(0 - Unsigned<T>(x)) : x; }
DEVICE float absolute(float x) { return fabsf(x); }
DEVICE double absolute(double x) { return fabs(x); }

template <class T> DEVICE T divide(T a, T b) {
  return b == 0 ? T(-1) : IS_SIGNED<T> && b == T(-1) ? T(0 - Unsigned<T>(a)) : T(a / b);
}
template <class T> DEVICE T remainder_of(T a, T b) { return b == 0 ? a : IS_SIGNED<T> && b == T(-1) ? T(0) : T(a % b); }
DEVICE double divide(double a, double b) { return a / b; }
DEVICE float remainder_of(float a, float b) { return fmodf(a, b); }
DEVICE double remainder_of(double a, double b) { return fmod(a, b); }
DEVICE double square_root(double x) { return sqrt(x); }

template <class T> DEVICE T shift_left(T x, T n) { return Unsigned<T>(n) < BITS<T> ? T(Unsigned<T>(x) << n) : T(0); }
template <class T> DEVICE T shift_right_logical(T x, T n) {
  return Unsigned<T>(n) < BITS<T> ? T(Unsigned<T>(x) >> n) : T(0);
}
template <class T> DEVICE T shift_right_arithmetic(T x, T n) {
  return Signed<T>(x) >> (Unsigned<T>(n) < BITS<T> ? int(n) : BITS<T> - 1);
}
template <class T> DEVICE T count_ones(T x) { return sizeof(T) == 8 ? __popcll(x) : __popc(Unsigned<T>(x)); }
template <class T> DEVICE T count_leading_zeros(T x) {
  return sizeof(T) == 8 ? __clzll(x) : __clz(Unsigned<T>(x)) - (32 - BITS<T>);
}

template <class To, class From> DEVICE To saturating_cast(From x) {
  constexpr To highest = Unsigned<To>(-1) >> IS_SIGNED<To>, lowest = ~highest;
  return x >= From(highest) ? highest : x > From(lowest) ? To(x) : x == x ? lowest : To(0);
}

#ifdef __CUDA_ARCH__
#define FLOAT_INSTRUCTION(name, instruction) \
  DEVICE float name(float x) { float y; asm(instruction " %0, %1;" : "=f"(y) : "f"(x)); return y; }
FLOAT_INSTRUCTION(approximate_reciprocal, "rcp.approx.ftz.f32")
FLOAT_INSTRUCTION(approximate_reciprocal_root, "rsqrt.approx.ftz.f32")
template <> DEVICE int saturating_cast<int, float>(float x) { return __float2int_rz(x); }
#if __CUDA_ARCH__ >= 800
DEVICE float maximum(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
DEVICE float minimum(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif
#endif

// CUDA's own division and square root branch to a slow path, which keeps the compiler from interleaving independent
// elements. These take the same Newton step without a branch.
DEVICE float divide(float a, float b) {
  const float scale = fabsf(b) > 0x1p126f ? 0.25f : 1.f;  // The reciprocal must not be subnormal.
  const float inverse = approximate_reciprocal(b * scale), estimate = a * scale * inverse;
  const float refined = fmaf(fmaf(b * scale, -estimate, a * scale), inverse, estimate);
  return fabsf(refined) > 0 ? refined : estimate;  // Zero keeps its sign, and infinity does not become NaN.
}
DEVICE float square_root(float x) {
  const float inverse = approximate_reciprocal_root(x), estimate = x * inverse;
  const float refined = fmaf(fmaf(-estimate, estimate, x), 0.5f * inverse, estimate);
  return 0.5f * fabsf(x) == x ? x : refined;  // Zero and infinity are their own roots.
}

// Indices.

DEVICE int div_index(int index, unsigned divisor) { return index / divisor; }
DEVICE int mod_index(int index, unsigned divisor) { return index % divisor; }
template <class T> DEVICE bool is_in_range(T index, int last) {
  return sizeof(T) == 8 ? uint64(index) <= uint64(last) : unsigned(index) <= unsigned(last);
}
template <class T> DEVICE int clamp_index(T index, int last) { return is_in_range(index, last) ? index : index < 0 ? 0 : last; }
DEVICE int clamp_index(int index, int last) { return minimum(maximum(index, 0), last); }

// Cooperation among the lanes of one run. Several runs share a warp, or one run has a whole block.

constexpr int RUNS_PER_BLOCK = LANE_COUNT < 32 ? 32 / LANE_COUNT : 1;

DEVICE int get_lane() { return threadIdx.x % LANE_COUNT; }
// The same, but opaque. Otherwise every index that depends on the lane is hoisted out of a loop, and then spilled.
DEVICE int reload_lane() {
  unsigned thread = threadIdx.x;
  if (LANE_COUNT > 1) asm volatile("" : "+r"(thread));
  return thread % LANE_COUNT;
}
DEVICE int get_run_in_block() { return RUNS_PER_BLOCK == 1 && LANE_COUNT >= 32 ? 0 : threadIdx.x / LANE_COUNT; }
DEVICE unsigned get_lane_mask() {
  return LANE_COUNT >= 32 ? ~0u : ((1u << LANE_COUNT % 32) - 1) << get_run_in_block() * LANE_COUNT;
}

DEVICE void sync_lanes() {
  if (LANE_COUNT > 32) __syncthreads();
  else __syncwarp(get_lane_mask());
}

DEVICE bool any_lane(bool flag) { return LANE_COUNT > 32 ? __syncthreads_or(flag) : __any_sync(get_lane_mask(), flag); }

// Returns the value of another thread of this run in this warp.
template <class T> DEVICE T shuffle(T value, int source_thread) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof value);
#pragma unroll
  for (unsigned& word : words) word = __shfl_sync(get_lane_mask(), word, source_thread % 32);
  memcpy(&value, words, sizeof value);
  return value;
}

// Reduces over each team of TEAM_SIZE consecutive lanes, in a fixed order. All lanes of a team get the same bits.
template <int TEAM_SIZE, class T, class Combine> DEVICE T reduce_lanes(T value, Combine combine, char* workspace) {
  constexpr int WIDTH = TEAM_SIZE < 32 ? TEAM_SIZE : 32;
  const int position = get_lane() % WIDTH;
#pragma unroll
  for (int distance = 1; distance < WIDTH; distance *= 2) {
    const bool has_partner = position + distance < WIDTH;
    const T combined = combine(value, shuffle(value, threadIdx.x + (has_partner ? distance : 0)));
    if (has_partner) value = combined;
  }
  if (TEAM_SIZE <= 32) return shuffle(value, threadIdx.x - position);
  T* partials = (T*)workspace;
  if (position == 0) partials[threadIdx.x / 32] = value;
  __syncthreads();
  value = partials[0];
#pragma unroll
  for (int warp = 1; warp < TEAM_SIZE / 32; ++warp) value = combine(value, partials[warp]);
  __syncthreads();
  return value;
}

// Calls update() in each pending lane. Lanes with equal cells take turns in lane order, so that a floating-point sum
// does not depend on timing. The TICKET_COUNT tickets are zero before and after.
template <int TICKET_COUNT, class Update> DEVICE void update_in_order(bool is_pending, int cell, int* tickets, Update update) {
  int* const ticket = tickets + mod_index(cell, TICKET_COUNT);
  const int priority = LANE_COUNT - get_lane();
  do {
    if (is_pending) atomicMax(ticket, priority);
    sync_lanes();
    if (is_pending && atomicCAS(ticket, priority, 0) == priority) {
      update();
      is_pending = false;
    }
    if (LANE_COUNT <= 32) sync_lanes();  // A warp's vote, unlike a block's, does not order memory.
  } while (any_lane(is_pending));
}
