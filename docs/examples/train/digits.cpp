#include "digits.h"

#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>
#include <kiln/error.h>
#include <kiln/files.h>

namespace {

constexpr std::size_t pixels = side * side;

std::string type_of(const kiln::Tensor& tensor) {
  return fmt::format("{}[{}]", name_of(tensor.dtype()), fmt::join(tensor.shape(), ", "));
}

}  // namespace

Digits Digits::read(const std::string& path) {
  const auto bad = [&](const std::string& problem) {
    return kiln::Error(kiln::ErrorCode::invalid_file, problem,
                       "give a safetensors file with `images` (f32, [N, 1, 8, 8]) and `labels` (i64, [N], "
                       "from 0 to 9). `python "
                       "docs/examples/train/digits.py FILE` makes one of scikit-learn's digits.",
                       {path});
  };
  Digits digits = [&]() -> Digits {
    try {
      const kiln::SafetensorsFile file(path);
      return {file.read("images"), file.read("labels")};
    } catch (const kiln::Error& error) {
      throw bad(error.diagnostic().message);
    }
  }();
  const auto& [images, labels] = digits;
  if (images.dtype() != kiln::f32 || labels.dtype() != kiln::i64 || labels.rank() != 1 ||
      images.shape() != kiln::Shape{digits.count(), 1, side, side}) {
    throw bad(fmt::format("`images` is {} and `labels` is {}", type_of(images), type_of(labels)));
  }
  if (digits.count() < 5) throw bad(fmt::format("{} images are too few to hold a fifth out", digits.count()));
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const std::int64_t label = labels.data<std::int64_t>()[i];
    if (label < 0 || label >= classes) throw bad(fmt::format("labels[{}] is {}", i, label));
    for (const float pixel : images.data<float>().subspan(i * pixels, pixels)) {
      if (!std::isfinite(pixel)) throw bad(fmt::format("images[{}] has a pixel that is {}", i, pixel));
    }
  }
  return digits;
}

Digits Digits::pick(std::span<const std::int64_t> positions) const {
  Digits picked = {{kiln::f32, {std::ssize(positions), 1, side, side}}, {kiln::i64, {std::ssize(positions)}}};
  const std::span all_images = images.data<float>();
  const std::span all_labels = labels.data<std::int64_t>();
  auto pixel = picked.images.data<float>().begin();
  auto label = picked.labels.data<std::int64_t>().begin();
  for (const std::int64_t position : positions) {
    const auto i = static_cast<std::size_t>(position);
    pixel = std::copy_n(&all_images[i * pixels], pixels, pixel);
    *label++ = all_labels[i];
  }
  return picked;
}
