#pragma once

// Why the plug-in cannot work with the libfusee.so that is loaded, or null if it can. The Python
// package calls this too.
extern "C" [[gnu::visibility("default")]] const char* fusee_executorch_misfit();
