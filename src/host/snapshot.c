#include "host/snapshot.h"

enum question_kind {
	QUESTION_MEMORY,
	QUESTION_REGISTER,
	QUESTION_THREAD_LOCAL,
};

struct snapshot_question {
	uint64_t where;
	uint32_t size, kind;
};

/* `size` bytes follow it. */
struct snapshot_answer {
	struct snapshot_question question;
	uint32_t size, status;
};

static void note(struct thread_snapshot *s, struct snapshot_question question, const void *bytes,
		 size_t size, enum value_status status)
{
	struct snapshot_answer answer = { .question = question,
					  .size = (uint32_t)size,
					  .status = status };
	size_t room = SNAPSHOT_MAX_BYTES - s->log->len;

	if (size + sizeof(answer) > room) {
		answer.size = 0;
		answer.status = VALUE_TOO_LARGE;
	}
	if (sizeof(answer) > room)
		return;
	out_bytes(s->log, &answer, sizeof(answer));
	out_bytes(s->log, bytes, answer.size);
}

/* The same program asks in the same order, so the search starts after the last answer. */
static struct snapshot_answer recall(struct thread_snapshot *s, struct snapshot_question question,
				     void *to)
{
	struct snapshot_answer answer;

	for (size_t passed = 0; passed < s->taken.n; passed += sizeof(answer) + answer.size) {
		const uint8_t *at = s->taken.at + s->next;

		memcpy(&answer, at, sizeof(answer));
		s->next = (s->next + sizeof(answer) + answer.size) % s->taken.n;
		if (bytes_equal(&answer.question, &question, sizeof(question))) {
			bytes_copy(to, at + sizeof(answer), answer.size);
			return answer;
		}
	}
	return (struct snapshot_answer){ .status = s->if_absent };
}

static size_t read_memory(void *snapshot, uint64_t address, uint8_t *to, size_t size,
			  enum value_status *why)
{
	struct thread_snapshot *s = snapshot;
	struct snapshot_question question = { .where = address,
					      .size = (uint32_t)size,
					      .kind = QUESTION_MEMORY };

	if (!s->live) {
		struct snapshot_answer answer = recall(s, question, to);

		*why = (enum value_status)answer.status;
		return answer.size;
	}
	*why = VALUE_UNREADABLE;
	size = s->live->read_memory(s->process, address, to, size, why);
	note(s, question, to, size, *why);
	return size;
}

static enum value_status read_register(void *snapshot, const struct op *op, uint64_t *word)
{
	struct thread_snapshot *s = snapshot;
	struct snapshot_question question = { .where = op->number,
					      .size = op->size,
					      .kind = QUESTION_REGISTER };

	if (!s->live)
		return (enum value_status)recall(s, question, word).status;

	enum value_status status = s->live->read_register(s->process, op, word);
	note(s, question, word, sizeof(*word), status);
	return status;
}

static enum value_status find_thread_local(void *snapshot, const struct op *op, uint64_t offset,
					   uint64_t *address)
{
	struct thread_snapshot *s = snapshot;
	struct snapshot_question question = { .where = offset,
					      .size = (uint32_t)op->number,
					      .kind = QUESTION_THREAD_LOCAL };

	if (!s->live)
		return (enum value_status)recall(s, question, address).status;

	enum value_status status = s->live->find_thread_local(s->process, op, offset, address);
	note(s, question, address, sizeof(*address), status);
	return status;
}

const struct finish_reader snapshot_reader = { .read_memory = read_memory,
					       .read_register = read_register,
					       .find_thread_local = find_thread_local };
