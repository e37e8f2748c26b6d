#include "ops/library/conv/patches.h"

#include <algorithm>
#include <bit>

#include "ops/core/shapes.h"

namespace kiln::ops::conv {

namespace {

/// The patches of a line are all computed at full width, so the last should be nearly full.
std::int64_t patch_columns(std::int64_t tiles) {
  constexpr std::int64_t widest = 32;
  constexpr std::int64_t narrowest = 16;
  if (tiles <= widest) return tiles;
  std::int64_t best = widest;
  const auto spare = [&](std::int64_t columns) { return ceil_div(tiles, columns) * columns - tiles; };
  for (std::int64_t columns = widest; columns >= narrowest; --columns) {
    if (spare(columns) < spare(best)) best = columns;
  }
  return best;
}

/// For images of so many tiles.
Patches::Size winograd_size(const Expr& batch, std::int64_t height, std::int64_t width, std::int64_t tiles) {
  const std::int64_t columns = patch_columns(width), rows = evened(height, tiles / columns);
  const bool is_whole = rows == height && columns == width;
  return {is_whole ? evened(fixed(batch).value_or(tiles), tiles / (rows * columns)) : 1, rows, columns, 2};
}

}  // namespace

Channels::Channels(Kernel& k, const Expr& group, std::int64_t per_group, const Expr& block, std::int64_t most)
    : offset(k.let("offset", block * most)),
      first(k.let("first", group * per_group + offset)),
      count(per_group <= most || per_group % most == 0 ? cast(u32, std::min(per_group, most))
                                                       : k.let("count", min(per_group - offset, most))),
      most(most),
      per_group(per_group) {}

bool fits_patches(const OpCall& call, const Geometry& geometry) {
  const auto fits = [](const Axis& axis) {
    constexpr std::int64_t longest = 32;
    return fixed(axis.input) > 0 && fixed(axis.output) && std::max(axis.reach(1), axis.stride) <= longest &&
           axis.padding < axis.reach(1);
  };
  return call.type("input").dtype != f64 && fits(geometry.y) && fits(geometry.x);
}

Patches::Patches(const Expr& batch, std::int64_t height, std::int64_t width, const Size& size,
                 std::int64_t lanes)
    : batch_(batch),
      height_(height),
      width_(width),
      lanes_(lanes),
      images_(size.images),
      rows_(size.rows),
      columns_(size.columns),
      side_(size.side),
      down_(ceil_div(height, side_ * rows_)),
      across_(ceil_div(width, side_ * columns_)) {}

Patches::Patches(const Expr& batch, std::int64_t height, std::int64_t width, std::int64_t tiles,
                 std::int64_t lanes)
    : Patches(batch, height, width, winograd_size(batch, ceil_div(height, 2), ceil_div(width, 2), tiles),
              lanes) {}

Expr Patches::lines(Kernel& k, const Place& place) const {
  return height_ % rows() == 0 ? cast(u32, rows()) : k.let("lines", min(height_ - place.top, rows()));
}

Expr Patches::count() const { return ceil_div(batch_, images_) * (down_ * across_); }

Patches::Place Patches::place(Kernel& k, const Expr& number) const {
  const Expr first_image = k.let("first_image", number / (down_ * across_) * images_);
  const Expr images = images_ == 1 ? cast(u32, 1) : k.let("images", min(batch_ - first_image, images_));
  const Expr row = k.let("row", number / across_ % down_ * rows_);
  const Expr rows = min(ceil_div(height_, side_) - row, rows_);
  return {first_image, images, k.let("top", side_ * row),
          k.let("left", number % across_ * (side_ * columns_)),
          k.let("tiles", min(images * rows * columns_, max_tiles()))};
}

Patches::Tile Patches::tile(Kernel& k, const Expr& number) const {
  const Expr line = number / columns_;
  return {k.let("image", line / rows_ % images_), k.let("y", line % rows_ * side_),
          k.let("x", number % columns_ * side_)};
}

Array Patches::allocate(Kernel& k, const std::string& name, std::int64_t halo,
                        const Channels& channels) const {
  return k.shared(name, f32, {images_, side_ * rows_ + halo, side_ * columns_ + halo, channels.most});
}

void Patches::load(Kernel& k, const Array& patch, const Place& place, const Channels& channels,
                   const View& images, const Start& down, const Start& across) const {
  const std::int64_t padding_x = across.padding;
  const Expr left = k.let("left", place.left * across.stride);
  const std::int64_t pitch = *fixed(patch.shape()[2]);
  const std::int64_t width = *fixed(images.shape()[3]);
  const std::int64_t last_left = (across_ - 1) * side_ * columns_ * across.stride;
  const std::int64_t shortest =
      std::min({lanes_, pitch - padding_x, width - std::max<std::int64_t>(0, last_left - padding_x)});
  const auto run = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(shortest)));
  // The cells from `begin` to `end` of a line hold pixels, and the rest padding.
  const Expr begin = k.let("begin", min(max(left, padding_x) - left, padding_x));
  const Expr end = k.let("end", min(width + padding_x - left, pitch));
  k.for_("image", 0, place.images, [&](const Expr& image) {
    k.for_("vector", 0, ceil_div(channels.count, lanes_), [&](const Expr& vector) {
      const Expr own = k.let("own", vector * lanes_ + k.local_id.x);
      const Expr channel =
          k.let("channel", channels.per_group % lanes_ == 0
                               ? channels.first + own
                               : min(channels.first + min(own, channels.count - 1), images.shape()[1] - 1));
      k.for_("line", 0, patch.shape()[1], [&](const Expr& line) {
        const Expr y = k.let("y", place.top * down.stride + line - down.padding);
        const Expr inside = k.let("inside", y < images.shape()[2]);
        const auto clear = [&](const Expr& cell) { patch(image, line, cell, own) = 0; };
        k.for_("cell", 0, min(select(inside, begin, end), pitch), clear);
        k.for_("cell", end, pitch, clear);
        k.if_(inside, [&] {
          // The last run is moved back to fit.
          k.for_("cell", begin, end, run, [&](const Expr& wanted) {
            const Expr cell = k.let("cell", min(min(wanted, end - run), pitch - run));
            const Expr x = k.let("x", min(left + cell - padding_x, width - run));
            const Expr member = min(place.first_image + image, batch_ - 1);
            for (std::int64_t i = 0; i < run; ++i)
              patch(image, line, cell + i, own) = widened(images.load({member, channel, y, x + i}));
          });
        });
      });
    });
  });
}

Array Patches::allocate_results(Kernel& k, const Channels& channels) const {
  return k.shared("sums", f32, {images_, rows() * columns(), channels.most});
}

Sink Patches::joined(const Sink& images) const {
  if (across_ > 1 || !images.is_dense()) return images;
  return images.reshape({images.shape()[0], images.shape()[1], 1, height_ * width_});
}

void Patches::store(Kernel& k, const Array& results, const Place& place, const Channels& channels,
                    const Sink& images, const Expr& slot) const {
  const bool is_joined = fixed(images.shape()[3]) != width_;
  const Expr lines = this->lines(k, place);
  const Expr length = k.let("length", is_joined ? lines * width_ : min(width_ - place.left, columns()));
  const Expr top = is_joined ? cast(u32, 0) : place.top;
  const Expr left = is_joined ? k.let("left", place.top * width_) : place.left;
  k.for_("image", 0, place.images, [&](const Expr& image) {
    transpose_lines(
        k, lanes_, channels, is_joined ? cast(u32, 1) : lines, length,
        [&](const Expr& line, const Expr& x, const Expr& channel) -> Expr {
          return results(slot + image, pixel(line, x), channel);
        },
        [&](const Expr& line, const Expr& x, const Expr& channel, const Expr& value) {
          images.store({place.first_image + image, channels.first + channel, top + line, left + x}, value);
        });
  });
}

void transpose_lines(Kernel& k, std::int64_t lanes, const Channels& channels, const Expr& lines,
                     const Expr& length,
                     const std::function<Expr(const Expr&, const Expr&, const Expr&)>& load,
                     const std::function<void(const Expr&, const Expr&, const Expr&, const Expr&)>& store) {
  const std::int64_t run = std::min<std::int64_t>(lanes, 8);
  k.for_("run", 0, ceil_div(channels.count, run), [&](const Expr& number) {
    k.for_("line", 0, lines, [&](const Expr& line) {
      k.for_("x", k.local_id.x, length, lanes, [&](const Expr& x) {
        Dims values;
        for (std::int64_t i = 0; i < run; ++i)
          values.push_back(k.let("value", load(line, x, number * run + i)));
        for (std::int64_t i = 0; i < run; ++i) {
          const Expr channel = number * run + i;
          const auto put = [&] { store(line, x, channel, values[static_cast<std::size_t>(i)]); };
          i <= (channels.per_group - 1) % run ? put() : k.if_(channel < channels.count, put);
        }
      });
    });
  });
}

}  // namespace kiln::ops::conv
