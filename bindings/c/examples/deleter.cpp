// An allocator of GPU buffers in the shape of c10::Allocator, whose deleter has only the pointer. .ci/c builds
// and runs it. The pointer is not the data's address, so for host memory see host.c.

// A runtime's own headers can name the types without including ours.
struct allocconf_allocator;

#include <allocconf.h>

#include <cstdio>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <thread>
#include <vector>

namespace {

void check(allocconf_status status) {
  if (status != ALLOCCONF_STATUS_OK) throw std::runtime_error(allocconf_last_error());
}

void expect(bool holds, const char *what) {
  if (!holds) throw std::logic_error(what);
}

using DataPtr = std::unique_ptr<void, void (*)(void *)>;

class Allocator {
 public:
  Allocator(const char *device, allocconf_queue queue) : queue_(queue) {
    allocconf_config config;
    check(allocconf_config_load_from_process(&config, nullptr));
    allocconf_status status = allocconf_allocator_create(config, device, &allocator_, nullptr);
    allocconf_config_destroy(config);
    check(status);
  }
  Allocator(const Allocator &) = delete;
  Allocator &operator=(const Allocator &) = delete;
  ~Allocator() { allocconf_allocator_destroy(allocator_); }

  // On Metal, the pointer is the id<MTLBuffer>.
  DataPtr allocate(size_t bytes) const {
    allocconf_allocation made;
    check(allocconf_allocate_for_queue(allocator_, bytes, queue_, ALLOCCONF_STORAGE_PRIVATE, 0, &made));
    return DataPtr(made.pointer, allocconf_deleter);
  }

  static uint64_t size_of(const void *pointer) {
    uint64_t bytes;
    check(allocconf_buffer_size(find(pointer), &bytes));
    return bytes;
  }

  static void record_use(const void *pointer, allocconf_fence fence) {
    check(allocconf_buffer_used_until(find(pointer), fence));
  }

  uint64_t reserved_after_emptying() const {
    uint64_t stats[ALLOCCONF_STAT_COUNT];
    check(allocconf_allocator_empty_cache(allocator_));
    check(allocconf_allocator_stats(allocator_, stats, ALLOCCONF_STAT_COUNT));
    return stats[ALLOCCONF_STAT_RESERVED_BYTES];
  }

 private:
  static allocconf_buffer find(const void *pointer) {
    allocconf_buffer buffer;
    check(allocconf_pointer_find(pointer, &buffer));
    return buffer;
  }

  allocconf_allocator allocator_;
  allocconf_queue queue_;
};

// Errors can still be read while the process exits.
struct LastWords {
  ~LastWords() {
    allocconf_deleter(this);
    expect(std::strstr(allocconf_last_error(), "no live buffer") != nullptr, "the error has its text");
  }
} last_words;

// Freed while the process exits, long after its allocator.
DataPtr constant(nullptr, allocconf_deleter);

}  // namespace

int main() {
  allocconf_queue queue;
  allocconf_fence done;
  check(allocconf_queue_create_simulated(UINT64_MAX, &queue));
  check(allocconf_queue_submit(queue, &done));
  Allocator allocator("sim:8GiB", queue);

  std::vector<DataPtr> tensors;
  for (size_t bytes : {0, 100, 4096, 5 << 20}) {
    tensors.push_back(allocator.allocate(bytes));
    expect(Allocator::size_of(tensors.back().get()) == bytes, "a pointer knows its size");
    Allocator::record_use(tensors.back().get(), done);
  }
  std::thread([&] { tensors.clear(); }).join();

  expect(allocator.reserved_after_emptying() > 0, "the fence keeps the heaps");
  check(allocconf_fence_wait(done, 1000));
  expect(allocator.reserved_after_emptying() == 0, "the deleter freed every buffer");

  allocconf_status refused = allocconf_queue_signal(queue, done.value + 1);
  expect(std::strcmp(allocconf_status_name(refused), "ALLOCCONF_STATUS_INVALID_ARGUMENT") == 0, "a name");

  constant = allocator.allocate(16);
  check(allocconf_queue_destroy(queue));
  std::puts("every tensor was freed by its pointer");
}
