# make && ./build/scale

TKC_SOURCES = scale.tk
TKC_FLAGS = --sm 80,90 --emit ptx
include $(shell tkc where make)

CFLAGS += -std=c99 -Wall -Wextra -Werror

build/scale: main.c $(TKC_HEADERS) $(TKC_OBJECTS)
	$(CC) $(CFLAGS) $(TKC_CPPFLAGS) main.c $(TKC_OBJECTS) $(TKC_LDLIBS) -o $@

.PHONY: clean
clean:
	rm -rf build
