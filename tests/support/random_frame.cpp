#include "tests/support/random_frame.h"

#include <array>

#include "tests/support/shrink.h"

namespace kiln::test {

std::string RandomFrame::geometry() {
  using Size = std::array<int, 3>;
  const bool is_large = dice_.percent(4);
  const auto [x, y, z] =
      is_large
          ? dice_.pick<Size>({{256, 1, 1}, {1024, 1, 1}, {333, 1, 1}, {16, 16, 1}, {32, 8, 4}, {5, 7, 9}})
      : dice_.percent(55)
          ? Size{dice_.pick<int>({8, 16, 32, 32, 64, 64, 128, 1, 5, 24, 33}), 1, 1}
          : Size{dice_.pick<int>({1, 2, 3, 4, 7, 8, 16}), dice_.between(1, 4), dice_.between(1, 3)};
  scope_.invocations = x * y * z;
  size_ = std::to_string(scope_.invocations);
  is_flat_ = y * z == 1 && dice_.percent(75);
  const int rest = is_flat_ || is_large ? 1 : dice_.between(1, 2);
  total_ = "total" + tag_;
  scope_.sizes[total_] = scope_.sizes.at("blocks") * rest * rest * scope_.invocations;
  declarations_ = fill("let #0 = blocks * #1 * #1 * #2\nbuffer digests#3: write u32[#0] = 0\n",
                       {total_, std::to_string(rest), size_, tag_});
  scope_.values.push_back({.name = "local_index", .below = size_});
  for (const char* axis : {".x", ".y", ".z"}) {
    if (is_flat_ && axis[1] != 'x') continue;
    for (const std::string id : {"global_id", "local_id"}) scope_.values.push_back({id + axis});
    scope_.values.push_back(
        {dice_.word({"group_id", "group_id", "num_groups", "group_size"}) + axis, u32, true});
  }
  return fill("kernel k#0 workgroup(#1, #2, #3) groups(blocks, #4, #4)",
              {tag_, std::to_string(x), std::to_string(y), std::to_string(z), std::to_string(rest)});
}

std::string RandomFrame::prologue() {
  scope_.values.push_back({"group", u32, true});
  scope_.values.push_back({.name = "me", .below = total_});
  std::string text =
      is_flat_ ? "let group = group_id.x\nlet me = global_id.x\nvar digest = 0\n"
               : fill(
                     "let group = (group_id.z * num_groups.y + group_id.y) * num_groups.x + group_id.x\n"
                     "let me = group * #0 + local_index\nvar digest = 0\n",
                     {size_});
  const NamedArray data{"data" + tag_, dice_.favourite_type(), {"2", total_}};
  scope_.give(data);
  declarations_ += shrinkable(fill("buffer #0\n", {data.declaration("read ")}));
  for (const char* row : {"0", "1"}) {
    scope_.values.push_back({fresh("x"), data.type});
    text += shrinkable(fill("let #0 = #1\n", {scope_.values.back().name,
                                              scope_.tame(data.type, fill("#0[#1, me]", {data.name, row}))}));
  }
  first_local_ = scope_.values.size();
  return text;
}

std::string RandomFrame::result_buffer(DType type, const std::vector<std::string>& dims) {
  const NamedArray& array = results_.emplace_back(NamedArray{fresh("out"), type, dims, true});
  // What a buffer is given cannot be rid of subnormals before `+=` reads it.
  if (dice_.percent(25) && (scope_.is_exact() || !is_float(type))) {
    scope_.give(array);
    declarations_ += shrinkable(fill("buffer #0\n", {array.declaration("read_write ")}));
  } else {
    declarations_ +=
        shrinkable(fill("buffer #0 = #1\n", {array.declaration(dice_.percent(75) ? "write " : "scratch "),
                                             scope_.literal(type)}));
  }
  return array.name;
}

void RandomFrame::output() {
  NamedArray array{.name = {}, .type = dice_.any_type(), .assignable = true};
  const std::string slots = dice_.word({"1", "2", "3", "m"});
  if (dice_.percent(35)) {
    array.dims = {"n"};
    array.own = {dice_.word({"me", "me", "me - 1", "me + 2", "n - 1 - me", "2 * me + 1"})};
    array.guard = array.own[0] + " < n";
  } else if (dice_.percent(15)) {
    array.dims = {"2", total_, slots};
    array.own = {"", "me", ""};
  } else if (dice_.percent(50)) {
    array.dims = {total_, slots};
    array.own = {"me", ""};
  } else {
    array.dims = {slots, total_};
    array.own = {"", "me"};
  }
  array.name = result_buffer(array.type, array.dims);
  array.takes_atomics = array.guard.empty() && (array.type == u32 || array.type == i32);
  if (array.dims.size() == 2 && dice_.percent(25)) {
    const std::string base = std::exchange(array.name, fresh("turned"));
    std::swap(array.dims[0], array.dims[1]);
    std::swap(array.own[0], array.own[1]);
    declarations_ +=
        shrinkable(fill("view #0 of #1 strides(1, #2)\n", {array.declaration(), base, array.dims[0]}));
  }
  scope_.arrays.push_back(array);
}

void RandomFrame::declare_totals() {
  totals_ = {fresh("totals"), dice_.pick<DType>({u32, i32, u32, i32, f32, f64})};
  if (dice_.percent(80)) totals_.dims = {"m"};
  total_op_ = is_float(totals_.type) ? "add" : dice_.word({"add", "min", "max", "and", "or", "xor"});
  declarations_ += shrinkable(fill("buffer #0 = 77\n", {totals_.declaration("write ")}));
  if (owes_fault_) declarations_ += fill("buffer probe#0: write u32[n] = 0\n", {tag_});
}

std::string RandomFrame::tile_element(const NamedArray& tile, const std::string& position) {
  if (tile.dims.size() == 1) return fill("#0[#1]", {tile.name, position});
  return fill("#0[#1 / #2, #1 % #2]", {tile.name, position, tile.dims[1]});
}

std::string RandomFrame::shared_arrays() {
  std::string text;
  for (int i = dice_.pick<int>({0, 0, 1, 1, 2}); i > 0; --i) {
    NamedArray tile{fresh("tile"), dice_.any_type(), {size_}, true};
    const int columns = dice_.pick<int>({2, 3, 4, 8, 16});
    if (scope_.invocations % columns == 0 && dice_.percent(40))
      tile.dims = {std::to_string(scope_.invocations / columns), std::to_string(columns)};
    text +=
        shrinkable(fill("shared #0\n#1 = #2\nbarrier\n",
                        {tile.declaration(), tile_element(tile, "local_index"), scope_.any(tile.type, {2})}));
    tiles_.push_back(tile);
    scope_.arrays.push_back(tile);
  }
  if (dice_.percent(15)) {
    const NamedArray cells{fresh("cells"), dice_.pick<DType>({u32, i32}), {size_}, false, true, true,
                           {"local_index"}};
    text += shrinkable(fill("shared #0\n#1[local_index] = 1\n", {cells.declaration(), cells.name}));
    scope_.arrays.push_back(cells);
  }
  if (dice_.percent(70)) return text;
  counts_ = {fresh("counts"), totals_.type, {"3"}};
  return text + shrinkable(fill("shared #0\nfor i in local_index..3 step #1 { #2[i] = 5 }\nbarrier\n",
                                {counts_.declaration(), size_, counts_.name}));
}

// An element is probed by comparing it with 0.5, which flushing a subnormal does not change.
std::string RandomFrame::fault() {
  owes_fault_ = false;
  if (dice_.percent(30)) {  // Only the first or the last element that the loop reads is outside.
    return fill(
        "for f in 0..m { atomic_add(probe#0[0], u32(f32(roomy[#1]) > 0.5)) }\n",
        {tag_, fill(dice_.word({"f * #0 + local_index - 1", "room + 1 - #1 - (m - 1 - f) * #0 + local_index",
                                "room + 1 - #2 - (m - 1) * #0 + me + f * #0", "room - local_index - f * #0"}),
                    {dice_.word({"1", "2", "m", "n"}), size_, total_})});
  }
  const std::string index = dice_.percent(30) ? "n" : scope_.affine(false);
  const NamedArray array = dice_.pick(scope_.arrays);
  if (array.own.empty() && array.dims.size() == 1 && dice_.percent(60)) {
    return fill("atomic_add(probe#0[0], u32(f32(#1[#2]) > 0.5))\n", {tag_, array.name, index});
  }
  return fill(
      dice_.word({"atomic_add(probe#0[#1], 1)\n", "if #1 <= n { atomic_add(probe#0[#1], 1) }\n",
                  "if #1 < n { atomic_add(probe#0[#1 + 1], 1) }\n", "atomic_add(probe#0[i32(#1) - 2], 1)\n",
                  "atomic_add(probe#0[u64(#1) << 32], 1)\n",
                  "for f in 0..n { atomic_add(probe#0[f + #1], 1) }\n", "assert #1 < n, \"planted\"\n",
                  "for f in #1 % 5..n + me % 2 { atomic_add(probe#0[f], 1) }\n",
                  "for f in 0..2 step #1 % 3 { atomic_add(probe#0[0], 1) }\n"}),
      {tag_, index});
}

}  // namespace kiln::test
