/* Shared events and command queues. A thread runs each committed command buffer in its turn. */
#include "stand_in.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Metal blocks a queue that has this many command buffers unfinished. */
enum { QUEUE_DEPTH = 64 };
enum { TIMEOUT_MS = 60000, THREAD_WIDTH = 32, KERNEL_ARGUMENTS = 3 };
enum { MAX_RESIDENCY_SETS = 32, MAX_HANDLERS = 8 };
enum { NOT_ENQUEUED = 0, COMMITTED = 2, COMPLETED = 4, ERROR = 5 };

typedef struct { NSUInteger width, height, depth; } MTLSize;

/* One lock covers every counter that somebody may wait for. */
static pthread_mutex_t progress_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progressed = PTHREAD_COND_INITIALIZER;

static void raise_to(uint64_t *counter, uint64_t value) {
  pthread_mutex_lock(&progress_lock);
  REQUIRE(value >= *counter, "an event fell from %lu to %lu", *counter, value);
  __atomic_store_n(counter, value, __ATOMIC_RELEASE);
  pthread_cond_broadcast(&progressed);
  pthread_mutex_unlock(&progress_lock);
}

static BOOL reaches(uint64_t *counter, uint64_t value, uint64_t milliseconds) {
  struct timespec deadline = deadline_in(milliseconds);
  pthread_mutex_lock(&progress_lock);
  while (*counter < value && pthread_cond_timedwait(&progressed, &progress_lock, &deadline) == 0) {}
  BOOL reached = *counter >= value;
  pthread_mutex_unlock(&progress_lock);
  return reached;
}

static void await(uint64_t *counter, uint64_t value) {
  REQUIRE(reaches(counter, value, TIMEOUT_MS), "a queue is stuck");
}

@implementation SharedEvent
- (uint64_t)signaledValue { return __atomic_load_n(&signaled, __ATOMIC_ACQUIRE); }
- (void)setSignaledValue:(uint64_t)value { raise_to(&signaled, value); }

- (BOOL)respondsToSelector:(SEL)selector {
  BOOL is_wait = sel_isEqual(selector, @selector(waitUntilSignaledValue:timeoutMS:));
  return !(is_wait && device->model->macos < 1200) && [super respondsToSelector:selector];
}

- (BOOL)waitUntilSignaledValue:(uint64_t)value timeoutMS:(uint64_t)milliseconds {
  REQUIRE([self respondsToSelector:_cmd], "this macOS has no %s", sel_getName(_cmd));
  REQUIRE(milliseconds <= INT64_MAX / 1000000, "a timeout of %lu ms overflows the clock", milliseconds);
  return reaches(&signaled, value, milliseconds);
}

- (void)dealloc {
  need_pool();
  add(&device->live[EVENT], -1);
  objc_release(device);
  [super dealloc];
}
@end

@interface CommandQueue : NSObject {
@public
  long committed;
  uint64_t completed;
  /* As on a Metal 4 queue. */
  BOOL ignores_tracking;
  /* Whether the next command buffer fails, and how long after that Metal reports it. */
  BOOL next_fails;
  unsigned report_delay_ms;
}
@end

typedef enum { WAIT, SIGNAL, FILL, COPY, ADD } Action;

typedef struct Command {
  Action action;
  /* An event, or the buffers that are read and then the one that is written. */
  id objects[KERNEL_ARGUMENTS];
  NSUInteger offsets[KERNEL_ARGUMENTS];
  /* A command buffer that retains a buffer keeps its memory too. */
  id heaps[KERNEL_ARGUMENTS];
  /* An event's value, or the bytes to work on. */
  uint64_t amount;
  unsigned char filler;
  long encoder;
  struct Command *next;
} Command;

static int buffer_count(const Command *command) { return command->action - SIGNAL; }

/* The memory of one of a command's buffers, `done` bytes in. It lowers `*count` to what is contiguous. */
static char *gpu_bytes(const Command *command, int index, NSUInteger done, NSUInteger *count) {
  Buffer *buffer = command->objects[index];
  REQUIRE(is_alive(buffer), "a buffer was freed while the GPU used it");
  REQUIRE(command->offsets[index] + command->amount <= buffer->size, "the GPU went past the end of a buffer");
  return [buffer bytesAt:command->offsets[index] + done count:count];
}

static uint64_t *gpu_event(SharedEvent *event) {
  REQUIRE(is_alive(event), "an event was freed while the GPU used it");
  return &event->signaled;
}

static void compute(const Command *command) {
  for (NSUInteger done = 0, count; (count = command->amount - done) > 0; done += count) {
    char *bytes[KERNEL_ARGUMENTS] = {NULL};
    for (int i = 0; i < buffer_count(command); i++) bytes[i] = gpu_bytes(command, i, done, &count);
    if (command->action == FILL) memset(bytes[0], command->filler, count);
    if (command->action == COPY) memmove(bytes[1], bytes[0], count);
    for (NSUInteger i = 0; command->action == ADD && i < count / sizeof(float); i++) {
      ((float *)bytes[2])[i] = ((float *)bytes[0])[i] + ((float *)bytes[1])[i];
    }
  }
}

/* A command buffer that fails still waits, but computes nothing and signals nothing. */
static void execute(const Command *command, BOOL fails) {
  if (command->action == WAIT) {
    await(gpu_event(command->objects[0]), command->amount);
  } else if (command->action == SIGNAL) {
    if (!fails) raise_to(gpu_event(command->objects[0]), command->amount);
  } else {
    if (!fails) compute(command);
    end_accesses(command);
  }
}

@interface CommandBuffer : NSObject {
@public
  CommandQueue *queue;
  BOOL retains, is_encoding, fails;
  unsigned report_delay_ms;
  /* Its place in the queue, counted from 1 once it is committed. */
  uint64_t turn;
  long status;
  Command *first, **end;
  int set_count, handler_count;
  ResidencySet *sets[MAX_RESIDENCY_SETS];
  Block *handlers[MAX_HANDLERS];
}
- (void)append:(Command)command;
- (void)releaseCommands;
- (void)report;
@end

/* A library, a function and a pipeline in one. No shader is compiled: `compute` does the kernels
   `add` and `slow_copy` in C. */
@interface Kernel : NSObject {
@public
  Action action;
}
@end

@implementation Kernel
- (id)newFunctionWithName:(NSString *)name {
  BOOL is_add = strcmp(name->text, "add") == 0;
  if (!is_add && strcmp(name->text, "slow_copy") != 0) return nil;
  Kernel *kernel = [Kernel new];
  kernel->action = is_add ? ADD : COPY;
  return kernel;
}
- (NSUInteger)threadExecutionWidth { return THREAD_WIDTH; }
@end

@interface Encoder : NSObject {
@public
  CommandBuffer *commands;
  Kernel *pipeline;
  /* The bound buffers, and this encoder's number. */
  Command bound;
}
@end

@implementation Encoder
- (void)fillBuffer:(id)buffer range:(NSRange)range value:(unsigned char)value {
  Command command = {FILL, {buffer}, {range.location}, .amount = range.length, .filler = value};
  command.encoder = bound.encoder;
  [commands append:command];
}

- (void)copyFromBuffer:(id)source
          sourceOffset:(NSUInteger)from
              toBuffer:(id)destination
     destinationOffset:(NSUInteger)to
                  size:(NSUInteger)size {
  [commands append:(Command){COPY, {source, destination}, {from, to}, .amount = size, .encoder = bound.encoder}];
}

- (void)setComputePipelineState:(id)state { pipeline = state; }

- (void)setBuffer:(id)buffer offset:(NSUInteger)offset atIndex:(NSUInteger)index {
  REQUIRE(offset % 4 == 0 && index < KERNEL_ARGUMENTS, "only three aligned buffers are stood in for");
  bound.objects[index] = buffer;
  bound.offsets[index] = offset;
}

- (void)dispatchThreadgroups:(MTLSize)groups threadsPerThreadgroup:(MTLSize)group {
  REQUIRE(pipeline, "a kernel lacks its pipeline");
  bound.action = pipeline->action;
  bound.amount = groups.width * group.width * sizeof(float);
  for (int i = 0; i < buffer_count(&bound); i++) REQUIRE(bound.objects[i], "a kernel lacks a buffer");
  [commands append:bound];
}

- (void)endEncoding { commands->is_encoding = NO; }
@end

static void *run(void *argument) {
  CommandBuffer *commands = argument;
  void *pool = objc_autoreleasePoolPush();
  await(&commands->queue->completed, commands->turn - 1);
  for (Command *command = commands->first; command; command = command->next) execute(command, commands->fails);
  [commands releaseCommands];
  if (!commands->report_delay_ms) [commands report];
  raise_to(&commands->queue->completed, commands->turn);
  if (commands->report_delay_ms) {
    usleep(1000 * commands->report_delay_ms);
    [commands report];
  }
  objc_release(commands);
  objc_autoreleasePoolPop(pool);
  return NULL;
}

static BOOL is_resident(CommandBuffer *commands, Heap *heap) {
  for (int i = 0; i < commands->set_count; i++) {
    if ([commands->sets[i] hasCommitted:heap]) return YES;
  }
  return NO;
}

/* Checks one buffer of a command as it is committed. */
static void check_buffer(CommandBuffer *commands, const Command *command, int index) {
  Buffer *buffer = command->objects[index];
  for (NSUInteger done = 0, count; (count = command->amount - done) > 0; done += count) {
    char *start = gpu_bytes(command, index, done, &count);
    if (buffer->device->is_lenient) continue;
    Heap *mapped = [buffer mappedHeapAt:command->offsets[index] + done];
    REQUIRE(!mapped || is_resident(commands, mapped), "the heap behind a sparse buffer is not resident");
    /* A heap is tracked as one. Nothing says that two sparse buffers on one page are. */
    id resource = buffer->heap ? (id)buffer->heap : buffer;
    BOOL is_tracked = tracking_of(buffer->options) == TRACKED && !commands->queue->ignores_tracking;
    BOOL writes = index == buffer_count(command) - 1;
    begin_access((Access){command, commands->queue, command->encoder, is_tracked ? resource : nil, start,
                          start + count, writes});
  }
}

static void check(CommandBuffer *commands, const Command *command) {
  SharedEvent *event = command->objects[0];
  if (command->action == WAIT) {
    event->waiter = commands->queue;
    event->awaited = command->amount;
  }
  if (command->action == SIGNAL) cover_accesses(commands->queue, event, command->amount);
  for (int i = 0; i < buffer_count(command); i++) check_buffer(commands, command, i);
}

@implementation CommandBuffer
- (void)append:(Command)command {
  REQUIRE(turn == 0, "a committed command buffer cannot be changed");
  REQUIRE(command.action > SIGNAL || !is_encoding, "an event cannot be encoded while an encoder is open");
  for (int i = 0; retains && i < KERNEL_ARGUMENTS; i++) {
    Buffer *object = objc_retain(command.objects[i]);
    if (object && command.action > SIGNAL) command.heaps[i] = objc_retain(object->heap);
  }
  *end = malloc(sizeof command);
  **end = command;
  end = &(*end)->next;
}

- (void)releaseCommands {
  while (first) {
    Command *command = first;
    first = command->next;
    for (int i = 0; retains && i < KERNEL_ARGUMENTS; i++) {
      objc_release(command->objects[i]);
      objc_release(command->heaps[i]);
    }
    free(command);
  }
  while (set_count > 0) objc_release(sets[--set_count]);
}

- (void)useResidencySet:(ResidencySet *)set {
  REQUIRE(turn == 0, "a committed command buffer cannot be changed");
  for (int i = 0; i < set_count; i++) {
    if (sets[i] == set) return;
  }
  REQUIRE(set_count < MAX_RESIDENCY_SETS, "a command buffer takes only %d residency sets", MAX_RESIDENCY_SETS);
  sets[set_count++] = objc_retain(set);
}

- (void)addCompletedHandler:(id)handler {
  REQUIRE(turn == 0, "a completion handler cannot be added after the commit");
  REQUIRE(handler_count < MAX_HANDLERS, "only %d completion handlers are stood in for", MAX_HANDLERS);
  handlers[handler_count++] = _Block_copy((Block *)handler);
}

- (NSUInteger)status { return load(&status); }

- (void)report {
  add(&status, (fails ? ERROR : COMPLETED) - COMMITTED);
  for (int i = 0; i < handler_count; i++) handlers[i]->invoke(handlers[i], self);
  while (handler_count > 0) _Block_release(handlers[--handler_count]);
}

- (id)blitCommandEncoder {
  REQUIRE(!is_encoding, "an encoder is still open");
  is_encoding = YES;
  Encoder *encoder = objc_autorelease([Encoder new]);
  static long encoders;
  encoder->commands = self;
  encoder->bound.encoder = add(&encoders, 1);
  return encoder;
}
- (id)computeCommandEncoder { return [self blitCommandEncoder]; }

- (void)encodeWaitForEvent:(id)event value:(uint64_t)value {
  [self append:(Command){.action = WAIT, .objects = {event}, .amount = value}];
}
- (void)encodeSignalEvent:(id)event value:(uint64_t)value {
  need_pool();
  [self append:(Command){.action = SIGNAL, .objects = {event}, .amount = value}];
}

- (void)commit {
  REQUIRE(turn == 0 && !is_encoding, "a command buffer was committed twice, or with an encoder open");
  for (Command *command = first; command; command = command->next) check(self, command);
  fails = queue->next_fails;
  report_delay_ms = fails ? queue->report_delay_ms : 0;
  queue->next_fails = NO;
  add(&status, COMMITTED - NOT_ENQUEUED);
  turn = add(&queue->committed, 1) + 1;
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, run, objc_retain(self)) == 0, "cannot start a thread");
  pthread_detach(thread);
}
- (void)waitUntilCompleted { await(&queue->completed, turn); }

- (void)dealloc {
  [self releaseCommands];
  while (handler_count > 0) _Block_release(handlers[--handler_count]);
  objc_release(queue);
  [super dealloc];
}
@end

@implementation CommandQueue
- (id)commandBufferWithUnretainedReferences {
  if (load(&committed) >= QUEUE_DEPTH) await(&completed, load(&committed) - QUEUE_DEPTH + 1);
  CommandBuffer *commands = objc_autorelease([CommandBuffer new]);
  commands->queue = objc_retain(self);
  commands->end = &commands->first;
  return commands;
}
- (id)commandBuffer {
  CommandBuffer *commands = [self commandBufferWithUnretainedReferences];
  commands->retains = YES;
  return commands;
}
@end

@implementation Device (Work)
- (id)newSharedEvent {
  if ([self refuses:EVENT]) return nil;
  SharedEvent *event = [SharedEvent new];
  event->device = objc_retain(self);
  add(&live[EVENT], 1);
  return event;
}
- (id)newCommandQueue { return [CommandQueue new]; }
- (id)newLibraryWithSource:(id)source options:(id)options error:(id *)error { return [Kernel new]; }
- (id)newComputePipelineStateWithFunction:(id)function error:(id *)error { return objc_retain(function); }
@end

/* What follows is called from ../mod.rs. */

void stand_in_ignore_tracking(CommandQueue *queue) { queue->ignores_tracking = YES; }

void stand_in_fail_next(CommandQueue *queue, unsigned report_delay_ms) {
  queue->next_fails = YES;
  queue->report_delay_ms = report_delay_ms;
}
