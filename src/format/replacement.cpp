#include "format/replacement.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <random>

#include "core/text.h"
#include "fusee/error.h"

namespace fusee::detail::format {
namespace {

namespace fs = std::filesystem;

constexpr const char* own_descriptors = "/proc/self/fd/";

fs::path unused_name_beside(const fs::path& path) {
  std::random_device random;
  return path.parent_path() / cat(".fusee-", random(), '-', random(), ".tmp");
}

// A file with no name leaves nothing behind if the process is killed. Not every system has them.
Descriptor open_nameless([[maybe_unused]] const fs::path& folder) {
#ifdef O_TMPFILE
  if (access(own_descriptors, X_OK) == 0) {
    return Descriptor(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  }
#endif
  return Descriptor();
}

}  // namespace

Replacement::Replacement(const fs::path& path) : name_(path.string()) {
  if (name_.find('\0') != std::string::npos) refuse("the name has a null character");
  if (!path.has_filename()) refuse("it is not the name of a file");
  std::error_code error;
  target_ = fs::absolute(path, error);
  if (!error) target_ = fs::weakly_canonical(target_, error);
  if (error) refuse(error.message());

  struct stat old{};
  const bool exists = stat(target_.c_str(), &old) == 0;
  if (exists && S_ISDIR(old.st_mode)) refuse("it is a folder");
  if (exists && !S_ISREG(old.st_mode)) refuse("it is not a regular file");

  file_ = open_nameless(target_.parent_path());
  if (!file_.is_open()) {
    temporary_ = unused_name_beside(target_);
    file_ = Descriptor(open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
    check(file_.is_open());
  }
  if (exists) fchmod(file_.get(), old.st_mode & 0777);  // Some file systems have no modes.
}

Replacement::~Replacement() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void Replacement::write(size_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    check(written > 0);
    offset += written;
    bytes = bytes.subspan(written);
  }
}

void Replacement::commit() {
  // Otherwise a power cut could leave the new name on a file without its contents.
  check(fsync(file_.get()) == 0);
  if (temporary_.empty()) {
    temporary_ = unused_name_beside(target_);
    const std::string self = cat(own_descriptors, file_.get());
    check(linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0);
  }
  check(std::rename(temporary_.c_str(), target_.c_str()) == 0);
  temporary_.clear();
}

void Replacement::refuse(const std::string& reason) const {
  throw Error(cat("Cannot write ", quote(name_), ": ", reason, '.'));
}

void Replacement::check(bool succeeded) const {
  if (!succeeded) refuse(std::generic_category().message(errno));
}

}  // namespace fusee::detail::format
