/* spare.h - keeps a run's fetches from following pointers where that does harm. */
#pragma once

#include "live/hazards.h"
#include "tracefs/probe.h"

/* Before the probes are defined. NULL if none follows a pointer. All must outlive the result. */
struct spare *spare_open(const struct live_probe_list *probes, const struct target *target,
			 struct binaries *files);
void spare_close(struct spare *s);
/* For the supervisor, which looks out for hazards while the main process cannot. NULL if no probe
 * follows a pointer. */
struct hazards *spare_new_lookout(const struct live_probe_list *probes, const struct target *target,
				  struct arena *a);
/* Whether the kernel may still be following pointers that a hazard would stop. */
bool spare_needs_lookout(const struct spare *s);
/* After the supervisor has found one, of which the records may be lost. */
void spare_look_again(struct spare *s);

/* Takes each COMM, FORK, EXIT and MMAP2 record of the run, mappings of data included. */
void spare_follow(struct spare *s, const struct record *record);
/* Takes each sample of a trap that has `reads`, after reads_check(). */
void spare_note_hit(struct spare *s, const struct live_trap *trap, const struct record *hit);
void spare_tick(struct spare *s, uint64_t time);

/* Whether some probes have `is_stale` set, and must be defined anew at once. */
bool spare_has_changes(const struct spare *s);
/* The kernel ran only the old definitions before `began`, and only the new ones after `ended`. */
void spare_changes_made(struct spare *s, uint64_t began, uint64_t ended);
