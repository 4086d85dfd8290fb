// A runtime that declares its flags in C++, and lets users tune the allocator under its own names.
//
//   g++ -std=c++17 flags.cpp -o engine -lallocconf
//   ./engine --help
//   ENGINE_ALLOC_CONF=high_watermark_ratio:0.5 ./engine --workers 8 --verbose model.bin
//   ./engine --print-declarations >engine.flags.toml && allocconf check --declarations engine.flags.toml

#include <allocconf.hpp>
#include <iostream>

ALLOCCONF_DEFINE_int(workers, 4, "How many threads decode at once.").min(1).max(64).legacy("ENGINE_THREADS");
ALLOCCONF_DEFINE_size(kv_cache, 16 << 20, "The memory that the attention cache takes.").min(4096);
ALLOCCONF_DEFINE_double(temperature, 0.7, "How random the sampling is.").min(0).live();
ALLOCCONF_DEFINE_string(precision, "fp32", "How weights are stored.").choices({"fp16", "fp32"});
ALLOCCONF_DEFINE_bool(verbose, false, "Whether the engine says what it does.");

int main(int argc, char **argv) {
  allocconf::Program program("runtime.engine", "The inference engine.", "ENGINE_CONF");
  program.usage = "[OPTIONS] MODEL...";
  program.allocator_table = "runtime.engine.heap";
  program.allocator_conf_variable = "ENGINE_ALLOC_CONF";
  allocconf::Config config = allocconf::parse_flags(program, &argc, argv);
  std::cout << FLAGS_workers << " workers, " << FLAGS_precision << " precision\n";
  for (int index = 1; index < argc && FLAGS_verbose; ++index) std::cout << "loading " << argv[index] << "\n";

  try {
    allocconf::Allocator allocator;
    allocconf::check(allocconf_allocator_create(config, "host", allocator.out(), nullptr));
    allocconf_allocation allocation;
    allocconf::check(allocconf_allocate_for_cpu(allocator, FLAGS_kv_cache, 0, &allocation));
    allocconf::Buffer cache(allocation.buffer);
    allocconf::check(allocconf_buffer_write(cache, 0, "keys", 4));

    allocconf::update_flags(program, config, "temperature:0.2");
    std::cout << "the temperature is now " << FLAGS_temperature << "\n";
  } catch (const allocconf::Error &error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
