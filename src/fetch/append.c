#include "fetch/append.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>

#define IPV4_BYTES 4
#define IPV6_BYTES 16

struct growing_text {
	struct value_head head;
	uint8_t *at;
	size_t room;
};

static void put(struct growing_text *t, const void *bytes, size_t n)
{
	size_t fits = t->head.is_cut ? 0 : MIN(n, t->room - t->head.length);

	if (fits)
		memcpy(t->at + t->head.length, bytes, fits);
	t->head.length += (uint32_t)fits;
	t->head.is_cut |= fits < n;
}

/* Go escapes what is not printable by Unicode's tables, so the text is cut past ASCII. */
static void put_quoted(struct growing_text *t, struct bytes text, bool is_whole)
{
	put(t, "\"", 1);
	for (size_t i = 0; i < text.n; i++) {
		t->head.is_cut |= text.at[i] < ' ' || text.at[i] > '~';
		if (text.at[i] == '"' || text.at[i] == '\\')
			put(t, "\\", 1);
		put(t, &text.at[i], 1);
	}
	t->head.is_cut |= !is_whole;
	put(t, "\"", 1);
}

static void put_host(struct growing_text *t, struct bytes ip)
{
	static const uint8_t mapped[IPV6_BYTES - IPV4_BYTES] = { [10] = 0xff, [11] = 0xff };
	char text[INET6_ADDRSTRLEN];

	if (ip.n == IPV4_BYTES || (ip.n == IPV6_BYTES && !memcmp(ip.at, mapped, sizeof(mapped)))) {
		inet_ntop(AF_INET, ip.at + ip.n - IPV4_BYTES, text, sizeof(text));
		put(t, text, strlen(text));
	} else if (ip.n == IPV6_BYTES) {
		inet_ntop(AF_INET6, ip.at, text, sizeof(text));
		put(t, "[", 1);
		put(t, text, strlen(text));
		put(t, "]", 1);
	} else if (ip.n) {
		t->head.is_cut = true;
	}
}

static void put_piece(struct growing_text *t, const struct append_piece *piece)
{
	struct bytes bytes = { .at = piece->bytes.at, .n = MIN(piece->bytes.n, piece->count) };
	bool is_whole = bytes.n == piece->count;
	char text[32] = { 0 };

	switch (piece->format) {
	case APPEND_LETTERS:
		memcpy(text, &piece->word, sizeof(piece->word));
		break;
	case APPEND_DECIMAL:
		snprintf(text, sizeof(text), "%" PRId64, (int64_t)piece->word);
		break;
	case APPEND_QUOTED:
		put_quoted(t, bytes, is_whole);
		break;
	case APPEND_HOST:
		t->head.is_cut |= !is_whole;
		put_host(t, bytes);
		break;
	case APPEND_BYTES:
	case APPEND_NAME:
		put(t, bytes.at, bytes.n);
		t->head.is_cut |= !is_whole;
		break;
	default:
		t->head.is_cut = true;
	}
	put(t, text, strlen(text));
}

void append_to(uint8_t *string, size_t size, const struct append_piece *piece)
{
	struct growing_text t = { .at = string + sizeof(t.head), .room = size - sizeof(t.head) };

	if (piece->format != APPEND_START) {
		t.head = value_head_at(string);
		t.head.length = (uint32_t)MIN(t.head.length, t.room);
		put_piece(&t, piece);
	}
	memcpy(string, &t.head, sizeof(t.head));
}
