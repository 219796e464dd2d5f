#pragma once

#include <stdexcept>

namespace fusee {

/// The base of every error that Fusee raises. A model still works after one.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The program needs operators or features that Fusee lacks.
class UnsupportedError : public Error {
 public:
  using Error::Error;
};

/// The arguments of a call do not fit the model.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A file or a program's text is malformed.
class FormatError : public Error {
 public:
  using Error::Error;
};

}  // namespace fusee
