/* Shared events and command queues. A thread runs each committed command buffer in its turn. */
#include "stand_in.h"

#include <stdlib.h>
#include <string.h>

/* Metal blocks a queue that has this many command buffers unfinished. */
enum { QUEUE_DEPTH = 64 };
enum { TIMEOUT_MS = 60000, THREAD_WIDTH = 32, KERNEL_ARGUMENTS = 3 };

typedef struct _NSRange { NSUInteger location, length; } NSRange;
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

@interface SharedEvent : NSObject {
@public
  Device *device;
  uint64_t signaled;
}
@end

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
}
@end

typedef struct Command {
  enum { WAIT, SIGNAL, FILL, COPY, ADD } action;
  /* An event, or the buffers that are read and then the one that is written. */
  id objects[KERNEL_ARGUMENTS];
  /* A command buffer that retains a buffer keeps its memory too. */
  id heaps[KERNEL_ARGUMENTS];
  /* An event's value, or the bytes to work on. */
  uint64_t amount;
  unsigned char filler;
  struct Command *next;
} Command;

static char *gpu_bytes(Buffer *buffer, uint64_t count) {
  REQUIRE(is_alive(buffer), "a buffer was freed while the GPU used it");
  REQUIRE(count <= buffer->length, "the GPU went past the end of a buffer");
  return buffer->bytes;
}

static uint64_t *gpu_event(SharedEvent *event) {
  REQUIRE(is_alive(event), "an event was freed while the GPU used it");
  return &event->signaled;
}

static void execute(const Command *command) {
  const id *objects = command->objects;
  uint64_t amount = command->amount;
  switch (command->action) {
  case WAIT: return await(gpu_event(objects[0]), amount);
  case SIGNAL: return raise_to(gpu_event(objects[0]), amount);
  case FILL: memset(gpu_bytes(objects[0], amount), command->filler, amount); return;
  case COPY: memmove(gpu_bytes(objects[1], amount), gpu_bytes(objects[0], amount), amount); return;
  case ADD: {
    float *left = (float *)gpu_bytes(objects[0], amount), *right = (float *)gpu_bytes(objects[1], amount);
    float *sum = (float *)gpu_bytes(objects[2], amount);
    for (uint64_t i = 0; i < amount / sizeof(float); i++) sum[i] = left[i] + right[i];
  }
  }
}

@interface CommandBuffer : NSObject {
@public
  CommandQueue *queue;
  BOOL retains, is_encoding;
  /* Its place in the queue, counted from 1 once it is committed. */
  uint64_t turn;
  Command *first, **end;
}
- (void)append:(Command)command;
- (void)releaseCommands;
@end

@interface Encoder : NSObject {
@public
  CommandBuffer *commands;
  id pipeline, arguments[KERNEL_ARGUMENTS];
}
@end

@implementation Encoder
- (void)fillBuffer:(id)buffer range:(NSRange)range value:(unsigned char)value {
  REQUIRE(range.location == 0, "only offset 0 is stood in for");
  [commands append:(Command){.action = FILL, .objects = {buffer}, .amount = range.length, .filler = value}];
}

- (void)copyFromBuffer:(id)source
          sourceOffset:(NSUInteger)from
              toBuffer:(id)destination
     destinationOffset:(NSUInteger)to
                  size:(NSUInteger)size {
  REQUIRE(from == 0 && to == 0, "only offset 0 is stood in for");
  [commands append:(Command){.action = COPY, .objects = {source, destination}, .amount = size}];
}

- (void)setComputePipelineState:(id)state { pipeline = state; }

- (void)setBuffer:(id)buffer offset:(NSUInteger)offset atIndex:(NSUInteger)index {
  REQUIRE(offset == 0 && index < KERNEL_ARGUMENTS, "only offset 0 of three buffers is stood in for");
  arguments[index] = buffer;
}

- (void)dispatchThreadgroups:(MTLSize)groups threadsPerThreadgroup:(MTLSize)group {
  REQUIRE(pipeline && arguments[0] && arguments[1] && arguments[2], "a kernel lacks its pipeline or a buffer");
  Command command = {.action = ADD, .amount = groups.width * group.width * sizeof(float)};
  memcpy(command.objects, arguments, sizeof arguments);
  [commands append:command];
}

- (void)endEncoding { commands->is_encoding = NO; }
@end

static void *run(void *argument) {
  CommandBuffer *commands = argument;
  void *pool = objc_autoreleasePoolPush();
  await(&commands->queue->completed, commands->turn - 1);
  for (Command *command = commands->first; command; command = command->next) execute(command);
  [commands releaseCommands];
  raise_to(&commands->queue->completed, commands->turn);
  objc_release(commands);
  objc_autoreleasePoolPop(pool);
  return NULL;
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
}

- (id)blitCommandEncoder {
  REQUIRE(!is_encoding, "an encoder is still open");
  is_encoding = YES;
  Encoder *encoder = objc_autorelease([Encoder new]);
  encoder->commands = self;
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
  turn = add(&queue->committed, 1) + 1;
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, run, objc_retain(self)) == 0, "cannot start a thread");
  pthread_detach(thread);
}
- (void)waitUntilCompleted { await(&queue->completed, turn); }

- (void)dealloc {
  [self releaseCommands];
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

/* A library, a function and a pipeline in one. No shader is compiled: the only kernel is `add`,
   which `execute` does in C. */
@interface Kernel : NSObject
@end

@implementation Kernel
- (id)newFunctionWithName:(NSString *)name { return strcmp(name->text, "add") == 0 ? objc_retain(self) : nil; }
- (NSUInteger)threadExecutionWidth { return THREAD_WIDTH; }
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
