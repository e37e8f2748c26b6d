// The .kir files beside this one, line for line.

kernel void naive_product(global const float* a, global const float* b, global float* out, uint n) {
  uint row = (uint)get_global_id(0) / n;
  uint column = (uint)get_global_id(0) % n;
  float sum = 0;
  for (uint k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + column];
  out[row * n + column] = sum;
}

kernel void tiled_product(global const float* a, global const float* b, global float* out, uint n) {
  local float left[16][16];
  local float right[16][16];
  uint x = get_local_id(0), column = get_global_id(0);
  uint y = get_local_id(1), row = get_global_id(1);
  float sum = 0;
  for (uint base = 0; base < n; base += 16) {
    left[y][x] = a[row * n + base + x];
    right[y][x] = b[(base + y) * n + column];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint k = 0; k < 16; ++k) sum += left[y][k] * right[k][x];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  out[row * n + column] = sum;
}

kernel void tree_sum(global const float* a, global float* out, uint n) {
  local float tree[256];
  uint i = get_local_id(0);
  tree[i] = a[get_global_id(0)];
  for (uint s = 128; s > 0; s /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (i < s) tree[i] += tree[i + s];
  }
  if (i == 0) out[get_group_id(0)] = tree[0];
}
