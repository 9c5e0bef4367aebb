// What this process may use of the machine.
#pragma once

#include <cstdint>
#include <string>

namespace headrace {

// Physical cores, within the affinity mask and the cgroup's quota. A second thread on a core adds
// no memory bandwidth.
int usable_cores();

// Bytes that can be allocated without swapping, within the cgroup's limit.
std::uint64_t available_memory();

std::string cpu_model_name();

// The CPU that this thread is on, or -1 if the system does not say.
int current_cpu();

// Moves this thread to another CPU, without binding it there.
void leave_current_cpu();

}  // namespace headrace
