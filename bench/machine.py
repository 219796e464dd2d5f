"""What the benchmark runs on: the processor, its cores and its arithmetic peak."""

import os
import platform
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Peak:
    gflops: float
    vector_bits: int


def processor_name() -> str:
    """The model's name, with its numbers, because a virtual machine often hides the rest."""
    text = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(\S.*?)\s*: (.*)$", text, re.MULTILINE))
    name: str = fields.get("model name", platform.machine())
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    numbers = ", ".join(f"{key} {fields[key]}" for key in keys if key in fields)
    return f"{name} ({numbers})" if numbers else name


def _one_cpu_of_each_core() -> list[int]:
    def core(cpu: int) -> str:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return siblings.read_text() if siblings.exists() else str(cpu)

    return list({core(cpu): cpu for cpu in sorted(os.sched_getaffinity(0))}.values())


def physical_cores() -> int:
    """The cores that affinity and the cgroup's quota allow."""
    cores = len(_one_cpu_of_each_core())
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "1")
    return cores if quota == "max" else max(1, min(cores, int(quota) // int(period)))


def measure_peak(threads: int) -> Peak:
    """Builds fma_peak.cpp for this processor and runs it, on at most one thread for each core."""
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    source = Path(__file__).with_name("fma_peak.cpp")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "fma_peak")
        flags = ["-std=c++20", "-O2", native, "-ffp-contract=fast", "-pthread"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        cpus = map(str, _one_cpu_of_each_core()[:threads])
        gflops, bits = subprocess.check_output([program, *cpus]).split()
    return Peak(float(gflops), int(bits))
