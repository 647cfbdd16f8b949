// Plain kernels, as a programmer would write them for each tiling. One section is built at a time.

void store_up_to_4(float4 value, __global float *to, int room)
{
    if (room >= 4) {
        vstore4(value, 0, to);
    } else {
        if (room > 0) to[0] = value.s0;
        if (room > 1) to[1] = value.s1;
        if (room > 2) to[2] = value.s2;
    }
}

#ifdef SHARED_MATMUL
#define TILE_M (ROWS_THREADS * ROWS_PER_THREAD)
#define TILE_N (COLUMNS_THREADS * 4)
#define THREADS (ROWS_THREADS * COLUMNS_THREADS)

__kernel void matmul(__global const float *restrict a, __global const float *restrict b, __global float *restrict c)
{
    __local float left[TILE_M][STEP | 1], right[STEP][TILE_N] __attribute__((aligned(16)));
    const int x = get_local_id(0), y = get_local_id(1), me = y * COLUMNS_THREADS + x;
    const int top = get_group_id(1) * TILE_M, first = get_group_id(0) * TILE_N;
    float4 sums[ROWS_PER_THREAD];
    for (int r = 0; r < ROWS_PER_THREAD; ++r) sums[r] = 0;
    for (int start = 0; start < K; start += STEP) {
        for (int at = me; at < TILE_M * STEP; at += THREADS) {
            const int i = at / STEP, k = at % STEP;
            left[i][k] = top + i < M && start + k < K ? a[(top + i) * K + start + k] : 0;
        }
        for (int at = me; at < STEP * TILE_N; at += THREADS) {
            const int k = at / TILE_N, j = at % TILE_N;
            right[k][j] = start + k < K && first + j < N ? b[(start + k) * N + first + j] : 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < STEP; ++k) {
            const float4 row = ((__local float4 *)right[k])[x];
            #pragma unroll
            for (int r = 0; r < ROWS_PER_THREAD; ++r) sums[r] += left[y * ROWS_PER_THREAD + r][k] * row;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    #pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; ++r) {
        const int i = top + y * ROWS_PER_THREAD + r, j = first + x * 4;
        if (i < M) store_up_to_4(sums[r], c + i * N + j, N - j);
    }
}
#endif

#ifdef SHARED_CONV2D
#define TILE_W (COLUMNS_THREADS * COLUMNS_PER_THREAD)
#define TILE_C (CHANNELS_THREADS * 4)
#define THREADS (ROWS_THREADS * COLUMNS_THREADS * CHANNELS_THREADS)

__kernel void conv2d(__global const float *restrict image, __global const float *restrict filters,
                     __global float *restrict out)
{
    __local float patch[ROWS_THREADS + 2][TILE_W + 2][STEP], weights[9][STEP][TILE_C] __attribute__((aligned(16)));
    const int x = get_local_id(0), y = get_local_id(1), z = get_local_id(2);
    const int me = (z * COLUMNS_THREADS + y) * CHANNELS_THREADS + x;
    const int top = get_group_id(2) * ROWS_THREADS, left = get_group_id(1) * TILE_W, first = get_group_id(0) * TILE_C;
    float4 sums[COLUMNS_PER_THREAD];
    for (int i = 0; i < COLUMNS_PER_THREAD; ++i) sums[i] = 0;
    for (int start = 0; start < INS; start += STEP) {
        for (int at = me; at < (ROWS_THREADS + 2) * (TILE_W + 2) * STEP; at += THREADS) {
            const int row = at / STEP / (TILE_W + 2), column = at / STEP % (TILE_W + 2), c = at % STEP;
            const int h = top + row - 1, w = left + column - 1;
            const bool inside = h >= 0 && h < HEIGHT && w >= 0 && w < WIDTH && start + c < INS;
            patch[row][column][c] = inside ? image[(h * WIDTH + w) * INS + start + c] : 0;
        }
        for (int at = me; at < 9 * STEP * TILE_C; at += THREADS) {
            const int tap = at / TILE_C / STEP, c = at / TILE_C % STEP, o = at % TILE_C;
            const bool inside = start + c < INS && first + o < OUTS;
            weights[tap][c][o] = inside ? filters[(tap * INS + start + c) * OUTS + first + o] : 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int c = 0; c < STEP; ++c)
            for (int ry = 0; ry < 3; ++ry)
                for (int rx = 0; rx < 3; ++rx) {
                    const float4 weight = ((__local float4 *)weights[ry * 3 + rx][c])[x];
                    #pragma unroll
                    for (int i = 0; i < COLUMNS_PER_THREAD; ++i)
                        sums[i] += patch[z + ry][y * COLUMNS_PER_THREAD + i + rx][c] * weight;
                }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    #pragma unroll
    for (int i = 0; i < COLUMNS_PER_THREAD; ++i) {
        const int h = top + z, w = left + y * COLUMNS_PER_THREAD + i, o = first + x * 4;
        if (h < HEIGHT && w < WIDTH) store_up_to_4(sums[i], out + (h * WIDTH + w) * OUTS + o, OUTS - o);
    }
}
#endif

#if defined(TEXTURE_MATMUL) || defined(TEXTURE_CONV2D)
__constant sampler_t zero_outside = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
#define READ(image, x, y) read_imagef(image, zero_outside, (int2)(x, y))

__kernel void to_texels(__global const float *restrict matrix, __write_only image2d_t texels, int rows, int columns)
{
    const int width = (columns + 3) / 4, y = get_global_id(0) / width, x = get_global_id(0) % width;
    if (y >= rows) return;
    __global const float *from = matrix + y * columns + x * 4;
    const int room = columns - x * 4;
    write_imagef(texels, (int2)(x, y),
                 room >= 4 ? vload4(0, from) : (float4)(from[0], room > 1 ? from[1] : 0, room > 2 ? from[2] : 0, 0));
}
#endif

#ifdef TEXTURE_MATMUL
__kernel void matmul(__read_only image2d_t a, __read_only image2d_t b, __global float *restrict c)
{
    const int x = get_global_id(0), top = get_global_id(1) * ROWS_PER_THREAD;
    if (top >= M || x * 4 >= N) return;
    float4 sums[ROWS_PER_THREAD];
    for (int r = 0; r < ROWS_PER_THREAD; ++r) sums[r] = 0;
    for (int k = 0; k < K; k += 4) {
        const float4 b0 = READ(b, x, k), b1 = READ(b, x, k + 1), b2 = READ(b, x, k + 2), b3 = READ(b, x, k + 3);
        #pragma unroll
        for (int r = 0; r < ROWS_PER_THREAD; ++r) {
            const float4 row = READ(a, k / 4, top + r);
            sums[r] += row.s0 * b0 + row.s1 * b1 + row.s2 * b2 + row.s3 * b3;
        }
    }
    #pragma unroll
    for (int r = 0; r < ROWS_PER_THREAD; ++r)
        if (top + r < M) store_up_to_4(sums[r], c + (top + r) * N + x * 4, N - x * 4);
}
#endif

#ifdef TEXTURE_CONV2D
__kernel void pad_to_texels(__global const float4 *restrict image, __write_only image2d_t padded)
{
    const int y = get_global_id(0) / (WIDTH + 2), x = get_global_id(0) % (WIDTH + 2);
    const int c = y / (HEIGHT + 2), h = y % (HEIGHT + 2) - 1, w = x - 1;
    if (c >= INS / 4) return;
    const bool inside = h >= 0 && h < HEIGHT && w >= 0 && w < WIDTH;
    write_imagef(padded, (int2)(x, y), inside ? image[(c * HEIGHT + h) * WIDTH + w] : (float4)0);
}

__kernel void conv2d(__read_only image2d_t padded, __read_only image2d_t filters, __global float4 *restrict out)
{
    const int left = get_global_id(0) * COLUMNS_PER_THREAD, h = get_global_id(1), o = get_global_id(2);
    if (left >= WIDTH || h >= HEIGHT || o >= OUTS / 4) return;
    float4 sums[COLUMNS_PER_THREAD];
    for (int i = 0; i < COLUMNS_PER_THREAD; ++i) sums[i] = 0;
    for (int c = 0; c < INS / 4; ++c)
        for (int ry = 0; ry < 3; ++ry)
            #pragma unroll
            for (int rx = 0; rx < 3; ++rx) {
                const int at = (c * 9 + ry * 3 + rx) * 4;
                const float4 w0 = READ(filters, at, o), w1 = READ(filters, at + 1, o);
                const float4 w2 = READ(filters, at + 2, o), w3 = READ(filters, at + 3, o);
                #pragma unroll
                for (int i = 0; i < COLUMNS_PER_THREAD; ++i) {
                    const float4 pixel = READ(padded, left + i + rx, c * (HEIGHT + 2) + h + ry);
                    sums[i] += pixel.s0 * w0 + pixel.s1 * w1 + pixel.s2 * w2 + pixel.s3 * w3;
                }
            }
    #pragma unroll
    for (int i = 0; i < COLUMNS_PER_THREAD; ++i)
        if (left + i < WIDTH) out[(o * HEIGHT + h) * WIDTH + left + i] = sums[i];
}
#endif
