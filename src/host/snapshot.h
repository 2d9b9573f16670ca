/* snapshot.h - what a program read from a paused thread, so that it can run again once the thread
 * has gone on. A second run that asks for anything else gets a mark, never another value. */
#pragma once

#include "base/out.h"
#include "fetch/finish.h"

/* One moment, as finish_input.process or process_at_entry for snapshot_reader. */
struct thread_snapshot {
	/* To take one: reads go to `live`, and are appended to `log`. */
	const struct finish_reader *live;
	void *process;
	struct out *log;

	/* Otherwise they are looked up here. */
	struct bytes taken;
	size_t next;
	enum value_status if_absent;
};

#define SNAPSHOT_MAX_BYTES (4 << 20)

extern const struct finish_reader snapshot_reader;
