#include "base/sort.h"
#include "dwarf/internal.h"

void spans_add(struct span_list *spans, struct arena *a, struct range range, uint64_t value)
{
	*ARENA_PUSH(a, spans) = (struct span){ range.start, range.end, value };
}

void spans_add_entry(struct span_list *spans, struct arena *a, const struct die *die,
		     uint64_t value)
{
	/* Entries can share one long list, so the file's size does not bound the total. */
	const size_t max_spans = 1 << 22;
	struct range_list ranges = { 0 };
	struct arena scratch = { 0 };

	if (spans->n > max_spans) {
		dwarf_unit_damaged(die->unit, "too many address ranges");
		return;
	}
	ranges_of(die, &scratch, &ranges);
	for (size_t i = 0; i < ranges.n; i++)
		spans_add(spans, a, ranges.at[i], value);
	arena_free(&scratch);
}

void spans_sort(struct span_list *spans)
{
	uint64_t reach = 0;

	sort_by_first_u64(spans->at, spans->n, sizeof(*spans->at));
	for (size_t i = 0; i < spans->n; i++)
		spans->at[i].reach = reach = MAX(reach, spans->at[i].end);
}

const struct span *spans_find(const struct span_list *spans, uint64_t vaddr)
{
	const struct span *best = NULL;
	size_t low = sort_count_up_to(spans->at, spans->n, sizeof(*spans->at), vaddr);

	while (low-- && spans->at[low].reach > vaddr) {
		if (best && spans->at[low].start != best->start)
			break;
		if (spans->at[low].end > vaddr)
			best = &spans->at[low];
	}
	return best;
}
