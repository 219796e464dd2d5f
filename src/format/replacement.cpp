#include "format/replacement.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <vector>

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
Descriptor open_nameless([[maybe_unused]] const fs::path& folder, [[maybe_unused]] mode_t mode) {
#ifdef O_TMPFILE
  if (access(own_descriptors, X_OK) == 0) {
    return Descriptor(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
  }
#endif
  return Descriptor();
}

// As far as the process may, and the file system has such things.
void copy_permissions(const fs::path& from, const struct stat& status, int to) {
  constexpr const char* acl_name = "system.posix_acl_access";
  std::vector<char> acl(XATTR_SIZE_MAX);
  const ssize_t acl_size = getxattr(from.c_str(), acl_name, acl.data(), acl.size());
  const bool has_group = fchown(to, status.st_uid, status.st_gid) == 0 ||
                         fchown(to, static_cast<uid_t>(-1), status.st_gid) == 0;
  if (has_group && acl_size > 0 && fsetxattr(to, acl_name, acl.data(), acl_size, 0) == 0) return;
  fremovexattr(to, acl_name);  // The folder may have given it one.
  // The group's rights were meant for the old group or list, so another gets what everyone has.
  const mode_t mode = status.st_mode & 0777;
  fchmod(to, has_group && acl_size <= 0 ? mode : (mode & 0707) | (mode & 07) << 3);
}

}  // namespace

Replacement::Replacement(const fs::path& path) : name_(path.string()) {
  if (name_.find('\0') != std::string::npos) refuse("the name has a null character");
  if (!path.has_filename()) refuse("it is not the name of a file");

  // This also finds a loop of links, and a link that the system forbids the process to follow.
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  check(exists || errno == ENOENT);
  if (exists && S_ISDIR(old.st_mode)) refuse("it is a folder");
  if (exists && !S_ISREG(old.st_mode)) refuse("it is not a regular file");
  target_ = followed(path);

  // Nobody else may open it before it has the old file's permissions.
  const mode_t mode = exists ? 0600 : 0666;
  file_ = open_nameless(target_.parent_path(), mode);
  if (!file_.is_open()) {
    temporary_ = unused_name_beside(target_);
    file_ = Descriptor(open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
    check(file_.is_open());
  }
  if (exists) copy_permissions(target_, old, file_.get());
}

// `fs::weakly_canonical` would stop at a link whose target does not exist yet.
fs::path Replacement::followed(fs::path path) const {
  constexpr int most_links = 40;  // As in Linux.
  std::error_code error;
  path = fs::absolute(path, error);
  if (error) refuse(error.message());
  for (int count = 0; count <= most_links; ++count) {
    const fs::path target = fs::read_symlink(path, error);
    if (error) return path;
    path = path.parent_path() / target;
  }
  refuse(std::generic_category().message(ELOOP));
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
