#include "format/input_file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <vector>

#include "core/text.h"
#include "fusee/error.h"

namespace fusee::detail::format {
namespace {

std::vector<std::string> temporary_folders() {
  const char* chosen = secure_getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return {chosen};
  return {"/var/tmp", "/tmp"};
}

// Half of the free space is left to others. A file system in memory would save none.
bool is_disk_with_room(const std::string& folder, size_t bytes) {
  struct statfs status{};
  return statfs(folder.c_str(), &status) == 0 && status.f_type != TMPFS_MAGIC &&
         status.f_type != RAMFS_MAGIC && status.f_bavail * status.f_frsize / 2 >= bytes;
}

// Only its owner may read it. Many containers' file systems lack O_TMPFILE.
Descriptor open_nameless(const std::string& folder) {
  std::string name = folder + "/.fusee-XXXXXX";
  Descriptor file(mkostemp(name.data(), O_CLOEXEC));
  if (file.is_open()) unlink(name.c_str());
  return file;
}

// Whether `to` got all the bytes.
bool copy(const Descriptor& from, const Descriptor& to, size_t bytes) {
  // Btrfs and XFS can share the blocks until either file is written to.
  if (ioctl(to.get(), FICLONE, from.get()) == 0) {
    return lseek(to.get(), 0, SEEK_END) == static_cast<off_t>(bytes);
  }
  for (off_t done = 0; done < static_cast<off_t>(bytes);) {
    const ssize_t sent = sendfile(to.get(), from.get(), &done, bytes - done);
    if (sent == 0 || (sent < 0 && errno != EINTR)) return false;
  }
  return true;
}

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  if (path_.find('\0') != std::string::npos) refuse("the name has a null character");
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  file_ = Descriptor(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file_.is_open() || fstat(file_.get(), &status) != 0) {
    refuse(std::generic_category().message(errno));
  }
  if (S_ISDIR(status.st_mode)) refuse("it is a folder");
  if (!S_ISREG(status.st_mode)) refuse("it is not a regular file");
  size_ = status.st_size;
}

std::span<std::byte> InputFile::read(std::span<std::byte> bytes) const {
  size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t count =
        pread(file_.get(), bytes.data() + done, bytes.size() - done, static_cast<off_t>(done));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) refuse(std::generic_category().message(errno));
    if (count > 0) done += count;
  }
  return bytes.first(done);
}

MappedFile InputFile::mapped_copy() const {
  // A write past this limit would end the process.
  rlimit largest_file{};
  if (getrlimit(RLIMIT_FSIZE, &largest_file) != 0 || size_ > largest_file.rlim_cur) return {};
  for (const std::string& folder : temporary_folders()) {
    if (!is_disk_with_room(folder, size_)) continue;
    const Descriptor own = open_nameless(folder);
    if (own.is_open() && copy(file_, own, size_)) return map_file(own, size_);
  }
  return {};
}

void InputFile::refuse(const std::string& reason) const {
  throw Error(cat("Cannot read ", quote(path_), ": ", reason, '.'));
}

}  // namespace fusee::detail::format
