#pragma once

// Programs that between them use every statement of the language. Their floats stay clear of all that a
// Vulkan device may compute inexactly, and their results do not depend on the order of atomics.

#include <cmath>
#include <string_view>
#include <vector>

#include <kiln/arguments.h>

#include "tests/support/checks.h"

namespace kiln::test {

struct Case {
  std::string_view text;
  Arguments arguments = {};
  TensorMap worked_out = {};  ///< Some of its results.
};

/// Whole numbers from -4 to 4, whose sums are exact in any order.
inline Tensor small_floats(std::int64_t count) {
  std::vector<float> values;
  values.reserve(static_cast<std::size_t>(count));
  for (std::int64_t i = 0; i < count; ++i) values.push_back(static_cast<float>(i * i % 9 - 4));
  return Tensor::of(values);
}

inline std::vector<Case> control_cases() {
  return {
      {R"(program collatz {
         param n: u32
         buffer start: read u32[n]
         buffer steps: write i32[n]
         kernel main workgroup(5) groups(ceil_div(n, 5)) {
           let i = global_id.x
           if i >= n { return }
           var x = start[i]
           steps[i] = 0
           while x != 1 {
             if x == 0 { steps[i] = -1; return }
             steps[i] += 1
             if x % 2 == 0 { x /= 2; continue }
             x = 3 * x + 1
           }
         }
       })",
       {{"start", Tensor::of<std::uint32_t>({1, 2, 3, 0, 6, 7, 27})}},
       {{"steps", Tensor::of({0, 1, 7, -1, 8, 16, 111})}}},
      {R"(program nested_exits {
         buffer a: read u32[70]
         buffer out: write u32[70] = 7
         kernel main workgroup(35) groups(2) {
           let i = global_id.x
           var h = a[i]
           for j in i % 3..i % 11 {
             region "inner" {
               for k in 0..h % 5 {
                 if (h >> k) & 3 == 0 { break } else if (h >> k) & 7 == 1 { continue }
                 h = h * 31 + j + k
                 if h % 29 == 0 { return }
               }
             }
             if h % 13 == 0 { break }
             h ^= i > 0 && a[i - 1] > h ? a[i - 1] : j
           }
           out[i] = h
         }
       })",
       {{"a", random_tensor(u32, {70}, 1)}}},
      {R"(program counters_never_wrap {
         param top: u32; param high: i32; param low: i32; param wide: u64; param stride: u32
         buffer trips: write u32[8] = 0
         kernel main workgroup(1) groups(1) {
           for i in top - 10..top step 4 { trips[0] += 1 }
           for i in top - 3..top { trips[1] += 1 }
           for i in high - 10..high step 7 { trips[2] += 1 }
           for i in low..high step high { trips[3] += 1 }
           for i in wide - 5..wide step 3 { trips[4] += 1 }
           for i in 1..top step stride { trips[5] += 1 }
           for i in high..low { trips[6] += 1 }
           for i in 0..0xfffffff0 step 0x10000001 { trips[7] += 1 }
         }
       })",
       {{"top", 0xffff'ffffU},
        {"high", 0x7fff'ffff},
        {"low", -0x7fff'ffff - 1},
        {"wide", ~std::uint64_t{0}},
        {"stride", 0x9000'0000U}},
       {{"trips", Tensor::of<std::uint32_t>({3, 3, 2, 3, 2, 2, 0, 16})}}},
      {R"(program private_arrays {
         buffer a: read u32[40]
         buffer out: write f64[40]
         kernel main workgroup(20) groups(2) {
           let i = global_id.x
           var sum = f64(0)
           for round in 0..2 + i % 2 {
             var counts: u32[10, 10] = i
             var seen: bool[7] = false
             var bytes: i8[3] = -1
             var halves: f16[70] = 0.5
             for k in 0..9 {
               let r = a[(i + k) % 40] >> round
               counts[r % 10, r / 10 % 10] += k
               seen[r % 7] = true
               bytes[r % 3] = i8(r)
               halves[r % 70] = f16(k)
             }
             for k in 0..100 { sum += f64(counts[k / 10, k % 10] * k) + f64(halves[k % 70]) }
             sum += f64(seen[i % 7]) + f64(bytes[i % 3])
           }
           out[i] = sum
         }
       })",
       {{"a", random_tensor(u32, {40}, 2)}}},
      {R"(program zero_that_a_loop_starts_from {
         param n: u32
         buffer a: read f32[3]
         buffer sums: write f32[3]
         buffer scaled: write f32[3, 2]
         kernel main workgroup(3) groups(1) {
           let i = local_index
           var sum = 0.0
           for k in 0..n { sum += a[i] }
           sums[i] = sum
           var k = 0
           while k < 2 { scaled[i, k] = a[i] * f32(k); k += 1 }
         }
       })",
       {{"n", 1}, {"a", Tensor::of({-0.0F, -1.0F, INFINITY})}},
       {{"sums", Tensor::of({0.0F, -1.0F, INFINITY})},
        {"scaled", Tensor::of<float>({-0.0F, -0.0F, -0.0F, -1.0F, NAN, INFINITY}, {3, 2})}}},
      {R"(program one_lane_reads {
         param at: u32
         buffer a: read u32[4]
         buffer out: write u32[19] = 0
         buffer last: write u32[]
         kernel main workgroup(19) groups(1) {
           shared s: u32[2]
           if local_index == 13 { s[at] = a[at] }
           barrier
           if local_index % 5 == 3 { out[local_index] = s[at] + a[at + 1] }
           if local_index == 18 { last[] = s[1] }
         }
       })",
       {{"at", 1}, {"a", Tensor::of<std::uint32_t>({5, 6, 7, 8})}},
       {{"last", Tensor::of<std::uint32_t>({6}, {})}}},
  };
}

inline std::vector<Case> workgroup_cases() {
  return {
      {R"(program ids {
         buffer out: write u32[6, 6, 15, 4]
         kernel main workgroup(5, 3, 2) groups(3, 2, 3) {
           let x = global_id.x; let y = global_id.y; let z = global_id.z
           out[z, y, x, 0] = local_id.x + 10 * local_id.y + 100 * local_id.z
           out[z, y, x, 1] = group_id.x + 10 * group_id.y + 100 * group_id.z
           out[z, y, x, 2] = num_groups.x + 10 * num_groups.y + 100 * num_groups.z + 1000 * group_size.y
           out[z, y, x, 3] = local_index
         }
       })"},
      {R"(program tiled_product {
         param m: u32; param k: u32; param n: u32
         buffer a: read f32[m, k]
         buffer b: read f32[k, n]
         buffer c: write f32[m, n]
         kernel main workgroup(4, 4) groups(ceil_div(n, 4), ceil_div(m, 4)) {
           shared left: f32[4, 4]
           shared right: f32[4, 4]
           let u = local_id.x; let v = local_id.y
           var dot = 0.0
           for first in 0..k step 4 {
             left[v, u] = global_id.y < m && first + u < k ? a[global_id.y, first + u] : 0
             right[v, u] = global_id.x < n && first + v < k ? b[first + v, global_id.x] : 0
             barrier
             for j in 0..4 { dot = fma(left[v, j], right[j, u], dot) }
             barrier
           }
           if global_id.y < m && global_id.x < n { c[global_id.y, global_id.x] = dot }
         }
       })",
       {{"a", small_floats(70).reshape({7, 10})}, {"b", small_floats(90).reshape({10, 9})}}},
      {R"(program barriers_order_buffers {
         param rounds: u32
         buffer ring: read_write i32[2, 37]
         kernel main workgroup(37) groups(2) {
           var left = rounds + group_id.x
           while left > 0 {
             let next = ring[group_id.x, (local_index + 1) % 37]
             barrier
             ring[group_id.x, local_index] += next
             if left == 3 { break }
             barrier
             left -= 1
           }
         }
       })",
       {{"rounds", 9}, {"ring", random_tensor(i32, {2, 37}, 3)}}},
      {R"(program narrow_shared_memory {
         buffer a: read f32[21]
         buffer out: write f64[21]
         kernel main workgroup(21) groups(1) {
           shared flags: bool[21]; shared bytes: i8[21]; shared halves: f16[21]
           shared brains: bf16[21]; shared wide: i64[21]
           let i = local_index
           flags[i] = a[i] > 0; bytes[i] = i8(a[i] * 50); halves[i] = f16(a[i])
           brains[i] = bf16(a[i]); wide[i] = i64(a[i] * 1e12)
           barrier
           let j = 20 - i
           out[i] = f64(flags[j]) + f64(bytes[j]) + f64(halves[j]) + f64(brains[j]) + f64(wide[j])
         }
       })",
       {{"a", random_tensor(f32, {21}, 4)}}},
      {R"(program collectives {
         buffer a: read f32[2, 24]
         buffer reals: write f32[2, 24, 6]
         buffer total: write i64[2]
         kernel main workgroup(6, 4) groups(2) {
           let g = group_id.x; let i = local_index
           let x = a[g, i]
           reals[g, i, 0] = workgroup_sum(x)
           reals[g, i, 1] = workgroup_min(x) * workgroup_max(x, 4)
           reals[g, i, 2] = workgroup_scan(x)
           reals[g, i, 3] = workgroup_scan(x, 8) + workgroup_sum(x, 2)
           reals[g, i, 4] = workgroup_shuffle(x, i * 7 + 1)
           var y = x
           for k in 0..g + 2 { y += workgroup_shuffle(y, i + 1, 8) }
           reals[g, i, 5] = y
           let sum = workgroup_sum(i64(i) - 20)
           if i == 23 { total[g] = sum }
         }
       })",
       {{"a", random_tensor(f32, {2, 24}, 5)}},
       {{"total", Tensor::of<std::int64_t>({-204, -204})}}},
      {R"(program integer_atomics {
         buffer signed: read_write i32[4]
         buffer unsigned: read_write u32[7]
         buffer tickets: write u32[90] = 0
         kernel main workgroup(30) groups(3) {
           shared least: i32[1]
           let i = global_id.x
           if local_index == 0 { least[0] = 0 }
           barrier
           atomic_min(least[0], 5 - i32(i))
           barrier
           if local_index == 7 { atomic_add(signed[0], least[0]) }
           atomic_min(signed[1], i32(i) - 9); atomic_max(signed[2], i32(i) - 9)
           if atomic_compare_exchange(signed[3], 4, -4) == 4 { atomic_add(unsigned[6], 1) }
           atomic_min(unsigned[0], i - 9); atomic_max(unsigned[1], i - 9)
           atomic_and(unsigned[2], ~(1 << i % 4)); atomic_or(unsigned[3], i); atomic_xor(unsigned[4], i)
           atomic_exchange(tickets[atomic_add(unsigned[5], 1)], 3)
         }
       })",
       {{"signed", Tensor::of({0, 0, 0, 4})},
        {"unsigned", Tensor::of<std::uint32_t>({9, 9, 255, 256, 0, 0, 0})}},
       {{"signed", Tensor::of({-162, -9, 80, -4})},
        {"unsigned", Tensor::of<std::uint32_t>({0, 0xffff'ffff, 240, 383, 1, 90, 1})},
        {"tickets", Tensor::of(std::vector<std::uint32_t>(90, 3))}}},
      {R"(program float_atomics {
         buffer bins: write f32[3] = 0.5
         buffer own: read_write f32[40]
         buffer old: write f32[40]
         kernel main workgroup(20) groups(2) {
           shared partial: f32[3]
           let i = global_id.x
           if local_index < 3 { partial[local_index] = 0 }
           barrier
           atomic_add(partial[i % 3], f32(i))
           barrier
           if local_index < 3 { atomic_add(bins[local_index], partial[local_index]) }
           own[i] *= 2
           old[i] = atomic_add(own[i], 0.25)
         }
       })",
       {{"own", random_tensor(f32, {40}, 6)}},
       {{"bins", Tensor::of({273.5F, 247.5F, 260.5F})}}},
  };
}

inline std::vector<Case> memory_cases() {
  return {
      {R"(program views {
         buffer a: read i32[12]
         buffer b: write i32[14] = -1
         view turned: i32[4, 3] of a strides(1, 4)
         view repeated: i32[4, 3] of a strides(0, 1) offset(9)
         view inner: i32[4, 3] of b offset(1)
         kernel main workgroup(3, 4) groups(1) {
           inner[local_id.y, local_id.x] = turned[local_id.y, local_id.x] * repeated[local_id.y, local_id.x]
         }
       })",
       {{"a", Tensor::of({0, 1, 2, 3, 4, 5, 6, 7, 8, 1, 10, 100})}},
       {{"b", Tensor::of({-1, 0, 40, 800, 1, 50, 100, 2, 60, 1000, 3, 70, 10000, -1})}}},
      {R"(program retyped_views {
         buffer packed: read u8[9]
         view scale: f16[] of packed
         view words: u32[2] of packed
         view long: u64[] of packed
         view flags: bool[9] of packed
         buffer scaled: write f32[7]
         buffer sums: write u64[]
         kernel main workgroup(7) groups(1) {
           scaled[local_index] = f32(scale[]) * f32(packed[local_index + 2]) + f32(flags[local_index + 2])
           if local_index == 0 { sums[] = long[] - u64(words[0]) + u64(words[1]) }
         }
       })",
       {{"packed", Tensor::of<std::uint8_t>({0x00, 0x38, 2, 0, 1, 0, 0, 0, 255})}},
       {{"scaled", Tensor::of({2.0F, 0.0F, 1.5F, 0.0F, 0.0F, 0.0F, 128.5F})},
        {"sums", Tensor::of<std::uint64_t>({0x1'0000'0001}, {})}}},
      {R"(program fills {
         param n: u32
         buffer flags: write bool[n] = true
         buffer bytes: write u8[n] = 200
         buffer shorts: write i16[n] = -2
         buffer longs: write i64[n] = -5000000000
         buffer reals: write f64[n, 9] = 0.1
         buffer none: write f32[n - n] = 1
         kernel main workgroup(1) groups(1) { bytes[1] = 1 }
       })",
       {{"n", 7}},
       {{"bytes", Tensor::of<std::uint8_t>({200, 1, 200, 200, 200, 200, 200})},
        {"reals", Tensor::of(std::vector(63, 0.1), {7, 9})}}},
      {R"(program stages {
         param n: u32
         let parts = ceil_div(n, 16)
         buffer a: read i32[n]
         buffer odd: scratch bool[n]
         buffer partial: scratch i32[parts] = 0
         buffer total: write i32[] = 100
         kernel mark workgroup(16) groups(parts) { if global_id.x < n { odd[global_id.x] = a[global_id.x] & 1 == 1 } }
         kernel never workgroup(1) groups(1, n - n) { total[] = 0 }
         kernel gather workgroup(16) groups(parts) {
           if global_id.x < n && odd[n - 1 - global_id.x] { atomic_add(partial[group_id.x], 1) }
         }
         kernel finish workgroup(1) groups(1) { for p in 0..parts { total[] += partial[p] } }
       })",
       {{"a", small_floats(45).cast(i32)}},
       {{"total", Tensor::of<int>({120}, {})}}},
      {R"(program params_of_every_type {
         param a: bool; param b: i8; param c: u16; param d: f16; param e: bf16
         param f: i64; param g: f32; param h: f64; param i: u64
         let j = f * 2
         buffer out: write f64[10]
         kernel main workgroup(1) groups(1) {
           out[0] = f64(a); out[1] = f64(b); out[2] = f64(c); out[3] = f64(d); out[4] = f64(e)
           out[5] = f64(f); out[6] = f64(g); out[7] = h; out[8] = f64(i); out[9] = f64(j)
         }
       })",
       {{"a", true},
        {"b", -3},
        {"c", 65535},
        {"d", 1.5},
        {"e", -2.0},
        {"f", -5'000'000'000},
        {"g", 0.25},
        {"h", 0.1},
        {"i", std::uint64_t{1} << 63}},
       {{"out", Tensor::of({1.0, -3.0, 65535.0, 1.5, -2.0, -5e9, 0.25, 0.1, 0x1p63, -1e10})}}},
      {R"(program empty_buffers {
         param n: u32
         buffer a: read u8[n]
         buffer b: write f32[n]
         buffer count: write u32[] = 5
         kernel main workgroup(8) groups(1) {
           if local_index < n { b[local_index] = f32(a[local_index]); atomic_add(count[], 1) }
         }
       })",
       {{"a", Tensor(u8, {0})}},
       {{"count", Tensor::of<std::uint32_t>({5}, {})}}},
      {"program idle { kernel main workgroup(1) groups(1) {} }"},
  };
}

inline std::vector<Case> all_cases() {
  std::vector<Case> cases = control_cases();
  for (const auto& more : {workgroup_cases(), memory_cases()})
    cases.insert(cases.end(), more.begin(), more.end());
  return cases;
}

}  // namespace kiln::test
