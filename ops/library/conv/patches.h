#pragma once

// What the kernels share whose lanes are channels. A tile is a square of a result's pixels, and a patch is
// the tiles that a workgroup holds at once. It is transposed on its way in and out.

#include <algorithm>
#include <cstdint>
#include <functional>

#include "ops/library/conv/conv2d.h"

namespace kiln::ops::conv {

/// The channels that one workgroup takes of a group's: `count` from `first` on, and never more than `most`.
struct Channels {
  Channels(Kernel& k, const Expr& group, std::int64_t per_group, const Expr& block, std::int64_t most);

  Expr offset;  ///< Of the first, in its group.
  Expr first;
  Expr count;
  std::int64_t most;
  std::int64_t per_group;
};

/// Whether the images have fixed sizes, and windows that are small and never all padding.
bool fits_patches(const OpCall& call, const Geometry& geometry);

class Patches {
 public:
  /// One patch, inside a kernel.
  struct Place {
    Expr first_image, images;
    Expr top, left;  ///< In pixels.
    Expr tiles;
  };
  /// Where a tile starts in its patch, in pixels.
  struct Tile {
    Expr image, y, x;
  };

  /// Of a patch, in tiles.
  struct Size {
    std::int64_t images = 1, rows = 1, columns = 1;
    std::int64_t side = 1;  ///< Of a tile, in pixels.
  };
  /// Along one axis, result i reads from pixel `i * stride - padding` on.
  struct Start {
    std::int64_t padding = 0, stride = 1;
  };

  /// Cuts results of this size into patches.
  Patches(const Expr& batch, std::int64_t height, std::int64_t width, const Size& size, std::int64_t lanes);
  /// Into patches of about `tiles` of Winograd's tiles, which are 2 by 2.
  Patches(const Expr& batch, std::int64_t height, std::int64_t width, std::int64_t tiles, std::int64_t lanes);

  Expr count() const;
  std::int64_t max_tiles() const { return images_ * rows_ * columns_; }
  // In pixels. The last tile of a line may reach past these columns.
  std::int64_t rows() const { return side_ * rows_; }
  std::int64_t columns() const { return std::min(side_ * columns_, width_); }
  /// The rows that lie in the image.
  Expr lines(Kernel& k, const Place& place) const;
  Place place(Kernel& k, const Expr& number) const;
  Tile tile(Kernel& k, const Expr& number) const;

  /// Shared memory for a patch and a halo of so many pixels in all: [image, y, x, channel].
  Array allocate(Kernel& k, const std::string& name, std::int64_t halo, const Channels& channels) const;
  /// Fills it from images. Spare channels, up to a whole vector, repeat the last.
  void load(Kernel& k, const Array& patch, const Place& place, const Channels& channels, const View& images,
            const Start& down, const Start& across) const;

  // The results of a patch are [image, pixel, channel].
  Array allocate_results(Kernel& k, const Channels& channels) const;
  Expr pixel(const Expr& y, const Expr& x) const { return y * columns() + x; }
  /// The images as one line each, if whole lines of them fill a patch, so that short lines fill the lanes.
  Sink joined(const Sink& images) const;
  /// `images` is from `joined`. The patch's first image is `slot` in `results`.
  void store(Kernel& k, const Array& results, const Place& place, const Channels& channels,
             const Sink& images, const Expr& slot = cast(u32, 0)) const;

 private:
  Expr batch_;
  std::int64_t height_, width_, lanes_;
  std::int64_t images_, rows_, columns_, side_;  // As in Size.
  std::int64_t down_, across_;                   // Patches in an image.
};

/// Moves `lines` of `length` positions, for each channel, with the positions in the lanes. `load` should read
/// an array whose last axis is the channel.
void transpose_lines(Kernel& k, std::int64_t lanes, const Channels& channels, const Expr& lines,
                     const Expr& length,
                     const std::function<Expr(const Expr& line, const Expr& x, const Expr& channel)>& load,
                     const std::function<void(const Expr& line, const Expr& x, const Expr& channel,
                                              const Expr& value)>& store);

}  // namespace kiln::ops::conv
