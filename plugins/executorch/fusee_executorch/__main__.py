"""Prints the `CMAKE_PREFIX_PATH` for a C++ program that links ExecuTorch and the delegate."""

from fusee_executorch import cmake_prefix_path

print(cmake_prefix_path())
