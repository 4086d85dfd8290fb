/* Residency sets. They retain nothing, so that memory that is freed while in one is caught. */
#include "stand_in.h"

#include <stdlib.h>

@interface MTLResidencySetDescriptor : NSObject
@end
@implementation MTLResidencySetDescriptor
@end
EXPORT_CLASS(MTLResidencySetDescriptor);

@interface NSError : NSObject
@end
@implementation NSError
- (id)localizedDescription { return [NSString autoreleasedWithText:"the stand-in was told to refuse"]; }
@end
EXPORT_CLASS(NSError);

typedef struct Member {
  Allocation *allocation;
  BOOL is_wanted, is_committed;
  struct Member *next;
} Member;

static pthread_mutex_t sets_lock = PTHREAD_MUTEX_INITIALIZER;

static Member *find(Member *member, Allocation *allocation) {
  while (member && member->allocation != allocation) member = member->next;
  return member;
}

@implementation ResidencySet
- (uint64_t)allocatedSize { return load(&committed_bytes); }

- (BOOL)hasCommitted:(Allocation *)allocation {
  pthread_mutex_lock(&sets_lock);
  Member *member = find(members, allocation);
  BOOL is_committed = member && member->is_committed;
  pthread_mutex_unlock(&sets_lock);
  return is_committed;
}

- (void)addAllocation:(Allocation *)allocation {
  need_pool();
  REQUIRE(allocation->device == device, "a residency set was given memory of another device");
  pthread_mutex_lock(&sets_lock);
  Member *member = find(members, allocation);
  if (!member) {
    member = malloc(sizeof *member);
    *member = (Member){.allocation = allocation, .next = members};
    members = member;
    add(&allocation->sets, 1);
  }
  member->is_wanted = YES;
  pthread_mutex_unlock(&sets_lock);
}

- (void)removeAllocation:(Allocation *)allocation {
  need_pool();
  pthread_mutex_lock(&sets_lock);
  Member *member = find(members, allocation);
  REQUIRE(member && member->is_wanted, "memory was removed from a residency set that does not hold it");
  member->is_wanted = NO;
  pthread_mutex_unlock(&sets_lock);
}

- (void)commit {
  need_pool();
  pthread_mutex_lock(&sets_lock);
  long bytes = 0;
  for (Member **link = &members; *link;) {
    Member *member = *link;
    if ((member->is_committed = member->is_wanted)) {
      bytes += member->allocation->size;
      link = &member->next;
    } else {
      add(&member->allocation->sets, -1);
      *link = member->next;
      free(member);
    }
  }
  long change = bytes - committed_bytes;
  add(&committed_bytes, change);
  if (is_requested) add(&device->wired, change);
  pthread_mutex_unlock(&sets_lock);
}

- (void)requestResidency {
  if (!is_requested) add(&device->wired, committed_bytes);
  is_requested = YES;
}

- (void)endResidency {
  if (is_requested) add(&device->wired, -committed_bytes);
  is_requested = NO;
}

- (void)dealloc {
  REQUIRE(!is_requested, "a residency set was freed while its residency was requested");
  for (Member *member = members; member; member = member->next) member->is_wanted = NO;
  [self commit];
  add(&device->live[RESIDENCY_SET], -1);
  objc_release(device);
  [super dealloc];
}
@end

@implementation Device (Residency)
- (id)newResidencySetWithDescriptor:(id)descriptor error:(id *)error {
  [self requireMethod:_cmd];
  REQUIRE(model->apple_family >= 7, "%s has no residency sets", model->name);
  if ([self refuses:RESIDENCY_SET]) {
    *error = objc_autorelease([NSError new]);
    return nil;
  }
  ResidencySet *set = [ResidencySet new];
  set->device = objc_retain(self);
  add(&live[RESIDENCY_SET], 1);
  return set;
}
@end
