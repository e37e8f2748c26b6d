#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <doctest/doctest.h>
#include <kiln/tensor.h>

namespace kiln::test {

/// Memory whose first or last element lies against a page that cannot be touched.
class Fenced {
 public:
  Fenced(const Tensor& values, bool at_end)
      : page_(static_cast<std::size_t>(sysconf(_SC_PAGESIZE))),
        inner_((values.bytes().size() + page_ - 1) / page_ * page_),
        start_(static_cast<std::byte*>(
            mmap(nullptr, inner_ + 2 * page_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
        tensor_(Tensor::borrow(start_ + page_ + (at_end ? inner_ - values.bytes().size() : 0), values.dtype(),
                               values.shape())) {
    REQUIRE_EQ(mprotect(start_ + page_, inner_, PROT_READ | PROT_WRITE), 0);
    tensor_.copy_from(values);
  }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { munmap(start_, inner_ + 2 * page_); }

  const Tensor& tensor() const { return tensor_; }

 private:
  std::size_t page_;
  std::size_t inner_;
  std::byte* start_;
  Tensor tensor_;
};

}  // namespace kiln::test
