// A runtime's malloc and free on each host allocator, forked while other threads use the library.
// .ci/c builds and runs it.
#define _POSIX_C_SOURCE 200809L

#include <allocconf.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 2, FORKS = 20 };

static allocconf_host host;
static atomic_bool stopping;

static void expect(bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "%s: %s\n", what, allocconf_last_error());
  _exit(1);
}

#define OK(call) expect((call) == ALLOCCONF_STATUS_OK, #call)

static void *tensor_alloc(size_t bytes) {
  void *data;
  OK(allocconf_host_allocate(host, bytes, 64, &data));
  return data;
}

static void (*const tensor_free)(void *) = allocconf_host_deleter;

static void run_step(void) {
  for (size_t bytes = 1; bytes <= 1 << 20; bytes *= 4) {
    char *tensor = tensor_alloc(bytes);
    expect((uintptr_t)tensor % 64 == 0, "the address is aligned");
    tensor[0] = tensor[bytes - 1] = 1;
    tensor_free(tensor);
  }
}

static void *run_steps(void *unused) {
  while (!stopping) run_step();
  return unused;
}

// As a data loader does, the children use what the parent had, and allocate more.
static void fork_workers(const char *weights) {
  pthread_t threads[THREADS];
  stopping = false;
  for (int i = 0; i < THREADS; i++) expect(!pthread_create(&threads[i], NULL, run_steps, NULL), "a thread");
  for (int i = 0; i < FORKS; i++) {
    pid_t child = fork();
    if (child == 0) {
      alarm(60);
      run_step();
      _exit(strcmp(weights, "weights") != 0);
    }
    int status;
    expect(waitpid(child, &status, 0) == child && status == 0, "the child finished");
  }
  stopping = true;
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

static void run_on(const char *kind, const char *setting) {
  allocconf_sources sources;
  allocconf_config config;
  OK(allocconf_sources_create(&sources));
  OK(allocconf_sources_add_override(sources, setting));
  OK(allocconf_config_load(sources, &config, NULL));
  OK(allocconf_host_create(config, kind, &host, NULL));
  OK(allocconf_config_destroy(config));
  OK(allocconf_sources_destroy(sources));

  expect(tensor_alloc(0) == NULL, "zero bytes give NULL");
  char *weights = strcpy(tensor_alloc(100), "weights");
  fork_workers(weights);

  uint64_t stats[ALLOCCONF_STAT_COUNT];
  OK(allocconf_host_stats(host, stats, ALLOCCONF_STAT_COUNT));
  expect(stats[ALLOCCONF_STAT_REQUESTED_BYTES] == 100, "only the weights are live");
  OK(allocconf_host_destroy(host));
  OK(allocconf_host_free(weights));
  expect(allocconf_host_free(weights) == ALLOCCONF_STATUS_STALE_HANDLE, "a second free is refused");
  printf("%s with %s: %d children finished\n", kind, setting, FORKS);
}

int main(void) {
  run_on("heap", "mps.high_watermark_ratio=1");
  run_on("cpu", "cpu.use_bfc=true");
  run_on("cpu", "cpu.pool_cached_mb=16");
}
