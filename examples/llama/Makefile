# See README.md. `make HEAD_SIZE=128 SM=80` builds for another model or GPU.

HEAD_SIZE = 64
SM = 90

TKC_SOURCES = model.tk
TKC_FLAGS = --sm $(SM) -D D=$(HEAD_SIZE)
include $(shell tkc where make)

CFLAGS += -std=c99 -O2 -Wall -Wextra -Werror

$(TKC_OUT)/llama: main.c $(TKC_HEADERS) $(TKC_OBJECTS)
	$(CC) $(CFLAGS) $(TKC_CPPFLAGS) main.c $(TKC_OBJECTS) $(TKC_LDLIBS) -o $@
