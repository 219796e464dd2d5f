#pragma once

// The fast Fourier transform, written for any number type `V`, so that vector kernels can run it
// on a signal in each lane. They include this file, so it uses nothing from `std::`.

#include <cstdint>

namespace fusee::detail::eval {

template <class V>
struct Phasor {
  V re, im;

  [[gnu::always_inline]] friend Phasor operator+(Phasor a, Phasor b) {
    return {a.re + b.re, a.im + b.im};
  }
  [[gnu::always_inline]] friend Phasor operator-(Phasor a, Phasor b) {
    return {a.re - b.re, a.im - b.im};
  }
  [[gnu::always_inline]] friend Phasor operator*(Phasor a, V b) { return {a.re * b, a.im * b}; }
  [[gnu::always_inline]] friend Phasor operator*(Phasor a, Phasor b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  [[gnu::always_inline]] Phasor conjugate() const { return {re, -im}; }
  [[gnu::always_inline]] Phasor times_minus_i() const { return {im, -re}; }
};

// A larger prime factor costs more as a pass of its own than Bluestein's convolution does.
inline constexpr int largest_radix = 31;

// Tables hold pairs of a real and an imaginary part.
template <class S>
struct FourierTables {
  bool backward = false;
  bool real = false;
  int64_t points = 0;
  int64_t length = 0;         // Of the complex transform: half the points, if real and even.
  int64_t padded = 0;         // What the passes work on: the length, or the convolution's.
  const S* roots = nullptr;   // exp(-2 pi i k / padded)
  const S* twist = nullptr;   // exp(-2 pi i k / points), if the length is half the points.
  const S* chirp = nullptr;   // exp(-pi i k^2 / length), for the convolution,
  const S* filter = nullptr;  // and the spectrum of its conjugate, divided by `padded`.
};

// `Lanes::spread(s)` makes a `Lanes::Number` of a table's `Lanes::Scalar`.
template <class Lanes>
class FourierPasses {
 public:
  using V = typename Lanes::Number;
  using S = typename Lanes::Scalar;
  using P = Phasor<V>;

  // Both buffers hold `padded + 1` phasors.
  FourierPasses(const FourierTables<S>& tables, V* signal, V* spare)
      : t_(tables), x_(reinterpret_cast<P*>(signal)), y_(reinterpret_cast<P*>(spare)) {}

  // Transforms the signal, and gives the buffer in which the result lies.
  V* run() {
    if (t_.real && t_.backward) {
      from_bins();
    } else if (t_.real) {
      to_bins();
    } else {
      if (t_.backward) conjugate();
      forward();
      if (t_.backward) conjugate();
    }
    return numbers();
  }

 private:
  [[gnu::always_inline]] static P at(const S* table, int64_t k) {
    return {Lanes::spread(table[2 * k]), Lanes::spread(table[2 * k + 1])};
  }
  V* numbers() const { return reinterpret_cast<V*>(x_); }
  void conjugate() {
    for (int64_t k = 0; k < t_.length; ++k) x_[k].im = -x_[k].im;
  }

  // Even and odd samples are the two parts of one complex signal of half the length.
  void to_bins() {
    if (t_.twist == nullptr) {
      for (int64_t k = t_.length; k-- > 0;) x_[k] = P{numbers()[k], Lanes::spread(0)};
      forward();
      x_[0].im = Lanes::spread(0);
      return;
    }
    forward();
    const P first = x_[0];
    x_[0] = {first.re + first.im, Lanes::spread(0)};
    x_[t_.length] = {first.re - first.im, Lanes::spread(0)};
    for (int64_t k = 1, mirror = t_.length - 1; k <= mirror; ++k, --mirror) {
      const P a = x_[k] * Lanes::spread(0.5), b = x_[mirror].conjugate() * Lanes::spread(0.5);
      const P even = a + b, odd = (a - b).times_minus_i() * at(t_.twist, k);
      x_[k] = even + odd;
      x_[mirror] = (even - odd).conjugate();
    }
  }

  void from_bins() {
    if (t_.twist == nullptr) {
      x_[0].im = Lanes::spread(0);
      for (int64_t k = 1; 2 * k < t_.length; ++k) {
        x_[t_.length - k] = x_[k];
        x_[k] = x_[k].conjugate();
      }
      forward();
      for (int64_t k = 0; k < t_.length; ++k) numbers()[k] = x_[k].re;
      return;
    }
    x_[0] = P{x_[0].re + x_[t_.length].re, x_[t_.length].re - x_[0].re};
    for (int64_t k = 1, mirror = t_.length - 1; k <= mirror; ++k, --mirror) {
      const P a = x_[k].conjugate(), b = x_[mirror];
      const P even = a + b, odd = (a - b).times_minus_i() * at(t_.twist, k);
      x_[k] = even + odd;
      x_[mirror] = (even - odd).conjugate();
    }
    forward();
    conjugate();
  }

  void forward() {
    if (t_.chirp == nullptr) return passes();
    for (int64_t k = 0; k < t_.length; ++k) x_[k] = x_[k] * at(t_.chirp, k);
    for (int64_t k = t_.length; k < t_.padded; ++k) x_[k] = {Lanes::spread(0), Lanes::spread(0)};
    passes();
    for (int64_t k = 0; k < t_.padded; ++k) x_[k] = (x_[k] * at(t_.filter, k)).conjugate();
    passes();
    for (int64_t k = 0; k < t_.length; ++k) x_[k] = x_[k].conjugate() * at(t_.chirp, k);
  }

  // Stockham's order: each pass splits `done` interleaved transforms into `radix` times as many.
  void passes() {
    for (int64_t done = 1; done < t_.padded;) {
      const int64_t left = t_.padded / done;
      int radix = left % 4 == 0 ? 4 : 2;
      while (left % radix != 0) ++radix;
      switch (radix) {
        case 2:
          pass_of_two(done);
          break;
        case 3:
          odd_pass<3>(done, 3);
          break;
        case 4:
          pass_of_four(done);
          break;
        case 5:
          odd_pass<5>(done, 5);
          break;
        default:
          odd_pass<largest_radix>(done, radix);
      }
      done *= radix;
      P* const written = y_;
      y_ = x_;
      x_ = written;
    }
  }

  void pass_of_two(int64_t done) const {
    const int64_t part = t_.padded / 2;
    for (int64_t first = 0; first < part; first += done) {
      const P w = at(t_.roots, first);
      const P* in = x_ + first;
      for (P *out = y_ + 2 * first, *end = out + done; out < end; ++in, ++out) {
        const P a = in[0], b = in[part];
        out[0] = a + b;
        out[done] = (a - b) * w;
      }
    }
  }

  void pass_of_four(int64_t done) const {
    const int64_t part = t_.padded / 4;
    const S* const roots = t_.roots;
    for (int64_t first = 0; first < part; first += done) {
      const P* in = x_ + first;
      for (P *out = y_ + 4 * first, *end = out + done; out < end; ++in, ++out) {
        const P a = in[0] + in[2 * part], b = in[0] - in[2 * part];
        const P c = in[part] + in[3 * part], d = (in[part] - in[3 * part]).times_minus_i();
        out[0] = a + c;
        out[done] = first == 0 ? b + d : (b + d) * at(roots, first);
        out[2 * done] = first == 0 ? a - c : (a - c) * at(roots, 2 * first);
        out[3 * done] = first == 0 ? b - d : (b - d) * at(roots, 3 * first);
      }
    }
  }

  // Outputs k and radix - k share their sums, which saves three quarters of the products.
  template <int most>
  [[gnu::always_inline]] void odd_pass(int64_t done, int radix) const {
    const int64_t part = t_.padded / radix;
    const S* const roots = t_.roots;
    for (int64_t first = 0; first < part; first += done) {
      const P* in = x_ + first;
      for (P *out = y_ + radix * first, *end = out + done; out < end; ++in, ++out) {
        P sums[most / 2 + 1], differences[most / 2 + 1];
        P total = in[0];
#pragma GCC unroll 2
        for (int j = 1; 2 * j < radix; ++j) {
          sums[j] = in[j * part] + in[(radix - j) * part];
          differences[j] = in[j * part] - in[(radix - j) * part];
          total = total + sums[j];
        }
        out[0] = total;
#pragma GCC unroll 2
        for (int k = 1; 2 * k < radix; ++k) {
          P even = in[0], odd = {Lanes::spread(0), Lanes::spread(0)};
#pragma GCC unroll 2
          for (int j = 1, turn = k; 2 * j < radix; ++j, turn += turn + k < radix ? k : k - radix) {
            const P w = at(roots, turn * part);
            even = even + sums[j] * w.re;
            odd = odd + differences[j] * w.im;
          }
          out[k * done] = (even - odd.times_minus_i()) * at(roots, k * first);
          out[(radix - k) * done] = (even + odd.times_minus_i()) * at(roots, (radix - k) * first);
        }
      }
    }
  }

  const FourierTables<S>& t_;
  P* x_;
  P* y_;
};

}  // namespace fusee::detail::eval
