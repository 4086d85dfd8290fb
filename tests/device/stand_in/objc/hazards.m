/* Finds work that would race on a real GPU. The stand-ins run a queue's work in order, so such a
   race would never show as a wrong byte. */
#include "stand_in.h"

#include <stdlib.h>

typedef struct Pending {
  Access access;
  /* The first signal that follows it on its queue. */
  SharedEvent *event;
  uint64_t value;
  struct Pending *next;
} Pending;

static pthread_mutex_t pending_lock = PTHREAD_MUTEX_INITIALIZER;
static Pending *pending;

static BOOL conflict(const Access *one, const Access *other) {
  return (one->writes || other->writes) && one->start < other->end && other->start < one->end;
}

static BOOL is_ordered(const Pending *earlier, const Access *later) {
  const Access *first = &earlier->access;
  const SharedEvent *event = earlier->event;
  BOOL is_tracked = first->queue == later->queue && first->tracked_as && first->tracked_as == later->tracked_as;
  BOOL is_awaited = event && event->waiter == later->queue && event->awaited >= earlier->value;
  return first->encoder == later->encoder || is_tracked || is_awaited;
}

void begin_access(Access access) {
  pthread_mutex_lock(&pending_lock);
  for (Pending *earlier = pending; earlier; earlier = earlier->next) {
    REQUIRE(!conflict(&earlier->access, &access) || is_ordered(earlier, &access),
            "nothing orders two pieces of work on the same bytes");
  }
  Pending *entry = malloc(sizeof *entry);
  *entry = (Pending){.access = access, .next = pending};
  pending = entry;
  pthread_mutex_unlock(&pending_lock);
}

void end_accesses(const void *command) {
  pthread_mutex_lock(&pending_lock);
  for (Pending **link = &pending; *link;) {
    Pending *entry = *link;
    if (entry->access.command == command) {
      *link = entry->next;
      free(entry);
    } else {
      link = &entry->next;
    }
  }
  pthread_mutex_unlock(&pending_lock);
}

void cover_accesses(id queue, SharedEvent *event, uint64_t value) {
  pthread_mutex_lock(&pending_lock);
  for (Pending *entry = pending; entry; entry = entry->next) {
    if (entry->access.queue == queue && !entry->event) {
      entry->event = event;
      entry->value = value;
    }
  }
  pthread_mutex_unlock(&pending_lock);
}
