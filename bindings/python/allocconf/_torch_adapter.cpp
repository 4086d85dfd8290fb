// A c10::Allocator over allocconf's host allocator. allocconf.torch builds it against the installed PyTorch.

#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <c10/util/Exception.h>

namespace {

using Allocate = void *(*)(const void *allocator, size_t bytes, size_t alignment, char *error, size_t capacity);
using Free = bool (*)(void *data);

const void *host_allocator;
Allocate host_allocate;
Free host_free;
c10::DeleterFnPtr previous_deleter;

void delete_data(void *data) {
  if (data == nullptr) return;
  c10::profiledCPUMemoryReporter().Delete(data);
  // oneDNN frees through the current allocator, even what it took from the previous one.
  if (!host_free(data) && previous_deleter != nullptr) previous_deleter(data);
}

struct Adapter final : c10::Allocator {
  // The data pointer is also the context, which raw_allocate and copy-on-write require.
  c10::DataPtr allocate(size_t bytes) override {
    char error[512];
    void *data = host_allocate(host_allocator, bytes, c10::gAlignment, error, sizeof error);
    if (data == nullptr && bytes > 0) {
      c10::profiledCPUMemoryReporter().OutOfMemory(bytes);
      C10_THROW_ERROR(OutOfMemoryError, std::string("allocconf: ") + error);
    }
    c10::profiledCPUMemoryReporter().New(data, bytes);
    return {data, data, delete_data, c10::Device(c10::DeviceType::CPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return delete_data; }

  void copy_data(void *to, const void *from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

}  // namespace

// Returns false if PyTorch keeps another allocator, which was set with a higher priority.
extern "C" bool allocconf_torch_install(const void *allocator, Allocate allocate, Free free) {
  host_allocator = allocator;
  host_allocate = allocate;
  host_free = free;
  // A reloaded module installs again, and must not make the deleter call itself.
  if (auto deleter = c10::GetCPUAllocator()->raw_deleter(); deleter != delete_data) previous_deleter = deleter;
  // Tensors point to it until the process ends, so it is never destroyed.
  auto *adapter = new Adapter;
  c10::SetCPUAllocator(adapter, 1);
  return c10::GetCPUAllocator() == adapter;
}
