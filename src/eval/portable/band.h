#pragma once

// Shifted QR steps on a real band, for eigenvalues and singular values.

#include "dialect.h"

namespace fusee::detail::eval {

// `hypot`, which is several times slower, is needed only where the squares leave the range.
FUSEE_PORTABLE double length_of(double a, double b) {
  const double squares = a * a + b * b;
  return squares > 1e-280 && squares < 1e280 ? sqrt(squares) : hypot(a, b);
}

// The rotation that turns (a, b) into (length, 0).
struct Rotation {
  double length, c, s;

  FUSEE_PORTABLE Rotation(double a, double b)
      : length(length_of(a, b)), c(length == 0 ? 1 : a / length), s(length == 0 ? 0 : b / length) {}

  template <class T>
  FUSEE_PORTABLE void turn(T& a, T& b) const {
    const T first = c * a + s * b;
    b = c * b - s * a;
    a = first;
  }
};

// The eigenvalue of [[a, b], [b, c]] that is nearer to c.
FUSEE_PORTABLE double wilkinson_shift(double a, double b, double c) {
  const double half = (a - c) / 2;
  return b == 0 ? c : c - b * b / (half + copysign(hypot(half, b), half));
}

// A diagonal and the one above it, in someone else's memory, which steps chase to a diagonal.
struct Band {
  double* d;
  double* e;
  long long first = 0;  // The rows of the block that the next step works on.
  long long last;
  long long steps_left;
  double tolerance = epsilon;  // Below this share of its neighbours, an element of `e` is zero.

  // A value takes two or three steps. Only NaN would use them up.
  FUSEE_PORTABLE Band(double* diagonal, double* above, long long n)
      : d(diagonal), e(above), last(n - 1), steps_left(60 * n) {}

  FUSEE_PORTABLE bool is_diagonal() const { return last <= 0; }

  FUSEE_PORTABLE bool splits(long long k) const {
    return fabs(e[k]) <= epsilon * epsilon ||
           fabs(e[k]) <= tolerance * (fabs(d[k]) + fabs(d[k + 1]));
  }

  // Finds the last block that is not yet diagonal, and gives whether a step is to be taken.
  FUSEE_PORTABLE bool find_block() {
    for (; last > 0; --last) {
      first = last;
      while (first > 0 && !splits(first - 1)) --first;
      if (first > 0) e[first - 1] = 0;
      if (first < last) return steps_left-- > 0;
    }
    return false;
  }

  // Each step calls `vectors(rotation, a, b)`, or `left` and `right`, for the rows that turn with
  // it.
  template <class Turn>
  FUSEE_PORTABLE void tridiagonal_step(Turn vectors) const {
    double lead = d[first] - wilkinson_shift(d[last - 1], e[last - 1], d[last]), bulge = e[first];
    for (long long k = first; k < last; ++k) {
      const Rotation rotation(lead, bulge);
      if (k > first) e[k - 1] = rotation.length;
      double below = e[k];
      rotation.turn(d[k], below), rotation.turn(e[k], d[k + 1]);
      rotation.turn(d[k], e[k]), rotation.turn(below, d[k + 1]);
      lead = e[k], bulge = 0;
      if (k + 1 < last) rotation.turn(bulge, e[k + 1]);
      vectors(rotation, k, k + 1);
    }
  }

  template <class Turn>
  FUSEE_PORTABLE void bidiagonal_step(Turn left, Turn right) const {
    // No bulge gets past a zero on the diagonal, but rotating its row away splits the block there.
    for (long long k = first; k < last; ++k) {
      if (fabs(d[k]) > epsilon * epsilon) continue;
      double bulge = e[k];
      e[k] = 0;
      for (long long j = k + 1; j <= last; ++j) {
        const Rotation rotation(d[j], bulge);
        d[j] = rotation.length, bulge = 0;
        if (j < last) rotation.turn(e[j], bulge);
        left(rotation, j, k);
      }
      return;
    }
    const double above = last - 1 > first ? e[last - 2] : 0;
    const double shift =
        wilkinson_shift(d[last - 1] * d[last - 1] + above * above, d[last - 1] * e[last - 1],
                        d[last] * d[last] + e[last - 1] * e[last - 1]);
    double lead = d[first] * d[first] - shift, bulge = d[first] * e[first];
    for (long long k = first; k < last; ++k) {
      const Rotation columns(lead, bulge);
      if (k > first) e[k - 1] = columns.length;
      double below = 0;
      columns.turn(d[k], e[k]), columns.turn(below, d[k + 1]);
      right(columns, k, k + 1);
      const Rotation rows(d[k], below);
      d[k] = rows.length;
      rows.turn(e[k], d[k + 1]);
      lead = e[k], bulge = 0;
      if (k + 1 < last) rows.turn(bulge, e[k + 1]);
      left(rows, k, k + 1);
    }
  }
};

}  // namespace fusee::detail::eval
