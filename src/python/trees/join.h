#pragma once

#include "python/trees/pack.h"

namespace fusee::detail::python::trees {

// Where `torch.stack` or `torch.cat` puts the elements of one leaf's pieces.
struct Join {
  int64_t axis;
  bool adds_axis;

  // The result's elements, or 0 if the pieces do not fit. The other methods need pieces that do.
  int64_t count(std::span<const Elements> pieces) const {
    const std::span<const int64_t> first = pieces[0].shape;
    const int64_t at = axis_in(pieces[0]);
    int64_t total = 0;
    for (const Elements& piece : pieces) {
      if (at < 0 || piece.shape.size() != first.size()) return 0;
      for (int64_t i = 0; i < std::ssize(first); ++i) {
        if (piece.shape[i] != first[i] && (adds_axis || i != at)) return 0;
      }
      total += piece.count;
    }
    return total;
  }

  Dims shape(std::span<const Elements> pieces) const {
    const std::span<const int64_t> first = pieces[0].shape;
    const int64_t at = axis_in(pieces[0]);
    Dims sizes(first.first(at));
    sizes.push_back(0);
    for (const Elements& piece : pieces) sizes.back() += adds_axis ? 1 : piece.shape[at];
    for (const int64_t size : first.subspan(adds_axis ? at : at + 1)) sizes.push_back(size);
    return sizes;
  }

  // How many separate runs of the result a piece fills.
  int64_t repeats(const Elements& piece) const {
    int64_t product = 1;
    for (const int64_t size : piece.shape.first(axis_in(piece))) product *= size;
    return product;
  }

  // Calls `copy(from, bytes)` for each run, in the result's order.
  template <class Copy>
  void for_each_run(std::span<const Elements> pieces, Copy copy) const {
    const int64_t runs = repeats(pieces[0]);
    for (int64_t i = 0; i < runs; ++i) {
      for (const Elements& piece : pieces) {
        const int64_t bytes = runs == 1 ? piece.bytes() : piece.bytes() / runs;
        copy(piece.data + i * bytes, bytes);
      }
    }
  }

 private:
  // Negative if the result has no such axis, or too many.
  int64_t axis_in(const Elements& piece) const {
    const int64_t rank = std::ssize(piece.shape) + (adds_axis ? 1 : 0);
    const int64_t at = axis < 0 ? axis + rank : axis;
    return at < rank && rank < static_cast<int64_t>(max_rank) ? at : -1;
  }
};

}  // namespace fusee::detail::python::trees
