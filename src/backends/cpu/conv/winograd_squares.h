// How Winograd's method cuts a convolution's output into squares.
#pragma once

#include <algorithm>

#include "backends/cpu/gemm/kernels/patches.h"
#include "core/checked.h"

namespace fusee::detail::cpu {

// Along one axis, a square's pixels lie a dilation apart, so that many squares interleave.
struct SquareAxis {
  SquareAxis(const WindowAxis& axis, int side)
      : step(axis.dilation),
        block(side * step),
        count(axis.output / block * step + std::min(axis.output % block, step)) {}

  int64_t start(int64_t square) const {
    return step == 1 ? square * block : square / step * block + square % step;
  }

  int64_t step;
  int64_t block;
  int64_t count;
};

// Squares are numbered by image, line, column and then plane. The transformed inputs of a stack of
// squares through a volume then follow one another, and an output's depth taps are one run of them.
// Those inputs have *slots*, of which a stack has more than it has squares.
class Squares {
 public:
  // The planes of a volume whose window has no depth count as images.
  Squares(const Patches& patches, int64_t images, int side)
      : down_(patches.axes[1], side),
        across_(patches.axes[2], side),
        planes_(patches.axes[0].taps > 1 ? patches.axes[0].output : 1),
        slots_(planes_ + patches.axes[0].taps - 1),
        images_(images * (patches.axes[0].output / planes_)) {}

  struct Place {
    int64_t image;
    int64_t down;
    int64_t across;
    int64_t plane;  // Of the output, or for a slot, of the padded input.
    int64_t y;
    int64_t x;
  };

  int64_t count() const { return images_ * down_.count * across_.count * planes_; }
  int64_t planes() const { return planes_; }
  int64_t slot(int64_t square) const { return square / planes_ * slots_ + square % planes_; }
  // From the first slot of so many neighbouring squares to that of the last, both included.
  int64_t most_slots(int64_t squares) const {
    return squares + ceil_div(squares - 1, planes_) * (slots_ - planes_);
  }

  Place place(int64_t square) const {
    const int64_t stack = square / planes_, line = stack / across_.count;
    return located(
        {line / down_.count, line % down_.count, stack % across_.count, square % planes_});
  }
  Place next_square(const Place& place) const { return next(place, planes_); }
  Place next_slot(const Place& place) const { return next(place, slots_); }

 private:
  Place located(Place place) const {
    place.y = down_.start(place.down);
    place.x = across_.start(place.across);
    return place;
  }

  Place next(Place place, int64_t planes) const {
    if (++place.plane < planes) return place;
    place.plane = 0;
    if (++place.across == across_.count) place.across = 0, ++place.down;
    if (place.down == down_.count) place.down = 0, ++place.image;
    return located(place);
  }

  SquareAxis down_;
  SquareAxis across_;
  int64_t planes_;
  int64_t slots_;
  int64_t images_;
};

}  // namespace fusee::detail::cpu
