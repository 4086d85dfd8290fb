// Loads settings, builds an allocator, and takes buffers through their life. .ci/c builds and runs it.

#include <allocconf.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB (UINT64_C(1) << 20)

// Unlike assert, these stay in under NDEBUG.
#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) EXPECT((call) == ALLOCCONF_STATUS_OK)

static void expect(bool holds, const char *condition, int line) {
  if (!holds) {
    fprintf(stderr, "line %d: expected %s\nlast error: %s\n", line, condition, allocconf_last_error());
    exit(1);
  }
}

static uint64_t stat_of(allocconf_allocator allocator, allocconf_stat stat) {
  uint64_t stats[ALLOCCONF_STAT_COUNT];
  OK(allocconf_allocator_stats(allocator, stats, ALLOCCONF_STAT_COUNT));
  return stats[stat];
}

// A runtime would call allocconf_config_load_from_process. This gives an environment of its own.
static allocconf_status load(const char *variable, allocconf_config *config, allocconf_diagnostics *found) {
  const char *environment[] = {variable, NULL};
  allocconf_sources sources;
  OK(allocconf_sources_create(&sources));
  OK(allocconf_sources_add_toml(sources, "built-in", "[mps]\nfence_timeout_ms = 2000\n"));
  OK(allocconf_sources_set_environment(sources, environment));
  OK(allocconf_sources_add_override(sources, "mps.max_cached_buffers=512"));
  allocconf_status status = allocconf_config_load(sources, config, found);
  OK(allocconf_sources_destroy(sources));
  return status;
}

static void show_a_mistake(void) {
  allocconf_config config;
  allocconf_diagnostics found;
  const allocconf_diagnostic *error;
  EXPECT(load("PYTORCH_MPS_ALLOC_CONF=high_watermark_ration:0.9", &config, &found) ==
         ALLOCCONF_STATUS_INVALID_SETTINGS);
  OK(allocconf_diagnostics_at(found, 0, &error));
  EXPECT(error->severity == ALLOCCONF_SEVERITY_ERROR && strcmp(error->code, "unknown-key") == 0);
  EXPECT(strcmp(error->location->source, "PYTORCH_MPS_ALLOC_CONF") == 0 && error->location->column == 1);
  EXPECT(strstr(error->help, "high_watermark_ratio") != NULL);
  printf("%s\n\n", error->rendered);
  OK(allocconf_diagnostics_destroy(found));
}

static allocconf_config load_with_a_warning(void) {
  allocconf_config config;
  allocconf_diagnostics found;
  const char *warnings;
  OK(load("PYTORCH_MPS_HIGH_WATERMARK_RATIO=0.9", &config, &found));
  OK(allocconf_diagnostics_render(found, false, &warnings));
  EXPECT(strstr(warnings, "deprecated") != NULL);
  printf("%s\n\n", warnings);
  OK(allocconf_diagnostics_destroy(found));

  double ratio;
  const allocconf_setting *timeout;
  OK(allocconf_config_get_double(config, "mps.high_watermark_ratio", &ratio));
  OK(allocconf_config_get(config, "mps.fence_timeout_ms", &timeout));
  EXPECT(ratio == 0.9 && strcmp(timeout->text, "2000") == 0);
  EXPECT(timeout->layer == ALLOCCONF_LAYER_FILE && timeout->location->line == 2);
  return config;
}

static void share_bytes_with_the_gpu(allocconf_allocator allocator, allocconf_queue queue) {
  allocconf_allocation weights;
  char copy[8];
  OK(allocconf_allocate_for_cpu(allocator, sizeof copy, 0, &weights));
  OK(allocconf_buffer_write(weights.buffer, 0, "weights", sizeof copy));

  // Record the use before committing the work. Its completion handler signals.
  allocconf_fence done = {queue, 1};
  OK(allocconf_buffer_used_until(weights.buffer, done));
  EXPECT(allocconf_buffer_read(weights.buffer, 0, copy, sizeof copy) == ALLOCCONF_STATUS_FENCE_PENDING);
  OK(allocconf_queue_signal(queue, done.value));
  OK(allocconf_buffer_read(weights.buffer, 0, copy, sizeof copy));
  EXPECT(strcmp(copy, "weights") == 0);

  OK(allocconf_pointer_free(weights.pointer));
  EXPECT(allocconf_buffer_free(weights.buffer) == ALLOCCONF_STATUS_STALE_HANDLE);
}

// A runtime commits the command buffers behind these fences. Here the work is done at once.
static void commit(const allocconf_pressure *pressure, void *commits) {
  for (size_t i = 0; i < pressure->fence_count; i++) {
    OK(allocconf_queue_signal(pressure->fences[i].queue, pressure->fences[i].value));
    ++*(int *)commits;
  }
}

static void run_short_of_memory(allocconf_allocator allocator, allocconf_queue queue) {
  // A cap of 48 MiB leaves room for one buffer of 32.
  const allocconf_device_info *device;
  OK(allocconf_allocator_device(allocator, &device));
  double fraction = 48.0 * MIB / (double)device->recommended_working_set_bytes;
  OK(allocconf_allocator_set_memory_fraction(allocator, fraction, NULL));
  int commits = 0;
  OK(allocconf_allocator_set_pressure_callback(allocator, commit, &commits, NULL));

  allocconf_allocation scratch, result, refused;
  allocconf_fence done = {queue, 2};
  OK(allocconf_allocate_for_queue(allocator, 32 * MIB, queue, ALLOCCONF_STORAGE_PRIVATE, 0, &scratch));
  OK(allocconf_buffer_free_after(scratch.buffer, done));
  OK(allocconf_allocate_for_cpu(allocator, 32 * MIB, 0, &result));
  EXPECT(commits == 1);
  EXPECT(allocconf_allocate_for_cpu(allocator, 32 * MIB, 0, &refused) == ALLOCCONF_STATUS_OUT_OF_MEMORY);
  printf("%s\n\n", allocconf_last_error());

  OK(allocconf_allocator_set_settings(allocator, "high_watermark_ratio:0.9", NULL));
  OK(allocconf_allocator_set_pressure_callback(allocator, NULL, NULL, NULL));
  OK(allocconf_buffer_free(result.buffer));
}

int main(void) {
  EXPECT(allocconf_interface_version() >= ALLOCCONF_INTERFACE_VERSION);
  printf("allocconf %s\n\n", allocconf_version());
  show_a_mistake();

  allocconf_config config = load_with_a_warning();
  allocconf_allocator allocator;
  allocconf_queue queue;
  OK(allocconf_allocator_create(config, "host", &allocator, NULL));
  OK(allocconf_config_destroy(config));
  OK(allocconf_queue_create(&queue));

  share_bytes_with_the_gpu(allocator, queue);
  run_short_of_memory(allocator, queue);

  OK(allocconf_allocator_empty_cache(allocator));
  EXPECT(stat_of(allocator, ALLOCCONF_STAT_RESERVED_BYTES) == 0);
  EXPECT(stat_of(allocator, ALLOCCONF_STAT_OUT_OF_MEMORY_ERRORS) == 1);
  for (uint32_t stat = 0; stat < ALLOCCONF_STAT_COUNT; stat++) {
    printf("%s: %" PRIu64 "\n", allocconf_stat_name(stat), stat_of(allocator, stat));
  }
  OK(allocconf_queue_destroy(queue));
  OK(allocconf_allocator_destroy(allocator));
  return 0;
}
