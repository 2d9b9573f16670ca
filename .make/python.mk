# The Python driver travels in the binary, as a list of bytes that src/view/python.c includes.

PYTHON_DRIVER := $(BUILD)/gen/python_driver.inc

$(PYTHON_DRIVER): src/view/python_driver.py
	@mkdir -p $(@D)
	od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' >$@

$(BUILD)/obj/view/python.o $(BUILD)/san/view/python.o $(BUILD)/lint/src/view/python.c.ok: \
	$(PYTHON_DRIVER)
