# The pages for users and the completion script travel in the binary, as lists of characters.

DOCS := $(filter-out docs/internals.md docs/contributing.md,$(sort $(wildcard docs/*.md)))
as_characters = od -An -v -to1 $(1) | sed "s/ *\([0-7][0-7]*\)/'\\\\\1',/g"

# The folder is a prerequisite so that a page that was removed goes away.
$(BUILD)/gen/docs.inc: $(DOCS) docs
	@mkdir -p $(@D)
	@for page in $(DOCS); do \
		echo "{ \"$$(basename $$page .md)\", (const char[]){"; \
		$(call as_characters,$$page); \
		echo '0 } },'; \
	done >$@

$(BUILD)/gen/completion.inc: src/cmd/completion.bash
	@mkdir -p $(@D)
	@{ $(call as_characters,$<); echo 0; } >$@

built_from = $(BUILD)/obj/$(1).o $(BUILD)/san/$(1).o $(BUILD)/lint/src/$(1).c.ok

$(call built_from,cmd/help): $(BUILD)/gen/docs.inc $(BUILD)/gen/completion.inc
