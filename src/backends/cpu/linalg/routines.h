// Routines on one dense float32 matrix, whose results are laid out as `Routine` says.
#pragma once

#include "backends/cpu/linalg/kernels/linalg.h"
#include "backends/cpu/machine/isa.h"

namespace fusee::detail::cpu {

// reflectors.cpp
void factor_qr(Isa isa, FloatMatrix a, FloatMatrix out);
void reflect(Isa isa, FloatMatrix packed, const float* factors, FloatMatrix c, FloatMatrix out);

// spectra.cpp. Without `with_vectors`, only the first row of `out` is written.
void symmetric_spectrum(Isa isa, FloatMatrix a, FloatMatrix out, bool with_vectors);
void singular_spectrum(Isa isa, FloatMatrix a, FloatMatrix out, bool with_vectors);

// exponential.cpp
void exponential(Isa isa, FloatMatrix a, FloatMatrix out);

}  // namespace fusee::detail::cpu
