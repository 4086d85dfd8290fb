// ONNX Runtime on allocconf's host allocator, through the C interfaces of both.
//
//   onnxruntime arena|malloc|allocconf MODEL OUTPUT
//
// It runs a BERT-like model on batches of varied shapes, writes the results to OUTPUT, and prints
// the memory that it took. .ci/onnxruntime builds it and compares the three allocators.
#include <allocconf.h>
#include <onnxruntime_c_api.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static const OrtApi *ort;

static void fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(allocconf_status status) {
  if (status != ALLOCCONF_STATUS_OK) fail(allocconf_last_error());
}

static void check_ort(OrtStatus *status) {
  if (status != NULL) fail(ort->GetErrorMessage(status));
}

// The adapter. ONNX Runtime passes `base` back to each function, so it comes first.
typedef struct {
  OrtAllocator base;
  const OrtMemoryInfo *info;
  allocconf_host host;
} Adapter;

static void *ORT_API_CALL adapter_alloc(OrtAllocator *self, size_t bytes) {
  // ONNX Runtime's own CPU allocator aligns to at most 64 bytes.
  void *data;
  if (allocconf_host_allocate(((Adapter *)self)->host, bytes, 64, &data) != ALLOCCONF_STATUS_OK) {
    // Its kernels expect an exception and not NULL. A C++ adapter would throw std::bad_alloc here.
    fail(allocconf_last_error());
  }
  return data;
}

static void ORT_API_CALL adapter_free(OrtAllocator *self, void *data) {
  (void)self;
  check(allocconf_host_free(data));
}

static const OrtMemoryInfo *ORT_API_CALL adapter_info(const OrtAllocator *self) {
  return ((const Adapter *)self)->info;
}

// `adapter` must outlive every session of `env`.
static void use_allocconf(Adapter *adapter, const OrtMemoryInfo *info, OrtEnv *env, OrtSessionOptions *options) {
  *adapter = (Adapter){
      .base = {.version = ORT_API_VERSION,
               .Alloc = adapter_alloc,
               .Free = adapter_free,
               .Info = adapter_info,
               .Reserve = adapter_alloc},
      .info = info,
  };
  allocconf_config config;
  check(allocconf_config_load_from_process(&config, NULL));
  check(allocconf_host_create(config, "heap", &adapter->host, NULL));
  check(allocconf_config_destroy(config));
  check_ort(ort->RegisterAllocator(env, &adapter->base));
  check_ort(ort->AddSessionConfigEntry(options, "session.use_env_allocators", "1"));
}

static void run_batch(OrtSession *session, const OrtMemoryInfo *info, const int64_t shape[2], FILE *output) {
  enum { INPUTS = 3 };
  static const char *const input_names[INPUTS] = {"input_ids", "attention_mask", "token_type_ids"};
  static const char *const output_name = "last_hidden_state";
  size_t count = (size_t)(shape[0] * shape[1]);
  int64_t *values = calloc(INPUTS * count, sizeof *values);
  if (values == NULL) fail("no memory for the inputs");
  for (size_t i = 0; i < count; i++) {
    values[i] = 1000 + (int64_t)(i * 7919 % 20000);
    values[count + i] = 1;
  }
  OrtValue *inputs[INPUTS], *result = NULL;
  for (int i = 0; i < INPUTS; i++) {
    check_ort(ort->CreateTensorWithDataAsOrtValue(info, values + i * count, count * sizeof *values, shape, 2,
                                                  ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, &inputs[i]));
  }
  check_ort(ort->Run(session, NULL, input_names, (const OrtValue *const *)inputs, INPUTS, &output_name, 1, &result));

  void *data;
  size_t bytes;
  check_ort(ort->GetTensorMutableData(result, &data));
  check_ort(ort->GetTensorSizeInBytes(result, &bytes));
  if (fwrite(data, 1, bytes, output) != bytes) fail("cannot write the output");
  ort->ReleaseValue(result);
  for (int i = 0; i < INPUTS; i++) ort->ReleaseValue(inputs[i]);
  free(values);
}

int main(int argc, char **argv) {
  const char *choice = argc == 4 ? argv[1] : "";
  bool is_ours = !strcmp(choice, "allocconf"), is_malloc = !strcmp(choice, "malloc");
  if (!is_ours && !is_malloc && strcmp(choice, "arena")) fail("usage: onnxruntime arena|malloc|allocconf MODEL OUTPUT");
  FILE *output = fopen(argv[3], "wb");
  if (output == NULL) fail("cannot open the output");
  ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  if (ort == NULL) fail("ONNX Runtime is older than its header");

  OrtEnv *env;
  OrtMemoryInfo *info;
  OrtSessionOptions *options;
  OrtSession *session;
  Adapter adapter = {0};
  check_ort(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &env));
  check_ort(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &info));
  check_ort(ort->CreateSessionOptions(&options));
  check_ort(ort->SetIntraOpNumThreads(options, 1));
  if (is_ours) use_allocconf(&adapter, info, env, options);
  if (is_malloc) check_ort(ort->DisableCpuMemArena(options));
  check_ort(ort->CreateSession(env, argv[2], options, &session));

  static const int64_t shapes[][2] = {{1, 16}, {8, 64}, {4, 200}, {2, 384}, {16, 48}, {6, 256}, {3, 100}, {8, 160}};
  for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) run_batch(session, info, shapes[i], output);
  if (fclose(output)) fail("cannot write the output");

  // Linux counts the peak in KiB.
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  printf("%-9s  peak RSS %ld MiB, %ld page faults", choice, usage.ru_maxrss >> 10, usage.ru_minflt);
  if (is_ours) {
    uint64_t stats[ALLOCCONF_STAT_COUNT];
    check(allocconf_host_stats(adapter.host, stats, ALLOCCONF_STAT_COUNT));
    if (stats[ALLOCCONF_STAT_ALLOCATIONS] == 0) fail("ONNX Runtime did not use the allocator");
    printf(", %llu allocations, peak live %llu MiB", (unsigned long long)stats[ALLOCCONF_STAT_ALLOCATIONS],
           (unsigned long long)stats[ALLOCCONF_STAT_PEAK_REQUESTED_BYTES] >> 20);
  }
  putchar('\n');

  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  ort->ReleaseEnv(env);
  ort->ReleaseMemoryInfo(info);
  check(allocconf_host_destroy(adapter.host));
}
