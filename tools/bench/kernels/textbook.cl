// The OpenCL twins of the .kir files of the same names. SIZE is the workgroup's size along x.

// As in kiln, only `fma` fuses, so that both count the same steps in `mandelbrot`.
#pragma OPENCL FP_CONTRACT OFF

#define IN(type) global const type* restrict
#define OUT(type) global type* restrict

kernel void sparse_rows(IN(uint) start, IN(uint) column, IN(float) value, IN(float) x, uint bounds,
                        OUT(float) out) {
  const uint row = get_global_id(0);
  if (row >= bounds - 1) return;
  float sum = 0;
  for (uint j = start[row], end = start[row + 1]; j < end; ++j) sum = fma(value[j], x[column[j]], sum);
  out[row] = sum;
}

kernel void strided_add(IN(float) a, IN(float) b, uint n, uint size1, uint size2, uint size3, uint a0, uint a1,
                        uint a2, uint a3, uint b0, uint b1, uint b2, uint b3, OUT(float) out) {
  const uint i = get_global_id(0);
  if (i >= n) return;
  const uint i3 = i % size3;
  const uint i2 = i / size3 % size2;
  const uint i1 = i / size3 / size2 % size1;
  const uint i0 = i / size3 / size2 / size1;
  out[i] = a[i0 * a0 + i1 * a1 + i2 * a2 + i3 * a3] + b[i0 * b0 + i1 * b1 + i2 * b2 + i3 * b3];
}

#if SIZE <= 64
kernel void tiled_matmul(IN(float) lhs, IN(float) rhs, uint m, uint n, uint depth, OUT(float) out) {
  local float a[SIZE][SIZE], b[SIZE][SIZE];
  const size_t x = get_local_id(0), y = get_local_id(1), row = get_global_id(1), col = get_global_id(0);
  float sum = 0;
  for (uint base = 0; base < depth; base += SIZE) {
    a[y][x] = row < m && base + x < depth ? lhs[row * depth + base + x] : 0;
    b[y][x] = base + y < depth && col < n ? rhs[(base + y) * n + col] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
    for (uint j = 0; j < SIZE; ++j) sum = fma(a[y][j], b[j][x], sum);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (row < m && col < n) out[row * n + col] = sum;
}

kernel void transpose(IN(float) x, uint rows, uint columns, OUT(float) out) {
  local float t[SIZE][SIZE + 1];
  if (get_global_id(1) < rows && get_global_id(0) < columns)
    t[get_local_id(1)][get_local_id(0)] = x[get_global_id(1) * columns + get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  const size_t row = get_group_id(1) * SIZE + get_local_id(0);
  const size_t column = get_group_id(0) * SIZE + get_local_id(1);
  if (row < rows && column < columns) out[column * rows + row] = t[get_local_id(0)][get_local_id(1)];
}
#endif

kernel void reduction(IN(uint) x, uint n, OUT(uint) out) {
  local uint sums[SIZE];
  const size_t me = get_local_id(0), i = get_group_id(0) * 2 * SIZE + me;
  sums[me] = (i < n ? x[i] : 0) + (i + SIZE < n ? x[i + SIZE] : 0);
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint stride = SIZE / 2; stride > 0; stride /= 2) {
    if (me < stride) sums[me] += sums[me + stride];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (me == 0) atomic_add(out, sums[0]);
}

kernel void prefix_sum(IN(float) x, uint rows, uint columns, OUT(float) out) {
  local float sums[SIZE];
  const size_t me = get_local_id(0), row = get_group_id(0);
  float carry = 0;
  for (uint base = 0; base < columns; base += SIZE) {
    sums[me] = base + me < columns ? x[row * columns + base + me] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint distance = 1; distance < SIZE; distance *= 2) {
      const float before = me >= distance ? sums[me - distance] : 0;
      barrier(CLK_LOCAL_MEM_FENCE);
      sums[me] += before;
      barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (base + me < columns) out[row * columns + base + me] = carry + sums[me];
    carry += sums[SIZE - 1];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}

kernel void histogram(IN(uchar) x, uint n, OUT(uint) out) {
  const uint part = 16384;
  local uint bins[256];
  const uint me = get_local_id(0);
  for (uint bin = me; bin < 256; bin += SIZE) bins[bin] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  const uint first = get_group_id(0) * part;
  for (uint i = first + me, end = min(first + part, n); i < end; i += SIZE) atomic_add(&bins[x[i]], 1);
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint bin = me; bin < 256; bin += SIZE) atomic_add(&out[bin], bins[bin]);
}

kernel void convolution(IN(float) x, IN(float) filter, int height, int width, int taps, OUT(float) out) {
  const int row = get_global_id(1), column = get_global_id(0);
  if (row >= height || column >= width) return;
  float sum = 0;
  for (int i = 0; i < taps; ++i) {
    for (int j = 0; j < taps; ++j) {
      const int r = row + i - taps / 2, c = column + j - taps / 2;
      if (r >= 0 && r < height && c >= 0 && c < width) sum = fma(filter[i * taps + j], x[r * width + c], sum);
    }
  }
  out[row * width + column] = sum;
}

kernel void n_body(IN(float) body, uint n, OUT(float) out) {
  const size_t i = get_global_id(0);
  if (i >= n) return;
  const float x = body[4 * i], y = body[4 * i + 1], z = body[4 * i + 2];
  float ax = 0, ay = 0, az = 0;
  for (size_t j = 0; j < n; ++j) {
    const float dx = body[4 * j] - x, dy = body[4 * j + 1] - y, dz = body[4 * j + 2] - z;
    const float inverse = rsqrt(fma(dx, dx, fma(dy, dy, fma(dz, dz, 0.01f))));
    const float pull = body[4 * j + 3] * inverse * inverse * inverse;
    ax = fma(dx, pull, ax);
    ay = fma(dy, pull, ay);
    az = fma(dz, pull, az);
  }
  out[3 * i] = ax;
  out[3 * i + 1] = ay;
  out[3 * i + 2] = az;
}

kernel void mandelbrot(uint height, uint width, uint limit, float pitch, OUT(uint) out) {
  const uint row = get_global_id(1), column = get_global_id(0);
  if (row >= height || column >= width) return;
  const float cx = fma((float)column, pitch, -2), cy = fma((float)row, pitch, -1.25f);
  float x = 0, y = 0;
  uint steps = 0;
  while (steps < limit && fma(x, x, y * y) <= 4) {
    const float next = fma(x, x, cx) - y * y;
    y = fma(2 * x, y, cy);
    x = next;
    ++steps;
  }
  out[row * width + column] = steps;
}
