/* Reference counts, weak references, blocks, autorelease pools and strings. */
#include "stand_in.h"

#include <objc/thr.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("Metal stand-in: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  abort();
}

struct timespec deadline_in(uint64_t milliseconds) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  uint64_t nanoseconds = time.tv_nsec + milliseconds % 1000 * 1000000;
  time.tv_sec += milliseconds / 1000 + nanoseconds / 1000000000;
  time.tv_nsec = nanoseconds % 1000000000;
  return time;
}

static long live_objects;

/* Other threads may still be finishing work, so they get a moment. */
static void require_no_leak(void) {
  for (int waited = 0; load(&live_objects) > 0 && waited < 2000; waited++) usleep(1000);
  REQUIRE(load(&live_objects) == 0, "%ld objects were never released", live_objects);
}

static void start(void) {
  /* GCC's runtime frees old dispatch tables at once unless it knows of a second thread. */
  objc_thread_add();
  /* The first message links each class to its superclass, which objc2 expects to find done. */
  objc_release([NSObject new]);
  atexit(require_no_leak);
}

/* What a freed object becomes. Its memory is kept, so that any later use is caught. */
@interface Freed { Class isa; }
@end
@implementation Freed
@end

@implementation NSObject
+ (id)alloc {
  NSObject *object = class_createInstance(self, 0);
  object->references = 1;
  add(&live_objects, 1);
  return object;
}
+ (id)new { return [self alloc]; }
- (void)dealloc {
  isa = objc_getClass("Freed");
  add(&live_objects, -1);
}
- (BOOL)respondsToSelector:(SEL)selector { return class_respondsToSelector(isa, selector); }
@end
EXPORT_CLASS(NSObject);

static long *references_of(NSObject *object) { return &object->references; }

BOOL is_alive(id object) { return load(references_of(object)) > 0; }

id objc_retain(id object) {
  REQUIRE(!object || add(references_of(object), 1) > 0, "a freed object was retained");
  return object;
}

id objc_retainAutoreleasedReturnValue(id object) { return objc_retain(object); }

void objc_release(id object) {
  if (!object) return;
  long before = add(references_of(object), -1);
  REQUIRE(before > 0, "an object was released once too often");
  if (before == 1) [object dealloc];
}

/* A weak reference is a plain pointer, since a freed object keeps its memory and its count. */
id objc_initWeak(id *location, id object) { return *location = object; }
void objc_destroyWeak(id *location) {}

id objc_loadWeakRetained(id *location) {
  long *references = references_of(*location), count = load(references);
  while (count > 0) {
    if (__atomic_compare_exchange_n(references, &count, count + 1, NO, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
      return *location;
    }
  }
  return nil;
}

enum { BLOCK_ON_HEAP = 1 << 24, BLOCK_HAS_HELPERS = 1 << 25 };
void *_NSConcreteStackBlock[32];

Block *_Block_copy(Block *block) {
  if (block->flags & BLOCK_ON_HEAP) {
    __atomic_fetch_add(&block->references, 1, __ATOMIC_ACQ_REL);
    return block;
  }
  Block *copy = memcpy(malloc(block->descriptor->size), block, block->descriptor->size);
  copy->flags |= BLOCK_ON_HEAP;
  copy->references = 1;
  if (copy->flags & BLOCK_HAS_HELPERS) copy->descriptor->copy(copy, block);
  return copy;
}

void _Block_release(Block *block) {
  if (__atomic_fetch_sub(&block->references, 1, __ATOMIC_ACQ_REL) > 1) return;
  if (block->flags & BLOCK_HAS_HELPERS) block->descriptor->dispose(block);
  free(block);
}

/* GCC has this function only inline. */
Class exported_object_getClass(id object) __asm__("object_getClass");
Class exported_object_getClass(id object) { return object ? object->class_pointer : Nil; }

/* A thread's autoreleased objects, newest first. An entry with no object opens a pool. */
typedef struct Entry {
  id object;
  struct Entry *older;
} Entry;
static __thread Entry *newest;

static Entry *push(id object) {
  Entry *entry = malloc(sizeof *entry);
  *entry = (Entry){object, newest};
  return newest = entry;
}

void *objc_autoreleasePoolPush(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start);
  return push(nil);
}

void objc_autoreleasePoolPop(void *pool) {
  for (BOOL closed = NO; !closed;) {
    Entry *entry = newest;
    closed = entry == pool;
    REQUIRE(entry && (entry->object || closed), "a pool was closed out of order");
    newest = entry->older;
    objc_release(entry->object);
    free(entry);
  }
}

id objc_autorelease(id object) {
  REQUIRE(newest, "an object was autoreleased with no pool in place");
  if (object) push(object);
  return object;
}

void need_pool(void) { objc_autorelease([NSObject new]); }

@implementation NSString
+ (id)autoreleasedWithText:(const char *)contents {
  NSString *string = [self new];
  string->text = strdup(contents);
  return objc_autorelease(string);
}
/* Not `const`, which GCC encodes in a way that objc2 cannot read. */
- (id)initWithBytes:(void *)bytes length:(NSUInteger)length encoding:(int)encoding {
  text = strndup(bytes, length);
  return self;
}
- (NSUInteger)lengthOfBytesUsingEncoding:(int)encoding { return strlen(text); }
- (const char *)UTF8String {
  need_pool();
  return text;
}
- (void)dealloc {
  free(text);
  [super dealloc];
}
@end
EXPORT_CLASS(NSString);
