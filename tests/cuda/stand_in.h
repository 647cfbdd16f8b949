// As much of CUDA as tekit's sources use, for g++: the values are a GPU's, and the times are not.
//
// Blocks run one after another. Each thread is a coroutine, which runs until it has to wait for its warp or its block.
// What a GPU would answer with a hang or with rubbish ends the launch in an error, and fresh memory is full of NaNs.
#pragma once
#include <cstdio>
#include <initializer_list>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __host__
#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define asm(...)

// Types and arithmetic

#define VECTORS(name, T) \
    struct __align__(2 * sizeof(T)) name##2 { T x, y; }; \
    struct __align__(sizeof(T) < 8 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };
VECTORS(char, signed char) VECTORS(short, short) VECTORS(int, int) VECTORS(longlong, long long)
VECTORS(uchar, unsigned char) VECTORS(ushort, unsigned short) VECTORS(uint, unsigned)
VECTORS(ulonglong, unsigned long long) VECTORS(float, float) VECTORS(double, double)

#ifdef __aarch64__
struct half { __fp16 value; };
#else
struct half { _Float16 value; };
#endif
struct __align__(4) half2 { half x, y; };

template <typename To, typename From> To same_bits(From from) { To to; memcpy(&to, &from, sizeof to); return to; }
inline float __half2float(half a) { return a.value; }
inline half __float2half(float a) { return {(decltype(half::value))a}; }
inline half __double2half(double a) { return {(decltype(half::value))a}; }
inline unsigned short __half_as_ushort(half a) { return same_bits<unsigned short>(a); }
inline float __int_as_float(int a) { return same_bits<float>(a); }
inline int __float_as_int(float a) { return same_bits<int>(a); }
inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }

#define ROUNDED(name, op) \
    inline float __f##name##_rn(float a, float b) { return a op b; } \
    inline double __d##name##_rn(double a, double b) { return a op b; }
ROUNDED(add, +) ROUNDED(sub, -) ROUNDED(mul, *)

#define INTEGER(T) \
    inline T min(T a, T b) { return a < b ? a : b; } \
    inline T max(T a, T b) { return a > b ? a : b; }
INTEGER(int) INTEGER(unsigned) INTEGER(long long) INTEGER(unsigned long long)

// Errors

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation, cudaErrorLaunchFailure };
inline cudaError_t last_error;
inline const char *trouble;  // what a kernel did wrong, which the host learns when it waits
inline int live_objects;     // memory and handles that have yet to be freed

inline cudaError_t refuse(cudaError_t error) { return last_error = error; }
inline void require(bool holds, const char *otherwise) { if (!holds && !trouble) trouble = otherwise; }
inline cudaError_t cudaGetLastError() { const cudaError_t error = last_error; last_error = cudaSuccess; return error; }
inline const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorLaunchFailure ? trouble : error == cudaErrorInvalidValue ? "invalid argument" : "out of memory";
}

typedef struct Stream *cudaStream_t;
inline cudaError_t cudaDeviceSynchronize() { return trouble ? refuse(cudaErrorLaunchFailure) : cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaDeviceSynchronize(); }

// Memory. Each allocation has its size before it, and bytes after it that must stay as they are.

constexpr size_t MARGIN = 256, MEMORY = 1 << 28;
enum cudaMemcpyKind { cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };

template <typename T> cudaError_t cudaMalloc(T **pointer, size_t bytes)
{
    void *start;
    if (bytes > MEMORY || posix_memalign(&start, MARGIN, bytes + 2 * MARGIN)) return refuse(cudaErrorMemoryAllocation);
    memset(start, 0xff, bytes + 2 * MARGIN);
    *(size_t *)start = bytes;
    *pointer = (T *)((char *)start + MARGIN);
    ++live_objects;
    return cudaSuccess;
}

inline cudaError_t cudaFree(void *pointer)
{
    if (!pointer) return cudaSuccess;
    unsigned char *start = (unsigned char *)pointer - MARGIN, *end = (unsigned char *)pointer + *(size_t *)start;
    for (size_t at = 0; at < MARGIN; ++at) require(end[at] == 0xff, "a store past the end of an allocation");
    free(start);
    --live_objects;
    return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t) { memset(to, value, bytes); return cudaSuccess; }
inline cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t)
{
    memcpy(to, from, bytes);
    return cudaSuccess;
}

// Textures and surfaces

enum { cudaChannelFormatKindFloat = 1, cudaArraySurfaceLoadStore, cudaResourceTypeArray };
enum { cudaAddressModeClamp = 1, cudaFilterModePoint, cudaReadModeElementType };
struct cudaChannelFormatDesc { int bits; };
typedef struct Image { size_t width, height, texel_bytes; unsigned char *bytes; } *cudaArray_t;
typedef Image *cudaTextureObject_t, *cudaSurfaceObject_t;
struct cudaResourceDesc { int resType; struct { struct { cudaArray_t array; } array; } res; };
struct cudaTextureDesc { int addressMode[3], filterMode, readMode; };

inline cudaChannelFormatDesc cudaCreateChannelDesc(int x, int, int, int, int) { return {x}; }
inline cudaError_t cudaMallocArray(cudaArray_t *array, const cudaChannelFormatDesc *texel, size_t width, size_t height, unsigned)
{
    if (width < 1 || height < 1 || width > 131072 || height > 65536) return refuse(cudaErrorInvalidValue);
    *array = new Image{width, height, (size_t)texel->bits / 2, nullptr};
    return cudaMalloc(&(*array)->bytes, width * height * (*array)->texel_bytes);
}
inline cudaError_t cudaFreeArray(cudaArray_t array) { if (array) cudaFree(array->bytes); delete array; return cudaSuccess; }
inline cudaError_t cudaCreateSurfaceObject(Image **handle, const cudaResourceDesc *resource)
{
    *handle = resource->res.array.array;
    ++live_objects;
    return cudaSuccess;
}
inline cudaError_t cudaCreateTextureObject(Image **handle, const cudaResourceDesc *resource, const cudaTextureDesc *, const void *)
{
    return cudaCreateSurfaceObject(handle, resource);
}
inline cudaError_t cudaDestroySurfaceObject(Image *) { --live_objects; return cudaSuccess; }
inline cudaError_t cudaDestroyTextureObject(Image *) { --live_objects; return cudaSuccess; }
inline cudaError_t cudaMemcpy2DToArrayAsync(cudaArray_t to, size_t, size_t, const void *from, size_t pitch, size_t row_bytes,
                                            size_t rows, cudaMemcpyKind, cudaStream_t)
{
    if (pitch != row_bytes || row_bytes != to->width * to->texel_bytes || rows != to->height) return refuse(cudaErrorInvalidValue);
    memcpy(to->bytes, from, rows * row_bytes);
    return cudaSuccess;
}

template <typename Texel> Texel tex2D(cudaTextureObject_t image, float x, float y)
{
    const size_t column = fmax(0, fmin(x, image->width - 1)), row = fmax(0, fmin(y, image->height - 1));
    const unsigned char *texel = image->bytes + (row * image->width + column) * image->texel_bytes;
    if (image->texel_bytes == sizeof(Texel)) return *(const Texel *)texel;
    const half *lanes = (const half *)texel;
    return {lanes[0].value, lanes[1].value, lanes[2].value, lanes[3].value};
}

template <typename Texel> void surf2Dwrite(Texel texel, cudaSurfaceObject_t image, int byte, int row)
{
    const size_t pitch = image->width * image->texel_bytes;
    const bool fits = sizeof texel == image->texel_bytes && byte % sizeof texel == 0 && (size_t)byte < pitch && (size_t)row < image->height;
    require(fits, "a surface written outside its texels");
    if (fits) memcpy(image->bytes + row * pitch + byte, &texel, sizeof texel);
}

// Threads

constexpr int WARP = 32, MOST_THREADS = 1024, STACK = 1 << 18;
struct dim3 { unsigned x, y, z; dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {} };
enum State { READY, AT_WARP, AT_BLOCK, DONE };
struct Thread { ucontext_t context; State state; int line; const void *offered; char *stack; };

inline dim3 threadIdx, blockIdx;
inline Thread threads[MOST_THREADS];
inline int me, thread_count;
inline ucontext_t scheduler;
inline unsigned char *dynamic_shared;

inline void wait_for(State group, int line)
{
    threads[me].state = group;
    threads[me].line = line;
    swapcontext(&threads[me].context, &scheduler);
}

// If any of these threads waits for the `group`, all must, and in one place. They may then go on.
inline bool release(int first, int count, State group)
{
    int waiting = 0;
    for (int at = first; at < first + count && at < thread_count; ++at)
        waiting += threads[at].state == group && threads[at].line == threads[first].line;
    bool any = false;
    for (int at = first; at < first + count && at < thread_count; ++at)
        if (threads[at].state == group) any = true, threads[at].state = READY;
    require(!any || waiting == count, group == AT_WARP ? "a warp's instruction that some threads miss" : "a barrier that some threads miss");
    return any && !trouble;
}

// A warp runs as far as it can before the next starts, so that a missing barrier shows.
inline void run_block(dim3 block, void (*body)())
{
    for (int at = 0; at < thread_count; ++at) {
        Thread &thread = threads[at];
        if (!thread.stack) thread.stack = (char *)malloc(STACK);
        getcontext(&thread.context);
        thread.context.uc_stack = {thread.stack, 0, STACK};
        makecontext(&thread.context, body, 0);
        thread.state = READY;
    }
    do {
        for (int first = 0; first < thread_count; first += WARP) {
            do {
                for (me = first; me < first + WARP && me < thread_count; ++me) {
                    threadIdx = dim3(me % block.x, me / block.x % block.y, me / block.x / block.y);
                    if (threads[me].state == READY) swapcontext(&scheduler, &threads[me].context);
                }
            } while (release(first, WARP, AT_WARP));
        }
    } while (release(0, thread_count, AT_BLOCK));
}

// Like an A100's, a block has 48 KiB of shared memory unless its kernel asks for more, and 163 KiB at most.
enum { cudaFuncAttributeMaxDynamicSharedMemorySize };
inline const void *asking_kernel;
inline size_t asked_bytes;

template <typename Kernel> cudaError_t cudaFuncSetAttribute(Kernel *kernel, int, int bytes)
{
    if (bytes > 163 * 1024) return refuse(cudaErrorInvalidValue);
    asking_kernel = (const void *)kernel, asked_bytes = bytes;
    return cudaSuccess;
}

inline void run_grid(const void *kernel, dim3 grid, dim3 block, size_t shared_bytes, void (*body)())
{
    const size_t count = (size_t)block.x * block.y * block.z;
    const bool fits = count >= 1 && count <= MOST_THREADS && block.z <= 64 && grid.x && grid.y && grid.z && grid.y < 65536 && grid.z < 65536;
    if (!fits || shared_bytes > (kernel == asking_kernel ? asked_bytes : 48 * 1024)) return (void)refuse(cudaErrorInvalidValue);
    thread_count = count;
    for (size_t at = 0; at < (size_t)grid.x * grid.y * grid.z && !trouble; ++at) {
        blockIdx = dim3(at % grid.x, at / grid.x % grid.y, at / grid.x / grid.y);
        cudaMalloc(&dynamic_shared, shared_bytes);
        run_block(block, body);
        cudaFree(dynamic_shared);
    }
}

// `kernel<<<grid, block, shared_bytes, stream>>>(operands)` is rewritten to this, with the call in a lambda.
template <typename Kernel, typename Call> void launch(Kernel *kernel, dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t, Call call)
{
    static Call *current;
    current = &call;
    run_grid((const void *)kernel, grid, block, shared_bytes, [] { (*current)(); wait_for(DONE, 0); });
}

// Each thread of the group offers a value, and `look` may read them all with `offer_of`.
template <typename T> const T &offer_of(int thread) { return *(const T *)threads[thread].offered; }
template <typename T, typename Look> auto exchange(State group, int line, const T &value, Look look)
{
    threads[me].offered = &value;
    wait_for(group, line);
    const auto seen = look();
    wait_for(group, line);
    return seen;
}

inline int lane() { return me % WARP; }
inline bool any_of(State group, int line, int first, int count, int test)
{
    return exchange(group, line, test, [&] {
        int any = 0;
        for (int at = first; at < first + count; ++at) any |= offer_of<int>(at);
        return any != 0;
    });
}
template <typename T> T shuffled(int line, unsigned mask, T value, int source)
{
    require(mask == 0xffffffff, "a shuffle of part of a warp");
    return exchange(AT_WARP, line, value, [&] { return source < 0 || source >= WARP ? value : offer_of<T>(me - lane() + source); });
}

#define __syncthreads() ::wait_for(AT_BLOCK, __LINE__)
#define __syncthreads_or(test) ::any_of(AT_BLOCK, __LINE__, 0, ::thread_count, test)
#define __any_sync(mask, test) ::any_of(AT_WARP, __LINE__, ::me - ::lane(), ::WARP, test)
#define __shfl_sync(mask, value, source) ::shuffled(__LINE__, mask, value, (source) & 31)
#define __shfl_up_sync(mask, value, distance) ::shuffled(__LINE__, mask, value, ::lane() - (distance))
#define __shfl_down_sync(mask, value, distance) ::shuffled(__LINE__, mask, value, ::lane() + (distance))
#define __shfl_xor_sync(mask, value, bits) ::shuffled(__LINE__, mask, value, ::lane() ^ (bits))

// Atomics. Only one thread runs at a time.

template <typename T> T replaced(T *at, T value) { const T old = *at; *at = value; return old; }
inline float atomicAdd(float *at, float b) { return replaced(at, *at + b); }
#define ATOMICS(T) \
    inline T atomicAdd(T *at, T b) { return replaced(at, (T)((unsigned)*at + (unsigned)b)); } \
    inline T atomicMax(T *at, T b) { return replaced(at, max(*at, b)); } \
    inline T atomicMin(T *at, T b) { return replaced(at, min(*at, b)); } \
    inline T atomicCAS(T *at, T guess, T b) { return replaced(at, *at == guess ? b : *at); }
ATOMICS(int) ATOMICS(unsigned)

// Tensor cores. Element e of a fragment, counted along its rows, belongs to lane e % 32.

namespace nvcuda::wmma {

struct matrix_a; struct matrix_b; struct accumulator; struct row_major; struct col_major;
enum layout_t { mem_row_major, mem_col_major };

template <typename Use, int m, int n, int k, typename T, typename Layout = void> struct fragment {
    static constexpr int rows = __is_same(Use, matrix_b) ? k : m, columns = __is_same(Use, matrix_a) ? k : n;
    static constexpr int count = rows * columns / WARP;
    typedef T Element;
    T x[count];

    fragment() { memset(x, 0xff, sizeof x); }
    int row(int own) const { return (own * WARP + lane()) / columns; }
    int column(int own) const { return (own * WARP + lane()) % columns; }
    size_t offset(int own, size_t stride, layout_t layout) const
    {
        return layout == mem_row_major ? row(own) * stride + column(own) : column(own) * stride + row(own);
    }
};

inline float widened(float a) { return a; }
inline float widened(half a) { return a.value; }
inline void assign(float &to, float a) { to = a; }
inline void assign(half &to, float a) { to = __float2half(a); }

template <typename T> void check_matrix(const T *start, unsigned stride)
{
    require((size_t)start % 32 == 0 && stride * sizeof(T) % 16 == 0, "a misaligned matrix");
    require(exchange(AT_WARP, 0, start, [] { return offer_of<const T *>(me - lane()); }) == start, "a warp with several matrices");
}

template <typename Fragment> void fill_fragment(Fragment &to, const typename Fragment::Element &value)
{
    for (auto &each : to.x) each = value;
}

template <typename Fragment> void load(Fragment &to, const typename Fragment::Element *from, unsigned stride, layout_t layout)
{
    check_matrix(from, stride);
    for (int own = 0; own < to.count; ++own) to.x[own] = from[to.offset(own, stride, layout)];
}

template <typename Use, int m, int n, int k, typename Layout>
void load_matrix_sync(fragment<Use, m, n, k, half, Layout> &to, const half *from, unsigned stride)
{
    static_assert(!__is_same(Use, accumulator));
    load(to, from, stride, __is_same(Layout, row_major) ? mem_row_major : mem_col_major);
}

template <int m, int n, int k, typename T>
void load_matrix_sync(fragment<accumulator, m, n, k, T> &to, const T *from, unsigned stride, layout_t layout)
{
    load(to, from, stride, layout);
}

template <int m, int n, int k, typename T>
void store_matrix_sync(T *to, const fragment<accumulator, m, n, k, T> &from, unsigned stride, layout_t layout)
{
    check_matrix(to, stride);
    for (int own = 0; own < from.count; ++own) to[from.offset(own, stride, layout)] = from.x[own];
}

// The whole matrix, from the parts that the warp's threads hold.
template <typename Fragment> auto gathered(const Fragment &part)
{
    return exchange(AT_WARP, 0, part, [] {
        struct { float at[Fragment::rows * Fragment::columns]; } whole;
        for (int e = 0; e < Fragment::count * WARP; ++e) whole.at[e] = widened(offer_of<Fragment>(me - lane() + e % WARP).x[e / WARP]);
        return whole;
    });
}

template <int m, int n, int k, typename D, typename C, typename LayoutA, typename LayoutB>
void mma_sync(fragment<accumulator, m, n, k, D> &d, const fragment<matrix_a, m, n, k, half, LayoutA> &a,
              const fragment<matrix_b, m, n, k, half, LayoutB> &b, const fragment<accumulator, m, n, k, C> &c)
{
    const auto left = gathered(a);
    const auto right = gathered(b);
    for (int own = 0; own < d.count; ++own) {
        float total = widened(c.x[own]);
        for (int step = 0; step < k; ++step) total += left.at[d.row(own) * k + step] * right.at[step * n + d.column(own)];
        assign(d.x[own], total);
    }
}

}  // namespace nvcuda::wmma

// For the tests, after each call: what it did wrong or left behind, if anything.
extern "C" const char *stand_in_complaint()
{
    const char *complaint = trouble ? trouble : live_objects ? "memory or handles that were not freed" : nullptr;
    trouble = nullptr, live_objects = 0;
    return complaint;
}
