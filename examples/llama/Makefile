# See README.md. `make HEAD_SIZE=128 TARGET=spirv` builds for another model or device.

HEAD_SIZE = 64
TARGET = sm_90

TKC_SOURCES = model.tk
TKC_FLAGS = --target $(TARGET) -D D=$(HEAD_SIZE)
include $(shell tkc where make)

CFLAGS += -std=c99 -O2 -Wall -Wextra -Werror
ifneq ($(findstring spirv,$(TARGET)),)
CFLAGS += -DTKC_OPENCL_LIBRARY='"$(shell tkc where opencl)"'
endif

$(TKC_OUT)/llama: main.c $(TKC_HEADERS) $(TKC_OBJECTS)
	$(CC) $(CFLAGS) $(TKC_CPPFLAGS) main.c $(TKC_OBJECTS) $(TKC_LDLIBS) -o $@
