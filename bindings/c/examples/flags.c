// A runtime that loads its flags from a declarations file.
//
//   cc flags.c -o engine -lallocconf
//   ENGINE_CONF=workers:8 ./engine --runtime.engine.batch_sizes=2,4     # beside engine.flags.toml

#include <allocconf.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void check(allocconf_status status) {
  if (status != ALLOCCONF_STATUS_OK) {
    fprintf(stderr, "%s\n", allocconf_last_error());
    exit(2);
  }
}

int main(int argc, char **argv) {
  allocconf_registry registry;
  allocconf_sources sources;
  allocconf_config config;
  allocconf_diagnostics warnings;
  check(allocconf_registry_create_from_file("engine.flags.toml", &registry, NULL));
  check(allocconf_sources_create(&sources));
  check(allocconf_sources_set_process_environment(sources));
  check(allocconf_sources_take_arguments(sources, registry, NULL, &argc, argv));
  check(allocconf_config_load_from(registry, sources, &config, &warnings));

  const char *text;
  check(allocconf_diagnostics_render(warnings, false, &text));
  if (*text) fprintf(stderr, "%s\n", text);

  int64_t workers, batch_sizes[8];
  size_t count;
  check(allocconf_config_get_int64(config, "runtime.engine.workers", &workers));
  check(allocconf_config_get_int64s(config, "runtime.engine.batch_sizes", batch_sizes, 8, &count));
  printf("%" PRId64 " workers, batches of", workers);
  for (size_t index = 0; index < count && index < 8; ++index) printf(" %" PRId64, batch_sizes[index]);
  printf("\n");

  allocconf_diagnostics_destroy(warnings);
  allocconf_config_destroy(config);
  allocconf_sources_destroy(sources);
  allocconf_registry_destroy(registry);
  return 0;
}
