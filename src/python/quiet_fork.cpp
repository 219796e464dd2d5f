#include "python/quiet_fork.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

namespace fusee::detail::python {
namespace {

using namespace std::chrono_literals;

// A thread that never needs the GIL may never rest.
constexpr auto longest_wait = 1s;

bool has_other_python_threads() {
  PyThreadState* first = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
  return PyThreadState_Next(first) != nullptr;
}

bool is_another_thread_running() {
  const std::string own = std::to_string(gettid());
  std::error_code error;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", error)) {
    std::string line;
    std::getline(std::ifstream(task.path() / "stat"), line);
    // The state follows the thread's name, which is in brackets and may hold any character.
    const size_t state = line.rfind(')') + 2;
    const bool is_running = state < line.size() && (line[state] == 'R' || line[state] == 'D');
    if (is_running && task.path().filename() != own) return true;
  }
  return false;
}

// A child inherits locks but not the threads that hold them, such as that of PyTorch's random
// generator. While this thread keeps the GIL, each other ends its native call, lets go of such
// locks, and sleeps until it gets the GIL back.
void wait_for_other_threads() {
  if (!has_other_python_threads()) return;
  const auto deadline = std::chrono::steady_clock::now() + longest_wait;
  // Twice in a row, because a thread that hands work to another may be seen asleep with it.
  for (int quiet = 0; quiet < 2 && std::chrono::steady_clock::now() < deadline;) {
    quiet = is_another_thread_running() ? 0 : quiet + 1;
    if (quiet == 0) std::this_thread::sleep_for(200us);
  }
}

int quiet_fork() {
  PyOS_BeforeFork();
  wait_for_other_threads();
  const pid_t child = fork();
  const int cause = errno;
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    PyOS_AfterFork_Child();
    return 0;
  }
  PyOS_AfterFork_Parent();
  if (child > 0) return child;
  errno = cause;
  PyErr_SetFromErrno(PyExc_OSError);
  throw nb::python_error();
}

}  // namespace

void bind_quiet_fork(nb::module_& module) { module.def("quiet_fork", quiet_fork); }

}  // namespace fusee::detail::python
