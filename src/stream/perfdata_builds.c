#include "stream/perfdata_builds.h"

#include "base/cursor.h"

#define ID_ROOM 20
#define MISC_HAS_SIZE (1 << 15)
#define MISC_GUEST 4 /* this mode and the next */

/* Each entry is a record's header, a pid, 24 bytes for the id and its size, and a path. */
void perfdata_builds_read(struct bytes section, struct arena *a, struct hash *by_path)
{
	struct cursor c = cursor_at(section, 0);

	while (cursor_left(&c)) {
		cursor_u32(&c);

		uint16_t misc = cursor_u16(&c), size = cursor_u16(&c);
		struct cursor entry = cursor_sub(&c, size - sizeof(struct perf_record_header));
		cursor_u32(&entry);

		const uint8_t *bytes = cursor_take(&entry, ID_ROOM + 4);
		const char *path = cursor_string(&entry);
		if (entry.bad || !bytes)
			return;
		if ((misc & PERF_MISC_MODE_MASK) >= MISC_GUEST)
			continue;

		struct bytes *id = ARENA_NEW(a, struct bytes);
		id->n = misc & MISC_HAS_SIZE ? MIN(bytes[ID_ROOM], ID_ROOM) : ID_ROOM;
		id->at = arena_copy(a, bytes, ID_ROOM);
		*hash_put_str(by_path, path) = id;
	}
}

void perfdata_builds_apply(const struct hash *by_path, struct record_mapping *m)
{
	if (!m->path || m->build_id.n)
		return;

	/* The kernel's mapping has a symbol's name after its own: "[kernel.kallsyms]_text". */
	const char *end = m->path[0] == '[' ? strchr(m->path, ']') : NULL;
	const struct bytes *id =
		hash_get(by_path, m->path, end ? (size_t)(end + 1 - m->path) : strlen(m->path));
	if (id)
		m->build_id = *id;
}
